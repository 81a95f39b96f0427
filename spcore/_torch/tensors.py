"""Tensors to and from the arrays that kernels take, and torch's rules for their types."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch._C import _functorch
from torch._subclasses.fake_tensor import is_fake
from torch.utils.dlpack import to_dlpack

from spcore._dense import DTYPES, Array, DType, Scalar, Shape, device_of
from spcore._kernels.dlpack import as_numpy, check_storage
from spcore._meta import MetaArray
from spcore._operation import NeedsData
from spcore._primitives.base import Primitive
from spcore._torch.host import PLAIN_TYPES, is_transformed, plain_view, run_on_host

TORCH_DTYPES = {dtype: getattr(torch, dtype.name) for dtype in DTYPES}
NUMPY_DTYPES = {theirs: np.dtype(ours.name) for ours, theirs in TORCH_DTYPES.items()}
_PRECISIONS = {x: x.to_real() for x in NUMPY_DTYPES if x.is_floating_point or x.is_complex}

meta_autocast: ContextVar[torch.dtype | None] = ContextVar("meta_autocast", default=None)
"""The meta device has no autocast, but needs one while it works out a result for another device."""


def check_dense(x: Tensor, name: str) -> Tensor:
    """``x``, if it is a strided tensor of a supported type."""
    if x.layout is not torch.strided or x.is_nested:
        kind = "nested" if x.is_nested else x.layout
        raise TypeError(f"{name} is a {kind} tensor, but must be strided; use asarray if sparse")
    if x.dtype not in NUMPY_DTYPES:
        raise TypeError(
            f"{name} has dtype {x.dtype}, but must hold bools, integers, floats of 16 to 64 bits, "
            "or complex numbers of 64 or 128"
        )
    return x


def check_room(x: Tensor) -> None:
    """Raise if ``x`` has outgrown its storage, before torch writes to it with no such check."""
    if type(x) in PLAIN_TYPES and torch._C._has_storage(x) and x.numel():
        last = sum((size - 1) * stride for size, stride in zip(x.shape, x.stride(), strict=True))
        check_storage(x, last + 1, x.itemsize)


def as_dtype(dtype: DType) -> torch.dtype:
    """A supported dtype of NumPy or torch, as torch's."""
    found = dtype
    if not isinstance(dtype, torch.dtype):
        found = getattr(torch, np.dtype(dtype).name, None)
    if found not in NUMPY_DTYPES:
        raise TypeError(f"dtype is {dtype}, which a sparse array of tensors cannot have")
    return found


def untracked(x: Tensor) -> Array:
    """The data of ``x`` as a NumPy array, CuPy array or ``MetaArray``, outside autograd."""
    if not is_transformed() and (view := plain_view(x)) is not None:
        return view
    if x.is_meta:
        return MetaArray(x.shape, NUMPY_DTYPES[x.dtype])
    if is_fake(x):
        raise NeedsData("a fake tensor has no data")
    while _functorch.is_functorch_wrapped_tensor(x):
        if _functorch.is_batchedtensor(x):
            raise ValueError(
                "under vmap, the data of a batched tensor cannot decide a pattern; "
                "pass the batch to the operation as leading axes"
            )
        x = _functorch.get_unwrapped(x)
    with torch._C._DisableFuncTorch():
        return _view(x.clone() if x._is_zerotensor() else x)


def as_tensor(x: Array) -> Tensor:
    """An array of any library as a constant tensor, with no copy where torch can share it."""
    if isinstance(x, Tensor):
        return x
    dtype = TORCH_DTYPES[x.dtype if x.dtype.isnative else x.dtype.newbyteorder()]
    if isinstance(x, MetaArray):
        return torch.empty(x.shape, dtype=dtype, device="meta")
    on_host, native = isinstance(x, np.ndarray), NUMPY_DTYPES[dtype]
    # A negative stride would abort the process.
    has_odd_strides = any(stride < 0 or stride % x.itemsize for stride in x.strides)
    if has_odd_strides or (on_host and not (x.flags.behaved and x.dtype.isnative)):
        x = x.astype(native, order="C")
    share = torch.from_numpy if on_host else torch.from_dlpack
    return share(x.view(np.int16)).view(dtype) if dtype is torch.bfloat16 else share(x.view(native))


