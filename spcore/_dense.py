"""Dense arrays of any library: their devices, their types, and how operands come to agree."""

from __future__ import annotations

import numbers
import re
import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager
from types import ModuleType
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
from array_api_compat import array_namespace, is_cupy_array

from spcore._backends import backend_for
from spcore._meta import MetaArray

Array: TypeAlias = Any
"""A NumPy array, a CuPy array, a torch tensor or a ``MetaArray``."""
DType: TypeAlias = Any
"""A NumPy or torch dtype."""
Shape: TypeAlias = tuple[int, ...]
Scalar: TypeAlias = complex

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
DTYPES = frozenset(map(np.dtype, "?bBhHiIlLqQefdFD")) | {BFLOAT16}


def is_tensor(x: Any) -> bool:
    """Whether ``x`` is a torch tensor, without importing torch."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(x, torch.Tensor)


def is_symbolic(size: Any) -> bool:
    """Whether ``size`` is one that a torch graph leaves open, and that ``int`` would pin down."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(size, torch.SymInt)


def torch_support() -> ModuleType:
    """``spcore._torch``, which is loaded on first sight of a tensor."""
    import spcore._torch

    return spcore._torch


def namespace(x: Array) -> ModuleType:
    """The array API functions for ``x``. NumPy's serve a ``MetaArray`` too."""
    if isinstance(x, (np.ndarray, MetaArray)):
        return np
    if is_tensor(x):
        import array_api_compat.torch

        return array_api_compat.torch
    return array_namespace(x)


def as_dense(obj: Any, name: str) -> Array:
    """``obj`` as an array of a supported type, with no copy if it is one already."""
    if type(obj) is not np.ndarray:
        if is_tensor(obj):
            return torch_support().check_dense(obj, name)
        if isinstance(obj, np.ma.MaskedArray):
            raise TypeError(f"{name} is a masked array; pass {name}.filled(0)")
        if not isinstance(obj, MetaArray) and not is_cupy_array(obj):
            if hasattr(obj, "todense"):
                raise TypeError(f"{name} is a sparse {type(obj).__name__}; use asarray")
            obj = np.asarray(obj)
    if obj.dtype not in DTYPES and obj.dtype.newbyteorder() not in DTYPES:
        raise TypeError(
            f"{name} has dtype {obj.dtype}, but must hold bools, integers, "
            "or floats or complex numbers of up to double precision"
        )
    return obj


def as_scalar(number: Any, name: str) -> Scalar:
    """``number`` as a Python number, which takes the precision of the arrays beside it."""
    if type(number) is int or type(number) is float:
        return number
    if isinstance(number, np.generic):
        number = number.item()
    if not isinstance(number, numbers.Complex):
        raise TypeError(f"{name} must be a number, not {type(number).__name__}")
    return number  # type: ignore[return-value]


def device_of(x: Array) -> str:
    """``"cpu"``, ``"cuda:N"`` or ``"meta"``."""
    if isinstance(x, np.ndarray) or getattr(x, "is_cpu", False):
        return "cpu"
    return str(x.device) if is_tensor(x) or not is_cupy_array(x) else f"cuda:{x.device.id}"


def on_device_of(x: Array) -> AbstractContextManager[Any]:
    """A context in which the library of ``x`` can compute with it."""
    is_cupy = type(x) is not np.ndarray and is_cupy_array(x)
    return backend_for(device_of(x) if is_cupy else "cpu").current()


def numpy_dtype(x: Array) -> np.dtype:
    """The dtype of ``x``, as NumPy's."""
    dtype = x.dtype
    return dtype if isinstance(dtype, np.dtype) else torch_support().tensors.NUMPY_DTYPES[dtype]


def kind_of(x: Array) -> str:
    """NumPy's letter for the kind of the dtype of ``x``, with ``"f"`` for bfloat16 too."""
    kind = numpy_dtype(x).kind
    return "f" if kind == "V" else kind


def as_device(device: Any) -> str:
    """The full name of a device that is given as a string or a ``torch.device``."""
    name = str(device)
    if not re.fullmatch(r"cpu|meta|cuda(:\d+)?", name):
        raise ValueError(f"device is {name!r}, but must be 'cpu', 'cuda', 'cuda:N' or 'meta'")
    if name == "cuda":
        from spcore import _gpu

        return _gpu.current_device()
    return name


def to_device(x: Array, device: str) -> Array:
    """``x`` on ``device``. A tensor stays a tensor."""
    if type(x) is np.ndarray and device == "cpu":
        return x
    if is_tensor(x):
        return x.to(device)
    if device == "meta":
        return MetaArray(x.shape, x.dtype)
    if device == "cpu" and is_cupy_array(x):
        return x.get()
    backend = backend_for(device)
    with backend.current():
        return backend.xp.asarray(x)


