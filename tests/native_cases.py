"""Torch's own sparse tensors for tests."""

import torch

import spcore as sp
from spcore import torch_bridge as bridge
from tests.table import Case, Maker, dense, stored


def native(layout, shape=(4, 6), *, batch="none", dtype="float64", blocksize=(2, 3), density=0.5):
    """A leaf with a stored zero, its dense form as another leaf, and where it stores entries."""
    A = Maker(Case(layout, dtype, batch)).sparse(shape, blocksize=blocksize, density=density)
    A.values.flat[:1] = 0
    return leaf(bridge.to_torch(A)), leaf(torch.from_numpy(dense(A))), torch.from_numpy(stored(A))


def leaf(x):
    return x.detach().requires_grad_()


def randn(*shape, dtype=torch.float64):
    generator = torch.Generator().manual_seed(sum(shape))
    return torch.randn(shape, dtype=dtype, generator=generator).requires_grad_()


def trainable(A):
    return sp.SparseArray(A.pattern, torch.from_numpy(A.values).requires_grad_())


def members(t):
    """The index tensors and the values."""
    t = t.detach()
    if t.is_sparse:
        return t._indices(), t._values()
    if t.layout in (torch.sparse_csr, torch.sparse_bsr):
        return t.crow_indices(), t.col_indices(), t.values()
    return t.ccol_indices(), t.row_indices(), t.values()


def rebuilt(t, values=None):
    """``t`` or other values on its indices, through torch's own check of its invariants."""
    *indices, own = (x.contiguous() for x in members(t))
    arguments = *indices, own if values is None else values, t.shape
    if t.is_sparse:
        flag = t.is_coalesced()
        return torch.sparse_coo_tensor(*arguments, is_coalesced=flag, check_invariants=True)
    return torch.sparse_compressed_tensor(*arguments, layout=t.layout, check_invariants=True)


def as_dense(t):
    """The dense form by torch alone."""
    return t.detach() if t.layout is torch.strided else rebuilt(t).to_dense()


def where_stored(t):
    return rebuilt(t, torch.ones(members(t)[-1].shape)).to_dense() != 0
