# The pattern of a sparse product, in one pass over the factors.
#
# Each row of the right factor is first packed into words of 32 columns. A row of the product is
# the union of some of those in a bitmap, and reading the touched words in order gives it sorted.

from libc.stdlib cimport free, realloc


cdef extern from * nogil:
    int lowest_set_bit "__builtin_ctzll"(uint64_t bits)
    int count_set_bits "__builtin_popcountll"(uint64_t bits)

cdef extern from "<algorithm>" nogil:
    void sort_places "std::sort"(int32_t* start, int32_t* stop)

cdef enum:
    # Up to this many words are put in order by counting each one's rank, which has no branches.
    RANKED_WORDS = 32
    # Sorting a word costs about as much as scanning this many words of a summary.
    SORTING_COST = 16
    # Lists are written a few places past their end.
    LIST_SLACK = 64
    # Threads take tasks from each other, so small tasks even out what entries do not show.
    PRODUCT_TASK_ENTRIES = 1024
    PRODUCT_TASKS_PER_WORKER = 16
    ROWS_AHEAD = 4


cdef struct ColumnWord:
    int32_t place
    uint32_t bits


# A worker's own memory. The bitmap and the summary, which has a bit per word, are left zero.
cdef struct RowUnion:
    uint32_t* bitmap
    uint64_t* summary
    int32_t* touched
    int32_t* ordered
    char* columns  # those of all its tasks, end to end
    Py_ssize_t size, capacity
    bint out_of_memory
    char[128] padding  # against false sharing


# Where a task's columns stand in its worker's list, and where in the result.
cdef struct FoundColumns:
    int64_t worker, start, size, target


cdef struct Symbolic:
    const int64_t* left_ptr
    const int64_t* right_ptr
    Indices left_idx, right_idx
    Py_ssize_t rows, inner, tasks, index_size
    ColumnWord* words  # a row's start where its entries do
    int64_t* word_stops
    RowUnion* unions
    FoundColumns* found
    int64_t* ptr
    char* idx


