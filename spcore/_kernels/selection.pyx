"""Choosing entries by place. ``spcore._backends`` has the contracts."""

cimport numpy as cnp
from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t
from libc.string cimport memcpy, memset
from libcpp.algorithm cimport lower_bound

from spcore._kernels.memory cimport empty
from spcore._kernels.plan cimport segments_rise
from spcore._kernels.strided cimport Index, Indices, ceil_div, indices_of
from spcore._kernels.task_runner cimport parallel_for, workers_for

import numpy as np

cnp.import_array()

cdef extern from * nogil:
    void prefetch "__builtin_prefetch"(const void* address)
    int lowest_bit "__builtin_ctzll"(uint64_t bits)

cdef enum:
    CHUNK = 4096
    BISECT_FROM = 64
    SHORT_SEGMENT = 32
    SEGMENTS_AHEAD = 8

cdef enum Test:
    EVERY
    FLAGGED
    IN_RANGE
    LISTED


# A number for each chosen segment.
cdef struct Series:
    const int64_t* data  # NULL for start, start + step, ...
    int64_t start, step


cdef Series series_of(numbers) except *:
    if isinstance(numbers, range):
        return Series(NULL, numbers.start, numbers.step if len(numbers) > 1 else 0)
    if cnp.PyArray_Check(numbers):
        return Series(<int64_t*>cnp.PyArray_DATA(numbers), 0, 0)
    return Series(NULL, numbers, 0)


cdef inline int64_t term(const Series* series, Py_ssize_t i) noexcept nogil:
    return series.data[i] if series.data else series.start + i * series.step


cdef struct Sifting:
    const int64_t* ptr
    int64_t* new_ptr
    void* idx
    void* new_idx  # NULL while entries are counted
    void* places
    Series segments, origins, new_origins
    Py_ssize_t count, chunk, entries
    Test test
    bint wide, renumbers, ordered, may_fall, falls
    const uint8_t* flags
    # IN_RANGE
    uint64_t start, length, inverse, twos
    int64_t lowest, highest
    # LISTED: for each key, how often and where first it is listed; for each place, where next
    const int64_t* keys  # NULL if an index is its own key
    Py_ssize_t key_count
    void* tallies  # pairs, which cost one cache miss
    uint8_t* listed  # a tally that stops at 255, in a table small enough to stay in the cache
    void* following


def sift(
    cnp.ndarray ptr, cnp.ndarray idx, segments, wanted=None, origins=0, new_origins=None,
    bint ordered=False,
):
    cdef Sifting job
    memset(&job, 0, sizeof(job))
    job.ptr, job.idx, job.wide = <int64_t*>ptr.data, idx.data, cnp.PyArray_ITEMSIZE(idx) == 8
    job.count, job.entries, job.renumbers = len(segments), idx.shape[0], new_origins is not None
    job.ordered, job.may_fall = ordered, not ordered
    job.segments, job.origins = series_of(segments), series_of(origins)
    job.new_origins = series_of(new_origins) if job.renumbers else job.origins
    cdef Py_ssize_t i, typical = 4 + idx.shape[0] // ptr.shape[0]
    cdef cnp.ndarray places = None
    if wanted is None:
        places = empty((job.count,), idx.descr)
        job.test, job.places = EVERY, places.data
    elif isinstance(wanted, range):
        describe_range(&job, wanted)
    elif cnp.PyArray_TYPE(wanted) == cnp.NPY_BOOL:
        job.test, job.flags = FLAGGED, <uint8_t*>cnp.PyArray_DATA(wanted)
    else:
        tables = describe_list(&job, wanted, idx.dtype, job.count * typical)  # no-cython-lint

    job.chunk = ceil_div(CHUNK, typical)
    cdef Py_ssize_t tasks = ceil_div(job.count, job.chunk)
    cdef int workers = workers_for(2.0 * job.count * typical)
    cdef cnp.ndarray new_ptr = empty((job.count + 1,), ptr.descr)
    job.new_ptr = <int64_t*>new_ptr.data
    parallel_for(sift_task, &job, tasks, 1 if job.test == EVERY and tasks < 64 else workers)
    job.new_ptr[0] = 0
    for i in range(job.count):
        job.new_ptr[i + 1] += job.new_ptr[i]
    cdef cnp.ndarray new_idx = empty((job.new_ptr[job.count],), idx.descr)
    if places is None:
        places = empty((job.new_ptr[job.count],), idx.descr)
    job.new_idx, job.places = new_idx.data, places.data
    parallel_for(sift_task, &job, tasks, workers)
    return new_ptr, new_idx, places, not job.falls


