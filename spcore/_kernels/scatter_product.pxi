# Single entries times a vector, in the order of the values, for when that is not row order. This
# needs no view, and reads the values in sequence. Each part of the entries adds into a vector of
# its own, and these are added in order.

cdef enum:
    MOST_PARTS = 16
    ENTRIES_PER_PART = 8192


cdef struct ScatterProduct:
    Spmm* product
    Indices row, col
    Py_ssize_t entries, parts, chunks
    char* sums
    bint adding_parts


cdef int scatter_product(Spmm* product, pattern) except -1:
    cdef ScatterProduct job
    row, col = pattern.coordinates
    job.product, job.row, job.col = product, indices_of(row), indices_of(col)
    job.entries, job.parts = pattern.slots, 1
    while job.parts < MOST_PARTS and 2 * job.parts * max(
        2 * product.rows, <Py_ssize_t>ENTRIES_PER_PART
    ) <= job.entries:
        job.parts *= 2
    job.chunks = ceil_div(product.rows, ENTRIES_PER_PART)
    cdef cnp.ndarray sums = empty((job.parts, product.rows), compute_dtype(product.out.first.kind))
    job.sums, job.adding_parts = sums.data, False
    parallel_for(scatter_task, &job, job.parts, workers_for(2.0 * job.entries))
    job.adding_parts = True
    parallel_for(scatter_task, &job, job.chunks, workers_for(sums.size / 4.0))
    return 0


cdef void scatter_task(void* argument, Py_ssize_t task, int worker) noexcept nogil:
    cdef ScatterProduct* job = <ScatterProduct*>argument
    cdef Kind kind = job.product.out.first.kind
    if kind == FLOAT32:
        scatter_typed(job, task, <float*>job.sums)
    elif kind == FLOAT64:
        scatter_typed(job, task, <double*>job.sums)
    elif kind == COMPLEX64:
        scatter_typed(job, task, <float complex*>job.sums)
    elif kind == COMPLEX128:
        scatter_typed(job, task, <double complex*>job.sums)
    else:
        scatter_typed(job, task, <uint64_t*>job.sums)


cdef inline void scatter_typed(ScatterProduct* job, Py_ssize_t task, Number* sums) noexcept nogil:
    if job.adding_parts:
        add_parts(job, task * ENTRIES_PER_PART, sums)
    elif job.row.wide:
        scatter_part(job, task, sums, <const int64_t*>job.row.data)
    else:
        scatter_part(job, task, sums, <const int32_t*>job.row.data)


cdef void scatter_part(
    ScatterProduct* job, Py_ssize_t part, Number* sums, const Index* row
) noexcept nogil:
    cdef const Index* col = <const Index*>job.col.data
    cdef const Number* values = <const Number*>job.product.values.first.data
    cdef const Number* x = <const Number*>job.product.x.operand.first.data
    cdef Py_ssize_t i
    sums += part * job.product.rows
    for i in range(job.product.rows):
        sums[i] = 0
    for i in range(job.entries * part // job.parts, job.entries * (part + 1) // job.parts):
        sums[row[i]] += times(values[i], x[col[i]])


cdef void add_parts(ScatterProduct* job, Py_ssize_t first, Number* sums) noexcept nogil:
    cdef Spmm* product = job.product
    cdef Py_ssize_t part, i, count = min(product.rows - first, <Py_ssize_t>ENTRIES_PER_PART)
    sums += first
    for part in range(1, job.parts):
        for i in range(count):
            sums[i] += sums[part * product.rows + i]
    finish(
        from_corner(product.out.first, first, 0), from_corner(product.addend.first, first, 0),
        &product.scaling, sums, 1, count, 1,
    )
