"""The union or intersection of two sorted patterns. ``spcore._backends`` has the contract."""

cimport numpy as cnp
from libc.stdint cimport int32_t, int64_t, uint8_t
from libc.string cimport memset
from libcpp.vector cimport vector

from spcore._kernels.memory cimport empty
from spcore._kernels.strided cimport Index, Indices, indices_of
from spcore._kernels.task_runner cimport parallel_for, workers_for

cnp.import_array()

cdef enum:
    CHUNK = 4096

cdef enum:
    IN_A = 1
    IN_B = 2


cdef struct Share:
    Py_ssize_t first, last  # segments
    Py_ssize_t steps, kept, start  # the entries of its union, of its result, and before those


cdef struct Merge:
    const int64_t* ptr_a
    const int64_t* ptr_b
    Indices idx_a, idx_b
    Py_ssize_t segments
    bint unites, fills
    Share* shares
    uint8_t* steps  # for each entry of the union, which sides have it
    int64_t* ptr
    Indices idx, from_a, from_b


def merge_segments(
    cnp.ndarray ptr_a, cnp.ndarray idx_a, cnp.ndarray ptr_b, cnp.ndarray idx_b, bint unites
):
    """One pass compares and notes its steps. The next replays them into arrays that fit."""
    cdef Merge job
    job.ptr_a, job.ptr_b = <int64_t*>ptr_a.data, <int64_t*>ptr_b.data
    job.idx_a, job.idx_b = indices_of(idx_a), indices_of(idx_b)
    job.segments, job.unites, job.fills = ptr_a.shape[0] - 1, unites, False
    cdef Py_ssize_t share, total = 0, work = work_before(&job, job.segments)
    cdef vector[Share] shares = vector[Share](1 + work // CHUNK)
    cdef cnp.ndarray ptr = empty((job.segments + 1,), ptr_a.descr), steps = empty((work,), "u1")
    job.shares, job.steps, job.ptr = shares.data(), <uint8_t*>steps.data, <int64_t*>ptr.data
    cdef int workers = workers_for(4.0 * work)
    parallel_for(merge_task, &job, shares.size(), workers)
    for share in range(<Py_ssize_t>shares.size()):
        shares[share].start, total = total, total + shares[share].kept

    idx, from_a, from_b = [empty((total,), idx_a.descr) for _ in range(3)]
    job.idx, job.from_a, job.from_b = indices_of(idx), indices_of(from_a), indices_of(from_b)
    job.ptr[job.segments], job.fills = total, True
    parallel_for(merge_task, &job, shares.size(), workers)
    return ptr, idx, from_a, from_b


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


cdef void merge_task(void* argument, Py_ssize_t number, int worker) noexcept nogil:
    cdef Merge* job = <Merge*>argument
    if job.idx_a.wide:
        merge_share(job, number, <const int64_t*>job.idx_a.data)
    else:
        merge_share(job, number, <const int32_t*>job.idx_a.data)


cdef inline void merge_share(Merge* job, Py_ssize_t number, const Index* a) noexcept nogil:
    cdef Share* share = &job.shares[number]
    if job.fills:
        replay(job, share[0], a, <const Index*>job.idx_b.data)
    else:
        share.first, share.last = first_segment(job, number), first_segment(job, number + 1)
        compare(job, share, a, <const Index*>job.idx_b.data)


cdef void compare(Merge* job, Share* share, const Index* a, const Index* b) noexcept nogil:
    """Which side is next follows no order that a branch could predict."""
    cdef const int64_t* ptr_a = job.ptr_a
    cdef const int64_t* ptr_b = job.ptr_b
    cdef uint8_t* steps = job.steps + work_before(job, share.first)
    cdef Py_ssize_t segment, i, j, stop_a, stop_b, in_a, in_b, count = 0
    cdef Py_ssize_t before = ptr_a[share.first] + ptr_b[share.first]
    for segment in range(share.first, share.last):
        i, stop_a = ptr_a[segment], ptr_a[segment + 1]
        j, stop_b = ptr_b[segment], ptr_b[segment + 1]
        job.ptr[segment] = count if job.unites else i + j - before - count
        while (i < stop_a) & (j < stop_b):
            in_a, in_b = a[i] <= b[j], b[j] <= a[i]
            steps[count] = <uint8_t>(IN_A * in_a + IN_B * in_b)
            i, j, count = i + in_a, j + in_b, count + 1
        memset(steps + count, IN_A if i < stop_a else IN_B, stop_a - i + stop_b - j)
        count += stop_a - i + stop_b - j
    share.steps = count
    share.kept = count if job.unites else ptr_a[share.last] + ptr_b[share.last] - before - count


cdef void replay(Merge* job, Share share, const Index* a, const Index* b) noexcept nogil:
    cdef const uint8_t* steps = job.steps + work_before(job, share.first)
    cdef Index* idx = <Index*>job.idx.data + share.start
    cdef Index* from_a = <Index*>job.from_a.data + share.start
    cdef Index* from_b = <Index*>job.from_b.data + share.start
    cdef Py_ssize_t k, in_a, in_b, i = job.ptr_a[share.first], j = job.ptr_b[share.first]
    for k in range(share.first, share.last):
        job.ptr[k] += share.start
    if job.unites:
        for k in range(share.steps):
            in_a, in_b = steps[k] & IN_A, steps[k] // IN_B
            # Written as a choice, it would be compiled to a branch.
            idx[k] = (<const Index*>(<size_t>(a + i) & -in_a | <size_t>(b + j) & in_a - 1))[0]
            from_a[k], from_b[k] = <Index>(i | (in_a - 1)), <Index>(j | (in_b - 1))
            i, j = i + in_a, j + in_b
        return
    k = 0
    while k < share.kept:  # each step is written, and overwritten unless both sides have it
        in_a, in_b, steps = steps[0] & IN_A, steps[0] // IN_B, steps + 1
        idx[k], from_a[k], from_b[k] = a[i], <Index>i, <Index>j
        i, j, k = i + in_a, j + in_b, k + (in_a & in_b)
