"""Torch's own sparse tensors, taken apart into a frame and values and put together again.

``unpack`` and ``pack`` are each other's derivative, so gradients of any order cost memory in
proportion to nnz. Torch's own constructors would allocate the dense shape on the way back.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from spcore._array import SparseArray
from spcore._dense import Array, Shape
from spcore._ops.constructors import coo, from_arrays
from spcore._ops.layouts import coalesce, merge, sparse_mask
from spcore._pattern import Pattern
from spcore._pattern.form import LAYOUTS as LAYOUT_NAMES
from spcore._pattern.structure import element_coordinates
from spcore._primitives.moves import gather
from spcore._torch.tensors import as_tensor

LAYOUTS = {name: getattr(torch, f"sparse_{name}") for name in LAYOUT_NAMES}
_NAMES = {layout: name for name, layout in LAYOUTS.items()}


@dataclass(frozen=True)
class Frame:
    """Where a sparse tensor of any rank has its entries. None of them repeats.

    ``sparse_shape`` includes the batch dimensions. The pattern either owns those, or is one COO
    matrix whose rows count through all sparse dimensions but the last. Values are
    ``(*dense_shape, *pattern.entry_shape)``, so dense dimensions are shared axes.
    """

    pattern: Pattern
    sparse_shape: Shape
    dense_shape: Shape = ()
    index_dtype: torch.dtype = torch.int64

    @property
    def shape(self) -> Shape:
        return self.sparse_shape + self.dense_shape

    @property
    def layout(self) -> torch.layout:
        return LAYOUTS[self.pattern.layout]

    def coordinates(self) -> Tensor:
        """The indices of COO for every stored element, in the flat order of the values."""
        pattern, sizes = self.pattern, self.sparse_shape
        shape = len(sizes), math.prod(pattern.entry_shape)
        result = torch.empty(shape, dtype=torch.int64, device=pattern.device)
        if result.numel() and not result.is_meta:
            with pattern.backend.current():
                row, col = map(as_tensor, element_coordinates(pattern))
            result[-1] = col % sizes[-1] if pattern.batch else col
            for dim in range(len(sizes) - 2, 0, -1):
                result[dim], row = row % sizes[dim], row // sizes[dim]
            if len(sizes) > 1:
                result[0] = row
        return result

    def indices(self, layout: torch.layout) -> tuple[Tensor, ...]:
        """New index tensors, for COO or for the frame's own layout."""
        if layout is torch.sparse_coo:
            return (self.coordinates(),)
        pattern, form = self.pattern, self.pattern.form
        shapes = (*form.own, form.major_first(*form.grid)[0] + 1), self._entries_by_matrix
        ptr, idx = (torch.empty(s, dtype=self.index_dtype, device=pattern.device) for s in shapes)
        if ptr.is_meta:
            return ptr, idx
        return _filled(ptr, pattern._indptr), _filled(idx, pattern._indices)

    def tensor(self, values: Tensor, layout: torch.layout) -> Tensor:
        """``values`` as a tensor in COO or in the frame's own layout, outside autograd."""
        values = dense_last(values, len(self.dense_shape)).resolve_conj().resolve_neg().contiguous()
        pattern, indices = self.pattern, self.indices(layout)
        options: dict[str, Any] = {"device": values.device, "check_invariants": False}
        if layout is torch.sparse_coo:
            values = values.view(math.prod(pattern.entry_shape), *self.dense_shape)
            by_rows = pattern.blocksize[0] == 1 and not pattern.form.by_columns
            options["is_coalesced"] = by_rows and pattern.is_canonical
            return torch.sparse_coo_tensor(indices[0], values, self.shape, **options)
        values = values.view(*self._entries_by_matrix, *pattern.form.block, *self.dense_shape)
        ptr, idx = indices
        return torch.sparse_compressed_tensor(
            ptr, idx, values, self.shape, layout=layout, **options
        )

    @property
    def _entries_by_matrix(self) -> Shape:
        form = self.pattern.form
        return *form.own, self.pattern.slots // max(form.matrices, 1)


def unpack(tensor: Tensor) -> tuple[Frame, Tensor]:
    """The frame and the merged values of a sparse tensor, whose gradient is then masked."""
    dense_dim = tensor.dense_dim()
    shape = tuple(tensor.shape)
    sizes, dense_shape = shape[: len(shape) - dense_dim], shape[len(shape) - dense_dim :]
    indices, values = _members(tensor)
    values = dense_first(values, dense_dim)
    if tensor.is_sparse:
        A = flattened(indices[0], values, sizes)
    else:
        arrays = {"indptr": indices[0], "indices": indices[1]}
        A = from_arrays(_NAMES[tensor.layout], values, dense_shape + sizes, **arrays)
    A = coalesce(A) if tensor.is_sparse and len(sizes) > 2 else merge(A)
    frame = Frame(A.pattern, sizes, dense_shape, indices[0].dtype)
    return frame, _Unpack.apply(tensor, frame, A.values)


def pack(frame: Frame, values: Tensor) -> Tensor:
    """The sparse tensor that has ``values`` on ``frame``."""
    return _Pack.apply(values, frame, frame.layout)


def pack_sorted(frame: Frame, values: Tensor) -> Tensor:
    """As ``pack``, in the order that torch's operations expect."""
    A = coalesce(SparseArray(frame.pattern, values))
    return pack(replace(frame, pattern=A.pattern), A.values)


