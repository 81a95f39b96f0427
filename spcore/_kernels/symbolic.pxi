# The pattern of a sparse product, sorted and with no duplicates.
#
# The right factor's rows, which must be sorted, are first packed into words of 32 columns. A row of
# the product is the union of some of those in a bitmap, whose touched words are read in order.
# Each worker drafts its rows in a list of limited length. Those that do not fit are only counted,
# and are worked out again once the result has been allocated.

cdef extern from * nogil:
    int lowest_set_bit "__builtin_ctzll"(uint64_t bits)
    int count_set_bits "__builtin_popcountll"(uint64_t bits)

cdef extern from "vector.h" nogil:
    uint64_t take_flags(uint8_t* flags)

cdef extern from "<algorithm>" nogil:
    void sort_places "std::sort"(int32_t* start, int32_t* stop)

cdef enum:
    # Sorting a word costs about as much as scanning this many runs of 64 flags.
    SORTING_COST = 8
    # Lists are written a few places past their end.
    LIST_SLACK = 64
    # Threads take tasks from each other, so small tasks even out what entries do not show.
    PRODUCT_TASK_ENTRIES = 1024
    PRODUCT_TASKS_PER_WORKER = 16
    ROWS_AHEAD = 4
    WORD_BYTES = 9  # in a RowUnion
    SAMPLE_EVERY = 61  # rows; a prime, so as not to fall in step with a mesh
    MOST_DRAFTED = 1 << 25


cdef struct ColumnWord:
    int32_t place
    uint32_t bits


# A worker's own memory, with an item for each word. The bitmap and the flags are left zero.
cdef struct RowUnion:
    uint32_t* bitmap
    uint8_t* flags
    int32_t* touched


# Where a task's columns stand among the drafts, or -1, and where in the result.
cdef struct Draft:
    int64_t start, size, target


cdef struct Symbolic:
    const int64_t* left_ptr
    const int64_t* right_ptr
    Indices left_idx, right_idx
    Py_ssize_t rows, inner, tasks, prefetch_until
    ColumnWord* words  # a row's start where its entries do
    int64_t* word_stops
    uint8_t* shifted  # whether a row of the right factor is the one above, moved on by one
    char* scratch
    Py_ssize_t room  # the words in a worker's memory
    int64_t* ptr
    Indices idx, drafted
    Draft* drafts
    int64_t* drafted_sizes  # by worker
    Py_ssize_t draft_room


