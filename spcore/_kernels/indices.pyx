"""Checking, grouping and searching index arrays. ``spcore._backends`` has the contracts."""

cimport numpy as cnp
from libc.stdint cimport int32_t, int64_t, uint64_t
from libc.string cimport memchr
from libcpp.algorithm cimport is_sorted

from spcore._kernels.memory cimport empty, empty_like
from spcore._kernels.plan cimport choose, segments_rise, share_of_strays, share_start
from spcore._kernels.strided cimport Index, Indices, ceil_div, indices_of
from spcore._kernels.task_runner cimport parallel_for, workers_for

import numpy as np

cnp.import_array()

ctypedef fused Source:
    int32_t
    int64_t

cdef enum:
    CHUNK = 16384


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
    Indices idx


cdef Segments segments_of(cnp.ndarray ptr) noexcept:
    cdef Segments job
    job.ptr, job.count = <int64_t*>ptr.data, ptr.shape[0] - 1
    job.shares = 1 + (job.ptr[job.count] + job.count) // CHUNK
    return job


def expand(cnp.ndarray ptr, dtype):
    cdef Segments job = segments_of(ptr)
    numbers = empty((job.ptr[job.count],), dtype)
    job.idx = indices_of(numbers)
    parallel_for(expand_task, &job, job.shares, workers_for(job.shares * CHUNK))
    return numbers


cdef void expand_task(void* argument, Py_ssize_t share, int worker) noexcept nogil:
    cdef Segments* job = <Segments*>argument
    if job.idx.wide:
        expand_share(job, share, <int64_t*>job.idx.data)
    else:
        expand_share(job, share, <int32_t*>job.idx.data)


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


include "grouping.pxi"
include "distinct.pxi"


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
