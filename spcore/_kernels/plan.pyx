"""Cutting a pattern into tasks. The cuts ignore the thread count, so that results repeat."""

from spcore._kernels.memory cimport empty
from spcore._kernels.strided cimport Indices, index_at, indices_of

import numpy as np

cnp.import_array()

cdef enum:
    # Work counts stored elements plus rows.
    TASKS_WANTED = 64
    LEAST_WORK = 768
    MOST_WORK = 16384
    # Pieces cost a partial result each, so a row is split only into ones at least this long.
    LEAST_PIECE_BLOCKS = 128
    LEAST_PIECE_ELEMENTS = 4096
    LENGTH_CLASSES = 64
    ENTRIES_PER_MISS = 24  # what a branch that is missed costs
    # The processor learns the rows of a smaller pattern, and a larger one must stream from memory.
    LEAST_REORDERED = 1 << 17
    MOST_REORDERED = 1 << 21
    LOOK_BACK = 128

cdef dict forced = {}
FORCED_STRATEGIES = forced  # tests set one to True or False


cdef class Plan:
    """Spans that cover every row of ``ptr`` once and never cross from one matrix to the next."""

    def __init__(
        self,
        cnp.ndarray offsets,
        Py_ssize_t rows_per_matrix,
        Py_ssize_t height,
        Py_ssize_t width,
        bint pieces_are_free,
        Py_ssize_t least_work=0,
    ):
        self.offsets = offsets
        cdef const int64_t* ptr = <const int64_t*>offsets.data
        cdef Py_ssize_t rows = offsets.shape[0] - 1, area = height * width
        cdef Py_ssize_t work = (ptr[rows] * area + rows * height) // TASKS_WANTED
        cdef Py_ssize_t limit = max(min(max(work, LEAST_WORK), MOST_WORK) // area, 1)
        cdef Py_ssize_t longest = limit
        if not pieces_are_free:
            longest = max(limit, LEAST_PIECE_BLOCKS, LEAST_PIECE_ELEMENTS // area)
        limit = max(limit, least_work)

        cdef Py_ssize_t row = 0, matrix, end, last, middle, length, pieces, piece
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
                while end < last:
                    middle = (end + last) // 2
                    if ptr[middle + 1] - ptr[row] + (middle - row) // width < limit:
                        end = middle + 1
                    else:
                        last = middle
                self.add(Span(matrix, row, end - row, ptr[row], ptr[end], -1))
            row = end

    cdef int add(self, Span span) except -1:
        if span.piece >= 0:
            self.piece_spans.push_back(self.spans.size())
        self.spans.push_back(span)
        self.most_rows = max(self.most_rows, span.rows)
        self.most_entries = max(self.most_entries, span.stop - span.start)
        return 0

    cdef const uint16_t* row_order(self) except? NULL:
        """For each span, its rows in the order to take them, or NULL for their own.

        Rows of equal length in a run let the processor predict where each one ends. That repays
        the sorting only from the second use on.
        """
        cdef const int64_t* ptr = <const int64_t*>self.offsets.data
        cdef Py_ssize_t rows = self.offsets.shape[0] - 1
        cdef bint pays = self.used and LEAST_REORDERED < ptr[rows] < MOST_REORDERED
        self.used = True
        if not choose("reorder", pays):
            return NULL
        if self.order is None:
            self.order = empty((rows,), np.uint16)
            for span in self.spans:
                self.order_rows(ptr, span)
        return <const uint16_t*>self.order.data if 2 * self.reordered >= rows else NULL

    cdef void order_rows(self, const int64_t* ptr, Span span) noexcept:
        cdef uint16_t* order = <uint16_t*>self.order.data + span.row
        cdef int[LENGTH_CLASSES + 1] starts
        cdef Py_ssize_t i, length, changes = 0
        ptr += span.row
        # Reading out of sequence has a cost too, which only short, uneven rows repay.
        for i in range(1, span.rows):
            changes += ptr[i + 1] - ptr[i] != ptr[i] - ptr[i - 1]
        if ENTRIES_PER_MISS * changes <= span.stop - span.start + 4 * span.rows:
            for i in range(span.rows):
                order[i] = <uint16_t>i
            return
        self.reordered += span.rows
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


cdef bint is_banded(pattern) except -1:
    """Whether most entries stand next to one that came shortly before.

    Such a pattern reads a dense factor in a few streams, which the processor fetches by itself.
    """
    storage = pattern.storage
    cdef dict plans = storage.plans
    if "banded" not in plans:
        # Among few columns, that happens by chance.
        is_wide = storage.extent[1] > 8 * LOOK_BACK
        plans["banded"] = is_wide and share_of_strays(storage.minor, 1, 32) < 0.25
    return plans["banded"]


cdef bint has_strays(pattern) except -1:
    """Whether even a few entries lie far outside the band, and so would each wait for memory."""
    storage = pattern.storage
    cdef dict plans = storage.plans
    if "strays" not in plans:
        plans["strays"] = share_of_strays(storage.minor, 256, 512) > 0.02
    return plans["strays"]


cdef double share_of_strays(cnp.ndarray indices, Py_ssize_t reach, Py_ssize_t samples) except -1:
    """Of a sample of the entries, those that have none of the last few within ``reach``."""
    cdef Indices minor = indices_of(indices)
    cdef Py_ssize_t sample, entry, before, near = 0, entries = indices.shape[0]
    for sample in range(samples if entries > 4 * LOOK_BACK else 0):
        entry = LOOK_BACK + (entries - LOOK_BACK) * sample // samples
        for before in range(entry - 1, entry - 1 - LOOK_BACK, -1):
            if -reach <= index_at(minor, entry) - index_at(minor, before) <= reach:
                near += 1
                break
    return 1 - <double>near / samples


cdef Plan plan_rows(view, pattern, Py_ssize_t least_work=0):
    """The cached plan of a pattern's row view, with spans of at least so much work."""
    key = ("rows", least_work) if least_work else "rows"
    plan = view.plans.get(key)
    if plan is None:
        plan = Plan(view.ptr, pattern.form.grid[0], *pattern.blocksize, False, least_work)
        view.plans[key] = plan
    return plan


cdef Plan plan_entries(pattern):
    """The cached plan of the entries in value order, with each matrix as one long row."""
    plans = pattern.storage.plans
    if "entries" not in plans:
        plans["entries"] = Plan(pattern.offsets, 1, *pattern.blocksize, True)
    return plans["entries"]