def untracked(x: Array) -> Array:
    """The data of ``x`` as a NumPy array, CuPy array or ``MetaArray``, outside autograd."""
    return torch_support().untracked(x) if is_tensor(x) else x


def in_library_of(dtype: DType, x: Array) -> Array:
    """``x``, as a tensor if ``dtype`` is one of torch's."""
    return torch_support().tensors.as_tensor(x) if type(dtype).__module__ == "torch" else x


def astype(x: Array, dtype: DType) -> Array:
    """``x`` in ``dtype``, with no copy if it has that type. One of torch's gives a tensor."""
    x = in_library_of(dtype, x)
    if is_tensor(x):
        return x.to(torch_support().as_dtype(dtype))
    return as_dense(x.astype(dtype, copy=False), "dtype")


def summable(x: Array) -> Array:
    """Floats in the type that they add up in, so that a composition rounds half types only once."""
    return astype(x, "float32") if x.dtype.itemsize == 2 else x


def copy(x: Array) -> Array:
    """A copy of ``x`` that gradients flow through."""
    return x.clone() if is_tensor(x) else x.copy()


def conj(x: Array) -> Array:
    """The complex conjugate, which is ``x`` itself if that is real."""
    if is_tensor(x):
        return x.conj()
    return namespace(x).conj(x) if x.dtype.kind == "c" else x


def real(x: Array) -> Array:
    """The real part, as a view."""
    return np.real(x) if isinstance(x, MetaArray) else x.real


def imag(x: Array) -> Array:
    """The imaginary part as a view, or new zeros if ``x`` is real."""
    if not (x.is_complex() if is_tensor(x) else x.dtype.kind == "c"):
        return zeros(x.shape, like=x)
    return np.imag(x) if isinstance(x, MetaArray) else x.imag


def zeros(shape: Shape, like: Array) -> Array:
    """Zeros with the library, device and dtype of ``like``."""
    if is_tensor(like):
        return like.new_zeros(shape)
    if isinstance(like, MetaArray):
        return MetaArray(shape, like.dtype)
    backend = backend_for(device_of(like))
    with backend.current():
        return backend.xp.zeros(shape, like.dtype)


def full(shape: Shape, number: Scalar, like: Array) -> Array:
    """An array of one number, with the library, device and dtype of ``like``."""
    if is_tensor(like):
        x = like.new_empty(shape)
    else:
        x = backend_for(device_of(like)).empty(shape, like.dtype)
    with on_device_of(x):
        x[...] = number
    return x


def broadcast_shapes(*shapes: Shape) -> Shape:
    """NumPy's rule, for sizes that may be symbolic or too large to allocate."""
    result = tuple(shapes[0])
    for shape in shapes[1:]:
        if not shape or (len(shape) == len(result) and shape == result):
            continue
        extra = len(shape) - len(result)
        pairs = list(zip((1,) * extra + result, (1,) * -extra + tuple(shape), strict=True))
        if any(a != b and a != 1 and b != 1 for a, b in pairs):
            listed = " and ".join(str(tuple(shape)) for shape in shapes)
            raise ValueError(f"shapes {listed} do not broadcast")
        result = tuple(b if a == 1 else a for a, b in pairs)
    return result


def _are_beside(x: Array, others: Sequence[Array]) -> bool:
    """Whether the others are in the library of the host array ``x``, and on the host too."""
    return all(type(other) is type(x) and device_of(other) == "cpu" for other in others)


def unify(
    *arrays: Array,
    scalars: Sequence[Scalar] = (),
    unread: Sequence[Array] = (),
    autocast: bool = False,
) -> Sequence[Array]:
    """The ``arrays`` in one library and one dtype, as a primitive wants its operands.

    ``scalars`` can raise the kind of the dtype but not its precision. ``unread`` operands count
    for the library and the device alone. ``autocast`` casts tensors as ``torch.matmul`` does.
    """
    dtype = arrays[0].dtype
    for x in arrays:
        if type(x) is not np.ndarray or x.dtype is not dtype:
            agree = is_tensor(x) and torch_support().already_agree(arrays)
            break
    else:
        agree = dtype in DTYPES
    if agree and not scalars and (not unread or _are_beside(x, unread)):
        return arrays

    operands = (*arrays, *unread)
    device = device_of(operands[0])
    for x in operands[1:]:
        if device_of(x) != device:
            listed = " and ".join(sorted(set(map(device_of, operands))))
            raise ValueError(
                f"the operands are on {listed}; move them to one device with to_device"
            )
    for x in operands:
        if is_tensor(x):
            return torch_support().unify(arrays, scalars, device if autocast else None)
    dtype = np.result_type(*(x.dtype for x in arrays))
    for scalar in scalars:
        # NumPy does not know that a Python float leaves bfloat16 as it is.
        if dtype != BFLOAT16 or isinstance(scalar, complex):
            dtype = np.result_type(dtype, scalar)
    return [astype(x, dtype) for x in arrays]
