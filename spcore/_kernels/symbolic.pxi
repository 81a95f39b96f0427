# The pattern of a sparse product, sorted and with no duplicates.
#
# Each worker drafts its rows in a list of limited length. Those that do not fit are only counted,
# and are worked out again once the result has been allocated.

cdef enum:
    # Threads take tasks from each other, so small tasks even out what entries do not show.
    PRODUCT_TASK_ENTRIES = 1024
    PRODUCT_TASKS_PER_WORKER = 16
    SAMPLE_EVERY = 61  # rows; a prime, so as not to fall in step with a mesh
    MOST_DRAFTED = 1 << 25


cdef Py_ssize_t product_tasks(const int64_t* ptr, Py_ssize_t rows, int workers) noexcept:
    cdef Py_ssize_t least = PRODUCT_TASKS_PER_WORKER * workers if workers > 1 else 1
    return max((ptr[rows] + rows) // PRODUCT_TASK_ENTRIES, least)


cdef Py_ssize_t rows_ahead_until(Py_ssize_t outer_entries, Py_ssize_t inner_entries) except -1:
    """The entry up to which to fetch rows of the inner factor ahead, if they are out of cache."""
    return max(outer_entries - ROWS_AHEAD, 0) if choose("prefetch", inner_entries > 1 << 15) else 0


def multiply_patterns(left, right, Py_ssize_t cols):
    cdef Symbolic job
    cdef cnp.ndarray left_ptr = left.ptr, right_ptr = right.ptr
    job.left_ptr, job.rows = <int64_t*>left_ptr.data, left_ptr.shape[0] - 1
    job.right_ptr, job.inner = <int64_t*>right_ptr.data, right_ptr.shape[0] - 1
    job.left_idx, job.right_idx = indices_of(left.idx), indices_of(right.idx)
    cdef Py_ssize_t right_entries = job.right_ptr[job.inner]
    cdef double row_length = <double>right_entries / max(job.inner, 1)
    cdef double products = job.left_ptr[job.rows] * row_length
    cdef int workers = workers_for(10.0 * job.left_ptr[job.rows] + 6 * products)
    job.tasks = product_tasks(job.left_ptr, job.rows, workers)
    job.prefetch_until = rows_ahead_until(job.left_ptr[job.rows], right_entries)
    if cols >= 2**35:
        raise MemoryError(f"a product with {cols} columns in use is too large")

    job.room = (cols // 2048 + 2) * 64  # whole runs of flags, and one for slack
    cdef cnp.ndarray scratch = np.zeros((workers, WORD_BYTES * job.room), np.uint8)
    cdef cnp.ndarray words = empty((right_entries + 1,), np.int64)
    cdef cnp.ndarray word_stops = empty((job.inner,), np.int64)
    cdef cnp.ndarray shifted = empty((job.inner,), bool)
    job.shifted = <uint8_t*>shifted.data
    cdef cnp.ndarray ptr = empty((job.rows + 1,), np.int64)
    job.words, job.word_stops = <ColumnWord*>words.data, <int64_t*>word_stops.data
    job.scratch, job.ptr = scratch.data, <int64_t*>ptr.data
    parallel_for(pack_columns_task, &job, job.tasks, workers_for(3.0 * right_entries))

    job.draft_room = min(3 * likely_entries(&job) // 2 + 4096, <Py_ssize_t>MOST_DRAFTED) // workers
    if not choose("draft", True):
        job.draft_room //= 4
    drafted = empty((workers, job.draft_room), right.idx.dtype)
    cdef cnp.ndarray drafts = empty((job.tasks, 3), np.int64), sizes = np.zeros(workers, np.int64)
    job.drafted, job.drafts = indices_of(drafted), <Draft*>drafts.data
    job.drafted_sizes = <int64_t*>sizes.data
    parallel_for(draft_columns_task, &job, job.tasks, workers)

    cdef Py_ssize_t task, total = 0
    for task in range(job.tasks):
        job.drafts[task].target, total = total, total + job.drafts[task].size
    idx = empty((total,), right.idx.dtype)
    job.idx, job.ptr[0] = indices_of(idx), 0
    parallel_for(collect_columns_task, &job, job.tasks, workers)
    return ptr, idx


cdef Py_ssize_t likely_entries(const Symbolic* job) noexcept nogil:
    """From a sample of the rows."""
    cdef RowUnion own = row_union(job, 0)
    cdef Py_ssize_t i, total = 0
    for i in range(ceil_div(job.rows, SAMPLE_EVERY)):
        total += count_columns(own, mark_columns(job, &own, i * SAMPLE_EVERY))
    return total * min(job.rows, <Py_ssize_t>SAMPLE_EVERY)


cdef void draft_columns_task(void* argument, Py_ssize_t task, int worker) noexcept nogil:
    cdef Symbolic job = (<Symbolic*>argument)[0]
    cdef RowUnion own = row_union(&job, worker)
    cdef Py_ssize_t row, words, length, shift, before = 0, size = 0
    cdef Py_ssize_t room = job.draft_room - job.drafted_sizes[worker]
    cdef Py_ssize_t start = worker * job.draft_room + job.drafted_sizes[worker]
    for row in range(
        share_start(job.left_ptr, job.rows, task, job.tasks),
        share_start(job.left_ptr, job.rows, task + 1, job.tasks),
    ):
        length, before = size - before, size
        shift = shift_from_above(&job, row) if length and start >= 0 else -1
        if shift >= 0 and size + length <= room:
            size += copy_shifted(job.drafted, start + size, length, shift)
            job.ptr[row + 1] = size
            continue
        words = mark_columns(&job, &own, row)
        if start >= 0 and size + 32 * words + LIST_SLACK <= room:
            size += list_columns(&own, words, job.drafted, start + size, True)
        else:
            start, size = -1, size + count_columns(own, words)
        job.ptr[row + 1] = size
    job.drafts[task] = Draft(start, size, 0)
    if start >= 0:
        job.drafted_sizes[worker] += size


cdef inline int shift_from_above(const Symbolic* job, Py_ssize_t row) noexcept nogil:
    """0 or 1 if a row of the product is sure to be the one above moved so far, as in a mesh."""
    cdef Py_ssize_t entry, inner, start = job.left_ptr[row], length = job.left_ptr[row + 1] - start
    if length == 0 or length != start - job.left_ptr[row - 1]:
        return -1
    cdef size_t shift = index_at(job.left_idx, start) - index_at(job.left_idx, start - length)
    if shift > 1:
        return -1
    for entry in range(start, start + length):
        inner = index_at(job.left_idx, entry)
        if <size_t>(inner - index_at(job.left_idx, entry - length)) != shift:
            return -1
        if shift and not job.shifted[inner]:
            return -1
    return shift


cdef inline Py_ssize_t copy_shifted(
    Indices columns, Py_ssize_t start, Py_ssize_t length, int shift
) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(start, start + length):
        if columns.wide:
            (<int64_t*>columns.data)[i] = (<int64_t*>columns.data)[i - length] + shift
        else:
            (<int32_t*>columns.data)[i] = (<int32_t*>columns.data)[i - length] + shift
    return length


cdef void collect_columns_task(void* argument, Py_ssize_t task, int worker) noexcept nogil:
    cdef Symbolic job = (<Symbolic*>argument)[0]
    cdef RowUnion own = row_union(&job, worker)
    cdef Draft draft = job.drafts[task]
    cdef Py_ssize_t row, place = draft.target, width = 8 if job.idx.wide else 4
    cdef bint has_slack
    if draft.start >= 0 and draft.size:
        memcpy(
            <char*>job.idx.data + draft.target * width,
            <char*>job.drafted.data + draft.start * width, draft.size * width,
        )
    for row in range(
        share_start(job.left_ptr, job.rows, task, job.tasks),
        share_start(job.left_ptr, job.rows, task + 1, job.tasks),
    ):
        if draft.start < 0:
            has_slack = job.ptr[row + 1] + LIST_SLACK <= draft.size
            place += list_columns(&own, mark_columns(&job, &own, row), job.idx, place, has_slack)
        job.ptr[row + 1] += draft.target
