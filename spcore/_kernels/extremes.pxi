# Sparse times dense with the largest or smallest product in place of the sum, or where it stands.

cdef struct Extremes:
    Batch batch
    Operand values, x, out
    const int64_t* ptr
    Indices idx, perm
    const Span* spans
    Py_ssize_t span_count, rows, depth, cols, height, width, prefetch_until
    char dtype
    bint largest, finds_places


def extreme_products(pattern, values, x, out, *, largest):
    find_extremes(pattern, values, x, out, largest, False)


def extreme_places(pattern, values, x, out, *, largest):
    find_extremes(pattern, values, x, out, largest, True)


cdef int find_extremes(
    pattern, cnp.ndarray values, cnp.ndarray x, cnp.ndarray out, bint largest, bint finds_places
) except -1:
    cdef Extremes job
    view = pattern.row_view
    cdef Plan plan = plan_rows(view, pattern)
    values, x = aligned(values), aligned(x)
    if x.strides[x.ndim - 1] != x.itemsize:
        x = x.copy()
    describe_batch(&job.batch, pattern.batch, out, 2, False)
    describe_values(&job.values, &job.batch, values, len(pattern.entry_shape) > 1)
    describe_dense(&job.x, &job.batch, x)
    describe_dense(&job.out, &job.batch, out)
    job.ptr = <int64_t*>(<cnp.ndarray>view.ptr).data
    job.idx, job.perm = indices_of(view.idx), indices_of(view.perm)
    job.spans, job.span_count = plan.spans.data(), plan.spans.size()
    job.rows, job.depth = pattern.shape
    job.height, job.width = pattern.blocksize
    job.cols, job.dtype = x.shape[x.ndim - 1], ordered_type(x)
    job.largest, job.finds_places = largest, finds_places
    job.prefetch_until = pattern.slots - PREFETCH_AHEAD if x.nbytes > NEAR_CACHE_BYTES else 0
    cdef double cycles = pattern.slots * job.height * job.width * (5 + job.cols / 4.0)
    cdef int workers = workers_for(job.batch.shared_count * cycles + out.size / 4.0)
    parallel_for(extremes_task, &job, job.batch.shared_count * job.span_count, workers)
    return 0


cdef void extremes_task(void* argument, Py_ssize_t task, int worker) noexcept nogil:
    cdef Extremes* job = <Extremes*>argument
    if job.dtype == b"f":
        extremes_span(job, task, <float*>NULL)
    elif job.dtype == b"d":
        extremes_span(job, task, <double*>NULL)
    elif job.dtype == b"q":
        extremes_span(job, task, <int64_t*>NULL)
    else:
        extremes_span(job, task, <uint64_t*>NULL)


cdef void extremes_span(Extremes* job, Py_ssize_t task, const Ordered* like) noexcept nogil:
    cdef Span span = job.spans[task % job.span_count]
    if not take_whole_rows(&span, job.ptr):
        return
    cdef Py_ssize_t row, line, run, shared = task // job.span_count
    cdef Matrix values = matrix_at(&job.values, &job.batch, shared, 0)
    cdef Matrix x = matrix_at(&job.x, &job.batch, shared, span.matrix)
    cdef Matrix out = matrix_at(&job.out, &job.batch, shared, span.matrix)
    x = from_corner(x, -span.matrix * job.depth, 0)  # rows and columns are folded
    out = from_corner(out, -span.matrix * job.rows, 0)
    cdef char* target
    for row in range(span.row, span.row + span.rows):
        for line in range(job.height):
            for run in range(ceil_div(job.cols, RUN)):
                target = from_corner(out, row * job.height + line, run * RUN).data
                if job.finds_places:
                    place_run(job, row, line, run * RUN, values, x, <int64_t*>target, like)
                elif job.largest:
                    extreme_run(LARGEST, job, row, line, run * RUN, values, x, <Ordered*>target)
                else:
                    extreme_run(SMALLEST, job, row, line, run * RUN, values, x, <Ordered*>target)


