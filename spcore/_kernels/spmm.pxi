# Sparse times dense. Each task owns some rows of the result; the pieces of a long row each own a
# partial result, and these are added in a fixed order afterwards.

cdef enum:
    EMPTY_FROM = 32  # rows per entry

cdef tuple AS_COLUMN = (..., None)


cdef struct Spmm:
    Batch batch
    Operand values, addend, out
    Panels x
    Scaling scaling
    Rows whole  # what all tasks have in common
    const Span* spans
    const Py_ssize_t* piece_spans
    Py_ssize_t span_count, pieces
    Py_ssize_t rows, depth, cols  # of one matrix: rows x depth times depth x cols
    const Columns* columns  # of each span, if there is a shorthand
    bint row_by_row  # all panels of a row before the next, which reads x in longer stretches
    bint times_vector, gathers_values, writes_directly, adding_pieces
    # Each worker has room for a span's values, and then for its share of a panel of the result.
    Scratch scratch
    Py_ssize_t gathered_size
    char* partials


def spmm(
    pattern, cnp.ndarray values, cnp.ndarray x, cnp.ndarray addend, cnp.ndarray out,
    *, alpha=1, beta=1, bint transposed=False,
):
    cdef Spmm job
    cdef Kind kind = kind_of(out)
    cdef Py_ssize_t size = compute_dtype(kind).itemsize, entries = pattern.slots
    job.whole.height, job.whole.width = pattern.blocksize
    cdef Py_ssize_t area = job.whole.height * job.whole.width
    job.rows, job.depth = pattern.shape
    job.cols = out.shape[out.ndim - 1 - transposed]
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
    x = describe_panels(
        &job.x, &job.batch, x, transposed,
        even_width(job.cols, size, TILE_VECTORS if area > 1 else ROW_VECTORS),
        products / max(cnp.PyArray_SIZE(x), 1), banded,
    )
    job.gathers_values = kind >= FLOAT16 or (
        area == 1 and entries > 1 and job.values.entry_stride != size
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
        cycles = products * (size / <double>VECTOR_BYTES + 1.5 / job.cols)
        cycles += cnp.PyArray_SIZE(out) * (size / 8.0 + 8.0 / job.cols)
        multiply_rows(&job, pattern, reused, banded, workers_for(cycles))


cdef multiply_occupied_rows(pattern, values, x, out, alpha, bint transposed):
    """Where nearly all rows are empty, a view of them all would outweigh the entries."""
    from spcore._pattern.structure import without_empty_rows

    rows, occupied = without_empty_rows(pattern)
    if transposed:
        x, out = x.swapaxes(-1, -2), out.swapaxes(-1, -2)
    part = empty((*out.shape[:out.ndim - 2], len(rows), out.shape[out.ndim - 1]), out.dtype)
    if len(rows):
        spmm(occupied, values, x, None, part, alpha=alpha)
    out[...] = 0
    out[..., rows, :] = part


def spmv(pattern, values, x, out, *, transposed=False):
    spmm(pattern, values, x[AS_COLUMN], None, out[AS_COLUMN])


cdef int multiply_rows(Spmm* job, pattern, bint reused, bint banded, int workers) except -1:
    view = pattern.row_view
    cdef Plan plan = plan_rows(view, pattern)
    job.spans, job.span_count = plan.spans.data(), plan.spans.size()
    job.piece_spans, job.pieces = plan.piece_spans.data(), plan.piece_spans.size()
    cdef Rows* rows = &job.whole
    rows.ptr, rows.order = <int64_t*>(<cnp.ndarray>view.ptr).data, <uint16_t*>plan.order.data
    rows.idx, rows.perm, rows.x_step = indices_of(view.idx), indices_of(view.perm), job.x.step

    cdef Kind kind = job.out.first.kind
    cdef cnp.dtype dtype = compute_dtype(kind)
    cdef Py_ssize_t size = dtype.itemsize, area = rows.height * rows.width
    rows.prefetch_until = 0
    cdef Py_ssize_t row_bytes = (job.x.width if job.x.packed else job.cols) * size
    if not job.times_vector and wants_prefetch(job.depth, row_bytes, banded, job.x.packed):
        rows.prefetch_until = max(<Py_ssize_t>pattern.slots - 2 * PREFETCH_AHEAD, 0)
    job.row_by_row = job.x.count > 1 and choose(
        "row by row", banded and not job.x.packed and job.depth * row_bytes > SHARED_CACHE_BYTES
    )
    if not job.times_vector and (job.row_by_row or rows.prefetch_until):
        rows.order = NULL
    job.columns = NULL
    if job.times_vector and choose("shorthand", reused):
        # Runs and shifts need masked loads, which the baseline lacks.
        lanes = VECTOR_BYTES // size if VECTOR_BYTES > 16 else 0
        job.columns = shorthand_of(view, plan, lanes).spans.data()
    job.gathers_values |= area == 1 and rows.perm.data != NULL
    job.writes_directly = job.scaling.plain and kind < FLOAT16 and (
        (job.out.first.row_stride if job.cols == 1 else job.out.first.col_stride) == size
    )

    job.gathered_size = ceil_div(plan.most_entries * area, 16) * 16 if job.gathers_values else 0
    cdef Py_ssize_t staged = 0
    if not job.writes_directly:
        staged = plan.most_rows * rows.height * job.x.width
    scratch = make_scratch(&job.scratch, workers, job.gathered_size + staged, dtype)
    cdef cnp.ndarray partials
    if job.pieces:
        partials = empty((job.batch.shared_count, job.pieces, rows.height, job.cols), dtype)
        job.partials = partials.data

    job.adding_pieces = False
    parallel_for(spmm_task, job, job.batch.shared_count * job.span_count, workers)
    if job.pieces:
        job.adding_pieces = True
        workers = min(workers, workers_for(partials.size))
        parallel_for(spmm_task, job, job.batch.shared_count * job.pieces, workers)
    del scratch
    return 0


cdef void spmm_task(void* argument, Py_ssize_t task, int worker) noexcept nogil:
    cdef Spmm* job = <Spmm*>argument
    cdef char* scratch = job.scratch.data + worker * job.scratch.step
    cdef Kind kind = compute_kind(job.out.first.kind)
    if kind == FLOAT32:
        spmm_typed(job, task, <float*>scratch)
    elif kind == FLOAT64:
        spmm_typed(job, task, <double*>scratch)
    elif kind == COMPLEX64:
        spmm_typed(job, task, <float complex*>scratch)
    elif kind == COMPLEX128:
        spmm_typed(job, task, <double complex*>scratch)
    else:
        spmm_typed(job, task, <uint64_t*>scratch)


cdef inline void spmm_typed(Spmm* job, Py_ssize_t task, Number* scratch) noexcept nogil:
    if job.adding_pieces:
        add_pieces(job, task // job.pieces, task % job.pieces, <Number*>job.partials)
    else:
        multiply_span(job, task // job.span_count, task % job.span_count, scratch)


cdef void multiply_span(
    Spmm* job, Py_ssize_t shared, Py_ssize_t number, Number* scratch
) noexcept nogil:
    cdef Span span = job.spans[number]
    cdef Rows rows = job.whole
    cdef int64_t[2] piece_ptr = [span.start, span.stop]
    rows.ptr = rows.ptr + span.row if span.piece < 0 else piece_ptr
    rows.count = span.rows
    if rows.order:
        rows.order += span.row
    cdef const Number* values = span_values(job, shared, span, &rows, scratch)
    cdef const Number* x = <Number*>first_panel(&job.x, &job.batch, shared, span.matrix)
    x -= span.matrix * job.depth * rows.x_step  # the columns are folded
    cdef Matrix out = span_corner(job, &job.out, shared, span)
    cdef Matrix addend = span_corner(job, &job.addend, shared, span)

    cdef Columns columns = job.columns[number] if job.columns else Columns(PLAIN, 0, NULL)
    cdef Py_ssize_t panel, col, left = span.rows
    while left:
        rows.count = 1 if job.row_by_row else left
        for panel in range(job.x.count):
            col = panel * job.x.width
            rows.x, rows.cols = x + panel * job.x.panel_step, min(job.x.width, job.cols - col)
            if span.piece >= 0:
                rows.y = partial_at(job, shared, span.piece, <Number*>job.partials) + col
                rows.y_step = job.cols
            elif job.writes_directly:
                rows.y = from_corner(out, 0, col).data
                rows.y_step = out.row_stride // <Py_ssize_t>sizeof(Number)
            else:
                rows.y, rows.y_step = scratch + job.gathered_size, job.x.width

            if rows.height * rows.width > 1:
                block_rows(&rows, values)
            elif job.times_vector:
                vector_rows(&rows, values, columns)
            elif rows.idx.wide:
                scalar_rows(&rows, values, <const int64_t*>rows.idx.data)
            else:
                scalar_rows(&rows, values, <const int32_t*>rows.idx.data)

            if span.piece < 0 and not job.writes_directly:
                finish(
                    from_corner(out, 0, col), from_corner(addend, 0, col), &job.scaling,
                    <Number*>rows.y, rows.y_step, rows.count * rows.height, rows.cols,
                )
        left, rows.ptr = left - rows.count, rows.ptr + rows.count
        out = from_corner(out, rows.count * rows.height, 0)
        addend = from_corner(addend, rows.count * rows.height, 0)


cdef inline const Number* span_values(
    Spmm* job, Py_ssize_t shared, Span span, Rows* rows, Number* scratch
) noexcept nogil:
    """The values, gathered into ``scratch`` if need be, and their steps in ``rows``."""
    cdef Matrix values = matrix_at(&job.values, &job.batch, shared, 0), block = values
    cdef Py_ssize_t entry, size = sizeof(Number), area = rows.height * rows.width
    cdef Py_ssize_t stride = job.values.entry_stride
    cdef Indices perm = rows.perm
    if not job.gathers_values:
        rows.entry_step = stride // size
        rows.row_step, rows.col_step = values.row_stride // size, values.col_stride // size
        return <const Number*>values.data

    rows.entry_step, rows.row_step, rows.col_step, rows.perm.data = area, rows.width, 1, NULL
    scratch -= span.start * area
    if area > 1:
        for entry in range(span.start, span.stop):
            block.data = values.data + index_at(perm, entry) * stride
            read_matrix(scratch + entry * area, rows.width, block, rows.height, rows.width)
    elif perm.data:
        for entry in range(span.start, span.stop):
            block.data = values.data + index_at(perm, entry) * stride
            read_run(scratch + entry, block.data, 0, values.kind, 1)
    else:
        read_run(
            scratch + span.start, values.data + span.start * stride, stride, values.kind,
            span.stop - span.start,
        )
    return scratch


cdef inline Matrix span_corner(
    Spmm* job, Operand* operand, Py_ssize_t shared, Span span
) noexcept nogil:
    cdef Matrix matrix = matrix_at(operand, &job.batch, shared, span.matrix)
    return from_corner(matrix, span.row * job.whole.height - span.matrix * job.rows, 0)


cdef inline Number* partial_at(
    Spmm* job, Py_ssize_t shared, Py_ssize_t piece, Number* partials
) noexcept nogil:
    return partials + (shared * job.pieces + piece) * job.whole.height * job.cols


cdef void add_pieces(
    Spmm* job, Py_ssize_t shared, Py_ssize_t piece, Number* partials
) noexcept nogil:
    """Finish a long row, if ``piece`` is its first."""
    cdef const Span* span = &job.spans[job.piece_spans[piece]]
    if span.start != job.whole.ptr[span.row]:
        return
    cdef Number* total = partial_at(job, shared, piece, partials)
    cdef Number* partial = total
    cdef Py_ssize_t i, size = job.whole.height * job.cols
    while span.stop != job.whole.ptr[span.row + 1]:
        span += 1
        partial += size
        for i in range(size):
            total[i] += partial[i]
    finish(
        span_corner(job, &job.out, shared, span[0]), span_corner(job, &job.addend, shared, span[0]),
        &job.scaling, total, job.cols, job.whole.height, job.cols,
    )
