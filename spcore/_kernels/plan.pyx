"""Cutting a pattern into tasks. The cuts ignore the thread count, so that results repeat."""

from libc.stdint cimport uint16_t

import numpy as np

cnp.import_array()

cdef enum:
    # Work counts stored elements plus rows.
    TASKS_WANTED = 64
    LEAST_WORK = 256
    MOST_WORK = 16384
    MOST_ROWS = 512
    # Pieces cost a partial result each, so a row is split only into ones at least this long.
    LEAST_PIECE_BLOCKS = 128
    LEAST_PIECE_ELEMENTS = 4096
    LENGTH_CLASSES = 64

cdef dict forced = {}
FORCED_STRATEGIES = forced  # tests set one to True or False


cdef class Plan:
    """Spans that cover every row of ``ptr`` once and never cross from one matrix to the next."""

    def __init__(
        self,
        const int64_t[::1] ptr,
        Py_ssize_t rows_per_matrix,
        Py_ssize_t height,
        Py_ssize_t width,
        bint pieces_are_free,
    ):
        cdef Py_ssize_t rows = ptr.shape[0] - 1, area = height * width
        cdef Py_ssize_t work = (ptr[rows] * area + rows * height) // TASKS_WANTED
        cdef Py_ssize_t limit = max(min(max(work, LEAST_WORK), MOST_WORK) // area, 1)
        cdef Py_ssize_t longest = limit
        if not pieces_are_free:
            longest = max(limit, LEAST_PIECE_BLOCKS, LEAST_PIECE_ELEMENTS // area)

        cdef Py_ssize_t row = 0, matrix, end, last, length, pieces, piece
        self.order = np.empty(rows, np.uint16)
        while row < rows:
            matrix, end, length = row // rows_per_matrix, row + 1, ptr[row + 1] - ptr[row]
            if length > longest:
                pieces = (length + longest - 1) // longest
                for piece in range(pieces):
                    self.add(Span(
                        matrix, row, 1,
                        ptr[row] + length * piece // pieces,
                        ptr[row] + length * (piece + 1) // pieces,
                        self.piece_spans.size(),
                    ))
            else:
                last = min((matrix + 1) * rows_per_matrix, row + MOST_ROWS // height)
                while end < last and ptr[end + 1] - ptr[row] + (end - row) // width < limit:
                    end += 1
                self.add(Span(matrix, row, end - row, ptr[row], ptr[end], -1))
            self.order_rows(&ptr[0], self.spans.back())
            row = end

    cdef int add(self, Span span) except -1:
        if span.piece >= 0:
            self.piece_spans.push_back(self.spans.size())
        self.spans.push_back(span)
        self.most_rows = max(self.most_rows, span.rows)
        self.most_entries = max(self.most_entries, span.stop - span.start)
        return 0

    cdef void order_rows(self, const int64_t* ptr, Span span) noexcept:
        """Rows of equal length in a run let the processor predict where each one ends."""
        cdef uint16_t* order = <uint16_t*>self.order.data + span.row
        cdef int[LENGTH_CLASSES + 1] starts
        cdef Py_ssize_t i, length
        ptr += span.row
        for i in range(LENGTH_CLASSES + 1):
            starts[i] = 0
        for i in range(span.rows):
            starts[min(ptr[i + 1] - ptr[i], LENGTH_CLASSES - 1) + 1] += 1
        for i in range(LENGTH_CLASSES):
            starts[i + 1] += starts[i]
        for i in range(span.rows):
            length = min(ptr[i + 1] - ptr[i], LENGTH_CLASSES - 1)
            order[starts[length]] = <uint16_t>i
            starts[length] += 1


cdef bint choose(str strategy, bint favoured) except -1:
    """Whether to take a strategy that would give the right result either way."""
    return forced.get(strategy, favoured) if forced else favoured


cdef Plan plan_rows(view, pattern):
    """The cached plan of a pattern's row view."""
    plan = view.plans.get("rows")
    if plan is None:
        plan = Plan(view.ptr, pattern.form.grid[0], *pattern.blocksize, False)
        view.plans["rows"] = plan
    return plan


cdef Plan plan_entries(pattern):
    """The cached plan of the entries in value order, with each matrix as one long row."""
    plans = pattern.storage.plans
    if "entries" not in plans:
        plans["entries"] = Plan(pattern.offsets, 1, *pattern.blocksize, True)
    return plans["entries"]
