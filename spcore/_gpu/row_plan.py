"""Cutting the long rows of a view into parts, so that no row holds up the grid."""

from typing import NamedTuple

import cupy

from spcore._dense import Array
from spcore._gpu.launch import ceil_div
from spcore._gpu.structure import expand, offsets, published
from spcore._pattern import View

SHORTEST_PART = 256
MOST_FULL_PARTS = 2**15
"""Parts grow with the pattern, which bounds the memory for their partial sums."""


class RowPlan(NamedTuple):
    """What ``spmm.cu`` needs to know of a view. It serves every width, type and batch."""

    longest_short_row: int
    parts: Array
    """For each part of a longer row: the row, its first and end entries, and its partial sum."""
    split_rows: Array
    """For each row with several parts: the row, and its first and end partial sums."""
    partials: int


def row_plan(view: View) -> RowPlan:
    """The plan of a view, which is made once. Making it synchronises."""
    if RowPlan not in view.plans:
        view.plans[RowPlan] = published(_analyse(view.ptr, len(view.idx)))
    return view.plans[RowPlan]


def _analyse(ptr: Array, entries: int) -> RowPlan:
    part_length = max(SHORTEST_PART, ceil_div(entries, MOST_FULL_PARTS))
    # Short rows share a warp, so one that is far above the mean would keep the others waiting.
    longest_short = min(part_length, max(32, 4 * entries // max(len(ptr) - 1, 1)))
    lengths = ptr[1:] - ptr[:-1]
    rows = cupy.flatnonzero(lengths > longest_short)
    if len(rows) == 0:
        none = cupy.empty((0, 4), "int64")
        return RowPlan(longest_short, none, none, 0)

    # Split rows go first: a part's number is then that of its partial sum.
    rows = rows[cupy.argsort((lengths[rows] <= part_length).astype("int32"))]
    counts = (lengths[rows] + part_length - 1) // part_length
    firsts = offsets(counts)
    split = int((counts > 1).sum())
    partials = int(firsts[split])

    owner = expand(firsts, firsts.dtype)
    row, number = rows[owner], cupy.arange(len(owner))
    begin = ptr[row] + (number - firsts[owner]) * part_length
    end = cupy.minimum(begin + part_length, ptr[row + 1])
    parts = cupy.stack([row, begin, end, cupy.where(number < partials, number, -1)], axis=1)
    split_rows = cupy.stack([rows[:split], firsts[:split], firsts[1 : split + 1]], axis=1)
    parts, split_rows = cupy.ascontiguousarray(parts), cupy.ascontiguousarray(split_rows)
    return RowPlan(longest_short, parts, split_rows, partials)
