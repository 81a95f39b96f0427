# One row of the pattern of a sparse product.
#
# The right factor's rows, which must be sorted, are first packed into words of 32 columns. A row of
# the product is the union of some of those in a bitmap, whose touched words are read in order.

cdef extern from * nogil:
    int lowest_set_bit "__builtin_ctzll"(uint64_t bits)
    int count_set_bits "__builtin_popcountll"(uint64_t bits)

cdef extern from "vector.h" nogil:
    uint64_t take_flags(uint8_t* flags)
    int32_t* list_16_bits(int32_t* target, int32_t first, uint16_t bits)

cdef extern from "<algorithm>" nogil:
    void sort_places "std::sort"(int32_t* start, int32_t* stop)

cdef enum:
    # Sorting a word costs about as much as scanning this many runs of 64 flags.
    SORTING_COST = 8
    LIST_SLACK = 16  # places that may be written past the end of a list
    ROWS_AHEAD = 4
    WORD_BYTES = 9  # in a RowUnion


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
            touched = list_bits(touched, 64 * place, bits, 64)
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
            end = list_bits(end, 32 * place, bits, 32)
            continue
        while bits:
            end[0], end, bits = <Index>(32 * place + lowest_set_bit(bits)), end + 1, bits & bits - 1
    return end - columns


cdef inline Index* list_bits(
    Index* target, Py_ssize_t first, uint64_t bits, const int width
) noexcept nogil:
    """Append the numbers of the set bits among ``width``. Writing too many saves branches."""
    cdef Index* end = target + count_set_bits(bits)
    cdef int i, at_once = width // 16
    if Index is int32_t and MASKS_ARE_FREE:
        for i in range(at_once):
            target = list_16_bits(target, <int32_t>(first + 16 * i), <uint16_t>(bits >> 16 * i))
        return end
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
