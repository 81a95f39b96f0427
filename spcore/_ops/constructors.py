"""Sparse arrays from index arrays, and batches from sparse arrays."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from spcore._array import SparseArray
from spcore._dense import as_dense, device_of, namespace, unify
from spcore._operation import operation, untraced
from spcore._ops.layouts import align_batches, asformat, coalesce, require_sparse
from spcore._pattern import Form, build_pattern, join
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


@operation
def stack(arrays: Iterable[SparseArray]) -> SparseArray:
    """Join arrays of one shape along a new first axis. Their patterns and nnz may differ.

    The result has the layout and block size of the first.
    """
    arrays = list(arrays)
    if not arrays:
        raise ValueError("arrays is empty, but stack needs at least one")
    for i, A in enumerate(arrays):
        require_sparse(A, f"arrays[{i}]")
        if A.shape != arrays[0].shape:
            raise ValueError(
                f"arrays[{i}] has shape {A.shape}, but the first has {arrays[0].shape}"
            )
    layout, blocksize = arrays[0].layout, arrays[0].blocksize
    arrays = align_batches(*(coalesce(asformat(A, layout, blocksize)) for A in arrays))
    values = unify(*(A.values for A in arrays))

    first = arrays[0].pattern
    in_front = (None,) * (arrays[0].ndim - 2 - len(first.batch))
    form = first.form.with_batch((len(arrays), *in_front, *first.batch)).checked()
    joined = namespace(values[0]).concat(values, axis=-len(first.entry_shape))
    return SparseArray(join([A.pattern for A in arrays], form), joined)