cdef Py_ssize_t product_tasks(const int64_t* ptr, Py_ssize_t rows, int workers) noexcept:
    if workers == 1:
        return 1
    return max((ptr[rows] + rows) // PRODUCT_TASK_ENTRIES, PRODUCT_TASKS_PER_WORKER * workers)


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

    job.room = (cols // 2048 + 1) * 64 + LIST_SLACK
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


cdef void pack_columns_task(void* argument, Py_ssize_t task, int worker) noexcept nogil:
    cdef Symbolic* job = <Symbolic*>argument
    cdef Indices idx = job.right_idx
    cdef ColumnWord* words = job.words
    cdef ColumnWord word
    cdef Py_ssize_t row, entry, col, last
    cdef bint is_same
    for row in range(
        share_start(job.right_ptr, job.inner, task, job.tasks),
        share_start(job.right_ptr, job.inner, task + 1, job.tasks),
    ):
        last, word = job.right_ptr[row] - 1, ColumnWord(-1, 0)
        for entry in range(job.right_ptr[row], job.right_ptr[row + 1]):
            col = index_at(idx, entry)
            is_same = col >> 5 == word.place
            last += 1 - is_same
            word.place = <int32_t>(col >> 5)
            word.bits = (word.bits & -<uint32_t>is_same) | (<uint32_t>1 << (col & 31))
            words[last] = word
        job.word_stops[row] = last + 1
        job.shifted[row] = row > 0 and (
            shifts(<const int64_t*>idx.data, job.right_ptr + row) if idx.wide
            else shifts(<const int32_t*>idx.data, job.right_ptr + row)
        )


cdef inline RowUnion row_union(const Symbolic* job, int worker) noexcept nogil:
    cdef char* own = job.scratch + WORD_BYTES * job.room * worker
    return RowUnion(<uint32_t*>own, <uint8_t*>(own + 4 * job.room), <int32_t*>(own + 5 * job.room))


cdef inline const ColumnWord* words_at(
    const Symbolic* job, Py_ssize_t entry, const ColumnWord** end
) noexcept nogil:
    """The words of the row that an entry of the left factor picks."""
    cdef Py_ssize_t inner = index_at(job.left_idx, entry)
    if entry < job.prefetch_until:
        prefetch(job.words + job.right_ptr[index_at(job.left_idx, entry + ROWS_AHEAD)])
    end[0] = job.words + job.word_stops[inner]
    return job.words + job.right_ptr[inner]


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
            has_slack = job.ptr[row + 1] + 4 <= draft.size
            place += list_columns(&own, mark_columns(&job, &own, row), job.idx, place, has_slack)
        job.ptr[row + 1] += draft.target


cdef Py_ssize_t mark_columns(
    const Symbolic* job, const RowUnion* own, Py_ssize_t row
) noexcept nogil:
    """Set the bits of a row of the product, and list the words that this touches, in order."""
    cdef const ColumnWord* word
    cdef const ColumnWord* end
    cdef uint32_t* bitmap = own.bitmap
    cdef uint8_t* flags = own.flags
    cdef Py_ssize_t entry, place, low = job.room, high = -1, visits = 0
    for entry in range(job.left_ptr[row], job.left_ptr[row + 1]):
        word = words_at(job, entry, &end)
        visits += end - word
        if word < end:
            low, high = min(low, word.place), max(high, (end - 1).place)
        while word < end:
            place = word.place
            bitmap[place] |= word.bits
            flags[place] = 0xFF
            word += 1
    cdef Py_ssize_t runs = (high >> 6) - (low >> 6)
    if runs > SORTING_COST * visits:
        return sort_touched(job, own[0], row)
    cdef int32_t* touched = own.touched
    cdef uint64_t bits
    for place in range(low >> 6, (high >> 6) + 1):
        bits = take_flags(own.flags + 64 * place)
        if bits or 4 * runs < visits:
            touched = list_bits(touched, 64 * place, bits, 4)
    return touched - own.touched


cdef Py_ssize_t sort_touched(const Symbolic* job, RowUnion own, Py_ssize_t row) noexcept nogil:
    """For a few words that lie far apart, a second walk is shorter than a scan of the flags."""
    cdef const ColumnWord* word
    cdef const ColumnWord* end
    cdef Py_ssize_t entry, count = 0
    for entry in range(job.left_ptr[row], job.left_ptr[row + 1]):
        word = words_at(job, entry, &end)
        while word < end:
            own.touched[count] = word.place
            count += own.flags[word.place] & 1
            own.flags[word.place] = 0
            word += 1
    sort_places(own.touched, own.touched + count)
    return count


cdef inline Py_ssize_t count_columns(RowUnion own, Py_ssize_t words) noexcept nogil:
    """The number of columns in the marked row, which is then forgotten."""
    cdef Py_ssize_t i, count = 0
    for i in range(words):
        count += count_set_bits(own.bitmap[own.touched[i]])
        own.bitmap[own.touched[i]] = 0
    return count


cdef Py_ssize_t list_columns(
    const RowUnion* own, Py_ssize_t words, Indices target, Py_ssize_t start, bint has_slack
) noexcept nogil:
    """Write the columns of the marked row from ``start`` on, and return their number."""
    if target.wide:
        return list_words(own[0], words, <int64_t*>target.data + start, has_slack)
    return list_words(own[0], words, <int32_t*>target.data + start, has_slack)


cdef inline Py_ssize_t list_words(
    RowUnion own, Py_ssize_t words, Index* columns, bint has_slack
) noexcept nogil:
    cdef Index* end = columns
    cdef Py_ssize_t i, place
    cdef uint32_t bits
    for i in range(words):
        place = own.touched[i]
        bits, own.bitmap[place] = own.bitmap[place], 0
        if has_slack:
            end = list_bits(end, 32 * place, bits, 2)
            continue
        while bits:
            end[0], end, bits = <Index>(32 * place + lowest_set_bit(bits)), end + 1, bits & bits - 1
    return end - columns


cdef inline Index* list_bits(
    Index* target, Py_ssize_t first, uint64_t bits, int at_once
) noexcept nogil:
    """Append the numbers of the set bits. Writing a few too many saves missed branches."""
    cdef Index* end = target + count_set_bits(bits)
    cdef int i
    for i in range(at_once):
        target[i] = <Index>(first + lowest_set_bit(bits | <uint64_t>1 << 63))
        bits &= bits - 1
    target += at_once
    while bits:
        for i in range(4):
            target[i] = <Index>(first + lowest_set_bit(bits | <uint64_t>1 << 63))
            bits &= bits - 1
        target += 4
    return end