def unify(arrays: Sequence[Array], scalars: Sequence[Scalar], autocast: str | None) -> Any:
    """``arrays`` as tensors of the type that torch would give their result.

    ``autocast`` is their device if they are the operands of a product, and else None.
    """
    for x in arrays:
        if not isinstance(x, Tensor):
            tensors = [x for x in arrays if isinstance(x, Tensor)]
            arrays = [
                x if isinstance(x, Tensor) else with_precision(as_tensor(x), tensors)
                for x in arrays
            ]
            break
    if autocast and (lower := autocast_dtype(autocast)):
        arrays = [
            x.to(lower) if x.is_floating_point() and x.dtype is not torch.float64 else x
            for x in arrays
        ]
    dtype = arrays[0].dtype
    for x in arrays[1:]:
        if x.dtype is not dtype:
            break
    else:
        if not scalars or (dtype.is_floating_point and complex not in map(type, scalars)):
            return arrays
    dtype = _result_type(arrays, scalars)
    return [x.to(dtype) for x in arrays]


def already_agree(arrays: Sequence[Array]) -> bool:
    """Whether ``unify`` has nothing to do, by a test that is quick for the usual operands."""
    dtype = arrays[0].dtype
    for x in arrays:
        if x.dtype is not dtype or not getattr(x, "is_cpu", False):
            return False
    return not torch._C._is_any_autocast_enabled()


def with_precision(constant: Tensor, tensors: Sequence[Tensor]) -> Tensor:
    """Floats that came from NumPy or CuPy, in the precision of the floating ``tensors``."""
    precisions = [_PRECISIONS[x.dtype] for x in tensors if x.dtype in _PRECISIONS]
    if not precisions or constant.dtype not in _PRECISIONS:
        return constant
    dtype = functools.reduce(torch.promote_types, precisions)
    dtype = _complex_type(dtype) if constant.is_complex() else dtype
    return constant if constant.dtype is dtype else constant.to(dtype)


def autocast_dtype(device: str) -> torch.dtype | None:
    """The type that autocast gives products on ``device``, or None if it is off."""
    if device == "meta":
        return meta_autocast.get()
    kind = device.partition(":")[0]
    return torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else None


def run_kernel(
    primitive: Primitive, structure: Any, operands: Sequence[Any], options: dict[str, Any]
) -> Tensor:
    """The result of a primitive on tensors that hold real data."""
    arrays = [None if x is None else _view(x) for x in operands]
    if structure.device == "cpu":
        return run_on_host(primitive, structure, arrays, options)
    from spcore._torch.cuda import torch_context

    result = empty_result(primitive, primitive.shape(structure, *arrays, **options), operands[0])
    with torch_context(result.device):
        primitive(structure, *arrays, out=_view(result), **options)
    return result


def empty_result(primitive: Primitive, shape: Shape, first: Tensor) -> Tensor:
    """An uninitialised tensor for the result of a primitive whose first operand is ``first``."""
    dtype = first.dtype if primitive.dtype is None else TORCH_DTYPES[primitive.dtype]
    return first.new_empty(shape, dtype=dtype)


def _view(x: Tensor) -> Array:
    # These two flags are not part of the data, and DLPack would drop them.
    if x.is_conj() or x.is_neg():
        x = x.detach().resolve_conj().resolve_neg()
    if x.is_cpu:
        return as_numpy(x, to_dlpack(x))
    if not x.is_cuda:
        raise ValueError(f"a tensor is on {device_of(x)}, but must be on cpu, cuda or meta")
    from spcore._torch.cuda import as_cupy

    return as_cupy(x, NUMPY_DTYPES[x.dtype])


def _complex_type(dtype: torch.dtype) -> torch.dtype:
    return torch.promote_types(dtype, torch.complex64)


def _result_type(operands: Sequence[Tensor], scalars: Sequence[Scalar]) -> torch.dtype:
    """``torch.result_type`` for any number of operands. Half precision has no complex type here."""
    ranked = [x.dtype for x in operands if x.ndim] or [x.dtype for x in operands]
    dtype = functools.reduce(torch.promote_types, ranked)
    weak: Any
    for weak in (*(x for x in operands if not x.ndim), *scalars):
        like = torch.empty(0, dtype=dtype, device="meta")
        is_complex = weak.is_complex() if isinstance(weak, Tensor) else isinstance(weak, complex)
        if is_complex and dtype.is_floating_point:
            dtype = _complex_type(dtype)
        else:  # only its kind counts, and torch refuses an integer past 64 bits
            dtype = torch.result_type(like, 1 if type(weak) is int else weak)
    return dtype