def read(tensor: Tensor, frame: Frame) -> Tensor:
    """The values that a tensor of the frame's shape, in any layout, has on the frame."""
    pattern = frame.pattern
    if tensor.layout is torch.strided:
        x = dense_first(tensor, len(frame.dense_shape))
        return gather(pattern, x.reshape(*frame.dense_shape, *pattern.form.own, *pattern.shape))
    shape = frame.dense_shape + pattern.entry_shape
    if _lies_on(tensor, frame):
        values = dense_first(_members(tensor)[1], len(frame.dense_shape))
        return _Unpack.apply(tensor, frame, values.reshape(shape))
    source, values = unpack(tensor)
    rank = max(len(source.sparse_shape), len(frame.sparse_shape))
    wanted = _as_one_row(frame, values.new_empty(()).expand(shape), rank)
    found = sparse_mask(_as_one_row(source, values, rank), wanted).values
    elements = dense_last(found, found.ndim - 1).reshape(*pattern.entry_shape, *frame.dense_shape)
    return dense_first(elements, len(frame.dense_shape))


def flattened(indices: Tensor, values: Tensor, sizes: Shape) -> SparseArray:
    """COO of any rank as a matrix, whose rows count through all dimensions but the last."""
    if len(sizes) == 2:
        return coo(indices[0], indices[1], values, sizes)
    for dim, size in enumerate(() if indices.is_meta else sizes):
        outside = indices[dim][(indices[dim] < 0) | (indices[dim] >= size)]
        if len(outside):
            raise ValueError(f"indices[{dim}] holds {outside[0]}, but that size is {size}")
    row, col = _raveled(indices[:-1], sizes[:-1]), _raveled(indices[-1:], sizes[-1:])
    return coo(row, col, values, (math.prod(sizes[:-1]), math.prod(sizes[-1:])))


def dense_first(x: Tensor, dense_dim: int) -> Tensor:
    """``x`` with its last ``dense_dim`` axes in front."""
    return dense_last(x, x.ndim - dense_dim)


def dense_last(x: Tensor, dense_dim: int) -> Tensor:
    """``x`` with its first ``dense_dim`` axes at the end."""
    return x.permute(*range(dense_dim, x.ndim), *range(dense_dim)) if 0 < dense_dim < x.ndim else x


class _Unpack(torch.autograd.Function):
    """Ties the values of a sparse tensor to it."""

    @staticmethod
    def forward(ctx: Any, tensor: Tensor, frame: Frame, values: Tensor) -> Tensor:
        ctx.frame, ctx.layout = frame, _gradient_layout(tensor)
        return values.detach()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        return _Pack.apply(grad, ctx.frame, ctx.layout), None, None


class _Pack(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, frame: Frame, layout: torch.layout) -> Tensor:
        ctx.frame = frame
        ctx.set_materialize_grads(False)
        return frame.tensor(values, layout)

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None) -> tuple[Tensor | None, None, None]:
        return None if grad is None else read(grad, ctx.frame), None, None


def _gradient_layout(tensor: Tensor) -> torch.layout:
    """Autograd must add and store gradients. Besides COO, it can only do so for some CSR."""
    if tensor.grad_fn is not None and tensor.grad_fn.name() == "ToCopyBackward0":
        return tensor.layout  # the backward of Tensor.to takes no other
    can_add = (
        tensor.layout is torch.sparse_csr
        and tensor.ndim == 2
        and tensor.dtype.itemsize >= 4
        and (tensor.is_cuda or torch.backends.mkl.is_available())
    )
    return torch.sparse_csr if can_add else torch.sparse_coo


def _members(tensor: Tensor) -> tuple[tuple[Tensor, ...], Tensor]:
    """The index tensors and the values of a sparse tensor, outside autograd."""
    tensor = tensor.detach()
    if tensor.is_sparse:
        return (tensor._indices(),), tensor._values()
    if tensor.layout in (torch.sparse_csr, torch.sparse_bsr):
        return (tensor.crow_indices(), tensor.col_indices()), tensor.values()
    return (tensor.ccol_indices(), tensor.row_indices()), tensor.values()


def _lies_on(tensor: Tensor, frame: Frame) -> bool:
    """Whether a sparse tensor has just the frame's entries in its order, as most gradients do."""
    if tensor.layout not in (torch.sparse_coo, frame.layout):
        return False
    indices, values = _members(tensor)
    expected = math.prod(frame.dense_shape + frame.pattern.entry_shape)
    if values.numel() != expected or tensor.dense_dim() != len(frame.dense_shape) or tensor.is_meta:
        return False
    return all(map(torch.equal, indices, frame.indices(tensor.layout)))


def _as_one_row(frame: Frame, values: Tensor, rank: int) -> SparseArray:
    """The elements as a matrix of one row, which counts through the first ``rank`` dimensions."""
    inner = math.prod(frame.shape[len(frame.sparse_shape) : rank])
    places = _raveled(frame.coordinates(), frame.sparse_shape)
    places = (places[:, None] * inner + torch.arange(inner, device=places.device)).flatten()
    values = dense_last(values, len(frame.dense_shape)).reshape(len(places), *frame.shape[rank:])
    shape = 1, math.prod(frame.shape[:rank])
    return coo(torch.zeros_like(places), places, values.movedim(0, -1), shape)


def _raveled(indices: Tensor, sizes: Shape) -> Tensor:
    places = indices.new_zeros(indices.shape[1])
    for index, size in zip(indices, sizes, strict=True):
        places = places * size + index
    return places


def _filled(tensor: Tensor, source: Array) -> Tensor:
    return tensor.copy_(as_tensor(source).view(tensor.shape))
