# Stable sorts of indices: within each segment, and of all entries by a key.

from libcpp.algorithm cimport is_sorted
from libcpp.utility cimport pair


cdef extern from * nogil:
    void prefetch "__builtin_prefetch"(const void* address)

cdef enum:
    # Up to this length, counting each index's rank has no branches to miss and beats sorting.
    RANK_UP_TO = 48
    WIDEST_DIGIT = 11
    AHEAD = 16  # entries
    PREFETCH_FROM_SEGMENTS = 512


def sort_segments(cnp.ndarray ptr, cnp.ndarray idx, cnp.ndarray perm):
    cdef Segments job = segments_of(ptr)
    job.idx, job.perm = indices_of(idx), indices_of(perm)
    if (
        all_sorted(&job, <int64_t*>idx.data) if job.idx.wide
        else all_sorted(&job, <int32_t*>idx.data)
    ):
        return idx, perm
    cdef int workers = workers_for(20.0 * idx.size)
    new_idx, new_perm = empty_like(idx), empty_like(idx)
    cdef Py_ssize_t segment, longest = 1
    for segment in range(job.count):
        longest = max(longest, job.ptr[segment + 1] - job.ptr[segment])
    cdef cnp.ndarray scratch = empty((workers, longest, 4), idx.dtype)
    job.new_idx, job.new_perm = indices_of(new_idx), indices_of(new_perm)
    job.scratch, job.scratch_bytes = scratch.data, scratch.strides[0]
    parallel_for(sort_task, &job, job.shares, workers)
    return new_idx, new_perm


cdef bint all_sorted(Segments* job, Index* idx) noexcept nogil:
    cdef Py_ssize_t segment
    for segment in range(job.count):
        if not is_sorted(idx + job.ptr[segment], idx + job.ptr[segment + 1]):
            return False
    return True


cdef void sort_task(void* argument, Py_ssize_t share, int worker) noexcept nogil:
    cdef Segments* job = <Segments*>argument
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
    Segments* job, Py_ssize_t segment, int worker, Index* idx
) noexcept nogil:
    cdef Py_ssize_t i, j, start = job.ptr[segment], length = job.ptr[segment + 1] - start
    cdef Index* new_idx = <Index*>job.new_idx.data + start
    cdef Index* new_perm = <Index*>job.new_perm.data + start
    cdef pair[Index, Index]* pairs = <pair[Index, Index]*>(job.scratch + worker * job.scratch_bytes)
    cdef Index rank
    idx += start
    if length <= RANK_UP_TO:
        for i in range(length):
            new_idx[i] = -1
        for i in range(length):
            rank = 0
            for j in range(length):
                rank += idx[j] < idx[i]
            while new_idx[rank] >= 0:  # taken by an earlier duplicate
                rank += 1
            new_idx[rank], new_perm[rank] = idx[i], <Index>index_at(job.perm, start + i)
        return
    for i in range(length):
        pairs[i].first, pairs[i].second = idx[i], <Index>i
    pairs = radix_sort(pairs, pairs + length, length, idx)
    for i in range(length):
        new_idx[i], new_perm[i] = pairs[i].first, <Index>index_at(job.perm, start + pairs[i].second)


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


cdef struct Grouping:
    Indices keys, idx, new_idx, perm
    Py_ssize_t size, segments, parts
    char* cursors  # per part and segment
    bint prefetches


def compress(cnp.ndarray keys, cnp.ndarray idx, Py_ssize_t segments):
    """A counting sort, in as many parts as there are threads and memory for their counts."""
    cdef Grouping job
    job.keys, job.idx = indices_of(keys), indices_of(idx)
    job.size, job.segments = keys.size, segments
    job.parts = max(1, min(workers_for(4.0 * job.size), job.size // (segments + 1)))
    cdef cnp.ndarray ptr = empty((segments + 1,), np.int64)
    cdef cnp.ndarray cursors = empty((job.parts, segments), keys.dtype)
    job.cursors = cursors.data
    job.prefetches = choose("prefetch", segments >= PREFETCH_FROM_SEGMENTS)
    cdef bint in_order
    if job.keys.wide:
        in_order = count_keys(&job, <int64_t*>keys.data, <int64_t*>ptr.data)
    else:
        in_order = count_keys(&job, <int32_t*>keys.data, <int64_t*>ptr.data)
    if in_order:
        return ptr, idx, None
    new_idx, perm = empty_like(idx), empty_like(idx)
    job.new_idx, job.perm = indices_of(new_idx), indices_of(perm)
    parallel_for(group_task, &job, job.parts, job.parts)
    return ptr, new_idx, perm


cdef bint count_keys(Grouping* job, Index* keys, int64_t* ptr) noexcept:
    """Fill ``ptr``, put each cursor where its part starts, and tell if the keys are sorted."""
    cdef Index* cursors = <Index*>job.cursors
    cdef Py_ssize_t segment, part
    cdef Index count, total = 0
    job.perm.data = NULL
    parallel_for(group_task, job, job.parts, job.parts)
    with nogil:
        for segment in range(job.segments):
            ptr[segment] = total
            for part in range(job.parts):
                count = cursors[part * job.segments + segment]
                cursors[part * job.segments + segment] = total
                total += count
        ptr[job.segments] = total
        return is_sorted(keys, keys + job.size)


cdef void group_task(void* argument, Py_ssize_t part, int worker) noexcept nogil:
    cdef Grouping* job = <Grouping*>argument
    if job.keys.wide:
        group_part(job, part, <int64_t*>job.keys.data)
    else:
        group_part(job, part, <int32_t*>job.keys.data)


cdef void group_part(Grouping* job, Py_ssize_t part, Index* keys) noexcept nogil:
    """Count the part's keys or, once there is a ``perm`` to fill, move its entries."""
    cdef Index* cursors = <Index*>job.cursors + part * job.segments
    cdef Index* idx = <Index*>job.idx.data
    cdef Index* new_idx = <Index*>job.new_idx.data
    cdef Index* perm = <Index*>job.perm.data
    cdef Py_ssize_t i
    cdef Index place
    cdef Py_ssize_t start = job.size * part // job.parts, stop = job.size * (part + 1) // job.parts
    if not perm:
        for i in range(job.segments):
            cursors[i] = 0
        for i in range(start, stop):
            cursors[keys[i]] += 1
        return
    cdef Py_ssize_t prefetch_until = stop - 2 * AHEAD if job.prefetches else 0
    for i in range(start, stop):
        if i < prefetch_until:
            prefetch(cursors + keys[i + 2 * AHEAD])
            place = cursors[keys[i + AHEAD]]
            prefetch(new_idx + place)
            prefetch(perm + place)
        place = cursors[keys[i]]
        cursors[keys[i]] = place + 1
        new_idx[place], perm[place] = idx[i], <Index>i
