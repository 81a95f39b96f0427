# Sparse times dense. Each task owns some rows of the result; the pieces of a long row each own a
# partial result, and these are added in a fixed order afterwards.

cdef enum:
    # A dense factor larger than this is taken not to stay in the core's own cache.
    PREFETCH_FROM_BYTES = 4 << 20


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
    bint gathers_values, writes_directly, adding_pieces
    # Each worker has room for a span's values, and then for its share of a panel of the result.
    char* scratch
    Py_ssize_t scratch_bytes, gathered_size
    char* partials


def spmm(
    pattern, cnp.ndarray values, cnp.ndarray x, cnp.ndarray addend, cnp.ndarray out,
    *, alpha=1, beta=1, bint transposed=False,
):
    cdef Spmm job
    view = pattern.row_view
    cdef Plan plan = plan_rows(view, pattern)
    cdef Kind kind = kind_of(out)
    cdef cnp.dtype dtype = compute_dtype(kind)
    cdef Py_ssize_t size = dtype.itemsize, entries = pattern.slots, height, width
    height, width = pattern.blocksize
    cdef bint blocks = height * width > 1
    job.rows, job.depth = pattern.shape
    job.cols = out.shape[out.ndim - 1 - transposed]

    values, addend = aligned(values), aligned(addend)
    describe_batch(&job.batch, pattern.batch, out, 2, False)
    describe_values(&job.values, &job.batch, values, len(pattern.entry_shape) > 1)
    describe_dense(&job.addend, &job.batch, addend)
    describe_dense(&job.out, &job.batch, out)
    if transposed:
        flip(&job.addend.first)
        flip(&job.out.first)
    describe_scaling(&job.scaling, alpha, beta, addend, kind)
    cdef double products = <double>job.batch.shared_count * entries * height * width * job.cols
    x = describe_panels(
        &job.x, &job.batch, x, transposed,
        even_width(job.cols, size, TILE_VECTORS if blocks else ROW_VECTORS),
        products / max(cnp.PyArray_SIZE(x), 1),
    )

    job.spans, job.span_count = plan.spans.data(), plan.spans.size()
    job.piece_spans, job.pieces = plan.piece_spans.data(), plan.piece_spans.size()
    job.whole.ptr = <int64_t*>(<cnp.ndarray>view.ptr).data
    job.whole.order = <uint16_t*>plan.order.data
    job.whole.idx, job.whole.perm = indices_of(view.idx), indices_of(view.perm)
    job.whole.height, job.whole.width, job.whole.x_step = height, width, job.x.step
    job.whole.prefetch_until = 0
    if job.depth * job.x.width * size > PREFETCH_FROM_BYTES:
        job.whole.prefetch_until = max(entries - 2 * PREFETCH_AHEAD, 0)
    job.gathers_values = kind >= FLOAT16 or not blocks and (
        job.whole.perm.data or entries > 1 and job.values.entry_stride != size
    )
    job.writes_directly = job.scaling.plain and kind < FLOAT16 and (
        job.out.first.col_stride == size or job.cols == 1
    )

    cdef double cycles = products * size / VECTOR_BYTES + 2.0 * products / job.cols
    cdef int workers = workers_for(cycles + cnp.PyArray_NBYTES(out) / 8.0)
    job.gathered_size = plan.most_entries * height * width if job.gathers_values else 0
    job.gathered_size += -job.gathered_size & 15
    cdef Py_ssize_t staged = 0 if job.writes_directly else plan.most_rows * height * job.x.width
    cdef cnp.ndarray scratch, partials
    job.scratch = NULL
    job.scratch_bytes = 0
    if job.gathered_size + staged:
        scratch = empty((workers, job.gathered_size + staged + 16 - staged % 16), dtype)
        job.scratch, job.scratch_bytes = scratch.data, scratch.strides[0]
    if job.pieces:
        partials = empty((job.batch.shared_count, job.pieces, height, job.cols), dtype)
        job.partials = partials.data

    job.adding_pieces = False
    parallel_for(spmm_task, &job, job.batch.shared_count * job.span_count, workers)
    if job.pieces:
        job.adding_pieces = True
        workers = min(workers, workers_for(partials.size))
        parallel_for(spmm_task, &job, job.batch.shared_count * job.pieces, workers)


cdef void spmm_task(void* argument, Py_ssize_t task, int worker) noexcept nogil:
    cdef Spmm* job = <Spmm*>argument
    cdef char* scratch = job.scratch + worker * job.scratch_bytes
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
        multiply_span(job, task // job.span_count, job.spans[task % job.span_count], scratch)


cdef void multiply_span(Spmm* job, Py_ssize_t shared, Span span, Number* scratch) noexcept nogil:
    cdef Rows rows = job.whole
    cdef int64_t[2] piece_ptr = [span.start, span.stop]
    rows.ptr = rows.ptr + span.row if span.piece < 0 else piece_ptr
    rows.order, rows.count = rows.order + span.row, span.rows
    cdef const Number* values = span_values(job, shared, span, &rows, scratch)
    cdef const Number* x = <Number*>matrix_at(&job.x.operand, &job.batch, shared, span.matrix).data
    x -= span.matrix * job.depth * rows.x_step  # the columns are folded
    cdef Matrix out = span_corner(job, &job.out, shared, span)
    cdef Matrix addend = span_corner(job, &job.addend, shared, span)

    cdef Py_ssize_t panel, col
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
        elif rows.idx.wide:
            scalar_rows(&rows, values, <const int64_t*>rows.idx.data)
        else:
            scalar_rows(&rows, values, <const int32_t*>rows.idx.data)

        if span.piece < 0 and not job.writes_directly:
            finish(
                from_corner(out, 0, col), from_corner(addend, 0, col), &job.scaling,
                <Number*>rows.y, rows.y_step, span.rows * rows.height, rows.cols,
            )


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
            read_run(scratch + entry, values.data + index_at(perm, entry) * stride, 0, values.kind, 1)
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


cdef void add_pieces(Spmm* job, Py_ssize_t shared, Py_ssize_t piece, Number* partials) noexcept nogil:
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
