"""NumPy's ufuncs, by name, on the dense arrays of any library."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from spcore._dense import BFLOAT16, Array, as_dense, astype, is_tensor, kind_of, on_device_of

Function: TypeAlias = str | np.ufunc
"""The name of a ufunc of NumPy's own, which a graph can hold, or any other ufunc."""

_OPERATORS: dict[Function, Callable[..., Any]] = {
    "absolute": operator.abs,
    "add": operator.add,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "divide": operator.truediv,
    "equal": operator.eq,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "less": operator.lt,
    "less_equal": operator.le,
    "multiply": operator.mul,
    "negative": operator.neg,
    "not_equal": operator.ne,
    "power": operator.pow,
    "subtract": operator.sub,
}
_TORCH_NAMES = {
    "conjugate": "conj_physical",
    "degrees": "rad2deg",
    "fabs": "abs",
    "left_shift": "bitwise_left_shift",
    "radians": "deg2rad",
    "right_shift": "bitwise_right_shift",
    "rint": "round",
    "sign": "sgn",
}


def as_ufunc(function: Function) -> np.ufunc:
    return getattr(np, function) if isinstance(function, str) else function


def compute(function: Function, *operands: Any) -> Array:
    """``function`` of Python or NumPy numbers and of arrays that agree in library and dtype."""
    array = operands[0] if getattr(operands[0], "ndim", 0) else operands[-1]
    call = _OPERATORS.get(function)
    if type(array) is np.ndarray:
        if call is None and len(operands) == 1 and array.dtype == BFLOAT16:
            operands = (array.astype(np.float32),)  # which has vectorised loops
        result = (call or as_ufunc(function))(*operands)
    elif is_tensor(array):
        if function in ("negative", "subtract") and kind_of(array) == "b":
            raise TypeError(f"the dtype is {array.dtype}, which has no minus; use astype, or ^")
        operands = tuple(x.item() if isinstance(x, np.generic) else x for x in operands)
        try:
            return call(*operands) if call else _in_torch(function, array, operands)
        except RuntimeError as error:  # also torch's class for running out of memory
            if isinstance(error, NotImplementedError) or "implemented" in str(error):
                raise TypeError(f"torch has no {function} for {array.dtype}; use astype") from error
            if "ZeroDivisionError" in str(error):
                raise ValueError(f"{function} divides an integer by 0; use astype") from error
            raise
    else:
        with on_device_of(array):
            result = (call or as_ufunc(function))(*operands)
    # NumPy does not know that a Python float leaves bfloat16 as it is.
    widened = array.dtype == BFLOAT16 and result.dtype.kind == "f"
    if widened and not any(isinstance(x, np.generic) for x in operands):
        return astype(result, BFLOAT16)
    return as_dense(result, "the result")


def _in_torch(function: Function, array: Array, operands: tuple[Any, ...]) -> Array:
    torch, name = sys.modules["torch"], as_ufunc(function).__name__
    call = getattr(torch, _TORCH_NAMES.get(name, name), None)
    if call is None:
        raise TypeError(f"torch has no {name}; write A.with_values(f(A.values))")
    if len(operands) == 1:
        return call(array)
    dtype = torch.result_type(*operands)
    return call(*(x if is_tensor(x) else array.new_full((), x, dtype=dtype) for x in operands))