cdef inline void extreme_run(
    const int how, Extremes* job, Py_ssize_t row, Py_ssize_t line, Py_ssize_t col,
    Matrix values, Matrix x, Ordered* out,
) noexcept nogil:
    """Up to ``RUN`` columns of one row of the result, a few registers at a time."""
    cdef Py_ssize_t k, lanes = VECTOR_BYTES // sizeof(Ordered), done = 0
    cdef Py_ssize_t count = min(job.cols - col, <Py_ssize_t>RUN)
    cdef Prefix tail
    values = from_corner(values, line, 0)
    if job.ptr[row] == job.ptr[row + 1]:
        for k in range(count):
            out[k] = 0
        return
    while done + 3 * lanes < count:
        tail.set((min(count - done, 4 * lanes) - 3 * lanes) * sizeof(Ordered))
        extreme_panel(how, 4, job, row, values, from_corner(x, 0, col + done), out + done, tail)
        done += 4 * lanes
    if done >= count:
        return
    cdef int vectors = set_tail(&tail, (count - done) * sizeof(Ordered))
    x = from_corner(x, 0, col + done)
    if vectors == 1:
        extreme_panel(how, 1, job, row, values, x, out + done, tail)
    elif vectors == 2:
        extreme_panel(how, 2, job, row, values, x, out + done, tail)
    else:
        extreme_panel(how, 3, job, row, values, x, out + done, tail)


cdef inline void extreme_panel(
    const int how, const int vectors, Extremes* job, Py_ssize_t row,
    Matrix values, Matrix x, Ordered* out, Prefix& tail,
) noexcept nogil:
    cdef vec[Ordered] best[4]
    cdef vec[Ordered] term
    cdef Py_ssize_t entry, j, k, lanes = VECTOR_BYTES // sizeof(Ordered), width = job.width
    cdef const Ordered* source
    cdef const char* block
    for k in range(vectors):
        best[k].fill(neutral(how, out))
    for entry in range(job.ptr[row], job.ptr[row + 1]):
        if entry < job.prefetch_until:
            j = index_at(job.idx, entry + PREFETCH_AHEAD) * width
            prefetch_row(from_corner(x, j, 0).data, vectors)
        block = values.data + index_at(job.perm, entry) * job.values.entry_stride
        for j in range(width):
            source = <const Ordered*>from_corner(x, index_at(job.idx, entry) * width + j, 0).data
            for k in range(vectors):
                if k == vectors - 1:
                    term.load_first(source + k * lanes, tail)
                else:
                    term.load(source + k * lanes)
                term.scale((<const Ordered*>(block + j * values.col_stride))[0])
                best[k].keep_extreme(how == LARGEST, term)
    for k in range(vectors - 1):
        best[k].store(out + k * lanes)
    best[vectors - 1].store_first(out + (vectors - 1) * lanes, tail)


cdef void place_run(
    Extremes* job, Py_ssize_t row, Py_ssize_t line, Py_ssize_t col,
    Matrix values, Matrix x, int64_t* out, const Ordered* like,
) noexcept nogil:
    """As ``extreme_run``, but for the place of each winner's value and then its column."""
    cdef Ordered best[RUN]
    cdef Py_ssize_t count = min(job.cols - col, <Py_ssize_t>RUN)
    cdef Py_ssize_t entry, j, k, slot, column, place, matrix = row * job.height // job.rows
    cdef int64_t* columns = out + job.cols
    cdef const Ordered* source
    cdef const char* stored
    cdef Ordered value, product
    cdef bint wins, largest = job.largest
    for k in range(count):
        out[k], columns[k], best[k] = -1, -1, 0
    for entry in range(job.ptr[row], job.ptr[row + 1]):
        slot = index_at(job.perm, entry)
        for j in range(job.width):
            stored = from_corner(values, line, j).data + slot * job.values.entry_stride
            value = (<const Ordered*>stored)[0]
            column = index_at(job.idx, entry) * job.width + j
            source = <const Ordered*>from_corner(x, column, col).data
            place, column = (slot * job.height + line) * job.width + j, column - matrix * job.depth
            for k in range(count):
                product = value * source[k]
                wins = (product > best[k] if largest else product < best[k]) | is_nan(product)
                wins |= out[k] < 0
                best[k] = product if wins else best[k]
                out[k] = place if wins else out[k]
                columns[k] = column if wins else columns[k]
