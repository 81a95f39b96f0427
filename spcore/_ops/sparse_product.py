"""Sparse times sparse."""

from __future__ import annotations

import math

from spcore._array import SparseArray
from spcore._dense import unify
from spcore._ops.layouts import align_batches, asformat, coalesce
from spcore._pattern.product import plan_product
from spcore._primitives.sparse_product import spgemm


def sparse_product(A: SparseArray, B: SparseArray) -> SparseArray:
    """``A @ B``, sorted and in the layout of ``A``."""
    inner, rows = A.pattern.shape[1], B.pattern.shape[0]
    if inner != rows:
        raise ValueError(f"a has {inner} columns, but b has {rows} rows")
    a, b = unify(A.values, B.values, autocast=True)
    if a is not A.values or b is not B.values:
        A, B = A.with_values(a), B.with_values(b)
    # Blocks are cut until they fit, and never padded.
    depth = math.gcd(A.blocksize[1], B.blocksize[0])
    form, width = A.pattern.form, B.blocksize[1] if A.pattern.form.block else 1
    A, B = _cut(A, (A.blocksize[0], depth)), _cut(B, (depth, width))
    if A.ndim > 2 or B.ndim > 2:
        A, B = align_batches(A, B)
    if form.by_columns:
        return _by_rows(B.mT, A.mT, form.T.layout).mT
    return _by_rows(A, B, form.layout)


def _cut(A: SparseArray, blocksize: tuple[int, int]) -> SparseArray:
    return coalesce(A) if A.blocksize == blocksize else asformat(A, None, blocksize)


def _by_rows(A: SparseArray, B: SparseArray, layout: str) -> SparseArray:
    pattern, product = plan_product(A.pattern, B.pattern, layout)
    return SparseArray(pattern, spgemm(product, A.values, B.values))