cdef Py_ssize_t product_tasks(const int64_t* ptr, Py_ssize_t rows, int workers) noexcept:
    if workers == 1:
        return 1
    return max((ptr[rows] + rows) // PRODUCT_TASK_ENTRIES, PRODUCT_TASKS_PER_WORKER * workers)


def multiply_patterns(left, right, Py_ssize_t cols):
    cdef Symbolic job
    cdef cnp.ndarray left_ptr = left.ptr, right_ptr = right.ptr
    job.left_ptr, job.rows = <int64_t*>left_ptr.data, left_ptr.shape[0] - 1
    job.right_ptr, job.inner = <int64_t*>right_ptr.data, right_ptr.shape[0] - 1
    job.left_idx, job.right_idx = indices_of(left.idx), indices_of(right.idx)
    job.index_size = right.idx.itemsize
    cdef Py_ssize_t right_entries = job.right_ptr[job.inner]
    cdef double row_length = <double>right_entries / max(job.inner, 1)
    cdef int worker, workers = workers_for(job.left_ptr[job.rows] * (10 + 6 * row_length))
    job.tasks = product_tasks(job.left_ptr, job.rows, workers)
    if cols >= 2**35:
        raise MemoryError(f"a product with {cols} columns in use is too large")

    cdef Py_ssize_t room = (cols // 2048 + 1) * 64 + LIST_SLACK
    cdef cnp.ndarray scratch = np.zeros((workers, 4, room), np.int32)
    cdef cnp.ndarray unions = np.zeros(workers * sizeof(RowUnion), np.uint8)
    cdef cnp.ndarray words = np.empty(right_entries + 1, np.int64)
    cdef cnp.ndarray word_stops = np.empty(job.inner, np.int64)
    cdef cnp.ndarray found = np.empty((job.tasks, 4), np.int64)
    cdef cnp.ndarray idx, ptr = np.empty(job.rows + 1, np.int64)
    job.unions, job.found = <RowUnion*>unions.data, <FoundColumns*>found.data
    job.words, job.word_stops = <ColumnWord*>words.data, <int64_t*>word_stops.data
    job.ptr = <int64_t*>ptr.data
    job.ptr[0] = 0
    cdef int32_t* own
    for worker in range(workers):
        own = <int32_t*>scratch.data + 4 * room * worker
        job.unions[worker].bitmap = <uint32_t*>own
        job.unions[worker].summary = <uint64_t*>(own + room)
        job.unions[worker].touched, job.unions[worker].ordered = own + 2 * room, own + 3 * room

    cdef Py_ssize_t task, total = 0
    try:
        parallel_for(pack_columns_task, &job, job.tasks, workers_for(3.0 * right_entries))
        parallel_for(unite_task, &job, job.tasks, workers)
        for worker in range(workers):
            if job.unions[worker].out_of_memory:
                raise MemoryError("the pattern of the product does not fit in memory")
        for task in range(job.tasks):
            job.found[task].target = total
            total += job.found[task].size
        idx = np.empty(total, right.idx.dtype)
        job.idx = idx.data
        parallel_for(collect_columns_task, &job, job.tasks, workers_for(total / 2.0))
    finally:
        for worker in range(workers):
            free(job.unions[worker].columns)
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


cdef void unite_task(void* argument, Py_ssize_t task, int worker) noexcept nogil:
    cdef Symbolic* job = <Symbolic*>argument
    cdef RowUnion* own = &job.unions[worker]
    cdef Py_ssize_t row, words, start = own.size
    for row in range(
        share_start(job.left_ptr, job.rows, task, job.tasks),
        share_start(job.left_ptr, job.rows, task + 1, job.tasks),
    ):
        words = mark_columns(job, own, row)
        if not reserve_columns(own, 32 * words + LIST_SLACK, job.index_size):
            return
        order_words(own, words)
        if job.index_size == 8:
            list_columns(own, words, <int64_t*>own.columns)
        else:
            list_columns(own, words, <int32_t*>own.columns)
        job.ptr[row + 1] = own.size - start
    job.found[task] = FoundColumns(worker, start, own.size - start, 0)


cdef inline Py_ssize_t mark_columns(Symbolic* job, RowUnion* own, Py_ssize_t row) noexcept nogil:
    """Set the bits of a row of the product, and return how many words that touches."""
    cdef uint32_t* bitmap = own.bitmap
    cdef int32_t* touched = own.touched
    cdef const ColumnWord* words = job.words
    cdef Indices idx = job.left_idx
    cdef Py_ssize_t entry, inner, i, count = 0, final = job.left_ptr[job.rows] - 1
    cdef ColumnWord word
    cdef uint32_t before
    for entry in range(job.left_ptr[row], job.left_ptr[row + 1]):
        prefetch(words + job.right_ptr[index_at(idx, min(entry + ROWS_AHEAD, final))])
        inner = index_at(idx, entry)
        for i in range(job.right_ptr[inner], job.word_stops[inner]):
            word = words[i]
            before = bitmap[word.place]
            bitmap[word.place] = before | word.bits
            touched[count] = word.place
            count += before == 0
    return count


cdef inline bint reserve_columns(RowUnion* own, Py_ssize_t more, Py_ssize_t size) noexcept nogil:
    cdef void* grown
    if own.size + more > own.capacity and not own.out_of_memory:
        own.capacity = max(2 * (own.size + more), 16384)
        grown = realloc(own.columns, own.capacity * size)
        own.out_of_memory = not grown
        if grown:
            own.columns = <char*>grown
    return not own.out_of_memory


cdef inline void order_words(RowUnion* own, Py_ssize_t count) noexcept nogil:
    cdef int32_t* touched = own.touched
    cdef int32_t* ordered = own.ordered
    cdef uint64_t* summary = own.summary
    cdef int32_t[RANKED_WORDS] ranks
    cdef Py_ssize_t i, j
    if count <= RANKED_WORDS:
        for j in range(RANKED_WORDS):
            ranks[j] = 0
        for i in range(count):
            for j in range(RANKED_WORDS):
                ranks[j] += touched[j] > touched[i]
        for i in range(count):
            ordered[ranks[i]] = touched[i]
        return

    cdef int32_t low = touched[0], high = touched[0]
    for i in range(count):
        low, high = min(low, touched[i]), max(high, touched[i])
    if (high - low) >> 6 > SORTING_COST * count:
        memcpy(ordered, touched, count * sizeof(int32_t))
        sort_places(ordered, ordered + count)
        return
    for i in range(count):
        summary[touched[i] >> 6] |= <uint64_t>1 << (touched[i] & 63)
    cdef bint mostly_empty = (high - low) >> 6 > 4 * count
    for i in range(low >> 6, (high >> 6) + 1):
        if mostly_empty and not summary[i]:
            continue
        ordered = list_bits(ordered, 64 * i, summary[i], 4)
        summary[i] = 0


cdef inline void list_columns(RowUnion* own, Py_ssize_t count, Index* columns) noexcept nogil:
    cdef Index* end = columns + own.size
    cdef uint32_t* bitmap = own.bitmap
    cdef Py_ssize_t i, place
    for i in range(count):
        place = own.ordered[i]
        end = list_bits(end, 32 * place, bitmap[place], 2)
        bitmap[place] = 0
    own.size = end - columns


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


cdef void collect_columns_task(void* argument, Py_ssize_t task, int worker) noexcept nogil:
    cdef Symbolic* job = <Symbolic*>argument
    cdef FoundColumns found = job.found[task]
    cdef Py_ssize_t row, size = job.index_size
    if found.size:
        memcpy(
            job.idx + found.target * size,
            job.unions[found.worker].columns + found.start * size,
            found.size * size,
        )
    for row in range(
        share_start(job.left_ptr, job.rows, task, job.tasks),
        share_start(job.left_ptr, job.rows, task + 1, job.tasks),
    ):
        job.ptr[row + 1] += found.target
