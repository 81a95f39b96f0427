# Substitution. Rows depend on each other, so a task is one panel of columns of one matrix.

ctypedef fused Divisible:
    float
    double
    float complex
    double complex

cdef enum:
    SOLVE_VECTORS = 4


cdef struct Substitution:
    Batch batch
    Operand values, b, x
    const int64_t* ptr
    Indices idx, perm
    Py_ssize_t matrices, rows, cols, panels, panel_width
    bint lower, unit_diagonal
    int64_t* zero_pivots  # per task: a row whose diagonal is zero, or -1


# One task, with its pointers moved back so that folded rows index them.
cdef struct SolvePanel:
    const char* values
    const char* b
    char* x
    Py_ssize_t first_row, width


def substitute(
    pattern, cnp.ndarray values, cnp.ndarray b, cnp.ndarray out, *, bint lower, bint unit_diagonal
):
    cdef Substitution job
    cdef Py_ssize_t size = out.itemsize
    view = pattern.row_view
    job.ptr = <int64_t*>(<cnp.ndarray>view.ptr).data
    job.idx, job.perm = indices_of(view.idx), indices_of(view.perm)
    job.lower, job.unit_diagonal, job.matrices = lower, unit_diagonal, pattern.form.matrices
    job.rows, job.cols = out.shape[out.ndim - 2], out.shape[out.ndim - 1]
    values, b = aligned(values), aligned(b)
    if job.cols > 1 and b.strides[b.ndim - 1] != size:
        out[...] = b
        b = out
    describe_batch(&job.batch, pattern.batch, out, 2, False)
    describe_values(&job.values, &job.batch, values, False)
    describe_dense(&job.b, &job.batch, b)
    describe_dense(&job.x, &job.batch, out)

    cdef Py_ssize_t systems = job.batch.shared_count * job.matrices
    cdef double steps = <double>job.batch.shared_count * (pattern.slots + len(view.ptr))
    cdef int workers = workers_for(steps * (3.0 + job.cols * size // VECTOR_BYTES))
    # A column's arithmetic is the same in any panel, so the width may follow the thread count.
    cdef Py_ssize_t lines = ceil_div(job.cols * size, CACHE_LINE * ceil_div(workers, systems))
    job.panel_width = min(lines * CACHE_LINE, SOLVE_VECTORS * VECTOR_BYTES) // size
    job.panels = ceil_div(job.cols, job.panel_width)
    cdef cnp.ndarray zero_pivots = np.empty(systems * job.panels, np.int64)
    job.zero_pivots = <int64_t*>zero_pivots.data
    parallel_for(substitution_task, &job, systems * job.panels, workers)
    cdef Py_ssize_t task
    for task in range(systems * job.panels):
        if job.zero_pivots[task] >= 0:
            raise zero_pivot(job.zero_pivots[task] % job.rows)


cdef void substitution_task(void* argument, Py_ssize_t task, int worker) noexcept nogil:
    cdef Substitution* job = <Substitution*>argument
    cdef Py_ssize_t system = task // job.panels, col = task % job.panels * job.panel_width
    cdef Py_ssize_t shared = system // job.matrices, own = system % job.matrices
    cdef SolvePanel panel
    panel.first_row, panel.width = own * job.rows, min(job.panel_width, job.cols - col)
    panel.values = matrix_at(&job.values, &job.batch, shared, 0).data
    panel.b = from_corner(matrix_at(&job.b, &job.batch, shared, own), -panel.first_row, col).data
    panel.x = from_corner(matrix_at(&job.x, &job.batch, shared, own), -panel.first_row, col).data
    cdef Kind kind = job.x.first.kind
    if kind == FLOAT32:
        job.zero_pivots[task] = substitute_panel(job, panel, <float*>panel.x)
    elif kind == FLOAT64:
        job.zero_pivots[task] = substitute_panel(job, panel, <double*>panel.x)
    elif kind == COMPLEX64:
        job.zero_pivots[task] = substitute_panel(job, panel, <float complex*>panel.x)
    else:
        job.zero_pivots[task] = substitute_panel(job, panel, <double complex*>panel.x)


cdef Py_ssize_t substitute_panel(Substitution* job, SolvePanel panel, Divisible* x) noexcept nogil:
    cdef Py_ssize_t size = panel.width * sizeof(Divisible)
    if job.cols > 1:
        if size <= VECTOR_BYTES:
            return substitute_rows(job, panel, x, job.idx, job.perm, 1)
        if size <= 2 * VECTOR_BYTES:
            return substitute_rows(job, panel, x, job.idx, job.perm, 2)
        if size <= 3 * VECTOR_BYTES:
            return substitute_rows(job, panel, x, job.idx, job.perm, 3)
        return substitute_rows(job, panel, x, job.idx, job.perm, SOLVE_VECTORS)
    if job.idx.data and not job.idx.wide and not job.perm.data:
        # The usual indices, spelled as constants so that the loop has no tests of them.
        return substitute_rows(job, panel, x, Indices(job.idx.data, False), Indices(NULL, False), 0)
    return substitute_rows(job, panel, x, job.idx, job.perm, 0)


cdef inline Py_ssize_t substitute_rows(
    Substitution* job, SolvePanel panel, Divisible* x, Indices idx, Indices perm, int vectors
) noexcept nogil:
    """Solve in ``vectors`` registers, or one column in none. Return a zero pivot's row, or -1."""
    cdef Py_ssize_t lanes = VECTOR_BYTES // sizeof(Divisible), cols = job.cols, rows = job.rows
    cdef Py_ssize_t stride = job.values.entry_stride, b_stride = job.b.first.row_stride
    cdef Py_ssize_t _, entry, last, i, step = 1 if job.lower else -1
    cdef Py_ssize_t row = panel.first_row + (0 if job.lower else rows - 1)
    cdef bint lower = job.lower, divides = not job.unit_diagonal
    cdef const int64_t* ptr = job.ptr
    cdef const Divisible* source
    cdef Divisible* target
    cdef Divisible total, value
    cdef vec[Divisible] totals[SOLVE_VECTORS]
    cdef vec[Divisible] solved
    cdef Prefix tail
    if vectors:
        tail.set((panel.width - (vectors - 1) * lanes) * sizeof(Divisible))
    for _ in range(rows):
        # Entries are met from far to near, so that the newest unknown is needed last.
        if lower:
            entry, last = ptr[row], ptr[row + 1] - divides
        else:
            entry, last = ptr[row + 1] - 1, ptr[row] - 1 + divides
        source = <const Divisible*>(panel.b + row * b_stride)
        total = source[0]
        for i in range(vectors):
            load_or_tail(&totals[i], source + i * lanes, &tail, i == vectors - 1)
        while entry != last:
            value = (<const Divisible*>(panel.values + index_at(perm, entry) * stride))[0]
            if not vectors:
                total = total - times(value, x[index_at(idx, entry)])
            source = x + index_at(idx, entry) * cols
            for i in range(vectors):
                load_or_tail(&solved, source + i * lanes, &tail, i == vectors - 1)
                totals[i].add_scaled(-value, solved)
            entry += step

        target = x + row * cols
        for i in range(vectors - 1):
            totals[i].store(target + i * lanes)
        if vectors:
            totals[vectors - 1].store_first(target + (vectors - 1) * lanes, tail)
        if divides:
            value = (<const Divisible*>(panel.values + index_at(perm, last) * stride))[0]
            if value == 0:
                return row
            total = total / value
            for i in range(panel.width if vectors else 0):
                target[i] = target[i] / value
        if not vectors:
            x[row] = total
        row += step
    return -1


cdef inline void load_or_tail(
    vec[Divisible]* target, const Divisible* source, Prefix* tail, bint is_tail
) noexcept nogil:
    if is_tail:
        target.load_first(source, tail[0])
    else:
        target.load(source)
