"""Sparse arrays from index arrays."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from spcore._array import SparseArray
from spcore._dense import as_dense, device_of
from spcore._operation import operation, untraced
from spcore._pattern import Form, build_pattern
from spcore._pattern.checks import as_indices
from spcore._pattern.form import as_sizes


def coo(row: Any, col: Any, values: Any, shape: Iterable[int]) -> SparseArray:
    """An array from the coordinates of its entries, in any order. Duplicates add up.

    Parameters
    ----------
    row, col : array-like of int
        ``(nnz,)``, or ``(*batch, nnz)`` for a pattern per matrix. They are checked and copied.
    values : array-like
        The same shape, after any shared batch axes. An array is shared and keeps its order.
    shape : sequence of int
        ``(*batch, rows, columns)``.
    """
    return from_arrays("coo", values, shape, row=row, col=col)


def csr(indptr: Any, indices: Any, values: Any, shape: Iterable[int]) -> SparseArray:
    """An array in compressed sparse row layout.

    Parameters
    ----------
    indptr : array-like of int
        ``(rows + 1,)``: row ``i`` has the entries ``indptr[i]:indptr[i + 1]``. With batch axes in
        front, each matrix has its own pattern.
    indices : array-like of int
        The column of each entry, sorted or not, repeated or not. Those of a batch are
        ``(*batch, nnz)``, or lie end to end. They are checked and copied.
    values : array-like
        The shape of ``indices``, after any shared batch axes. An array is shared.
    shape : sequence of int
        ``(*batch, rows, columns)``.
    """
    return from_arrays("csr", values, shape, indptr=indptr, indices=indices)


def csc(indptr: Any, indices: Any, values: Any, shape: Iterable[int]) -> SparseArray:
    """An array in compressed sparse column layout: as ``csr``, with columns for rows."""
    return from_arrays("csc", values, shape, indptr=indptr, indices=indices)


def bsr(indptr: Any, indices: Any, values: Any, shape: Iterable[int]) -> SparseArray:
    """An array of dense blocks by rows: as ``csr``, with values ``(..., nnz, R, C)``."""
    return from_arrays("bsr", values, shape, indptr=indptr, indices=indices)


def bsc(indptr: Any, indices: Any, values: Any, shape: Iterable[int]) -> SparseArray:
    """An array of dense blocks by columns: as ``csc``, with values ``(..., nnz, R, C)``."""
    return from_arrays("bsc", values, shape, indptr=indptr, indices=indices)


@untraced
@operation
def from_arrays(layout: str, values: Any, shape: Iterable[int], **arrays: Any) -> SparseArray:
    """The constructor of any layout. The first of the index ``arrays`` gives the own axes."""
    values, shape = as_dense(values, "values"), as_sizes(shape, "shape")
    arrays = {name: as_indices(obj, name) for name, obj in arrays.items()}
    first, entries = arrays.values()
    form = Form(layout, shape[-2:], batch=first.shape[:-1])
    if form.block:
        if values.ndim < 3:
            raise ValueError(
                f"values has shape {tuple(values.shape)}, but must be (..., nnz, R, C)"
            )
        form = form._replace(blocksize=tuple(values.shape[-2:]))
    pattern = build_pattern(form, device_of(values), **arrays)

    unflattened = (*entries.shape, *form.block)
    if entries.ndim > 1 and values.shape[-len(unflattened) :] == unflattened:
        values = values.reshape((*values.shape[: -len(unflattened)], *pattern.entry_shape))
    A = SparseArray(pattern, values)
    if len(shape) > 2 and A.shape != shape:
        raise ValueError(f"shape is {shape}, but the indices and values make it {A.shape}")
    return A
