# Sparse times dense: the choice of strategies, and the description of the work for its tasks.

cdef enum:
    EMPTY_FROM = 32  # rows per entry
    NARROW_WORK = 4096  # in a span, if each entry is so little work that starting one shows
    # A pattern that is dense enough goes through x in slabs, which stay in the nearest cache.
    SLABS_FROM_ONE_IN = 6
    SLAB_BYTES = 32 << 10
    SLAB_ROWS = 64  # in a span
    MOST_SLAB_DEPTH = 16384  # since such rows are not cut into pieces, which keeps rounding down
    NEAR_VECTOR_BYTES = 128 << 10
    STREAM_FROM_BYTES = 16 << 20  # of the dense factor and the result


def spmm(
    pattern, cnp.ndarray values, cnp.ndarray x, cnp.ndarray addend, cnp.ndarray out,
    alpha=1, beta=1, bint transposed=False,
):
    cdef Spmm job
    cdef Kind kind = kind_of(out)
    cdef Py_ssize_t size = compute_dtype(kind).itemsize, entries = pattern.slots
    job.whole.height, job.whole.width = pattern.blocksize
    cdef Py_ssize_t area = job.whole.height * job.whole.width
    job.rows, job.depth = pattern.shape
    job.cols = out.shape[out.ndim - 1 - transposed]
    if goes_narrow(area == 1 and ends_half_empty(job.cols * size)):
        return narrower.spmm(pattern, values, x, addend, out, alpha, beta, transposed)
    if addend is None and job.rows > EMPTY_FROM * (entries * job.whole.height + 1024) and (
        not pattern.batch
    ):
        return multiply_occupied_rows(pattern, values, x, out, alpha, transposed)

    values, addend = aligned(values), aligned(addend)
    describe_batch(&job.batch, pattern.batch, out, 2, False)
    describe_values(&job.values, &job.batch, values, len(pattern.entry_shape) > 1)
    describe_dense(&job.addend, &job.batch, addend)
    describe_dense(&job.out, &job.batch, out)
    if transposed:
        flip(&job.addend.first)
        flip(&job.out.first)
    describe_scaling(&job.scaling, alpha, beta, addend, kind)
    cdef double products = <double>job.batch.shared_count * entries * area * job.cols
    cdef bint banded = area == 1 and job.cols > 1 and is_banded(pattern)
    cdef double cycles = products * (size / <double>VECTOR_BYTES + 1.5 / job.cols)
    cycles += cnp.PyArray_SIZE(out) * (size / 8.0 + 8.0 / job.cols)
    cdef int workers = workers_for(cycles)
    job.gathers_values = kind >= FLOAT16 or (
        area == 1 and entries > 1 and job.values.entry_stride != size
    )
    cdef Py_ssize_t width = even_width(job.cols, size, TILE_VECTORS if area > 1 else ROW_VECTORS)
    # With a pass for each panel, values would be gathered again in each.
    cdef bint by_panels = job.cols <= width or not job.gathers_values and (
        area > 1 or pattern.in_row_order
    )
    panels = describe_panels(
        &job.x, &job.batch, x, transposed, width, products / max(cnp.PyArray_SIZE(x), 1), banded,
        workers if by_panels else 0, True,
    )
    job.times_vector = area == 1 and job.cols == 1 and job.x.step == 1

    cdef dict plans = pattern.storage.plans
    cdef bint reused = "multiplied" in plans
    plans["multiplied"] = True
    if (
        job.times_vector and job.batch.ndim == 0 and not job.gathers_values
        and choose("scatter", not pattern.in_row_order)
    ):
        scatter_product(&job, pattern)
    else:
        multiply_rows(&job, pattern, reused, banded, workers)
    del panels


cdef multiply_occupied_rows(pattern, values, x, out, alpha, bint transposed):
    """Where nearly all rows are empty, a view of them all would outweigh the entries."""
    rows, occupied = pattern._without_empty_rows()
    if transposed:
        x, out = x.swapaxes(-1, -2), out.swapaxes(-1, -2)
    part = empty((*out.shape[:out.ndim - 2], len(rows), out.shape[out.ndim - 1]), out.dtype)
    if len(rows):
        spmm(occupied, values, x, None, part, alpha=alpha)
    out[...] = 0
    out[..., rows, :] = part


def spmv(pattern, values, x, out, *, transposed=False):
    spmm(pattern, values, as_column(x), None, as_column(out))


cdef cnp.ndarray as_column(cnp.ndarray x):
    """``x[..., None]``, in a fifth of the time."""
    cdef cnp.npy_intp shape[MAX_DIMS + 1]
    cdef cnp.npy_intp strides[MAX_DIMS + 1]
    cdef int axis
    for axis in range(x.ndim):
        shape[axis], strides[axis] = x.shape[axis], x.strides[axis]
    shape[x.ndim], strides[x.ndim] = 1, 0
    return view_of(x, x.data, x.descr, x.ndim + 1, shape, strides)


