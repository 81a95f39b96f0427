"""To and from the arrays of other libraries."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from spcore._array import SparseArray
from spcore._dense import (
    BFLOAT16,
    DType,
    Shape,
    as_dense,
    is_tensor,
    torch_support,
    unify,
    untracked,
)
from spcore._operation import operation, untraced
from spcore._ops.constructors import from_arrays
from spcore._ops.layouts import asformat
from spcore._pattern import Form, build_pattern, nonzero_pattern
from spcore._primitives.moves import gather


def asarray(
    obj: Any,
    layout: str | None = None,
    *,
    blocksize: Any = None,
    dtype: DType = None,
    device: Any = None,
) -> SparseArray:
    """A sparse array from a dense one or from another library's sparse one.

    Parameters
    ----------
    obj : array-like or sparse array
        Dense, or from SciPy, cupyx, pydata/sparse or torch. Values are copied from the first
        three, which may rearrange theirs in place.
    layout : {"coo", "csr", "csc", "bsr", "bsc"}, optional
        By default the source's where it is one of these, and else CSR (BSR with a ``blocksize``).
    blocksize : int or (int, int), optional
    dtype : dtype, optional
        One of torch's gives tensor values.
    device : {"cpu", "cuda", "cuda:N", "meta"}, optional
    """
    A = _from_sparse(obj)
    if A is None:
        A = _from_dense(obj, layout, blocksize)
    if dtype is not None:
        A = A.astype(dtype)
    if device is not None:
        A = A.to_device(device)
    return A if layout is None and blocksize is None else asformat(A, layout, blocksize)


@untraced
def to_scipy(A: SparseArray) -> Any:
    import scipy.sparse

    if A.ndim != 2:
        raise ValueError(f"to_scipy needs a single matrix, but the shape is {A.shape}")
    A = A.with_values(untracked(A.values)).to_device("cpu")
    if A.layout == "bsc":
        A = A.asformat("bsr")
    is_half = A.dtype in (np.float16, BFLOAT16)
    values = A.values.astype(np.float32 if is_half else A.dtype.newbyteorder("="), order="C")
    if A.layout == "coo":
        return scipy.sparse.coo_array(
            (values, (A.pattern._row.copy(), A.pattern._col.copy())), A.shape
        )
    arrays = values, A.pattern._indices.copy(), A.pattern._indptr.astype(A.pattern._indices.dtype)
    return getattr(scipy.sparse, f"{A.layout}_array")(arrays, A.shape)


@operation
def _from_dense(obj: Any, layout: str | None, blocksize: Any) -> SparseArray:
    (x,) = unify(as_dense(obj, "obj"))
    pattern = nonzero_pattern(x, layout, blocksize)
    return SparseArray(pattern, gather(pattern, x))


def _from_sparse(obj: Any) -> SparseArray | None:
    """``obj`` in its own layout, or None if it is not sparse."""
    if isinstance(obj, SparseArray):
        return obj
    if is_tensor(obj):
        return torch_support().from_sparse(obj)
    for name in ("scipy.sparse", "cupyx.scipy.sparse"):
        # An array of a library that was never imported cannot be at hand.
        if name in sys.modules and sys.modules[name].issparse(obj):
            return _from_scipy(obj)
    if isinstance(obj, getattr(sys.modules.get("sparse"), "SparseArray", ())):
        return _from_pydata(obj)
    return None


@untraced
def _from_scipy(S: Any) -> SparseArray:
    if S.format == "coo" and len(S.shape) > 2:
        return _from_coordinates(S.coords, S.data, S.shape)
    if len(S.shape) != 2:
        raise ValueError(f"obj has shape {S.shape}, but must be a matrix")
    if S.format == "coo":
        return from_arrays("coo", S.data.copy(), S.shape, row=S.row, col=S.col)
    if S.format not in ("csr", "csc", "bsr"):
        S = S.tocsr()
    nnz = int(S.indptr[-1])  # SciPy may keep spare room after the entries
    values, indices = S.data[:nnz].copy(), S.indices[:nnz]
    return from_arrays(S.format, values, S.shape, indptr=S.indptr, indices=indices)


def _from_pydata(S: Any) -> SparseArray:
    if S.fill_value != 0:
        raise ValueError(f"obj has the fill value {S.fill_value}, but absent entries must be 0")
    if S.ndim < 2:
        raise ValueError(f"obj has shape {S.shape}, but must be a matrix")
    if S.format in ("gcxs", "csr", "csc") and S.ndim == 2:
        layout = ("csr", "csc")[S.compressed_axes[0]]
        return from_arrays(layout, S.data.copy(), S.shape, indptr=S.indptr, indices=S.indices)
    listed = S.asformat("coo")
    A = _from_coordinates(listed.coords, listed.data, S.shape)
    return A if S.format == "coo" else asformat(A, "csr")


def _from_coordinates(coords: Any, values: np.ndarray, shape: Shape) -> SparseArray:
    """A COO array with a pattern for each matrix, from one index array for each axis."""
    form = Form("coo", (shape[-2], shape[-1]), batch=shape[:-2]).checked()
    return by_matrix(form, coords, values)


def by_matrix(form: Form, coords: Any, values: np.ndarray) -> SparseArray:
    """A COO array from its entries' places along its own axes, rows and columns, in any order."""
    *batch, row, col = coords
    matrix = np.ravel_multi_index(batch, form.own) if batch else np.zeros_like(row)
    order = np.argsort(matrix, kind="stable")
    offsets = np.searchsorted(matrix[order], np.arange(form.matrices + 1))
    pattern = build_pattern(form, "cpu", row=row[order], col=col[order], offsets=offsets)
    return SparseArray(pattern, values.take(order, axis=-1))
