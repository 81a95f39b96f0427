# The tasks of sparse times dense. Each owns some rows of the result; the pieces of a long row each
# own a partial result, and these are added in a fixed order afterwards.

cdef struct Spmm:
    Batch batch
    Operand values, addend, out
    Panels x
    Scaling scaling
    Indices perm
    Rows whole  # what all tasks have in common
    const Span* spans
    const Py_ssize_t* piece_spans
    Py_ssize_t span_count, pieces
    Py_ssize_t passes  # over the spans: one for each panel, or one for all
    Py_ssize_t rows, depth, cols  # of one matrix: rows x depth times depth x cols
    const Columns* columns  # of each span, if there is a shorthand
    bint row_by_row  # all panels of a row before the next, which reads x in longer stretches
    bint times_vector, gathers_values, writes_directly, adding_pieces
    # Each worker has room for a span's values, for the places of its blocks or its products with
    # a vector, and for its share of a panel of the result.
    Scratch scratch
    Py_ssize_t notes_at, staged_at
    char* partials


cdef void spmm_task(void* argument, Py_ssize_t task, int worker) noexcept nogil:
    cdef Spmm* job = <Spmm*>argument
    cdef char* scratch = job.scratch.data + worker * job.scratch.step
    cdef Kind kind = compute_kind(job.out.first.kind)
    if kind == FLOAT32:
        spmm_typed(job, task, worker, <float*>scratch)
    elif kind == FLOAT64:
        spmm_typed(job, task, worker, <double*>scratch)
    elif kind == COMPLEX64:
        spmm_typed(job, task, worker, <float complex*>scratch)
    elif kind == COMPLEX128:
        spmm_typed(job, task, worker, <double complex*>scratch)
    else:
        spmm_typed(job, task, worker, <uint64_t*>scratch)


cdef inline void spmm_typed(
    Spmm* job, Py_ssize_t task, int worker, Number* scratch
) noexcept nogil:
    if job.adding_pieces:
        add_pieces(job, task // job.pieces, task % job.pieces, <Number*>job.partials)
    else:
        multiply_span(job, task, worker, scratch)


cdef void multiply_span(Spmm* job, Py_ssize_t task, int worker, Number* scratch) noexcept nogil:
    cdef Py_ssize_t number = task % job.span_count, shared = task // job.span_count // job.passes
    cdef Py_ssize_t first = task // job.span_count % job.passes
    cdef Span span = job.spans[number]
    cdef Rows rows = job.whole
    cdef int64_t[2] piece_ptr = [span.start, span.stop]
    rows.ptr = rows.ptr + span.row if span.piece < 0 else piece_ptr
    rows.count = span.rows
    if rows.order:
        rows.order += span.row
    cdef const Number* values = span_values(job, shared, span, &rows, scratch)
    cdef const Number* x = <Number*>first_panel(&job.x, &job.batch, shared, span.matrix)
    rows.first_col = span.matrix * job.depth  # the columns are folded
    rows.products = scratch + job.notes_at
    if rows.height * rows.width > 1:
        rows.places = list_places(job, span, <Place*>(scratch + job.notes_at), sizeof(Number))
    rows.streams &= span.piece < 0
    cdef Matrix out = span_corner(job, &job.out, shared, span)
    cdef Matrix addend = span_corner(job, &job.addend, shared, span)

    cdef Columns columns = job.columns[number] if job.columns else Columns(PLAIN, 0, NULL)
    cdef Py_ssize_t panel, col, left = span.rows
    while left:
        rows.count = 1 if job.row_by_row else left
        for panel in range(first, first + 1 if job.passes > 1 else job.x.count):
            col = panel * job.x.width
            rows.x = panel_of(&job.x, x, panel, worker) - rows.first_col * rows.x_step
            rows.cols = min(job.x.width, job.cols - col)
            if span.piece >= 0:
                rows.y = partial_at(job, shared, span.piece, <Number*>job.partials) + col
                rows.y_step = job.cols
            elif job.writes_directly:
                rows.y = from_corner(out, 0, col).data
                rows.y_step = out.row_stride // <Py_ssize_t>sizeof(Number)
            else:
                rows.y, rows.y_step = scratch + job.staged_at, job.x.width

            multiply_panel(job, &rows, values, columns)
            if span.piece < 0 and not job.writes_directly:
                finish(
                    from_corner(out, 0, col), from_corner(addend, 0, col), &job.scaling,
                    <Number*>rows.y, rows.y_step, rows.count * rows.height, rows.cols,
                )
        left, rows.ptr = left - rows.count, rows.ptr + rows.count
        out = from_corner(out, rows.count * rows.height, 0)
        addend = from_corner(addend, rows.count * rows.height, 0)
    if rows.streams:
        finish_streams()


cdef inline void multiply_panel(
    const Spmm* job, const Rows* rows, const Number* values, Columns columns
) noexcept nogil:
    if job.times_vector:
        vector_rows(rows, values, columns)
    elif rows.height * rows.width == 1 and rows.idx.wide:
        scalar_rows(rows, values, <const int64_t*>rows.idx.data)
    elif rows.height * rows.width == 1:
        scalar_rows(rows, values, <const int32_t*>rows.idx.data)
    elif are_small_blocks(rows, sizeof(Number)):
        small_blocks_times_vector(rows, values)
    else:
        block_rows(rows, values)


cdef const Place* list_places(
    const Spmm* job, Span span, Place* places, Py_ssize_t size
) noexcept nogil:
    """Worked out once, since each strip of each panel goes through them."""
    cdef Indices idx = job.whole.idx, perm = job.perm
    cdef Py_ssize_t entry, entry_step = job.values.entry_stride // size
    cdef Py_ssize_t block_step = job.whole.width * job.whole.x_step
    if job.gathers_values:
        perm.data, entry_step = <void*>NULL, job.whole.height * job.whole.width
    places -= span.start
    for entry in range(span.start, span.stop):
        places[entry] = Place(index_at(perm, entry) * entry_step, index_at(idx, entry) * block_step)
    places[span.stop] = places[span.start] if span.start < span.stop else Place(0, 0)
    return places


cdef inline const Number* span_values(
    Spmm* job, Py_ssize_t shared, Span span, Rows* rows, Number* scratch
) noexcept nogil:
    """The values, gathered into ``scratch`` if need be, and their steps in ``rows``."""
    cdef Matrix values = matrix_at(&job.values, &job.batch, shared, 0), block = values
    cdef Py_ssize_t entry, size = sizeof(Number), area = rows.height * rows.width
    cdef Py_ssize_t stride = job.values.entry_stride
    cdef Indices perm = job.perm
    if not job.gathers_values:
        rows.row_step, rows.col_step = values.row_stride // size, values.col_stride // size
        return <const Number*>values.data

    rows.row_step, rows.col_step = rows.width, 1
    scratch -= span.start * area
    cdef bint is_run = area == 1 or (
        is_one_run(values, rows.width) and stride == area * values.col_stride
    )
    if is_run and not perm.data:
        read_run(
            scratch + span.start * area, values.data + span.start * stride, stride // area,
            values.kind, (span.stop - span.start) * area,
        )
    elif area > 1:
        for entry in range(span.start, span.stop):
            block.data = values.data + index_at(perm, entry) * stride
            read_matrix(scratch + entry * area, rows.width, block, rows.height, rows.width)
    else:
        for entry in range(span.start, span.stop):
            block.data = values.data + index_at(perm, entry) * stride
            read_run(scratch + entry, block.data, 0, values.kind, 1)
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
