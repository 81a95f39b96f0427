"""The union or intersection of two sorted patterns. ``spcore._backends`` has the contract."""

cimport numpy as cnp
from libc.stdint cimport int32_t, int64_t
from libcpp.vector cimport vector

from spcore._kernels.strided cimport Index, Indices, empty, indices_of
from spcore._kernels.task_runner cimport parallel_for, workers_for

cnp.import_array()

cdef enum:
    CHUNK = 16384
    # Less work than this is a union in one pass on one thread, into room for all the entries.
    COUNT_FROM = 4 * CHUNK


cdef struct Merge:
    const int64_t* ptr_a
    const int64_t* ptr_b
    Indices idx_a, idx_b
    Py_ssize_t segments, shares
    bint unites, fills
    int64_t* starts  # of each share in the result; until it fills, how many entries it has
    Indices common_a, common_b  # an intersection's places, each share's where its part of a starts
    int64_t* ptr
    Indices idx, from_a, from_b


def merge_segments(
    cnp.ndarray ptr_a, cnp.ndarray idx_a, cnp.ndarray ptr_b, cnp.ndarray idx_b, bint unites
):
    """One pass counts and a second fills, so that the result takes no more memory than it needs."""
    cdef Merge job
    job.ptr_a, job.ptr_b = <int64_t*>ptr_a.data, <int64_t*>ptr_b.data
    job.idx_a, job.idx_b = indices_of(idx_a), indices_of(idx_b)
    job.segments, job.unites, job.fills = ptr_a.shape[0] - 1, unites, False
    cdef Py_ssize_t share, total = 0, work = work_before(&job, job.segments)
    job.shares = 1 + work // CHUNK
    cdef vector[int64_t] starts = vector[int64_t](job.shares + 1)
    cdef cnp.ndarray ptr = empty((job.segments + 1,), ptr_a.dtype)
    job.starts, job.ptr = starts.data(), <int64_t*>ptr.data
    if unites and work < COUNT_FROM:
        return ptr, *unite_at_once(&job, idx_a.dtype)
    common = empty((2, 0 if unites else idx_a.shape[0]), idx_a.dtype)
    job.common_a, job.common_b = indices_of(common[0]), indices_of(common[1])
    parallel_for(merge_task, &job, job.shares, workers_for(6.0 * work))
    for share in range(job.shares + 1):
        starts[share], total = total, total + starts[share]

    idx, from_a, from_b = [empty((total,), idx_a.dtype) for _ in range(3)]
    job.idx, job.from_a, job.from_b = indices_of(idx), indices_of(from_a), indices_of(from_b)
    job.ptr[job.segments], job.fills = total, True
    parallel_for(merge_task, &job, job.shares, workers_for(6.0 * total + job.segments))
    return ptr, idx, from_a, from_b


cdef tuple unite_at_once(Merge* job, dtype):
    room = (job.ptr_a[job.segments] + job.ptr_b[job.segments],)
    idx, from_a, from_b = [empty(room, dtype) for _ in range(3)]
    job.idx, job.from_a, job.from_b = indices_of(idx), indices_of(from_a), indices_of(from_b)
    cdef const void* a = job.idx_a.data
    cdef const void* b = job.idx_b.data
    cdef Py_ssize_t segment, place = 0
    for segment in range(job.segments):
        job.ptr[segment] = place
        if job.idx.wide:
            place = unite(job, segment, <const int64_t*>a, <const int64_t*>b, place)
        else:
            place = unite(job, segment, <const int32_t*>a, <const int32_t*>b, place)
    job.ptr[job.segments] = place
    return idx[:place], from_a[:place], from_b[:place]


cdef inline Py_ssize_t work_before(const Merge* job, Py_ssize_t segment) noexcept nogil:
    return job.ptr_a[segment] + job.ptr_b[segment] + segment


