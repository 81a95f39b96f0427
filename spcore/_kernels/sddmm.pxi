# Dense times dense at the entries of a pattern, in the order of the values, so in any layout.
# Single entries and narrow blocks are dot products; wide blocks are tiles of outer products.

cdef struct Sddmm:
    Batch batch
    Panels left, right
    Operand addend, out
    Scaling scaling
    Indices row, col
    const Span* spans
    Py_ssize_t span_count
    Py_ssize_t rows, depth, cols  # of one matrix: rows x depth times depth x cols
    Py_ssize_t height, width  # of a block
    bint as_tiles, prefetches, by_columns, in_order
    Scratch scratch  # for a span's products, unless they go straight to out


def sddmm(
    pattern, cnp.ndarray left, cnp.ndarray right, cnp.ndarray addend, cnp.ndarray out,
    *, alpha=1, beta=1,
):
    cdef Sddmm job
    cdef Plan plan = plan_entries(pattern)
    cdef Kind kind = kind_of(out)
    cdef cnp.dtype dtype = compute_dtype(kind)
    cdef Py_ssize_t size = dtype.itemsize, entry_axes = len(pattern.entry_shape)
    job.rows, job.cols = pattern.shape
    job.height, job.width = pattern.blocksize
    job.depth = left.shape[left.ndim - 1]
    job.spans, job.span_count = plan.spans.data(), plan.spans.size()
    row, col = pattern.coordinates
    job.row, job.col = indices_of(row), indices_of(col)

    addend = aligned(addend)
    describe_batch(&job.batch, pattern.batch, out, entry_axes, True)
    describe_values(&job.addend, &job.batch, addend, entry_axes > 1)
    describe_values(&job.out, &job.batch, out, entry_axes > 1)
    describe_scaling(&job.scaling, alpha, beta, addend, kind)

    cdef double products = <double>cnp.PyArray_SIZE(out) * job.depth
    cdef bint banded = job.height * job.width == 1 and is_banded(pattern)
    cdef double reuse = products / max(cnp.PyArray_SIZE(right), 1)
    cdef bint tiles_pay = 2 * job.width * size > VECTOR_BYTES or job.depth <= 8 * job.width
    job.as_tiles = job.depth == 0 or choose("tiles", job.width > 1 and tiles_pay)
    # The factor that follows the stored order is read in sequence, and gains nothing from packing.
    cdef bint by_columns = pattern.transposed
    left = describe_panels(
        &job.left, &job.batch, left, False, job.depth, reuse * (by_columns and not job.as_tiles),
        banded,
    )
    if job.as_tiles:
        right = describe_panels(&job.right, &job.batch, right, False, job.width, reuse, banded)
    else:
        reuse *= not by_columns
        right = describe_panels(&job.right, &job.batch, right, True, job.depth, reuse, banded)
    job.prefetches = wants_prefetch(job.rows if by_columns else job.cols, job.depth * size, banded)
    job.by_columns = by_columns
    as_stored = pattern.T if by_columns else pattern
    job.in_order = job.height * job.width == 1 and as_stored.in_row_order

    cdef int workers = workers_for(products * size / VECTOR_BYTES + 4.0 * cnp.PyArray_SIZE(out))
    cdef Py_ssize_t staged = plan.most_entries * job.height * job.width
    scratch = make_scratch(
        &job.scratch, workers, 0 if job.scaling.plain and kind < FLOAT16 else staged, dtype
    )
    parallel_for(sddmm_task, &job, job.batch.shared_count * job.span_count, workers)
    del scratch


cdef void sddmm_task(void* argument, Py_ssize_t task, int worker) noexcept nogil:
    cdef Sddmm* job = <Sddmm*>argument
    cdef char* scratch = job.scratch.data + worker * job.scratch.step
    cdef Kind kind = compute_kind(job.out.first.kind)
    if kind == FLOAT32:
        sample_span(job, task, <float*>scratch)
    elif kind == FLOAT64:
        sample_span(job, task, <double*>scratch)
    elif kind == COMPLEX64:
        sample_span(job, task, <float complex*>scratch)
    elif kind == COMPLEX128:
        sample_span(job, task, <double complex*>scratch)
    else:
        sample_span(job, task, <uint64_t*>scratch)


