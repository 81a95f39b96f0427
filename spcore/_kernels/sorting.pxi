# A stable sort of the indices within each segment.

from libcpp.algorithm cimport is_sorted
from libcpp.utility cimport pair

cdef enum:
    # Up to so many vectors, counting each index's rank has no branches to miss and beats sorting.
    RANK_UP_TO = 12
    WIDEST_DIGIT = 11
    SORTING_SHARE = 4096  # entries and segments


cdef struct Sorting:
    const int64_t* ptr
    Py_ssize_t count, shares
    Indices idx, perm, new_idx, new_perm
    Scratch scratch


def sort_segments(cnp.ndarray ptr, cnp.ndarray idx, cnp.ndarray perm):
    cdef Sorting job
    job.ptr, job.count = <int64_t*>ptr.data, ptr.shape[0] - 1
    job.shares = 1 + (job.ptr[job.count] + job.count) // SORTING_SHARE
    job.idx, job.perm = indices_of(idx), indices_of(perm)
    if (
        all_sorted(&job, <int64_t*>idx.data) if job.idx.wide
        else all_sorted(&job, <int32_t*>idx.data)
    ):
        return idx, perm
    cdef int workers = workers_for(4.0 * idx.size)
    new_idx, new_perm = empty_like(idx), empty_like(idx)
    cdef Py_ssize_t segment, longest = 1
    for segment in range(job.count):
        longest = max(longest, job.ptr[segment + 1] - job.ptr[segment])
    scratch = make_scratch(&job.scratch, workers, 4 * longest, idx.dtype)
    job.new_idx, job.new_perm = indices_of(new_idx), indices_of(new_perm)
    parallel_for(sort_task, &job, job.shares, workers)
    del scratch
    return new_idx, new_perm


cdef bint all_sorted(Sorting* job, Index* idx) noexcept nogil:
    cdef Py_ssize_t segment
    for segment in range(job.count):
        if not is_sorted(idx + job.ptr[segment], idx + job.ptr[segment + 1]):
            return False
    return True


cdef void sort_task(void* argument, Py_ssize_t share, int worker) noexcept nogil:
    cdef Sorting* job = <Sorting*>argument
    cdef Py_ssize_t segment
    for segment in range(
        share_start(job.ptr, job.count, share, job.shares),
        share_start(job.ptr, job.count, share + 1, job.shares),
    ):
        if job.idx.wide:
            sort_segment(job, segment, worker, <int64_t*>job.idx.data)
        else:
            sort_segment(job, segment, worker, <int32_t*>job.idx.data)


cdef inline void sort_segment(
    Sorting* job, Py_ssize_t segment, int worker, Index* idx
) noexcept nogil:
    cdef Py_ssize_t i, start = job.ptr[segment], length = job.ptr[segment + 1] - start
    cdef Index* new_idx = <Index*>job.new_idx.data + start
    cdef Index* new_perm = <Index*>job.new_perm.data + start
    cdef char* scratch = job.scratch.data + worker * job.scratch.step
    cdef pair[Index, Index]* pairs = <pair[Index, Index]*>scratch
    cdef Index rank
    cdef Index ranks[RANK_UP_TO * MOST_LANES]
    idx += start
    if length * sizeof(Index) <= RANK_UP_TO * VECTOR_BYTES:
        count_smaller(idx, length, &ranks[0])
        memset(new_idx, -1, length * sizeof(Index))
        for i in range(length):
            rank = ranks[i]
            while new_idx[rank] >= 0:  # taken by an earlier duplicate
                rank += 1
            new_idx[rank], new_perm[rank] = idx[i], <Index>index_at(job.perm, start + i)
        return
    for i in range(length):
        pairs[i].first, pairs[i].second = idx[i], <Index>i
    pairs = radix_sort(pairs, pairs + length, length, idx)
    for i in range(length):
        new_idx[i], new_perm[i] = pairs[i].first, <Index>index_at(job.perm, start + pairs[i].second)


cdef inline void count_smaller(const Index* idx, Py_ssize_t length, Index* ranks) noexcept nogil:
    cdef vec[Index] keys, counts
    cdef Prefix prefix
    cdef Py_ssize_t i, first = 0, lanes = VECTOR_BYTES // sizeof(Index)
    while first < length:
        prefix.set(min(length - first, lanes) * sizeof(Index))
        keys.load_first(idx + first, prefix)
        counts.zero()
        for i in range(length):
            counts.count_larger(keys, idx[i])
        counts.store(ranks + first)
        first += lanes


cdef pair[Index, Index]* radix_sort(
    pair[Index, Index]* pairs, pair[Index, Index]* spare, Py_ssize_t length, Index* keys
) noexcept nogil:
    """Sort pairs stably by their ``keys``, and return which of the two buffers holds them."""
    cdef Index low = keys[0], high = keys[0]
    cdef Py_ssize_t i
    for i in range(length):
        low, high = min(low, keys[i]), max(high, keys[i])
    cdef int bits = 1, widest = 6, shift = 0
    while bits < 63 and <int64_t>(high - low) >> bits:
        bits += 1
    while widest < WIDEST_DIGIT and 1 << widest < length:
        widest += 1
    cdef int width = ceil_div(bits, ceil_div(bits, widest))
    cdef Index cursors[1 << WIDEST_DIGIT]
    cdef Index total, digit, mask = (1 << width) - 1
    while shift < bits:
        for i in range(mask + 1):
            cursors[i] = 0
        for i in range(length):
            cursors[(pairs[i].first - low) >> shift & mask] += 1
        total = 0
        for i in range(mask + 1):
            cursors[i], total = total, total + cursors[i]
        for i in range(length):
            digit = (pairs[i].first - low) >> shift & mask
            spare[cursors[digit]] = pairs[i]
            cursors[digit] += 1
        pairs, spare, shift = spare, pairs, shift + width
    return pairs
