"""Arithmetic, comparisons and ufuncs, entry by entry."""

from __future__ import annotations

import functools
from typing import Any, NoReturn

import numpy as np

from spcore._array import SparseArray
from spcore._dense import (
    Array,
    as_dense,
    broadcast_shapes,
    device_of,
    kind_of,
    namespace,
    numpy_dtype,
    on_device_of,
    unify,
    untracked,
    zeros,
)
from spcore._operation import operation
from spcore._ops.elementwise import Function, as_ufunc, compute
from spcore._ops.layouts import (
    align_batches,
    asformat,
    coalesce,
    merge,
    ready_to_broadcast,
    sparse_mask,
    to_dense,
)
from spcore._ops.products import matmul
from spcore._pattern.algebra import overlay
from spcore._primitives.moves import gather, take
from spcore._primitives.reductions import spread

_NUMBERS = (float, int, complex, np.number, np.bool_)
_SCALINGS = ("multiply", "divide")
_SUMS = ("add", "subtract")
_USUAL_AXES = ([(-2, -1)] * 3, [(-1,), (-2, -1), (-1,)])  # what @= passes to matmul


def add(a: Any, b: Any) -> Any:
    """``a + b``.

    Parameters
    ----------
    a, b : SparseArray or array-like
        At least one is sparse. They have the same last two dimensions; batch axes broadcast.

    Returns
    -------
    SparseArray or array
        Sparse, on the union of the patterns, if both are. Otherwise dense.
    """
    return binary("add", a, b)


def subtract(a: Any, b: Any) -> Any:
    """``a - b``, with the operands and the result of ``add``."""
    return binary("subtract", a, b)


def multiply(a: Any, b: Any) -> SparseArray:
    """``a * b``, entry by entry. An absent entry times anything is 0.

    Parameters
    ----------
    a, b : SparseArray, array-like or number
        At least one is sparse. A dense row, column or batch broadcasts.

    Returns
    -------
    SparseArray
        On the pattern of the sparse operand, or on the intersection of two.
    """
    return binary("multiply", a, b)


def compare(name: str, A: SparseArray, other: Any) -> Any:
    """``==`` or ``!=``. Python decides for things that are not numbers or arrays, such as None."""
    is_operand = isinstance(other, (*_NUMBERS, list, tuple)) or hasattr(other, "shape")
    return binary(name, A, other) if is_operand else NotImplemented


def dispatch_ufunc(ufunc: np.ufunc, method: str, inputs: Any, options: dict[str, Any]) -> Any:
    """``__array_ufunc__``, which also serves an ndarray's operators."""
    is_plain = method == "__call__" and not options
    if is_plain and ufunc is np.matmul:
        return matmul(*inputs)
    if not is_plain or ufunc.signature or ufunc.nout != 1 or ufunc.nin > 2:
        return _with_options(ufunc, method, inputs, options)
    name = ufunc.__name__
    function = name if getattr(np, name, None) is ufunc else ufunc
    return unary(function, *inputs) if ufunc.nin == 1 else binary(function, *inputs)


@operation
def unary(function: Function, A: SparseArray) -> SparseArray:
    """A function that keeps zero at zero."""
    if function != "negative" and function != "absolute":
        _require_zero(function, numpy_dtype(A._values), None)
    A = _ready(A, linear=function == "negative")
    return SparseArray(A._pattern, compute(function, *unify(A._values)))


@operation
def binary(function: Function, a: Any, b: Any) -> Any:
    """A function of a sparse array and anything, in either order."""
    if isinstance(a, SparseArray):
        if isinstance(b, SparseArray):
            return _with_sparse(function, a, b)
        A, x, order = a, b, 1
    elif isinstance(b, SparseArray):
        A, x, order = b, a, -1
        if function == "divide":
            _refuse("x / A", "x / A.to_dense()", "x / A.values")
    else:
        raise TypeError(f"a or b must be a SparseArray, not {type(a).__name__}; use asarray")

    if not isinstance(x, _NUMBERS):
        x = as_dense(x, "b" if order == 1 else "a")
        if x.ndim or type(x) is not np.ndarray:
            return _with_dense(function, A, x, order)
        x = x[()]
    try:
        if function not in _SCALINGS:
            _require_zero(function, numpy_dtype(A._values), *(None, x)[::order])
        A = _ready(A, linear=function in _SCALINGS)
        return SparseArray(A._pattern, compute(function, *(*unify(A._values), x)[::order]))
    except OverflowError:
        raise ValueError(f"the number {x} does not fit the dtype {A.dtype}; use astype") from None


def _with_sparse(function: Function, A: SparseArray, B: SparseArray) -> SparseArray:
    if function not in _SCALINGS and function not in _SUMS:
        _require_zero(function, numpy_dtype(A._values), None, None)
    if A._pattern is not B._pattern or A._values.shape != B._values.shape:
        if A._pattern.shape != B._pattern.shape:
            raise ValueError(
                f"the shapes are {A.shape} and {B.shape}, but sparse operands need the same last "
                "two dimensions; only a dense row or column broadcasts"
            )
        if A.device != B.device:
            unify(A._values, B._values)  # raises
        if A.ndim > 2 or B.ndim > 2:
            A, B = align_batches(A, B)
        if A._pattern is not B._pattern:
            return _on_two_patterns(function, A, B)
    if function not in _SUMS or kind_of(A._values) not in "fc" or kind_of(B._values) not in "fc":
        A, B = merge(A), merge(B)
    return SparseArray(A._pattern, compute(function, *unify(A._values, B._values)))


