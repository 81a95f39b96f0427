"""Shorter spellings of a view's columns, since a product with a vector is bound by reading."""

from libc.stdint cimport int32_t, int64_t, uint16_t, uint32_t

from spcore._kernels.memory cimport empty
from spcore._kernels.plan cimport Plan, Span, shifts
from spcore._kernels.strided cimport Index, Indices, indices_of
from spcore._kernels.task_runner cimport parallel_for, workers_for

import numpy as np

cnp.import_array()


cdef struct Writing:
    const Span* spans
    Columns* columns
    const int64_t* ptr
    Indices idx
    uint16_t* code
    int lanes


cdef Shorthand shorthand_of(view, plan, int lanes):
    """The cached shorthand of a view, for registers of so many lanes; 0 asks for offsets alone."""
    found = view.plans.get(lanes)
    if found is None:
        found = view.plans.setdefault(lanes, Shorthand(view, plan, lanes))
    return found


cdef class Shorthand:
    def __init__(self, view, Plan plan, int lanes):
        self.code = empty((len(view.idx),), np.uint16)
        self.spans.resize(plan.spans.size())
        cdef Writing job = Writing(
            plan.spans.data(), self.spans.data(), <int64_t*>(<cnp.ndarray>view.ptr).data,
            indices_of(view.idx), <uint16_t*>self.code.data, lanes,
        )
        parallel_for(write_task, &job, plan.spans.size(), workers_for(3.0 * self.code.size))


cdef void write_task(void* argument, Py_ssize_t task, int worker) noexcept nogil:
    cdef Writing* job = <Writing*>argument
    if job.idx.wide:
        job.columns[task] = write_span(job, job.spans[task], <const int64_t*>job.idx.data)
    else:
        job.columns[task] = write_span(job, job.spans[task], <const int32_t*>job.idx.data)


cdef Columns write_span(Writing* job, Span span, const Index* idx) noexcept nogil:
    if span.start == span.stop:
        return Columns(PLAIN, 0, NULL)
    cdef Index low = idx[span.start], high = low, breaks = 0
    cdef Py_ssize_t entry
    for entry in range(span.start + 1, span.stop):
        low, high = min(low, idx[entry]), max(high, idx[entry])
        breaks += idx[entry] != idx[entry - 1] + 1

    # A run costs about as much as two or three entries, so it pays about when it fits their room.
    cdef uint32_t* words = <uint32_t*>job.code + (span.start + 1) // 2
    cdef Py_ssize_t room = span.stop // 2 - (span.start + 1) // 2
    if job.lanes > 2 and high - low < 1 << 32 - LENGTH_BITS:
        if 3 * breaks > room and write_shifts(job, span, idx, low, words, room):
            return Columns(SHIFTS, low, words)
        if 5 * (breaks + span.rows) < 4 * room and write_runs(job, span, idx, low, words, room):
            return Columns(RUNS, low, words)
    if high - low >= 1 << 16:
        return Columns(PLAIN, 0, NULL)
    for entry in range(span.start, span.stop):
        job.code[entry] = <uint16_t>(idx[entry] - low)
    return Columns(OFFSETS, low, job.code)


cdef bint write_shifts(
    Writing* job, Span span, const Index* idx, Index base, uint32_t* words, Py_ssize_t room
) noexcept nogil:
    """False unless they fit in ``room`` words, with most rows in stretches of a full vector."""
    cdef const int64_t* ptr = job.ptr + span.row
    cdef Py_ssize_t row, i, length, first = 0, covered = 0
    for row in range(1, span.rows + 1):
        if row < span.rows and shifts(idx, ptr + row):
            continue
        length = ptr[first + 1] - ptr[first]
        room -= 2 + length
        if room < 0:
            return False
        words[0], words[1] = row - first, length
        for i in range(length):
            words[2 + i] = idx[ptr[first] + i] - base
        covered += row - first if row - first >= job.lanes else 0
        words, first = words + 2 + length, row
    return 3 * covered > 2 * span.rows


cdef bint write_runs(
    Writing* job, Span span, const Index* idx, Index base, uint32_t* words, Py_ssize_t room
) noexcept nogil:
    """False if the runs do not fit in ``room`` words."""
    cdef Py_ssize_t row, entry, stop, length, count_at, used = 0
    for row in range(span.row, span.row + span.rows):
        entry, stop = max(job.ptr[row], span.start), min(job.ptr[row + 1], span.stop)
        count_at, used = used, used + 1
        while entry < stop and used < room:
            length = 1
            while (
                length < min(stop - entry, job.lanes)
                and idx[entry + length] == idx[entry] + length
            ):
                length += 1
            words[used] = <uint32_t>(idx[entry] - base) << LENGTH_BITS | length
            entry, used = entry + length, used + 1
        if entry < stop or count_at >= room:
            return False
        words[count_at] = used - count_at - 1
    return True
