"""Shorter spellings of a view's columns, since a product with a vector is bound by reading."""

from libc.stdint cimport int32_t, int64_t, uint16_t, uint32_t

from spcore._kernels.plan cimport Plan, Span
from spcore._kernels.strided cimport Index, Indices, indices_of
from spcore._kernels.task_runner cimport parallel_for, workers_for

import numpy as np

cnp.import_array()


cdef struct Writing:
    const Span* spans
    Columns* columns
    const int64_t* ptr
    const uint16_t* order
    Indices idx
    uint16_t* code
    int longest_run


cdef Shorthand shorthand_of(view, plan, int longest_run):
    """The cached shorthand of a view, with runs of consecutive columns up to a length."""
    found = view.plans.get(longest_run)
    if found is None:
        found = view.plans.setdefault(longest_run, Shorthand(view, plan, longest_run))
    return found


cdef class Shorthand:
    def __init__(self, view, Plan plan, int longest_run):
        self.code = np.empty(len(view.idx), np.uint16)
        self.spans.resize(plan.spans.size())
        cdef Writing job = Writing(
            plan.spans.data(), self.spans.data(), <int64_t*>(<cnp.ndarray>view.ptr).data,
            <uint16_t*>plan.order.data, indices_of(view.idx), <uint16_t*>self.code.data,
            longest_run,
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
    if (
        job.longest_run > 2 and 5 * (breaks + span.rows) < 4 * room
        and high - low < 1 << 32 - LENGTH_BITS and write_runs(job, span, idx, low, words, room)
    ):
        return Columns(RUNS, low, words)
    if high - low >= 1 << 16:
        return Columns(PLAIN, 0, NULL)
    for entry in range(span.start, span.stop):
        job.code[entry] = <uint16_t>(idx[entry] - low)
    return Columns(OFFSETS, low, job.code)


cdef bint write_runs(
    Writing* job, Span span, const Index* idx, Index base, uint32_t* words, Py_ssize_t room
) noexcept nogil:
    """False if the runs do not fit in ``room`` words."""
    cdef Py_ssize_t i, row, entry, stop, length, count_at, used = 0
    for i in range(span.rows):
        row = span.row + job.order[span.row + i]
        entry, stop = max(job.ptr[row], span.start), min(job.ptr[row + 1], span.stop)
        count_at, used = used, used + 1
        while entry < stop and used < room:
            length = 1
            while (
                length < min(stop - entry, job.longest_run)
                and idx[entry + length] == idx[entry] + length
            ):
                length += 1
            words[used] = <uint32_t>(idx[entry] - base) << LENGTH_BITS | length
            entry, used = entry + length, used + 1
        if entry < stop or count_at >= room:
            return False
        words[count_at] = used - count_at - 1
    return True
