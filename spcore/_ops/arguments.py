"""The checks of arguments that several operations share."""

from __future__ import annotations

import operator
import sys
from typing import Any

import numpy as np

from spcore._array import SparseArray
from spcore._dense import Array, as_dense


def require_sparse(A: Any, name: str) -> None:
    """Raise unless the argument ``name`` is a sparse array."""
    if not isinstance(A, SparseArray):
        raise TypeError(f"{name} must be a SparseArray, not {type(A).__name__}; use asarray")


def is_distributed(A: Any) -> bool:
    """Whether ``A`` is a ``DistributedArray``, without importing MPI."""
    mpi = sys.modules.get("spcore.mpi")
    return mpi is not None and isinstance(A, mpi.DistributedArray)


def as_matrix(obj: Any, name: str) -> Array:
    """The argument ``name`` as a dense matrix, or a batch of them."""
    x = as_dense(obj, name)
    if x.ndim < 2:
        raise ValueError(f"{name} has shape {tuple(x.shape)}, but needs at least two dimensions")
    return x


def as_integer(number: Any, name: str) -> int:
    """The argument ``name`` as a Python integer."""
    try:
        return operator.index(number)
    except TypeError:
        raise TypeError(f"{name} is {number!r}, but must be an integer") from None


def as_count(number: Any, name: str) -> int:
    """The argument ``name`` as a Python integer that is not negative."""
    count = as_integer(number, name)
    if count < 0:
        raise ValueError(f"{name} is {count}, but cannot be negative")
    return count


def as_axis(axis: Any, ndim: int) -> int:
    """An axis, counted from the end."""
    if isinstance(axis, bool) or not hasattr(axis, "__index__"):
        raise TypeError(f"axis is {axis!r}, but must be an integer")
    if not -ndim <= axis < ndim:
        raise np.exceptions.AxisError(axis, ndim)
    return operator.index(axis) % ndim - ndim
