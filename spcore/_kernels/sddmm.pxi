# Dense times dense at the entries of a pattern, in the order of the values, so in any layout.
# Single entries and narrow blocks are dot products; wide blocks are tiles of outer products.

cdef enum:
    TILES_FROM_WIDTH = 6
    # Going slab by slab scatters the writes, which only long rows that are shared often repay.
    DOT_SLABS_FROM_ONE_IN = 12
    DOT_SLABS_ABOVE_BYTES = 640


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
    int slab_bits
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
    if goes_narrow(
        2 * job.width * size == VECTOR_BYTES if job.width >= TILES_FROM_WIDTH
        else ends_half_empty(job.depth * size)
    ):
        return narrower.sddmm(pattern, left, right, addend, out, alpha=alpha, beta=beta)
    job.spans, job.span_count = plan.spans.data(), plan.spans.size()
    row, col = pattern.coordinates
    job.row, job.col = indices_of(row), indices_of(col)

    addend = aligned(addend)
    describe_batch(&job.batch, pattern.batch, out, entry_axes, True)
    describe_values(&job.addend, &job.batch, addend, entry_axes > 1)
    describe_values(&job.out, &job.batch, out, entry_axes > 1)
    describe_scaling(&job.scaling, alpha, beta, addend, kind)

    cdef double products = <double>cnp.PyArray_SIZE(out) * job.depth
    cdef int workers = workers_for(products * size / VECTOR_BYTES + 4.0 * cnp.PyArray_SIZE(out))
    cdef bint banded = job.height * job.width == 1 and is_banded(pattern)
    cdef double reuse = products / max(cnp.PyArray_SIZE(right), 1)
    cdef bint fills_lanes = 2 * job.width * size > VECTOR_BYTES or job.depth <= 8 * job.width
    job.as_tiles = job.depth == 0 or choose("tiles", job.width >= TILES_FROM_WIDTH and fills_lanes)
    # The factor that follows the stored order is read in sequence, and gains nothing from packing.
    cdef bint by_columns = pattern.transposed
    left_panels = describe_panels(
        &job.left, &job.batch, left, False, job.depth, reuse * (by_columns and not job.as_tiles),
        banded, workers,
    )
    right_panels = describe_panels(
        &job.right, &job.batch, right, not job.as_tiles, job.width if job.as_tiles else job.depth,
        reuse * (job.as_tiles or not by_columns), banded, workers,
    )
    cdef Py_ssize_t minors = job.rows if by_columns else job.cols
    job.prefetches = wants_prefetch(pattern, minors, job.depth * size, banded)
    job.by_columns = by_columns
    as_stored = pattern.T if by_columns else pattern
    job.in_order = job.height * job.width == 1 and as_stored.in_row_order
    cdef Py_ssize_t length = pattern.slots // max(as_stored.form.extent[0], 1)
    cdef bint is_crowded = DOT_SLABS_FROM_ONE_IN * length > minors or banded and length >= 64
    job.slab_bits = 0
    if job.in_order and choose("slabs", is_crowded and job.depth * size > DOT_SLABS_ABOVE_BYTES):
        job.slab_bits, job.prefetches = int(max(minors // SLABS, 1)).bit_length(), False

    cdef Py_ssize_t staged = plan.most_entries * job.height * job.width
    cdef bint adds_directly = (
        addend is not None and alpha == beta == 1 and job.addend.entry_stride == size
        and job.height * job.width == 1 and not job.as_tiles
    )
    if kind < FLOAT16 and (job.scaling.plain or adds_directly):
        staged = 0
    scratch = make_scratch(&job.scratch, workers, staged, dtype)
    parallel_for(sddmm_task, &job, job.batch.shared_count * job.span_count, workers)
    del scratch, left_panels, right_panels


cdef void sddmm_task(void* argument, Py_ssize_t task, int worker) noexcept nogil:
    cdef Sddmm* job = <Sddmm*>argument
    cdef char* scratch = job.scratch.data + worker * job.scratch.step
    cdef Kind kind = compute_kind(job.out.first.kind)
    if kind == FLOAT32:
        sample_span(job, task, worker, <float*>scratch)
    elif kind == FLOAT64:
        sample_span(job, task, worker, <double*>scratch)
    elif kind == COMPLEX64:
        sample_span(job, task, worker, <float complex*>scratch)
    elif kind == COMPLEX128:
        sample_span(job, task, worker, <double complex*>scratch)
    else:
        sample_span(job, task, worker, <uint64_t*>scratch)


cdef void sample_span(Sddmm* job, Py_ssize_t task, int worker, Number* scratch) noexcept nogil:
    cdef Py_ssize_t shared = task // job.span_count
    cdef Span span = job.spans[task % job.span_count]
    cdef Matrix out = matrix_at(&job.out, &job.batch, shared, 0)
    cdef Matrix addend = matrix_at(&job.addend, &job.batch, shared, 0)
    out.data += span.start * job.out.entry_stride
    addend.data += span.start * job.addend.entry_stride
    cdef Number* products = scratch if scratch else <Number*>out.data
    cdef const Number* direct_addend = <Number*>NULL if scratch else <Number*>addend.data
    cdef const Number* left = <Number*>first_panel(&job.left, &job.batch, shared, span.matrix)
    cdef const Number* right = <Number*>first_panel(&job.right, &job.batch, shared, span.matrix)

    # The coordinates are folded.
    left = panel_of(&job.left, left, 0, worker) - span.matrix * job.rows * job.left.step
    if job.as_tiles:
        sample_tiles(job, span, worker, left, right, products)
    else:
        right = panel_of(&job.right, right, 0, worker) - span.matrix * job.cols * job.right.step
        sample_dots(job, span, left, right, direct_addend, products)

    if not scratch:
        return
    cdef Py_ssize_t _, area = job.height * job.width
    if area == 1:
        out.col_stride, addend.col_stride = job.out.entry_stride, job.addend.entry_stride
        finish(out, addend, &job.scaling, products, 0, 1, span.stop - span.start)
        return
    if (
        job.out.entry_stride == job.height * out.row_stride
        and job.addend.entry_stride == job.height * addend.row_stride
    ):  # the blocks are one tall matrix
        finish(
            out, addend, &job.scaling, products, job.width, (span.stop - span.start) * job.height,
            job.width,
        )
        return
    for _ in range(span.start, span.stop):
        finish(out, addend, &job.scaling, products, job.width, job.height, job.width)
        out.data += job.out.entry_stride
        addend.data += job.addend.entry_stride
        products += area


cdef void sample_tiles(
    Sddmm* job, Span span, int worker, const Number* left, const Number* right, Number* products
) noexcept nogil:
    """Each block is the product of a one-block row, whose values are rows of ``left``."""
    cdef int64_t[2] ptr = [0, 1]
    cdef Place[2] places = [Place(0, 0), Place(0, 0)]
    cdef Rows rows
    rows.ptr, rows.count = ptr, 1
    rows.places = places
    rows.height, rows.width = job.height, job.depth
    rows.row_step, rows.col_step = job.left.step, 1
    rows.x_step, rows.y_step = job.right.step, job.width
    cdef Py_ssize_t entry, col, part = even_width(job.width, sizeof(Number), TILE_VECTORS)
    cdef Py_ssize_t first_col = span.matrix * job.right.count
    cdef const Number* panel
    for entry in range(span.start, span.stop):
        panel, col = panel_of(&job.right, right, index_at(job.col, entry) - first_col, worker), 0
        while col < job.width:
            rows.x = panel + col
            rows.y, rows.cols = products + col, min(part, job.width - col)
            one_block(&rows, left + index_at(job.row, entry) * job.height * job.left.step)
            col += part
        products += job.height * job.width


cdef void sample_dots(
    Sddmm* job, Span span, const Number* left, const Number* right, const Number* addend,
    Number* products,
) noexcept nogil:
    cdef Dots dots = Dots(
        left, right, job.left.step, job.right.step, job.depth, job.prefetches, job.in_order,
        job.slab_bits,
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
            addend, products,
        )
    else:
        dot_rows(
            &dots, <int32_t*>major.data + span.start, <int32_t*>minor.data + span.start, count,
            addend, products,
        )


cdef void dots_of_blocks(Sddmm* job, Dots* dots, Span span, Number* products) noexcept nogil:
    cdef int32_t narrow[2 * RUN]
    cdef int64_t wide[2 * RUN]
    if fills_registers(job.height, job.width, VECTOR_BYTES // sizeof(Number)):
        if job.width == 2:
            dots_by_tiles(2, job, dots[0], span, products)
        else:
            dots_by_tiles(4, job, dots[0], span, products)
    elif (span.matrix + 1) * max(job.rows, job.cols) >> 31:
        dots_by_lists(job, dots, span, &wide[0], &wide[RUN], products)
    else:
        dots_by_lists(job, dots, span, &narrow[0], &narrow[RUN], products)


cdef void dots_by_lists(
    const Sddmm* job, Dots* dots, Span span, Index* rows, Index* cols, Number* products
) noexcept nogil:
    """List the coordinates of up to ``RUN`` elements at a time, as if they were single entries."""
    cdef Py_ssize_t entry, i, j, row, col, count = 0, height = job.height, width = job.width
    for entry in range(span.start, span.stop):
        row, col = index_at(job.row, entry) * height, index_at(job.col, entry) * width
        for i in range(row, row + height):
            for j in range(col, col + width):
                rows[count], cols[count], count = <Index>i, <Index>j, count + 1
                if count == RUN:
                    dot_rows(dots, rows, cols, count, <Number*>NULL, products)
                    products, count = products + count, 0
    dot_rows(dots, rows, cols, count, <Number*>NULL, products)


cdef inline bint fills_registers(
    Py_ssize_t height, Py_ssize_t width, Py_ssize_t lanes
) noexcept nogil:
    """Whether a block is a whole number of registers, each of some of its narrow rows."""
    return (width == 2 or width == 4) and width <= lanes and height * width % lanes == 0


cdef inline void dots_by_tiles(
    const int width, Sddmm* job, Dots dots, Span span, Number* products
) noexcept nogil:
    cdef Prefix tail
    cdef Py_ssize_t vectors = set_tail(&tail, dots.depth * sizeof(Number))
    cdef Py_ssize_t entry, tile, row, col, lanes = VECTOR_BYTES // sizeof(Number)
    for entry in range(span.start, span.stop):
        row, col = index_at(job.row, entry) * job.height, index_at(job.col, entry) * width
        for tile in range(job.height * width // lanes):
            dots_of_tile(width, &dots, row + tile * (lanes // width), col, vectors, tail, products)
            products += lanes