def _on_two_patterns(function: Function, A: SparseArray, B: SparseArray) -> SparseArray:
    """The operands have the same shape and batch kinds."""
    if function == "divide":
        A = merge(A)
        return A.with_values(compute(function, *unify(A.values, sparse_mask(B, A).values)))

    A, given = coalesce(A), B
    if B.pattern.form != A.pattern.form:
        B = asformat(B, A.layout, A.blocksize)
    B = coalesce(B)
    both = overlay(A.pattern, B.pattern, function != "multiply")
    a, b = unify(A.values, B.values)
    if both is not None:
        a, b = take(both.first, a), take(both.second, b)
    pattern = A.pattern if both is None else both.pattern

    pads = any(old % new for old, new in zip(given.blocksize, A.blocksize, strict=True))
    if function == "multiply" and pads:
        # The zeros that pad B's blocks stand for absent entries, so even NaN times them is 0.
        with on_device_of(b):
            ones = given.with_values(zeros(given.values.shape, like=b) == 0)
            a = namespace(a).where(sparse_mask(ones, SparseArray(pattern, b)).values, a, b)
    elif both is not None and type(a) is np.ndarray and function in ("multiply", *_SUMS):
        return SparseArray(pattern, as_ufunc(function)(a, b, out=a))
    return SparseArray(pattern, compute(function, a, b))


def _with_dense(function: Function, A: SparseArray, x: Array, order: int) -> Any:
    shape, matrix = A.shape, A._pattern.shape
    whole = broadcast_shapes(shape, x.shape)
    if function in _SUMS:
        if x.shape[-2:] != matrix:
            raise ValueError(
                f"a sum of a sparse {shape} and a dense {tuple(x.shape)} would turn dense, which "
                "needs the same last two dimensions; write A.to_dense() + x if that is meant"
            )
        dense, x = unify(to_dense(A), x)
        if type(dense) is np.ndarray and whole == shape:
            return as_ufunc(function)(*(dense, x)[::order], out=dense)
        return compute(function, *(dense, x)[::order])
    if whole[-2:] != matrix:
        raise ValueError(f"shape {tuple(x.shape)} would stretch the matrices of a sparse {shape}")
    if function not in _SCALINGS and device_of(x) != "meta":
        _require_zeros(function, numpy_dtype(A._values), untracked(x), order)

    is_line = x.ndim < 2 or x.shape[-2] == 1 or x.shape[-1] == 1
    # The gradient of gather writes each entry once, so it cannot take duplicates.
    A = _ready(ready_to_broadcast(A, whole[:-2]), linear=is_line and function in _SCALINGS)
    values, x = unify(A._values, x)
    if x.ndim:
        x = (spread if is_line else gather)(A._pattern, x if x.ndim > 1 else x[None])
        if type(x) is np.ndarray and function == "multiply" and x.shape == values.shape:
            return SparseArray(A._pattern, np.multiply(values, x, out=x))
    return SparseArray(A._pattern, compute(function, *(values, x)[::order]))


def _ready(A: SparseArray, *, linear: bool) -> SparseArray:
    """``A`` for a function of its values. Integers are merged anyway, as their sums can wrap."""
    return A if linear and kind_of(A._values) in "fc" else merge(A)


@functools.lru_cache(maxsize=256, typed=True)
def _require_zero(function: Function, dtype: np.dtype, *operands: Any) -> None:
    """Raise unless the function gives 0 where each operand that is None is 0."""
    ufunc = as_ufunc(function)
    with np.errstate(all="ignore"):
        result = ufunc(*(np.zeros((), dtype) if x is None else x for x in operands))
    if result != 0:
        _refuse_call(ufunc, *("{}" if x is None else str(x) for x in operands))


def _require_zeros(function: Function, dtype: np.dtype, x: Array, order: int) -> None:
    ufunc = as_ufunc(function)
    with np.errstate(all="ignore"), on_device_of(x):
        if ufunc(*(dtype.type(0), x)[::order]).any():
            _refuse_call(ufunc, *("{}", "x")[::order])


def _refuse_call(ufunc: np.ufunc, *operands: str) -> NoReturn:
    call = f"{ufunc.__name__}({', '.join(operands)})"
    _refuse(*(call.format(f"A{part}", f"B{part}") for part in ("", ".to_dense()", ".values")))


def _refuse(call: str, on_dense: str, on_values: str) -> NoReturn:
    raise ValueError(
        f"{call} is not 0 where an entry is absent, so it would be dense; write {on_dense}, "
        f"or A.with_values({on_values}) for the stored entries alone"
    )


def _with_options(ufunc: np.ufunc, method: str, inputs: Any, options: dict[str, Any]) -> Any:
    """Only a dense result can go to ``out``, as in ``dense += A`` and ``dense @= A``."""
    out, name = options.get("out", (None,))[0], ufunc.__name__
    unusual = options.keys() - {"out", "axes" if options.get("axes") in _USUAL_AXES else None}
    is_plain = method == "__call__" and not unusual and not isinstance(out, SparseArray)
    if is_plain and out is not None and name in ("matmul", *_SUMS):
        result = dispatch_ufunc(ufunc, method, inputs, {})
        if isinstance(result, type(out)) and result.shape == out.shape:
            np.copyto(out, result)
            return out
    raise TypeError(
        f"np.{name} takes a SparseArray only entry by entry, with one result and no options; "
        "use A.values or A.to_dense(), or a method such as A.sum()"
    )
