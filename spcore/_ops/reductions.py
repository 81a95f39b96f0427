"""Sums, means and extremes along axes, and over each row's products."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from spcore._array import SparseArray
from spcore._dense import (
    Array,
    as_dense,
    astype,
    copy,
    is_tensor,
    kind_of,
    namespace,
    numpy_dtype,
    on_device_of,
    unify,
)
from spcore._operation import operation
from spcore._ops.arguments import as_axis, require_sparse
from spcore._ops.layouts import kinds_of, merge, ready_to_broadcast
from spcore._ops.products import matmul
from spcore._pattern import Pattern
from spcore._pattern.algebra import collapse, row_lengths
from spcore._pattern.batches import rebatch
from spcore._primitives.reductions import extreme_products, reduce

_WIDE_TYPES = {"b": "int64", "i": "int64", "u": "uint64", "f": "float32"}
_SMALL = 2**14


@operation
def reduction(A: SparseArray, how: str, axis: Any, keepdims: bool, **unset: Any) -> Any:
    """``A.sum``, ``A.mean``, ``A.max`` or ``A.min``. ``np.sum(A)`` passes some options as None."""
    for name, value in unset.items():
        if value is not None or name not in ("dtype", "out"):
            cast = ".astype(dtype)" if name == "dtype" else ""
            raise TypeError(f"{how} takes no {name}; write A{cast}.{how}(axis, keepdims=...)")
    shape = A.shape  # which checks that the values still fit the pattern
    if axis is None and not keepdims and how != "mean" and _is_small(A._values):
        if how == "sum":
            return A._values.sum()
        if type(A._values) is np.ndarray:  # torch would share the gradient out among ties
            return _small_extreme(merge(A), how)
    kind = kind_of(A._values)
    axes = _as_axes(axis, len(shape))
    is_extreme = how in ("max", "min")
    if is_extreme:
        _require_real(kind, A.dtype, how)
        if any(shape[axis] == 0 for axis in axes):
            raise ValueError(f"axis is {axis}, but an empty axis of {shape} has no {how}")
    if is_extreme or kind not in "fc":  # narrow integers wrap as their duplicates add up
        A = merge(A)
    (values,) = unify(A._values, scalars=(1.0,) if how == "mean" and kind not in "fc" else ())
    dtype, wide = values.dtype, widened(values)

    step = how if is_extreme else "sum"
    if axes and axes[-1] >= -2:
        pattern, total = None, _to_dense(A, wide, step, axes, keepdims)
    else:
        pattern, total = _to_sparse(A, wide, step, axes, keepdims)
    if how == "mean":
        total = _divide(total, math.prod((shape[axis] for axis in axes), start=1.0))
    if total.dtype != dtype and (how != "sum" or kind == "f"):
        total = astype(total, dtype)
    if pattern is not None:
        return SparseArray(pattern, total)
    return total[()] if type(total) is np.ndarray else total


@operation
def aggregate(A: SparseArray, x: Any, reduce: str) -> Array:
    """``A @ x`` with another reduction over the products of each row's stored entries.

    Parameters
    ----------
    A : SparseArray
        ``(..., M, N)``. Every element of a stored block counts.
    x : array-like
        ``(..., N, K)`` or ``(N,)``.
    reduce : {"sum", "mean", "max", "min"}
        If products tie for an extreme, one of them gets the gradient.

    Returns
    -------
    array
        Dense, with 0 for an empty row.
    """
    require_sparse(A, "A")
    if not isinstance(reduce, str) or reduce not in ("sum", "mean", "max", "min"):
        raise ValueError(f"reduce is {reduce!r}, but must be 'sum', 'mean', 'max' or 'min'")
    if isinstance(x, SparseArray):
        raise TypeError("x must be dense; call to_dense()")
    x = as_dense(x, "x")
    if x.ndim == 0:
        raise ValueError("x is a single number, but must be a vector or a matrix")
    if reduce == "sum":
        return matmul(A, x)
    if x.ndim == 1:
        return aggregate(A, x[:, None], reduce)[..., 0]

    A = merge(ready_to_broadcast(A, x.shape[:-2]))
    values, x = unify(A.values, x, scalars=(1.0,) if reduce == "mean" else (), autocast=True)
    if reduce != "mean":
        _require_real(kind_of(x), x.dtype, reduce)
        result = extreme_products(A.pattern, widened(values), widened(x), largest=reduce == "max")
        return astype(result, x.dtype)
    total = widened(matmul(A.with_values(widened(values)), widened(x)))  # autocast narrows it
    lengths = row_lengths(A.pattern)
    with on_device_of(lengths):
        _, lengths = unify(total, astype(np.maximum(lengths, 1), numpy_dtype(total)))
    return astype(_divide(total, lengths), x.dtype)


def widened(x: Array) -> Array:
    """``x`` in the type that it is reduced in: floats of 32 bits or more, and 64-bit integers."""
    kind = kind_of(x)
    if x.dtype.itemsize >= (4 if kind in "fc" else 8):
        return x
    return astype(x, "int64" if kind == "u" and is_tensor(x) else _WIDE_TYPES[kind])


def _as_axes(axis: Any, ndim: int) -> tuple[int, ...]:
    """Any number of axes, counted from the end and in order."""
    if axis is None:
        return tuple(range(-ndim, 0))
    if not isinstance(axis, tuple | list):
        return (as_axis(axis, ndim),)
    axes = sorted({as_axis(one, ndim) for one in axis})
    if len(axes) < len(axis):
        raise ValueError(f"axis is {axis}, but cannot name an axis twice")
    return tuple(axes)


def _require_real(kind: str, dtype: Any, how: str) -> None:
    if kind == "c":
        raise TypeError(f"the dtype is {dtype}, but complex numbers have no {how}; use abs")


def _is_small(values: Array) -> bool:
    """Whether these are so few floats that one thread has their total before a kernel starts."""
    if type(values) is np.ndarray:
        return values.dtype.char in "fd" and 0 < values.size < _SMALL
    if not is_tensor(values) or not values.is_cpu or numpy_dtype(values).char not in "fd":
        return False
    size = values.numel()
    return type(size) is int and size < _SMALL


def _small_extreme(A: SparseArray, how: str) -> Array:
    values = A._values
    is_full = values.size == math.prod(A.shape)
    ufunc = np.maximum if how == "max" else np.minimum
    return ufunc.reduce(values, None, initial=None if is_full else 0)


def _to_dense(
    A: SparseArray, values: Array, how: str, axes: tuple[int, ...], keepdims: bool
) -> Array:
    """Reduce the matrix axes first, which leaves little for the batch axes."""
    axis = None if axes[-2:] == (-2, -1) else axes[-1]
    total = reduce(A._pattern, values, how=how, axis=axis)
    if axes[0] < -2:
        return _reduce_dense(total, how, axes, keepdims)
    return total if keepdims else total.squeeze(axes)


def _to_sparse(
    A: SparseArray, values: Array, how: str, axes: tuple[int, ...], keepdims: bool
) -> tuple[Pattern, Array]:
    """Reduce batch axes alone. Shared ones keep the pattern, and own ones make a union."""
    pattern, places = A.pattern, range(-A.ndim, -2)
    if not axes:
        return pattern, copy(values)
    kinds = kinds_of(A)
    of_values = pattern.form.shared_shape(tuple(places))
    shared = tuple(i for i, place in enumerate(of_values) if place in axes)
    if shared:
        values = _reduce_dense(values, how, shared, keepdims)
    own = tuple(axis + 2 + len(pattern.batch) for axis in axes if kinds[axis + 2] is not None)
    if own:
        leading = values.shape[: -len(pattern.entry_shape)]
        flat = values.reshape((*leading, math.prod(pattern.entry_shape)))
        pattern, groups = collapse(pattern, own)
        values = reduce(groups, flat, how=how, axis=-1).reshape((*leading, *pattern.entry_shape))
    if not keepdims:
        kinds = tuple(kind for place, kind in zip(places, kinds, strict=True) if place not in axes)
        if pattern.form.with_batch(kinds) != pattern.form:
            pattern = rebatch(pattern, kinds)
    return pattern, values


def _reduce_dense(x: Array, how: str, axes: tuple[int, ...], keepdims: bool) -> Array:
    with on_device_of(x):
        return getattr(namespace(x), how)(x, axis=axes, keepdims=keepdims)


def _divide(total: Array, count: Any) -> Array:
    """The quotient, in the memory of a new ``total`` where that is safe. 0 / 0 is quietly NaN."""
    if is_tensor(total):
        return total / count
    with np.errstate(invalid="ignore"), on_device_of(total):
        return np.divide(total, count, out=total) if type(total) is np.ndarray else total / count
