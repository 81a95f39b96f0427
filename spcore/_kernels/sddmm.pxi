# Dense times dense at the entries of a pattern, in the order of the values, so in any layout.
# Single entries and narrow blocks are dot products; wide blocks are tiles of outer products.

cdef enum:
    DOT_GROUP = 64  # dot products whose lanes are added up together; a multiple of the lanes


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
    bint as_tiles, prefetches, by_columns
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
    cdef double reuse = products / max(cnp.PyArray_SIZE(right), 1)
    job.as_tiles = job.depth == 0 or choose(
        "tiles", job.width > 1 and 2 * job.width * size > VECTOR_BYTES
    )
    # The factor that follows the stored order is read in sequence, and gains nothing from packing.
    cdef bint by_columns = pattern.transposed
    left = describe_panels(
        &job.left, &job.batch, left, False, job.depth, reuse * (by_columns and not job.as_tiles)
    )
    if job.as_tiles:
        right = describe_panels(&job.right, &job.batch, right, False, job.width, reuse)
    else:
        reuse *= not by_columns
        right = describe_panels(&job.right, &job.batch, right, True, job.depth, reuse)
    cdef Py_ssize_t scattered = (job.rows if by_columns else job.cols) * job.depth * size
    job.prefetches = choose("prefetch", scattered > PREFETCH_FROM_BYTES)
    job.by_columns = by_columns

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
    """List the pairs of rows for a group of elements, and then multiply them."""
    cdef const Number* lefts[DOT_GROUP]
    cdef const Number* rights[DOT_GROUP]
    cdef Py_ssize_t left_step = job.left.step, right_step = job.right.step
    cdef Py_ssize_t entry, i, j, row, col, count = 0
    cdef Indices rows = job.row, cols = job.col
    cdef Py_ssize_t vectors = min(ceil_div(job.depth * sizeof(Number), VECTOR_BYTES), 8)
    if job.height * job.width == 1:
        entry = span.start
        while entry < span.stop:
            count = min(span.stop - entry, <Py_ssize_t>DOT_GROUP)
            for i in range(count):
                lefts[i] = left + index_at(rows, entry + i) * left_step
                rights[i] = right + index_at(cols, entry + i) * right_step
            if job.prefetches:
                for i in range(count):
                    prefetch_row(lefts[i] if job.by_columns else rights[i], vectors)
            dot_group(job, &lefts[0], &rights[0], count, products + entry - span.start)
            entry += count
        return
    for entry in range(span.start, span.stop):
        row, col = index_at(rows, entry) * job.height, index_at(cols, entry) * job.width
        for i in range(row, row + job.height):
            for j in range(col, col + job.width):
                lefts[count], rights[count] = left + i * left_step, right + j * right_step
                count += 1
                if count == DOT_GROUP:
                    dot_group(job, &lefts[0], &rights[0], count, products)
                    products, count = products + count, 0
    dot_group(job, &lefts[0], &rights[0], count, products)


cdef void dot_group(
    Sddmm* job, const Number** lefts, const Number** rights, Py_ssize_t count, Number* products
) noexcept nogil:
    cdef vec[Number] sums[DOT_GROUP]
    cdef vec[Number] totals
    cdef Prefix tail
    cdef Py_ssize_t i = 0, lanes = VECTOR_BYTES // sizeof(Number)
    cdef Py_ssize_t vectors = set_tail(&tail, job.depth * sizeof(Number))
    if vectors == 1:
        dot_lanes(1, lefts, rights, count, &sums[0], tail)
    elif vectors == 2:
        dot_lanes(2, lefts, rights, count, &sums[0], tail)
    elif vectors == 3:
        dot_lanes(3, lefts, rights, count, &sums[0], tail)
    elif vectors == 4:
        dot_lanes(4, lefts, rights, count, &sums[0], tail)
    else:
        dot_lanes(vectors, lefts, rights, count, &sums[0], tail)
    for i in range(count, ceil_div(count, lanes) * lanes):
        sums[i].zero()
    for i in range(ceil_div(count, lanes)):
        totals.sum_each(&sums[i * lanes])
        tail.set(min(lanes, count - i * lanes) * sizeof(Number))
        totals.store_first(products + i * lanes, tail)


cdef inline void dot_lanes(
    const Py_ssize_t vectors,
    const Number** lefts, const Number** rights, Py_ssize_t count, vec[Number]* sums, Prefix tail,
) noexcept nogil:
    """Each dot product as far as one vector of partial sums."""
    cdef vec[Number] a, b, even, odd
    cdef Py_ssize_t i, j, lanes = VECTOR_BYTES // sizeof(Number), last = (vectors - 1) * lanes
    cdef const Number* left
    cdef const Number* right
    for i in range(count):
        left, right = lefts[i], rights[i]
        even.zero()
        odd.zero()
        j = 0
        while j + lanes < last:
            a.load(left + j)
            b.load(right + j)
            even.add_product(a, b)
            a.load(left + j + lanes)
            b.load(right + j + lanes)
            odd.add_product(a, b)
            j += 2 * lanes
        if j < last:
            a.load(left + j)
            b.load(right + j)
            odd.add_product(a, b)
        a.load_first(left + last, tail)
        b.load_first(right + last, tail)
        even.add_product(a, b)
        even.add(odd)
        sums[i] = even