cdef Py_ssize_t first_segment(const Merge* job, Py_ssize_t share) noexcept nogil:
    cdef Py_ssize_t middle, low = 0, high = job.segments
    while low < high:
        middle = (low + high) // 2
        if work_before(job, middle) < share * CHUNK:
            low = middle + 1
        else:
            high = middle
    return low


cdef void merge_task(void* argument, Py_ssize_t share, int worker) noexcept nogil:
    cdef Merge* job = <Merge*>argument
    if job.idx_a.wide:
        merge_share(job, share, <const int64_t*>job.idx_a.data)
    else:
        merge_share(job, share, <const int32_t*>job.idx_a.data)


cdef void merge_share(Merge* job, Py_ssize_t share, const Index* a) noexcept nogil:
    cdef const Index* b = <const Index*>job.idx_b.data
    cdef Py_ssize_t first = first_segment(job, share), last = first_segment(job, share + 1)
    cdef Py_ssize_t segment, k, place = job.starts[share], spare = job.ptr_a[first], count = 0
    cdef Index* common_a = <Index*>job.common_a.data
    cdef Index* common_b = <Index*>job.common_b.data
    if job.unites and not job.fills:
        for segment in range(first, last):
            count += intersect(False, job, segment, a, b, common_a, common_b)
        job.starts[share] = work_before(job, last) - work_before(job, first) - last + first - count
    elif job.unites:
        for segment in range(first, last):
            job.ptr[segment] = place
            place = unite(job, segment, a, b, place)
    elif not job.fills:
        for segment in range(first, last):
            job.ptr[segment] = count
            k = spare + count
            count += intersect(True, job, segment, a, b, common_a + k, common_b + k)
        job.starts[share] = count
    else:
        for segment in range(first, last):
            job.ptr[segment] += place
        for k in range(job.starts[share + 1] - place):
            (<Index*>job.idx.data)[place + k] = a[common_a[spare + k]]
            (<Index*>job.from_a.data)[place + k] = common_a[spare + k]
            (<Index*>job.from_b.data)[place + k] = common_b[spare + k]


cdef inline Py_ssize_t intersect(
    const bint records, const Merge* job, Py_ssize_t segment, const Index* a, const Index* b,
    Index* common_a, Index* common_b,
) noexcept nogil:
    """Count the common entries. Which side is next follows no order that a branch could predict."""
    cdef Py_ssize_t i = job.ptr_a[segment], stop_a = job.ptr_a[segment + 1]
    cdef Py_ssize_t j = job.ptr_b[segment], stop_b = job.ptr_b[segment + 1]
    cdef Py_ssize_t count = 0
    cdef Index x, y
    while (i < stop_a) & (j < stop_b):
        x, y = a[i], b[j]
        if records:
            common_a[count], common_b[count] = <Index>i, <Index>j
        count += x == y
        i += x <= y
        j += y <= x
    return count


cdef inline Py_ssize_t unite(
    const Merge* job, Py_ssize_t segment, const Index* a, const Index* b, Py_ssize_t place
) noexcept nogil:
    cdef Py_ssize_t i = job.ptr_a[segment], stop_a = job.ptr_a[segment + 1]
    cdef Py_ssize_t j = job.ptr_b[segment], stop_b = job.ptr_b[segment + 1]
    cdef Index* idx = <Index*>job.idx.data
    cdef Index* from_a = <Index*>job.from_a.data
    cdef Index* from_b = <Index*>job.from_b.data
    cdef Index x, y
    cdef Py_ssize_t in_a, in_b, k
    while (i < stop_a) & (j < stop_b):
        x, y = a[i], b[j]
        in_a, in_b = x <= y, y <= x
        idx[place] = min(x, y)
        from_a[place], from_b[place] = <Index>(i | (in_a - 1)), <Index>(j | (in_b - 1))
        i, j, place = i + in_a, j + in_b, place + 1
    for k in range(i, stop_a):
        idx[place], from_a[place], from_b[place] = a[k], <Index>k, -1
        place += 1
    for k in range(j, stop_b):
        idx[place], from_a[place], from_b[place] = b[k], -1, <Index>k
        place += 1
    return place
