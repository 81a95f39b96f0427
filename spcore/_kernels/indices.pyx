"""Checking, sorting and searching index arrays. ``spcore._backends`` has the contracts."""

cimport numpy as cnp
from libc.stdint cimport int32_t, int64_t, uint64_t
from libc.string cimport memchr
from libcpp.algorithm cimport is_sorted
from libcpp.utility cimport pair

from spcore._kernels.memory cimport empty, empty_like
from spcore._kernels.plan cimport choose, segments_rise, share_start
from spcore._kernels.strided cimport Index, Indices, ceil_div, index_at, indices_of
from spcore._kernels.task_runner cimport parallel_for, workers_for

import numpy as np

cnp.import_array()

cdef extern from * nogil:
    void prefetch "__builtin_prefetch"(const void* address)

ctypedef fused Source:
    int32_t
    int64_t

cdef enum:
    CHUNK = 16384
    # Up to this length, counting each index's rank has no branches to miss and beats sorting.
    RANK_UP_TO = 48
    WIDEST_DIGIT = 11
    AHEAD = 16  # entries
    PREFETCH_FROM_SEGMENTS = 512


cdef struct Adoption:
    Indices source, copy
    Py_ssize_t size
    uint64_t bound
    char* failed  # per chunk


def adopt(indices, bound, dtype):
    # Unsigned indices too large for int64 turn negative, and so fail as they should.
    cdef int wanted = cnp.NPY_INT32 if indices.dtype == np.int32 else cnp.NPY_INT64
    source = cnp.PyArray_FROM_OTF(
        indices, wanted, cnp.NPY_ARRAY_CARRAY_RO | cnp.NPY_ARRAY_FORCECAST
    )
    cdef Py_ssize_t size = cnp.PyArray_SIZE(source), chunks = ceil_div(size, CHUNK)
    cdef cnp.ndarray copy = empty((size,), dtype), failed = empty((chunks,), bool)
    cdef Adoption job = Adoption(indices_of(source), indices_of(copy), size, bound, failed.data)
    parallel_for(adopt_task, &job, chunks, workers_for(size))
    if not memchr(failed.data, True, chunks):
        return copy, -1
    start = int(failed.argmax()) * CHUNK
    chunk = source[start:start + CHUNK].astype(np.int64)
    return copy, start + int(((chunk < 0) | (chunk >= bound)).argmax())


cdef void adopt_task(void* argument, Py_ssize_t chunk, int worker) noexcept nogil:
    cdef Adoption* job = <Adoption*>argument
    if job.source.wide and job.copy.wide:
        adopt_chunk(job, chunk, <int64_t*>job.source.data, <int64_t*>job.copy.data)
    elif job.source.wide:
        adopt_chunk(job, chunk, <int64_t*>job.source.data, <int32_t*>job.copy.data)
    elif job.copy.wide:
        adopt_chunk(job, chunk, <int32_t*>job.source.data, <int64_t*>job.copy.data)
    else:
        adopt_chunk(job, chunk, <int32_t*>job.source.data, <int32_t*>job.copy.data)


cdef void adopt_chunk(Adoption* job, Py_ssize_t chunk, Source* source, Index* copy) noexcept nogil:
    cdef Source largest = -1 if job.bound == 0 else <Source>min(
        job.bound - 1, (<uint64_t>1 << 8 * sizeof(Source) - 1) - 1
    )
    cdef Source index, signs = 0
    cdef Py_ssize_t i
    for i in range(chunk * CHUNK, min((chunk + 1) * CHUNK, job.size)):
        index = source[i]  # read once: another thread may be changing the source
        signs |= index | <Source>(<uint64_t>largest - <uint64_t>index)
        copy[i] = <Index>index
    job.failed[chunk] = signs < 0


cdef struct Segments:
    const int64_t* ptr
    Py_ssize_t count, shares
    Indices idx, perm, new_idx, new_perm
    char* scratch
    Py_ssize_t scratch_bytes


cdef Segments segments_of(cnp.ndarray ptr) noexcept:
    cdef Segments job
    job.ptr, job.count = <int64_t*>ptr.data, ptr.shape[0] - 1
    job.shares = 1 + (job.ptr[job.count] + job.count) // CHUNK
    return job


def expand(cnp.ndarray ptr, dtype):
    cdef Segments job = segments_of(ptr)
    numbers = empty((job.ptr[job.count],), dtype)
    job.new_idx = indices_of(numbers)
    parallel_for(expand_task, &job, job.shares, workers_for(job.shares * CHUNK))
    return numbers


cdef void expand_task(void* argument, Py_ssize_t share, int worker) noexcept nogil:
    cdef Segments* job = <Segments*>argument
    if job.new_idx.wide:
        expand_share(job, share, <int64_t*>job.new_idx.data)
    else:
        expand_share(job, share, <int32_t*>job.new_idx.data)


