"""Operations that take and return torch's own sparse tensors, in any layout, with gradients.

With ``masked_grad=True`` a sparse operand gets a sparse gradient on its own pattern. With
``masked_grad=False`` it gets the strided gradient that its dense form would get.

Each call checks and copies the indices. For repeated work on a pattern, use ``from_torch`` once.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

import spcore
from spcore._array import SparseArray
from spcore._dense import Scalar, as_dense
from spcore._operation import untraced
from spcore._torch.frames import flattened, pack_sorted, read, unpack
from spcore._torch.gradcheck import gradcheck, gradgradcheck
from spcore._torch.native import (
    also_through,
    densified,
    from_torch,
    is_native,
    require_native,
    to_torch,
)

__all__ = [
    "from_torch",
    "gradcheck",
    "gradgradcheck",
    "matmul",
    "sampled_addmm",
    "softmax",
    "sparse_mask",
    "to_dense",
    "to_torch",
]


@untraced
def matmul(
    input: Tensor, other: Tensor, *, out: Tensor | None = None, masked_grad: bool = True
) -> Tensor:
    """The matrix product, as ``torch.matmul``. It is sparse if both operands are.

    Parameters
    ----------
    input, other : Tensor
        At least one is sparse. Batch dimensions broadcast.
    out : Tensor, optional
        Receives the result, if that needs no gradient.
    masked_grad : bool
    """
    operands = input, other
    for name, x in zip(("input", "other"), operands, strict=True):
        _require_tensor(x, name)
    if not any(map(is_native, operands)):
        raise TypeError("input or other must be one of torch's sparse tensors; use torch.matmul")
    if masked_grad or not any(map(_is_tracked, operands)):
        result = spcore.matmul(*(from_torch(x) if is_native(x) else x for x in operands))
        return _delivered(to_torch(result) if isinstance(result, SparseArray) else result, out)
    with torch.no_grad():
        result = matmul(input, other)
    left, right = (densified(x, masked=False).to(result.dtype) for x in operands)
    return _delivered(also_through(result, left @ right), out)


@untraced
def sampled_addmm(
    input: Tensor,
    mat1: Tensor,
    mat2: Tensor,
    *,
    beta: Scalar = 1,
    alpha: Scalar = 1,
    out: Tensor | None = None,
    masked_grad: bool = True,
) -> Tensor:
    """``beta * input + alpha * (mat1 @ mat2) * spy(input)``, as ``torch.sparse.sampled_addmm``.

    Parameters
    ----------
    input : Tensor
        Sparse, ``(..., M, N)``. ``spy(input)`` is 1 where it stores an entry, and a constant.
    mat1, mat2 : Tensor
        ``(..., M, K)`` and ``(..., K, N)``.
    beta, alpha : number
    out : Tensor, optional
        Receives the result, if that needs no gradient.
    masked_grad : bool
    """
    require_native(input, "input")
    is_unmasked = not masked_grad and _is_tracked(input) and beta != 0
    A = from_torch(input.detach() if is_unmasked else input)
    result = to_torch(spcore.sampled_addmm(A, mat1, mat2, beta=beta, alpha=alpha))
    if is_unmasked:
        result = also_through(result, (beta * densified(input, masked=False)).expand(result.shape))
    return _delivered(result, out)


@untraced
def sparse_mask(input: Tensor, mask: Tensor, *, masked_grad: bool = True) -> Tensor:
    """The entries of ``input`` on the pattern and in the layout of ``mask``.

    Parameters
    ----------
    input : Tensor
        Strided, or in any sparse layout.
    mask : Tensor
        Sparse, with any number of sparse and dense dimensions. Its values are ignored. It has the
        shape of ``input``, except that batches of matrices broadcast.
    masked_grad : bool
    """
    _require_tensor(input, "input")
    require_native(mask, "mask")
    if not masked_grad and _is_tracked(input):
        input = densified(input, masked=False)
    if input.device != mask.device:
        raise ValueError(f"input is on {input.device}, but the mask on {mask.device}")
    if input.shape == mask.shape:
        frame, _ = unpack(mask.detach())
        return pack_sorted(frame, read(input, frame))
    if mask.dense_dim() or min(input.ndim, mask.ndim) < 2:
        raise ValueError(f"input has shape {tuple(input.shape)}, but mask has {tuple(mask.shape)}")
    x = from_torch(input) if is_native(input) else input
    return to_torch(spcore.sparse_mask(x, from_torch(mask.detach())))


@untraced
def softmax(
    input: Tensor, dim: int = -1, *, dtype: torch.dtype | None = None, masked_grad: bool = True
) -> Tensor:
    """The softmax over stored entries, as ``torch.sparse.softmax``.

    Parameters
    ----------
    input : Tensor
        Sparse. An absent entry is minus infinity.
    dim : int
    dtype : torch.dtype, optional
        The type that the values are cast to first.
    masked_grad : bool
        Must be true: an absent entry is not a zero here, so there is no dense form.
    """
    require_native(input, "input")
    if not masked_grad:
        raise ValueError("masked_grad is False, but softmax has no dense form to differentiate")
    if not -input.ndim <= dim < input.ndim:
        raise IndexError(f"dim is {dim}, but input has {input.ndim} dimensions")
    dim %= input.ndim
    frame, values = unpack(input)
    values, sizes = values.to(dtype or values.dtype), frame.sparse_shape
    if dim >= len(sizes):
        return pack_sorted(frame, values.softmax(dim - len(sizes)))
    if dim == len(sizes) - 1 or (dim == len(sizes) - 2 and not input.is_sparse):
        A, axis = SparseArray(frame.pattern, values), dim - len(sizes)
    else:
        order = sorted(range(len(sizes)), key=lambda other: other == dim)
        elements = values.flatten(len(frame.dense_shape))
        A = flattened(frame.coordinates()[order], elements, tuple(sizes[i] for i in order))
        axis = -1
    return pack_sorted(frame, spcore.softmax(A, axis).values.reshape(values.shape))


@untraced
def to_dense(
    input: Tensor, dtype: torch.dtype | None = None, *, masked_grad: bool = True
) -> Tensor:
    """The strided form of a tensor, as ``Tensor.to_dense``.

    Parameters
    ----------
    input : Tensor
        In any layout, with any number of sparse and dense dimensions.
    dtype : torch.dtype, optional
    masked_grad : bool
    """
    _require_tensor(input, "input")
    return densified(input, masked=masked_grad).to(dtype or input.dtype)


def _require_tensor(x: Any, name: str) -> None:
    if not isinstance(x, Tensor):
        raise TypeError(f"{name} must be a tensor, not {type(x).__name__}")
    if not is_native(x):
        as_dense(x, name)


def _is_tracked(x: Any) -> bool:
    return is_native(x) and x.requires_grad and torch.is_grad_enabled()


def _delivered(result: Tensor, out: Tensor | None) -> Tensor:
    if out is None:
        return result
    if result.requires_grad:
        raise ValueError("out is given, but the result needs a gradient")
    for name in ("layout", "dtype", "device", "shape"):
        if getattr(out, name) != getattr(result, name):
            raise ValueError(
                f"out has {name} {getattr(out, name)}, but the result has {getattr(result, name)}"
            )
    return (out.resize_as_sparse_(result) if is_native(out) else out).copy_(result)
