"""Work along the rows or columns of a pattern."""

from __future__ import annotations

import functools

import numpy as np

from spcore._dense import Array, Shape
from spcore._pattern import Pattern
from spcore._primitives.base import Primitive, batch_of, shared_axes, values_shape
from spcore._primitives.products import spmm


@Primitive
def reduce(pattern: Pattern, values: Array, *, how: str, axis: int | None) -> Shape:
    """The ``"sum"``, ``"max"`` or ``"min"`` along axis -1, -2 or both (None), which keep size 1.

    Absent entries count as 0. Only a sum may have duplicates. The values are ``widened``.
    """
    rows, cols = pattern.shape
    return (*batch_of(pattern, values), rows if axis == -1 else 1, cols if axis == -2 else 1)


@Primitive
def spread(pattern: Pattern, x: Array) -> Shape:
    """The values that a column, a row or a 1 x 1 matrix has, once broadcast, at the entries."""
    (rows, cols), (height, width) = pattern.shape, x.shape[-2:]
    if not ((width == 1 and (height == 1 or height == rows)) or (height == 1 and width == cols)):
        raise ValueError(f"shapes {pattern.shape} and {tuple(x.shape)} do not broadcast")
    return values_shape(pattern, x.shape[:-2])


@Primitive
def softmax(pattern: Pattern, values: Array, *, logarithm: bool) -> Shape:
    """The softmax, or its logarithm, of each row's real values. There are no duplicates."""
    return (*shared_axes(pattern.entry_shape, values), *pattern.entry_shape)


@Primitive
def extreme_products(pattern: Pattern, values: Array, x: Array, *, largest: bool) -> Shape:
    """``A @ x`` with the largest or smallest product in place of the sum; 0 for an empty row.

    The operands are real and ``widened``, and there are no duplicates.
    """
    return spmm.shape(pattern, values, x, None)


@functools.partial(Primitive, dtype=np.int64)
def extreme_places(pattern: Pattern, values: Array, x: Array, *, largest: bool) -> Shape:
    """Where those products come from, or -1: two arrays of their shape, side by side.

    The first has a flat place in the entry axes of ``values``, and the second a row of ``x``.
    """
    *leading, cols = spmm.shape(pattern, values, x, None)
    return (*leading, 2 * cols)
