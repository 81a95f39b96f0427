cimport numpy as cnp
from libc.stdint cimport int64_t, uint16_t
from libcpp.vector cimport vector

from spcore._kernels.strided cimport Index

cdef enum:
    MOST_ROWS = 1024  # in a span


# One task: some whole rows of one matrix, or one piece of a long row.
cdef struct Span:
    Py_ssize_t matrix
    Py_ssize_t row, rows  # folded
    Py_ssize_t start, stop  # entries
    Py_ssize_t piece  # its number among all pieces, or -1 for whole rows


cdef class Plan:
    cdef vector[Span] spans
    cdef vector[Py_ssize_t] piece_spans  # the span of each piece
    cdef Py_ssize_t most_rows, most_entries
    cdef cnp.ndarray offsets, order
    cdef Py_ssize_t reordered  # rows
    cdef bint used

    cdef int add(self, Span span) except -1
    cdef const uint16_t* row_order(self) except? NULL
    cdef void order_rows(self, const int64_t* ptr, Span span) noexcept


cdef bint choose(str strategy, bint favoured) except -1
cdef bint is_banded(pattern) except -1
cdef bint has_strays(pattern) except -1
cdef double share_of_strays(cnp.ndarray indices, Py_ssize_t reach, Py_ssize_t samples) except -1
cdef Plan plan_rows(view, pattern, Py_ssize_t least_work=*)
cdef Plan plan_entries(pattern)


cdef inline Py_ssize_t nth_row(Span span, const uint16_t* order, Py_ssize_t i) noexcept nogil:
    return span.row + (order[span.row + i] if order else i)


cdef inline bint segments_rise(
    const int64_t* ptr, Py_ssize_t first, Py_ssize_t last, const Index* idx
) noexcept nogil:
    """Whether ``idx`` fails to rise only where one of these segments starts."""
    cdef Py_ssize_t i
    cdef Index falls = 0
    for i in range(ptr[first] + 1, ptr[last]):
        falls += idx[i] <= idx[i - 1]
    for i in range(first + 1, last):
        if ptr[first] < ptr[i] < ptr[i + 1]:
            falls -= idx[ptr[i]] <= idx[ptr[i] - 1]
    return falls == 0


cdef inline bint shifts(const Index* idx, const int64_t* ptr) noexcept nogil:
    """Whether the segment at ``ptr`` is the one before it, with each index larger by one."""
    cdef Py_ssize_t i, length = ptr[1] - ptr[0]
    if length != ptr[0] - (ptr - 1)[0]:
        return False
    for i in range(ptr[0], ptr[1]):
        if idx[i] != idx[i - length] + 1:
            return False
    return True


cdef inline Py_ssize_t share_start(
    const int64_t* ptr, Py_ssize_t segments, Py_ssize_t share, Py_ssize_t shares
) noexcept nogil:
    """The first segment of one of ``shares`` that are even in entries plus segments."""
    cdef Py_ssize_t middle, low = 0, high = segments
    cdef double goal = <double>(ptr[segments] + segments) * share / shares
    if share == shares:
        return segments
    while low < high:
        middle = (low + high) // 2
        if ptr[middle] + middle < goal:
            low = middle + 1
        else:
            high = middle
    return low
