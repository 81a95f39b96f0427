"""Choosing entries by size. ``spcore._backends`` has the contract."""

cimport numpy as cnp
from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy, memset
from libcpp.algorithm cimport nth_element

from spcore._kernels.plan cimport share_start
from spcore._kernels.task_runner cimport parallel_for, workers_for

import numpy as np

cnp.import_array()

cdef enum:
    CHUNK = 4096
    # NumPy partitions with vector instructions, which repays a call from this length on.
    LONG_SEGMENT = 2048

ctypedef fused Size:
    uint32_t
    uint64_t

cdef struct Ranking:
    const int64_t* ptr
    void* sizes
    uint8_t* flags
    Py_ssize_t count, shares, k
    bint wide


def flag_largest(cnp.ndarray ptr, cnp.ndarray sizes, Py_ssize_t k):
    cdef cnp.ndarray flags = np.empty(sizes.shape[0], bool)
    cdef Ranking job = Ranking(
        <int64_t*>ptr.data, sizes.data, <uint8_t*>flags.data, ptr.shape[0] - 1,
        1 + sizes.shape[0] // CHUNK, k, cnp.PyArray_ITEMSIZE(sizes) == 8,
    )
    parallel_for(rank_task, &job, job.shares, workers_for(20.0 * sizes.shape[0]))
    cdef Py_ssize_t segment, start, length
    cdef uint8_t* first
    for segment in range(job.count):
        start, length = job.ptr[segment], job.ptr[segment + 1] - job.ptr[segment]
        if length > max(k, LONG_SEGMENT):
            least = np.partition(sizes[start:start + length], length - k)[length - k]
            first = job.flags + start
            if job.wide:
                flag_from(<uint64_t*>job.sizes + start, length, <uint64_t>least, k, first)
            else:
                flag_from(<uint32_t*>job.sizes + start, length, <uint32_t>least, k, first)
    return flags


cdef void rank_task(void* argument, Py_ssize_t share, int worker) noexcept nogil:
    cdef Ranking* job = <Ranking*>argument
    cdef Py_ssize_t segment, start, length
    for segment in range(
        share_start(job.ptr, job.count, share, job.shares),
        share_start(job.ptr, job.count, share + 1, job.shares),
    ):
        start, length = job.ptr[segment], job.ptr[segment + 1] - job.ptr[segment]
        if length <= job.k:
            memset(job.flags + start, True, length)
        elif length <= LONG_SEGMENT and job.wide:
            rank_segment(<uint64_t*>job.sizes + start, length, job.k, job.flags + start)
        elif length <= LONG_SEGMENT:
            rank_segment(<uint32_t*>job.sizes + start, length, job.k, job.flags + start)


cdef void rank_segment(Size* sizes, Py_ssize_t length, Py_ssize_t k, uint8_t* flags) noexcept nogil:
    cdef Size[LONG_SEGMENT] scratch
    memcpy(scratch, sizes, length * sizeof(Size))
    nth_element(&scratch[0], &scratch[length - k], &scratch[0] + length)
    flag_from(sizes, length, scratch[length - k], k, flags)


cdef void flag_from(
    Size* sizes, Py_ssize_t length, Size least, Py_ssize_t k, uint8_t* flags
) noexcept nogil:
    """Flag the sizes from ``least`` up, then take back the last ties until ``k`` are left."""
    cdef Py_ssize_t i, flagged = 0
    for i in range(length):
        flags[i] = sizes[i] >= least
        flagged += sizes[i] >= least
    while flagged > k:
        length -= 1
        if sizes[length] == least:
            flags[length], flagged = False, flagged - 1