cdef int multiply_rows(Spmm* job, pattern, bint reused, bint banded, int workers) except -1:
    view = pattern.row_view
    cdef Rows* rows = &job.whole
    cdef Kind kind = job.out.first.kind
    cdef cnp.dtype dtype = compute_dtype(kind)
    cdef Py_ssize_t size = dtype.itemsize, area = rows.height * rows.width
    rows.idx, job.perm, rows.x_step = indices_of(view.idx), indices_of(view.perm), job.x.step
    job.gathers_values |= area == 1 and job.perm.data != NULL
    job.writes_directly = job.scaling.plain and kind < FLOAT16 and (
        (job.out.first.row_stride if job.cols == 1 else job.out.first.col_stride) == size
    )

    rows.order, job.columns = <uint16_t*>NULL, <Columns*>NULL
    rows.slab = rows.prefetch_until = rows.streams = job.row_by_row = 0
    cdef Plan plan
    if area == 1 and not job.times_vector:
        plan = plan_scalar_rows(job, pattern, view, size, banded)
    else:
        plan = plan_rows(view, pattern, NARROW_WORK // area if job.cols * size <= CACHE_LINE else 0)
    if job.times_vector and choose("shorthand", reused):
        # Runs and shifts need masked loads, which the baseline lacks.
        lanes = VECTOR_BYTES // size if VECTOR_BYTES > 16 else 0
        job.columns = shorthand_of(view, plan, lanes).spans.data()
    # Where loads from the vector miss the cache, they hide much of what a row's end costs.
    cdef bint is_near = job.depth * size <= NEAR_VECTOR_BYTES
    rows.short_below = choose("short rows", True) * (SHORT_BELOW if is_near else SHORT_BELOW // 2)
    rows.ptr = <int64_t*>plan.offsets.data
    job.spans, job.span_count = plan.spans.data(), plan.spans.size()
    job.piece_spans, job.pieces = plan.piece_spans.data(), plan.piece_spans.size()

    cdef Py_ssize_t notes = 0, staged = 0
    if area > 1:
        notes = (plan.most_entries + 1) * sizeof(Place) // size
    elif job.times_vector:
        notes = plan.most_entries + MOST_LANES
    if not job.writes_directly:
        staged = plan.most_rows * rows.height * job.x.width
    job.notes_at = ceil_div(plan.most_entries * area, 16) * 16 if job.gathers_values else 0
    job.staged_at = job.notes_at + ceil_div(notes, 16) * 16
    scratch = make_scratch(&job.scratch, workers, job.staged_at + staged, dtype)
    cdef cnp.ndarray partials
    if job.pieces:
        partials = empty((job.batch.shared_count, job.pieces, rows.height, job.cols), dtype)
        job.partials = partials.data

    job.adding_pieces = False
    job.passes = job.x.count if job.x.own.data else 1
    parallel_for(spmm_task, job, job.batch.shared_count * job.passes * job.span_count, workers)
    if job.pieces:
        job.adding_pieces = True
        workers = min(workers, workers_for(partials.size))
        parallel_for(spmm_task, job, job.batch.shared_count * job.pieces, workers)
    del scratch
    return 0


cdef Plan plan_scalar_rows(Spmm* job, pattern, view, Py_ssize_t size, bint banded):
    """Choose how single entries go through a matrix, by where in the caches it will lie."""
    cdef Rows* rows = &job.whole
    cdef Py_ssize_t entries = pattern.slots, row_bytes = job.cols * size
    cdef Py_ssize_t length = ceil_div(entries, len(view.ptr) - 1)
    cdef Py_ssize_t slab = SLAB_BYTES // padded_bytes(job.x.width * size)
    if job.depth and choose(
        "slabs", SLABS_FROM_ONE_IN * length > job.depth and slab < job.depth <= MOST_SLAB_DEPTH
    ):
        rows.slab, rows.depth = slab, job.depth
        return plan_rows(view, pattern, SLAB_ROWS * (length + 1))

    cdef Py_ssize_t panel_bytes = job.x.width * size if job.x.packed else row_bytes
    if wants_prefetch(pattern, job.depth, panel_bytes, banded, job.x.packed):
        rows.prefetch_until = max(entries - 2 * PREFETCH_AHEAD, 0)
    job.row_by_row = job.x.count > 1 and choose(
        "row by row", banded and not job.x.packed and job.depth * row_bytes > SHARED_CACHE_BYTES
    )
    cdef size_t offsets = <size_t>job.out.first.data | job.out.first.row_stride | row_bytes
    cdef Py_ssize_t moved = min(job.rows + job.depth, 3 * job.rows) * row_bytes
    rows.streams = (
        job.writes_directly and job.batch.ndim == 0 and offsets % VECTOR_BYTES == 0
        and choose("stream", moved > STREAM_FROM_BYTES)
    )
    if row_bytes > CACHE_LINE:
        return plan_rows(view, pattern)
    cdef Plan plan = plan_rows(view, pattern, NARROW_WORK)
    if not (rows.prefetch_until or rows.streams or job.row_by_row):
        rows.order = plan.row_order()
    return plan