cdef void expand_share(Segments* job, Py_ssize_t share, Index* numbers) noexcept nogil:
    cdef Py_ssize_t last = share_start(job.ptr, job.count, share + 1, job.shares)
    cdef Py_ssize_t segment, start, stop, i, end = job.ptr[last]
    for segment in range(share_start(job.ptr, job.count, share, job.shares), last):
        start, stop = job.ptr[segment], job.ptr[segment + 1]
        # Writing past a short segment saves a missed branch; the next one writes over it.
        if start + 16 <= end:
            for i in range(16):
                numbers[start + i] = <Index>segment
            start += 16
        for i in range(start, stop):
            numbers[i] = <Index>segment


cdef struct Ordering:
    Segments segments  # without ptr, each share is a chunk of pairs
    Indices major
    bint fails


def is_canonical(cnp.ndarray ptr, cnp.ndarray major, cnp.ndarray minor):
    cdef Ordering job
    if ptr is None:
        job.segments.ptr, job.segments.count = <int64_t*>NULL, minor.shape[0]
        job.segments.shares = ceil_div(minor.shape[0], CHUNK)
    else:
        job.segments = segments_of(ptr)
    job.segments.idx, job.major, job.fails = indices_of(minor), indices_of(major), False
    parallel_for(order_task, &job, job.segments.shares, workers_for(minor.shape[0] / 2.0))
    return not job.fails


cdef void order_task(void* argument, Py_ssize_t share, int worker) noexcept nogil:
    cdef Ordering* job = <Ordering*>argument
    cdef Indices minor = job.segments.idx
    if not job.fails and not (
        share_rises(job, share, <int64_t*>minor.data) if minor.wide
        else share_rises(job, share, <int32_t*>minor.data)
    ):
        job.fails = True


cdef bint share_rises(Ordering* job, Py_ssize_t share, Index* minor) noexcept nogil:
    cdef Segments* whole = &job.segments
    if whole.ptr:
        return segments_rise(
            whole.ptr, share_start(whole.ptr, whole.count, share, whole.shares),
            share_start(whole.ptr, whole.count, share + 1, whole.shares), minor,
        )
    cdef Index* major = <Index*>job.major.data
    cdef Index falls = 0
    cdef Py_ssize_t i
    for i in range(max(share * CHUNK, 1), min((share + 1) * CHUNK, whole.count)):
        falls |= not precedes(major[i - 1], minor[i - 1], major[i], minor[i])
    return not falls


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


cdef struct Search:
    Indices major, minor, find_major, find_minor, places
    Py_ssize_t size, wanted


def search(major, minor, find_major, find_minor):
    places = empty_like(find_major)
    cdef Search job = Search(
        indices_of(major), indices_of(minor), indices_of(find_major), indices_of(find_minor),
        indices_of(places), len(major), len(places),
    )
    parallel_for(search_task, &job, ceil_div(job.wanted, CHUNK), workers_for(20.0 * job.wanted))
    return places


cdef void search_task(void* argument, Py_ssize_t chunk, int worker) noexcept nogil:
    cdef Search* job = <Search*>argument
    if job.places.wide:
        search_chunk(job, chunk, <int64_t*>job.places.data)
    else:
        search_chunk(job, chunk, <int32_t*>job.places.data)


cdef void search_chunk(Search* job, Py_ssize_t chunk, Index* places) noexcept nogil:
    """Gallop from the last place found, so that sorted queries cost no more than a merge."""
    cdef Index* major = <Index*>job.major.data
    cdef Index* minor = <Index*>job.minor.data
    cdef Py_ssize_t i, step, middle, low, high = 0
    cdef Index a, b
    for i in range(chunk * CHUNK, min((chunk + 1) * CHUNK, job.wanted)):
        a, b = (<Index*>job.find_major.data)[i], (<Index*>job.find_minor.data)[i]
        # Widen until the pair at low comes before the query, and the one at high does not.
        low, step = high - 1, 1
        while high < job.size and precedes(major[high], minor[high], a, b):
            low, high, step = high, min(high + step, job.size), 2 * step
        while low >= 0 and not precedes(major[low], minor[low], a, b):
            low, high, step = max(low - step, -1), low, 2 * step
        while high - low > 1:
            middle = (low + high) // 2
            if precedes(major[middle], minor[middle], a, b):
                low = middle
            else:
                high = middle
        places[i] = high if high < job.size and major[high] == a and minor[high] == b else -1


cdef inline bint precedes(Index major, Index minor, Index a, Index b) noexcept nogil:
    return (major < a) | ((major == a) & (minor < b))
