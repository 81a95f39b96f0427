"""The rules for ``out=``."""

from __future__ import annotations

import numpy as np
from array_api_compat import is_cupy_array

from spcore._backends import backend_for
from spcore._dense import Array, Shape, device_of, is_tensor, torch_support
from spcore._meta import MetaArray


def check_out(out: Array, shape: Shape, like: Array) -> None:
    """Raise unless ``out`` can hold a result of ``shape`` with the type and device of ``like``."""
    is_array = isinstance(out, np.ndarray | MetaArray) or is_cupy_array(out)
    if not (is_tensor(out) if is_tensor(like) else is_array):
        raise TypeError(f"out is a {type(out).__name__}, but the result is a {type(like).__name__}")
    if device_of(out) != device_of(like):
        raise ValueError(f"out is on {device_of(out)}, but the result is on {device_of(like)}")
    if out.dtype != like.dtype:
        raise TypeError(f"out has dtype {out.dtype}, but the result has {like.dtype}")
    if out.shape != shape:
        raise ValueError(f"out has shape {tuple(out.shape)}, but the result has {shape}")
    if isinstance(out, np.ndarray) and not out.flags.writeable:
        raise ValueError("out is read-only")
    if is_tensor(out):
        steps = zip(shape, out.stride(), strict=True)
        if 0 not in shape and any(size > 1 and stride == 0 for size, stride in steps):
            raise ValueError("out is expanded, so its elements share memory; pass a clone")
        torch_support().tensors.check_room(out)


def can_write_directly(out: Array, addend: Array | None, *factors: Array) -> bool:
    """Whether a kernel may write to ``out`` while it still reads the operands."""
    if is_tensor(out) or isinstance(out, MetaArray):
        return False
    if isinstance(out, np.ndarray) and not out.flags.aligned:
        return False
    for size, stride in zip(out.shape, out.strides, strict=True):
        if size > 1 and (stride == 0 or stride % out.itemsize):
            return False
    # Each element of an addend is read just before the same element of out is written.
    if addend is not None and _place(addend) != _place(out):
        factors = (*factors, addend)
    xp = backend_for(device_of(out)).xp
    return not any(xp.may_share_memory(out, x) for x in factors)


def _place(x: Array) -> tuple[int, Shape, Shape]:
    return x.ctypes.data if isinstance(x, np.ndarray) else x.data.ptr, x.shape, x.strides
