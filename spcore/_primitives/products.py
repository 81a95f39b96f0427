"""Sparse times dense, and dense times dense at the entries of a pattern."""

from __future__ import annotations

from spcore._dense import Array, Scalar, Shape, broadcast_shapes
from spcore._pattern import Pattern
from spcore._primitives.base import Primitive, batch_of, values_shape


@Primitive
def spmm(
    pattern: Pattern,
    values: Array,
    x: Array,
    addend: Array | None,
    *,
    alpha: Scalar = 1,
    beta: Scalar = 1,
    transposed: bool = False,
) -> Shape:
    """``alpha * A @ x + beta * addend``, or with ``x @ A.mT`` as the product if ``transposed``."""
    batch = batch_of(pattern, values)
    rows, cols = pattern.shape
    shape = x.shape
    if transposed:
        _check_inner("a", shape[-1], "b", cols)
        matrix = (shape[-2], rows)
    else:
        _check_inner("a", cols, "b", shape[-2])
        matrix = (rows, shape[-1])
    if len(shape) > 2:
        batch = broadcast_shapes(batch, shape[:-2])
    if addend is not None:
        if broadcast_shapes(matrix, addend.shape[-2:]) != matrix:
            raise ValueError(f"input has shape {tuple(addend.shape)}, but the product has {matrix}")
        batch = broadcast_shapes(batch, addend.shape[:-2])
    return batch + matrix


@Primitive
def sddmm(
    pattern: Pattern,
    left: Array,
    right: Array,
    addend: Array | None,
    *,
    alpha: Scalar = 1,
    beta: Scalar = 1,
) -> Shape:
    """Values of ``alpha * left @ right`` at the entries, plus ``beta`` times ``addend``."""
    _check_inner("mat1", left.shape[-1], "mat2", right.shape[-2])
    product = (left.shape[-2], right.shape[-1])
    if product != pattern.shape:
        raise ValueError(f"mat1 @ mat2 has shape {product}, but input has {pattern.shape}")
    batch = broadcast_shapes(left.shape[:-2], right.shape[:-2])
    if addend is not None:
        batch = broadcast_shapes(batch, batch_of(pattern, addend))
    return values_shape(pattern, batch)


def _check_inner(left: str, columns: int, right: str, rows: int) -> None:
    if columns != rows:
        raise ValueError(f"{left} has {columns} columns, but {right} has {rows} rows")
