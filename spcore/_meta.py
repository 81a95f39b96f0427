"""The meta backend: arrays that have a shape and a type, and no data."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from typing import Any, NoReturn

import ml_dtypes  # noqa: F401  (teaches NumPy the name "bfloat16")
import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import DTypeLike


def refuse_to_read(what: str) -> NoReturn:
    """Raise the error for a read of data that the meta device does not have."""
    raise ValueError(f"cannot read {what}: the meta device holds shapes and types, but no data")


class MetaArray(NDArrayOperatorsMixin):
    """A dense array with a shape and a dtype but no data, for planning work and memory.

    Parameters
    ----------
    shape : sequence of int
    dtype : dtype-like
    """

    device = "meta"

    def __init__(self, shape: Iterable[int], dtype: DTypeLike = "float64") -> None:
        self.shape = tuple(operator.index(size) for size in shape)
        self.dtype = np.dtype(dtype)
        if any(size < 0 for size in self.shape):
            raise ValueError(f"shape is {self.shape}, but sizes cannot be negative")

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        """The bytes that the real array would take."""
        return self.size * self.dtype.itemsize

    @property
    def T(self) -> MetaArray:
        return MetaArray(self.shape[::-1], self.dtype)

    @property
    def mT(self) -> MetaArray:
        return MetaArray(_hollow(self).mT.shape, self.dtype)

    def reshape(self, *shape: Any) -> MetaArray:
        return MetaArray(_hollow(self).reshape(*shape).shape, self.dtype)

    def squeeze(self, axis: Any = None) -> MetaArray:
        return MetaArray(_hollow(self).squeeze(axis).shape, self.dtype)

    def astype(self, dtype: DTypeLike, copy: bool = True) -> MetaArray:
        return MetaArray(self.shape, dtype)

    def copy(self) -> MetaArray:
        return MetaArray(self.shape, self.dtype)

    def __getitem__(self, key: Any) -> MetaArray:
        return MetaArray(_hollow(self)[key].shape, self.dtype)

    def __setitem__(self, key: Any, value: Any) -> None:
        np.broadcast_to(_hollow(value), self[key].shape)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        if method != "__call__" or ufunc.signature or ufunc.nout != 1 or kwargs:
            return NotImplemented
        if not all(isinstance(x, MetaArray | np.ndarray) or np.isscalar(x) for x in inputs):
            return NotImplemented
        return _elementwise(ufunc, *inputs)

    def __array_function__(
        self, function: Callable[..., Any], types: Any, args: Any, kwargs: Any
    ) -> Any:
        if function in _VIEWS:
            return MetaArray(function(_hollow(self), *args[1:], **kwargs).shape, self.dtype)
        if function in _REDUCTIONS:
            return _reduce(function, *args, **kwargs)
        if function in _ELEMENTWISE:
            return _elementwise(function, *args)
        if function is np.concatenate:
            return _concatenate(*args, **kwargs)
        return NotImplemented

    def __array__(self, dtype: Any = None, copy: Any = None) -> NoReturn:
        refuse_to_read("a MetaArray")

    def __bool__(self) -> NoReturn:
        refuse_to_read("a MetaArray")

    def __repr__(self) -> str:
        return f"MetaArray({self.shape}, '{self.dtype}')"


_VIEWS = {np.broadcast_to, np.expand_dims, np.moveaxis, np.reshape, np.squeeze, np.transpose}
_REDUCTIONS = {np.all, np.any, np.max, np.mean, np.min, np.sum}
_ELEMENTWISE = {np.imag, np.ones_like, np.real, np.where, np.zeros_like}


def _hollow(x: Any) -> np.ndarray:
    """A real array of the same shape in no memory, so that NumPy works out shapes and errors."""
    return np.broadcast_to(np.empty((), "V0"), getattr(x, "shape", ()))


def _sample(x: Any) -> Any:
    """One element of the same type and rank, so that NumPy works out types and errors."""
    return x if np.isscalar(x) else np.ones((1,) * x.ndim, x.dtype)


def _elementwise(function: Callable[..., Any], *inputs: Any) -> MetaArray:
    from spcore._dense import broadcast_shapes  # NumPy's stops at 32 axes

    shape = broadcast_shapes(*(getattr(x, "shape", ()) for x in inputs))
    with np.errstate(all="ignore"):
        return MetaArray(shape, function(*map(_sample, inputs)).dtype)


def _reduce(
    function: Callable[..., Any],
    x: MetaArray,
    axis: Any = None,
    keepdims: bool = False,
    **options: Any,
) -> MetaArray:
    dtype = function(_sample(x), axis=axis, **options).dtype
    axes = range(x.ndim) if axis is None else np.atleast_1d(axis) % x.ndim
    shape = (1 if i in axes else n for i, n in enumerate(x.shape) if keepdims or i not in axes)
    return MetaArray(shape, dtype)


def _concatenate(arrays: Sequence[MetaArray], axis: int = 0) -> MetaArray:
    shape = list(arrays[0].shape)
    shape[axis] = sum(x.shape[axis] for x in arrays)
    return MetaArray(shape, np.result_type(*(x.dtype for x in arrays)))


empty = MetaArray
current = nullcontext
