# The values of a sparse product on known patterns. Each row of the result has one owner.
#
# Both ways of a ``Product`` make the same walk: along a row of the *outer* pattern, and for each
# of its entries along a row of the *inner* one, whose columns all lie in a row of the *full* one.
# That row is spread over a dense array, as numbers for scalars and as slots for blocks.

cdef struct RowWalk:
    const int64_t* ptr
    Indices idx, perm
    char* values
    Py_ssize_t size  # the elements of one shared batch


cdef struct Spgemm:
    RowWalk outer, inner, full
    Py_ssize_t rows, tasks, prefetch_until
    Py_ssize_t height, depth, width  # blocks: height x depth times depth x width
    bint by_dots
    Kind kind
    char* spread
    Py_ssize_t spread_bytes


def spgemm(product, cnp.ndarray left, cnp.ndarray right, cnp.ndarray out):
    cdef Spgemm job
    job.by_dots, job.kind = product.by_dots, compute_kind(kind_of(out))
    job.height, job.depth = product.left.blocksize
    job.width = product.right.blocksize[1]
    dtype = compute_dtype(job.kind)
    shared = (<object>out).shape[:out.ndim - len(product.out.entry_shape)]
    inner = product.right.T if job.by_dots else product.right
    if inner.row_view.perm is not None:  # these values are read many times
        right = right.take(inner.row_view.perm, -len(inner.entry_shape))
    left = plain_values(left, shared + product.left.entry_shape, dtype)
    right = plain_values(right, shared + product.right.entry_shape, dtype)
    cdef cnp.ndarray result = out if kind_of(out) == job.kind else np.empty_like(out, dtype)

    cdef Py_ssize_t copies = out.size // (product.out.slots * job.height * job.width)
    job.outer = walk_of(product.left, left, copies)
    job.full = walk_of(product.out, result, copies)
    job.inner = walk_of(inner, right, copies)
    if job.by_dots:
        job.outer, job.full = job.full, job.outer
    job.rows = len(product.out.row_view.ptr) - 1
    job.prefetch_until = rows_ahead_until(job.outer.ptr[job.rows], inner.slots)
    inner_rows, cols = inner.form.extent

    cdef double products = job.outer.ptr[job.rows] * (4.0 + inner.slots / max(inner_rows, 1))
    cdef Py_ssize_t volume = job.height * job.depth * job.width
    cdef int workers = workers_for(copies * (2.0 + volume / 4.0) * products + result.size)
    job.tasks = product_tasks(job.outer.ptr, job.rows, workers)
    cdef cnp.ndarray spread = np.zeros((workers, cols + 32), dtype if volume == 1 else np.int64)
    job.spread, job.spread_bytes = spread.data, spread.strides[0]
    parallel_for(spgemm_task, &job, copies * job.tasks, workers)
    if result is not out:
        with np.errstate(over="ignore"):
            np.copyto(out, result, "unsafe")


cdef cnp.ndarray plain_values(values, shape, dtype):
    if values.shape != shape:
        values = np.broadcast_to(values, shape)
    return aligned(np.ascontiguousarray(values, dtype))


cdef RowWalk walk_of(pattern, cnp.ndarray values, Py_ssize_t copies) except *:
    view = pattern.row_view
    return RowWalk(
        <int64_t*>(<cnp.ndarray>view.ptr).data, indices_of(view.idx), indices_of(view.perm),
        values.data, cnp.PyArray_SIZE(values) // copies,
    )


cdef void spgemm_task(void* argument, Py_ssize_t task, int worker) noexcept nogil:
    cdef Spgemm* job = <Spgemm*>argument
    cdef char* spread = job.spread + worker * job.spread_bytes
    if job.kind == FLOAT32:
        spgemm_rows(job, task, <float*>spread)
    elif job.kind == FLOAT64:
        spgemm_rows(job, task, <double*>spread)
    elif job.kind == COMPLEX64:
        spgemm_rows(job, task, <float complex*>spread)
    elif job.kind == COMPLEX128:
        spgemm_rows(job, task, <double complex*>spread)
    else:
        spgemm_rows(job, task, <uint64_t*>spread)


cdef void spgemm_rows(Spgemm* job, Py_ssize_t task, Number* spread) noexcept nogil:
    cdef Py_ssize_t row, copy = task // job.tasks, share = task % job.tasks
    cdef Number* outer = <Number*>job.outer.values + copy * job.outer.size
    cdef Number* inner = <Number*>job.inner.values + copy * job.inner.size
    cdef Number* full = <Number*>job.full.values + copy * job.full.size
    for row in range(
        share_start(job.outer.ptr, job.rows, share, job.tasks),
        share_start(job.outer.ptr, job.rows, share + 1, job.tasks),
    ):
        if job.height * job.depth * job.width > 1:
            spgemm_block_row(job, row, outer, inner, full, <int64_t*>spread)
        elif job.inner.idx.wide:
            spgemm_row(job, row, outer, inner, full, spread, <int64_t*>job.inner.idx.data)
        else:
            spgemm_row(job, row, outer, inner, full, spread, <int32_t*>job.inner.idx.data)


