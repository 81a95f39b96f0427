"""The part of a pattern that a triangular solve reads."""

from __future__ import annotations

from spcore._dense import Array
from spcore._pattern.pattern import Pattern, derived
from spcore._pattern.selection import band
from spcore._pattern.structure import Step
from spcore._solvers import zero_pivot


@derived
def triangle(pattern: Pattern, lower: bool, unit_diagonal: bool) -> Step | None:
    """The step to one triangle of a canonical, square, scalar pattern; None if that is all of it.

    The result has no diagonal with ``unit_diagonal``, and else the whole of it.
    """
    has_data, n = pattern.device != "meta", pattern.shape[0]
    if has_data and _lines_that_fit(pattern, lower, unit_diagonal).all():
        return None
    step = band(pattern, range(-n, 1 - unit_diagonal) if lower else range(unit_diagonal, n + 1))
    if has_data and not (fit := _lines_that_fit(step.pattern, lower, unit_diagonal)).all():
        raise zero_pivot(int(fit.argmin()) % n)
    return step


def _lines_that_fit(pattern: Pattern, lower: bool, unit_diagonal: bool) -> Array:
    """Which rows or columns are as a triangle needs them. One end of each tells."""
    view, xp = pattern.storage.by_major, pattern.backend.xp
    starts, stops = view.ptr[:-1], view.ptr[1:]
    is_empty = starts == stops
    if not pattern.slots:
        return is_empty & unit_diagonal
    diagonal_is_last = lower != pattern.transposed
    end = view.idx[stops - 1 if diagonal_is_last else xp.minimum(starts, pattern.slots - 1)]
    own = xp.arange(len(starts), dtype=end.dtype)
    if unit_diagonal:
        return is_empty | (end < own if diagonal_is_last else end > own)
    return ~is_empty & (end == own)