cdef void sample_span(Sddmm* job, Py_ssize_t task, Number* scratch) noexcept nogil:
    cdef Py_ssize_t shared = task // job.span_count
    cdef Span span = job.spans[task % job.span_count]
    cdef Matrix out = matrix_at(&job.out, &job.batch, shared, 0)
    cdef Matrix addend = matrix_at(&job.addend, &job.batch, shared, 0)
    out.data += span.start * job.out.entry_stride
    addend.data += span.start * job.addend.entry_stride
    cdef Number* products = scratch if scratch else <Number*>out.data
    cdef const Number* left = <Number*>first_panel(&job.left, &job.batch, shared, span.matrix)
    cdef const Number* right = <Number*>first_panel(&job.right, &job.batch, shared, span.matrix)

    left -= span.matrix * job.rows * job.left.step  # the coordinates are folded
    if job.as_tiles:
        right -= span.matrix * (job.cols // job.width) * job.right.panel_step
        sample_tiles(job, span, left, right, products)
    else:
        right -= span.matrix * job.cols * job.right.step
        sample_dots(job, span, left, right, products)

    if not scratch:
        return
    cdef Py_ssize_t _, area = job.height * job.width
    if area == 1:
        out.col_stride, addend.col_stride = job.out.entry_stride, job.addend.entry_stride
        finish(out, addend, &job.scaling, products, 0, 1, span.stop - span.start)
        return
    for _ in range(span.start, span.stop):
        finish(out, addend, &job.scaling, products, job.width, job.height, job.width)
        out.data += job.out.entry_stride
        addend.data += job.addend.entry_stride
        products += area


cdef void sample_tiles(
    Sddmm* job, Span span, const Number* left, const Number* right, Number* products
) noexcept nogil:
    """Each block is the product of a one-block row, whose values are rows of ``left``."""
    cdef int64_t[2] one_block = [0, 1]
    cdef Rows rows
    rows.ptr, rows.count = one_block, 1
    rows.idx = rows.perm = Indices(NULL, False)
    rows.height, rows.width = job.height, job.depth
    rows.entry_step, rows.row_step, rows.col_step = 0, job.left.step, 1
    rows.x_step, rows.y_step = job.right.step, job.width
    cdef Py_ssize_t entry, col, part = even_width(job.width, sizeof(Number), TILE_VECTORS)
    for entry in range(span.start, span.stop):
        col = 0
        while col < job.width:
            rows.x = right + index_at(job.col, entry) * job.right.panel_step + col
            rows.y, rows.cols = products + col, min(part, job.width - col)
            block_rows(&rows, left + index_at(job.row, entry) * job.height * job.left.step)
            col += part
        products += job.height * job.width


cdef void sample_dots(
    Sddmm* job, Span span, const Number* left, const Number* right, Number* products
) noexcept nogil:
    cdef Dots dots = Dots(
        left, right, job.left.step, job.right.step, job.depth, job.prefetches, job.in_order
    )
    cdef Indices major = job.row, minor = job.col
    cdef Py_ssize_t count = span.stop - span.start
    if job.height * job.width > 1:
        dots_of_blocks(job, &dots, span, products)
        return
    if job.by_columns:
        dots.major, dots.minor, major, minor = dots.minor, dots.major, minor, major
        dots.major_step, dots.minor_step = dots.minor_step, dots.major_step
    if major.wide:
        dot_rows(
            &dots, <int64_t*>major.data + span.start, <int64_t*>minor.data + span.start, count,
            products,
        )
    else:
        dot_rows(
            &dots, <int32_t*>major.data + span.start, <int32_t*>minor.data + span.start, count,
            products,
        )


cdef void dots_of_blocks(Sddmm* job, Dots* dots, Span span, Number* products) noexcept nogil:
    """List the coordinates of some elements at a time, as if they were single entries."""
    cdef int64_t rows[RUN]
    cdef int64_t cols[RUN]
    cdef Py_ssize_t entry, i, j, row, col, count = 0
    for entry in range(span.start, span.stop):
        row, col = index_at(job.row, entry) * job.height, index_at(job.col, entry) * job.width
        for i in range(row, row + job.height):
            for j in range(col, col + job.width):
                rows[count], cols[count], count = i, j, count + 1
                if count == RUN:
                    dot_rows(dots, &rows[0], &cols[0], count, products)
                    products, count = products + count, 0
    dot_rows(dots, &rows[0], &cols[0], count, products)
