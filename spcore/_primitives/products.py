"""Sparse times dense, and dense times dense at the entries of a pattern."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NoReturn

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
    inner = (shape[-1], cols) if transposed else (cols, shape[-2])
    if inner[0] != inner[1]:
        _refuse_inner("ab", *inner)
    matrix = (shape[-2], rows) if transposed else (rows, shape[-1])
    if len(shape) > 2:
        batch = broadcast_shapes(batch, shape[:-2])
    if addend is not None:
        if broadcast_shapes(matrix, addend.shape[-2:]) != matrix:
            raise ValueError(f"input has shape {tuple(addend.shape)}, but the product has {matrix}")
        batch = broadcast_shapes(batch, addend.shape[:-2])
    return batch + matrix


@Primitive
def spmv(pattern: Pattern, values: Array, x: Array, *, transposed: bool = False) -> Shape:
    """``spmm`` for vectors ``(..., N)``. It spares a small product the views that add an axis."""
    batch, (rows, cols), shape = batch_of(pattern, values), pattern.shape, x.shape
    if shape[-1] != cols:
        _refuse_inner("ab", *(cols, shape[-1])[:: -1 if transposed else 1])
    return (*(batch if len(shape) == 1 else broadcast_shapes(batch, shape[:-1])), rows)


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
    if left.shape[-1] != right.shape[-2]:
        _refuse_inner(("mat1", "mat2"), left.shape[-1], right.shape[-2])
    product = (left.shape[-2], right.shape[-1])
    if product != pattern.shape:
        raise ValueError(f"mat1 @ mat2 has shape {product}, but input has {pattern.shape}")
    batch = (
        () if left.ndim == right.ndim == 2 else broadcast_shapes(left.shape[:-2], right.shape[:-2])
    )
    if addend is not None:
        batch = broadcast_shapes(batch, batch_of(pattern, addend))
    return values_shape(pattern, batch)


def _refuse_inner(names: Sequence[str], columns: int, rows: int) -> NoReturn:
    raise ValueError(f"{names[0]} has {columns} columns, but {names[1]} has {rows} rows")
