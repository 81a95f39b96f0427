"""Between torch's own sparse tensors, sparse arrays and dense tensors."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from spcore._array import SparseArray
from spcore._operation import untraced
from spcore._ops.arguments import require_sparse
from spcore._ops.layouts import unshared
from spcore._pattern import Form, Pattern
from spcore._primitives.moves import scatter
from spcore._torch.frames import LAYOUTS, Frame, dense_last, pack, unpack
from spcore._torch.tensors import as_tensor


def is_native(x: Any) -> bool:
    """Whether ``x`` is one of torch's own sparse tensors."""
    return isinstance(x, Tensor) and x.layout in LAYOUTS.values()


def require_native(x: Any, name: str) -> None:
    """Raise unless the argument ``name`` is one of torch's own sparse tensors."""
    if not is_native(x):
        kind = f"a {x.layout} tensor" if isinstance(x, Tensor) else type(x).__name__
        raise TypeError(f"{name} must be one of torch's sparse tensors, not {kind}")


@untraced
def from_torch(tensor: Tensor, *, dense_as_batch: bool = False) -> SparseArray:
    """One of torch's sparse tensors as a ``SparseArray``. Gradients flow back on its pattern.

    Parameters
    ----------
    tensor : Tensor
        In any sparse layout, with at least two sparse dimensions. Its indices are checked and
        copied. Its values are shared, unless there are duplicates to add up or a COO batch to sort.
    dense_as_batch : bool
        Take a hybrid tensor ``(*batch, M, N, *dense)`` as an array ``(*dense, *batch, M, N)``.
    """
    require_native(tensor, "tensor")
    if tensor.sparse_dim() < 2:
        raise ValueError(f"tensor has sparse_dim {tensor.sparse_dim()}, but a matrix needs 2")
    if tensor.dense_dim() and not dense_as_batch:
        raise ValueError(
            f"tensor has dense_dim {tensor.dense_dim()}, but a SparseArray has none; "
            "torch_bridge.from_torch(tensor, dense_as_batch=True) makes batch axes of them"
        )
    frame, values = unpack(tensor)
    is_flattened = tensor.is_sparse and tensor.sparse_dim() > 2
    return SparseArray(_with_own_batch(frame) if is_flattened else frame.pattern, values)


@untraced
def to_torch(A: SparseArray) -> Tensor:
    """``A`` as one of torch's sparse tensors, in its layout. Gradients flow back to its values.

    The result is sorted and merged, as torch expects, and has int64 indices. It shares contiguous
    values that need not move. A shared pattern is repeated for each matrix.

    Parameters
    ----------
    A : SparseArray
        In a compressed layout, torch needs the same nnz in every matrix of a batch.
    """
    require_sparse(A, "A")
    A = unshared(A.with_values(as_tensor(A.values)))
    if A.ndim > 2 and A.pattern.form.compressed and A.device != "meta":
        counts = as_tensor(A.pattern.offsets).diff().unique().tolist()
        if len(counts) > 1:
            raise ValueError(
                f"the matrices have from {counts[0]} to {counts[-1]} entries, but torch's "
                f"{A.layout} needs the same number in each; use asformat('coo')"
            )
    return pack(Frame(A.pattern, A.shape), A.values)


def densified(tensor: Tensor, *, masked: bool) -> Tensor:
    """The dense form of a tensor in any layout."""
    if tensor.layout is torch.strided:
        return tensor
    if not masked:
        return _Unmasked.apply(tensor)
    frame, values = unpack(tensor)
    x = scatter(frame.pattern, values).view(frame.dense_shape + frame.sparse_shape)
    return dense_last(x, len(frame.dense_shape)).contiguous()


def also_through(result: Tensor, formula: Tensor) -> Tensor:
    """``result``, whose gradient also goes, made dense, to the dense ``formula`` of its shape."""
    return _AlsoThrough.apply(result, formula)


class _Unmasked(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tensor: Tensor) -> Tensor:
        return densified(tensor, masked=True).detach()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        return densified(grad, masked=False).resolve_conj()


class _AlsoThrough(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, result: Tensor, formula: Tensor) -> Tensor:
        ctx.set_materialize_grads(False)
        ctx.is_real = not formula.is_complex()
        return result.detach()

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None) -> tuple[Tensor | None, Tensor | None]:
        if grad is None:
            return None, None
        dense = densified(grad, masked=False)
        return grad, dense.real if ctx.is_real else dense


def _with_own_batch(frame: Frame) -> Pattern:
    """The sorted rows of a flattened COO pattern, dealt out to the matrices of its batch."""
    *batch, rows, cols = frame.sparse_shape
    form, flat = Form("coo", (rows, cols), batch=tuple(batch)).checked(), frame.pattern
    if flat.device == "meta":
        return Pattern.meta(form, flat.slots, exact=True)
    with flat.backend.current():
        row, col = flat.coordinates
        matrix = row.astype("int64") // max(rows, 1)
        return Pattern.listed(form, row, col + matrix * cols, canonical=True)