cdef int describe_range(Sifting* job, wanted) except -1:
    length = max(0, -((wanted.start - wanted.stop) // wanted.step))  # len() stops at 63 bits
    cdef int64_t step = wanted.step if length > 1 else 1
    job.test, job.start, job.length = IN_RANGE, <int64_t>wanted.start, length
    job.lowest, job.highest = wanted.start, wanted[length - 1] if length else wanted.start
    if step < 0:
        job.lowest, job.highest, job.may_fall = job.highest, job.lowest, True
    while step % 2 == 0:
        step, job.twos = step // 2, job.twos + 1
    job.inverse = step
    for _ in range(5):  # Newton's iteration doubles the correct bits, from three
        job.inverse *= 2 - <uint64_t>step * job.inverse
    return 0


cdef inline uint64_t place_in_range(const Sifting* job, uint64_t from_start) noexcept nogil:
    """Exact division by the step, as a product modulo 2^64. Any remainder puts it out of range."""
    cdef uint64_t product = from_start * job.inverse
    return (product >> job.twos) | (product << (-job.twos & 63))


cdef object describe_list(Sifting* job, cnp.ndarray wanted, dtype, Py_ssize_t work):
    """Fill in the tables, and return what owns their memory."""
    cdef cnp.ndarray keys = None
    cdef Py_ssize_t i
    cdef int64_t highest = -1, previous
    for i in range(wanted.shape[0]):
        previous, highest = highest, max(highest, (<int64_t*>wanted.data)[i])
        job.may_fall |= highest == previous
    job.test, job.key_count = LISTED, highest + 1
    if job.key_count > 16 * (work + wanted.shape[0]):
        keys, wanted = np.unique(wanted, return_inverse=True)
        job.keys, job.key_count = <int64_t*>keys.data, keys.shape[0]
    # A spare last key stands for all that are not listed.
    cdef cnp.ndarray tables = np.zeros((job.key_count + 1, 2), dtype)
    cdef cnp.ndarray following = np.empty(wanted.shape[0], dtype)
    cdef cnp.ndarray listed = np.zeros(job.key_count + 1, np.uint8)
    job.tallies, job.following, job.listed = tables.data, following.data, <uint8_t*>listed.data
    if job.wide:
        link(job, <int64_t*>wanted.data, wanted.shape[0], <int64_t*>job.tallies)
    else:
        link(job, <int64_t*>wanted.data, wanted.shape[0], <int32_t*>job.tallies)
    return keys, tables, following, listed


cdef void link(Sifting* job, int64_t* wanted, Py_ssize_t length, Index* tallies) noexcept nogil:
    cdef Py_ssize_t place
    for place in range(length - 1, -1, -1):
        (<Index*>job.following)[place] = tallies[2 * wanted[place] + 1]
        tallies[2 * wanted[place] + 1] = <Index>place
        tallies[2 * wanted[place]] += 1
        job.listed[wanted[place]] = min(tallies[2 * wanted[place]], 255)


cdef inline Py_ssize_t key_of(const Sifting* job, int64_t index) noexcept nogil:
    if not job.keys:
        return min(index, job.key_count)
    cdef int64_t* keys = <int64_t*>job.keys
    cdef Py_ssize_t key = lower_bound(keys, keys + job.key_count, index) - keys
    return key if key < job.key_count and keys[key] == index else job.key_count


cdef void sift_task(void* argument, Py_ssize_t task, int worker) noexcept nogil:
    cdef Sifting job = (<Sifting*>argument)[0]  # a copy, which no store can alias
    cdef Py_ssize_t first = task * job.chunk, last = min(first + job.chunk, job.count)
    if job.wide:
        sift_chunk(&job, first, last, <int64_t*>job.idx)
    else:
        sift_chunk(&job, first, last, <int32_t*>job.idx)
    if job.falls:
        (<Sifting*>argument).falls = True


cdef inline void sift_chunk(
    Sifting* job, Py_ssize_t first, Py_ssize_t last, Index* idx
) noexcept nogil:
    if job.test == EVERY and job.new_idx:
        copy_segments(job, first, last, idx)
    else:
        sift_segments(job, first, last, idx)
    if job.new_idx and job.may_fall:
        job.falls = not segments_rise(job.new_ptr, first, last, <Index*>job.new_idx)


cdef inline void copy_segments(
    const Sifting* job, Py_ssize_t first, Py_ssize_t last, Index* idx
) noexcept nogil:
    cdef Index* new_idx = <Index*>job.new_idx
    cdef Index* starts = <Index*>job.places
    cdef Index shift
    cdef Py_ssize_t i, j, out, start, length, end = job.new_ptr[last]
    for i in range(first, last):
        prefetch(idx + starts[min(i + SEGMENTS_AHEAD, last - 1)])
        start, out, length = starts[i], job.new_ptr[i], job.new_ptr[i + 1] - job.new_ptr[i]
        shift = <Index>(term(&job.new_origins, i) - term(&job.origins, i))
        # Writing past a short segment saves a missed branch; the next one writes over it.
        if length <= SHORT_SEGMENT <= min(end - out, job.entries - start) and not shift:
            memcpy(new_idx + out, idx + start, SHORT_SEGMENT * sizeof(Index))
        else:
            for j in range(length):
                new_idx[out + j] = idx[start + j] + shift


cdef inline void sift_segments(
    const Sifting* job, Py_ssize_t first, Py_ssize_t last, Index* idx
) noexcept nogil:
    cdef Py_ssize_t i, segment, start, stop
    for i in range(first, last):
        if job.new_idx and job.new_ptr[i] == job.new_ptr[i + 1]:
            continue
        segment = term(&job.segments, i)
        start, stop = job.ptr[segment], job.ptr[segment + 1]
        if job.test == IN_RANGE and job.ordered and stop - start >= BISECT_FROM:
            start = bisect(idx, start, stop, term(&job.origins, i), job.lowest)
            stop = bisect(idx, start, stop, term(&job.origins, i), job.highest + 1)
        if job.test == EVERY:
            job.new_ptr[i + 1], (<Index*>job.places)[i] = stop - start, <Index>start
        elif job.new_idx:
            copy_entries(job, i, start, stop, idx)
        else:
            job.new_ptr[i + 1] = count_entries(job, term(&job.origins, i), start, stop, idx)


cdef inline Py_ssize_t bisect(
    Index* idx, Py_ssize_t low, Py_ssize_t high, int64_t origin, int64_t goal
) noexcept nogil:
    cdef Py_ssize_t middle
    while low < high:
        middle = (low + high) // 2
        if idx[middle] - origin < goal:
            low = middle + 1
        else:
            high = middle
    return low


cdef inline Py_ssize_t count_entries(
    const Sifting* job, int64_t origin, Py_ssize_t start, Py_ssize_t stop, Index* idx
) noexcept nogil:
    cdef Py_ssize_t entry, key, count = 0
    if job.test == FLAGGED:
        for entry in range(start, stop):
            count += job.flags[entry]
    elif job.test == IN_RANGE:
        for entry in range(start, stop):
            count += place_in_range(job, idx[entry] - (origin + job.start)) < job.length
    else:
        for entry in range(start, stop):
            key = key_of(job, idx[entry] - origin)
            count += job.listed[key] if job.listed[key] < 255 else (<Index*>job.tallies)[2 * key]
    return count


cdef inline void copy_entries(
    const Sifting* job, Py_ssize_t i, Py_ssize_t entry, Py_ssize_t stop, Index* idx
) noexcept nogil:
    """Every entry is written, and one that fails is written over, so no branch is missed."""
    cdef Index* new_idx = <Index*>job.new_idx
    cdef Index* places = <Index*>job.places
    cdef Py_ssize_t out = job.new_ptr[i], end = job.new_ptr[i + 1]
    cdef int64_t origin = term(&job.origins, i), new_origin = term(&job.new_origins, i)
    cdef uint64_t place
    if job.test == FLAGGED:
        while out < end:
            new_idx[out], places[out] = idx[entry], <Index>entry
            out, entry = out + job.flags[entry], entry + 1
    elif job.test == IN_RANGE:
        while out < end:
            place = place_in_range(job, idx[entry] - (origin + job.start))
            new_idx[out] = <Index>(place + new_origin) if job.renumbers else idx[entry]
            places[out] = <Index>entry
            out, entry = out + (place < job.length), entry + 1
    else:
        while out < end:
            out, entry = copy_listed(job, i, entry, min(entry + 64, stop), out, idx), entry + 64


cdef inline Py_ssize_t copy_listed(
    const Sifting* job, Py_ssize_t i, Py_ssize_t start, Py_ssize_t stop, Py_ssize_t out, Index* idx
) noexcept nogil:
    """Up to 64 entries are tested first, so that no lookup waits for the store before it."""
    cdef int64_t origin = term(&job.origins, i), new_origin = term(&job.new_origins, i)
    cdef Py_ssize_t entry, key, place, copies
    cdef uint64_t hits = 0
    for entry in range(stop - 1, start - 1, -1):
        hits = 2 * hits + (job.listed[key_of(job, idx[entry] - origin)] > 0)
    while hits:
        entry, hits = start + lowest_bit(hits), hits & (hits - 1)
        key = key_of(job, idx[entry] - origin)
        copies, place = (<Index*>job.tallies)[2 * key], (<Index*>job.tallies)[2 * key + 1]
        while True:
            (<Index*>job.new_idx)[out] = <Index>(place + new_origin)
            (<Index*>job.places)[out] = <Index>entry
            out, copies = out + 1, copies - 1
            if not copies:
                break
            place = (<Index*>job.following)[place]
    return out


cdef struct Finding:
    const int64_t* ptr
    Indices idx, places
    Series segments, wanted
    Py_ssize_t count, chunk
    bint ordered, twice


def find(cnp.ndarray ptr, cnp.ndarray idx, segments, wanted, bint ordered):
    cdef cnp.ndarray places = empty((len(segments),), idx.descr)
    cdef Py_ssize_t typical = 4 + idx.shape[0] // ptr.shape[0]
    cdef Finding job = Finding(
        <int64_t*>ptr.data, indices_of(idx), indices_of(places), series_of(segments),
        series_of(wanted), places.shape[0], ceil_div(CHUNK, typical), ordered, False,
    )
    parallel_for(
        find_task, &job, ceil_div(job.count, job.chunk), workers_for(2.0 * job.count * typical)
    )
    return None if job.twice else places


cdef void find_task(void* argument, Py_ssize_t task, int worker) noexcept nogil:
    cdef Finding* job = <Finding*>argument
    if job.idx.wide:
        find_chunk(job, task * job.chunk, <int64_t*>job.idx.data)
    else:
        find_chunk(job, task * job.chunk, <int32_t*>job.idx.data)


cdef void find_chunk(Finding* job, Py_ssize_t first, Index* idx) noexcept nogil:
    cdef Py_ssize_t i, entry, segment, start, stop
    cdef Index goal, place
    for i in range(first, min(first + job.chunk, job.count)):
        segment, goal, place = term(&job.segments, i), <Index>term(&job.wanted, i), -1
        start, stop = job.ptr[segment], job.ptr[segment + 1]
        if job.ordered and stop - start >= BISECT_FROM:
            start = bisect(idx, start, stop, 0, goal)
            stop = min(stop, start + 1)
        for entry in range(start, stop):
            if idx[entry] == goal:
                if place >= 0:
                    job.twice = True
                place = <Index>entry
        (<Index*>job.places.data)[i] = place