cdef void spgemm_row(
    const Spgemm* job, Py_ssize_t row, Number* outer, Number* inner, Number* full, Number* spread,
    Index* idx,
) noexcept nogil:
    cdef Indices outer_idx = job.outer.idx, outer_perm = job.outer.perm
    cdef Indices full_idx = job.full.idx, full_perm = job.full.perm
    cdef const int64_t* ptr = job.inner.ptr
    cdef Py_ssize_t entry, i, k, until = job.prefetch_until
    cdef Py_ssize_t start = job.full.ptr[row], stop = job.full.ptr[row + 1]
    cdef bint by_dots = job.by_dots
    cdef Number value
    if by_dots:
        for i in range(start, stop):
            spread[index_at(full_idx, i)] = full[index_at(full_perm, i)]
    for entry in range(job.outer.ptr[row], job.outer.ptr[row + 1]):
        if entry < until:
            i = ptr[index_at(outer_idx, entry + ROWS_AHEAD)]
            prefetch(idx + i)
            prefetch(inner + i)
        k = index_at(outer_idx, entry)
        if by_dots:
            value = 0
            for i in range(ptr[k], ptr[k + 1]):
                value = value + times(spread[idx[i]], inner[i])
            outer[index_at(outer_perm, entry)] = value
        else:
            value = outer[index_at(outer_perm, entry)]
            add_spread(spread, value, idx + ptr[k], inner + ptr[k], ptr[k + 1] - ptr[k])
    if not by_dots:
        for i in range(start, stop):
            k = index_at(full_idx, i)
            full[index_at(full_perm, i)] = spread[k]
            spread[k] = 0


cdef inline void add_spread(
    Number* spread, Number value, const Index* idx, const Number* terms, Py_ssize_t count
) noexcept nogil:
    """The columns differ, so the loads of several can go ahead of their stores."""
    cdef Number sums[4]
    cdef Py_ssize_t places[4]
    cdef Py_ssize_t j, i = 0
    while i + 4 <= count:
        for j in range(4):
            places[j] = idx[i + j]
            sums[j] = spread[places[j]] + times(value, terms[i + j])
        for j in range(4):
            spread[places[j]] = sums[j]
        i += 4
    for j in range(i, count):
        spread[idx[j]] = spread[idx[j]] + times(value, terms[j])


cdef void spgemm_block_row(
    Spgemm* job, Py_ssize_t row, Number* outer, Number* inner, Number* full, int64_t* slots
) noexcept nogil:
    cdef RowWalk* written = &job.outer if job.by_dots else &job.full
    cdef Number* out = outer if job.by_dots else full
    cdef Number* left = full if job.by_dots else outer
    cdef Py_ssize_t entry, i, k, outer_slot, full_slot, area = job.height * job.width
    cdef Prefix tail
    tail.set((job.width * sizeof(Number) - 1) % VECTOR_BYTES + 1)
    for entry in range(written.ptr[row], written.ptr[row + 1]):
        k = index_at(written.perm, entry) * area
        for i in range(k, k + area):
            out[i] = 0
    for i in range(job.full.ptr[row], job.full.ptr[row + 1]):
        slots[index_at(job.full.idx, i)] = index_at(job.full.perm, i)
    for entry in range(job.outer.ptr[row], job.outer.ptr[row + 1]):
        k, outer_slot = index_at(job.outer.idx, entry), index_at(job.outer.perm, entry)
        for i in range(job.inner.ptr[k], job.inner.ptr[k + 1]):
            full_slot = slots[index_at(job.inner.idx, i)]
            add_block_product(
                job,
                out + (outer_slot if job.by_dots else full_slot) * area,
                left + (full_slot if job.by_dots else outer_slot) * job.height * job.depth,
                inner + i * job.depth * job.width,
                &tail,
            )


cdef inline void add_block_product(
    Spgemm* job, Number* out, Number* left, Number* right, Prefix* tail
) noexcept nogil:
    cdef Py_ssize_t row = 0, depth = job.depth, width = job.width
    while row + 8 <= job.height:
        add_block_rows(out + row * width, left + row * depth, right, depth, width, tail, 8)
        row += 8
    while row + 2 <= job.height:
        add_block_rows(out + row * width, left + row * depth, right, depth, width, tail, 2)
        row += 2
    if row < job.height:
        add_block_rows(out + row * width, left + row * depth, right, depth, width, tail, 1)


cdef inline void add_block_rows(
    Number* out, Number* left, Number* right, Py_ssize_t depth, Py_ssize_t width, Prefix* tail,
    int rows,
) noexcept nogil:
    cdef Py_ssize_t i, k, col = 0, lanes = VECTOR_BYTES // sizeof(Number)
    cdef vec[Number] sums[8]
    cdef vec[Number] factor
    cdef Prefix part
    part.set(VECTOR_BYTES)
    while col < width:
        if col + lanes >= width:
            part = tail[0]
        for i in range(rows):
            sums[i].load_first(out + i * width + col, part)
        for k in range(depth):
            factor.load_first(right + k * width + col, part)
            for i in range(rows):
                sums[i].add_scaled(left[i * depth + k], factor)
        for i in range(rows):
            sums[i].store_first(out + i * width + col, part)
        col += lanes
