"""All that knows torch. It is loaded on first sight of a tensor.

``tensors`` crosses between tensors and the backends' arrays. ``autograd`` runs a primitive in
any of torch's modes, with the derivatives in ``rules``. ``handles``, ``library``, ``tracing`` and
``dynamo`` put primitives and operations into graphs.
"""

from __future__ import annotations

import torch
from torch._C._dynamo import eval_frame

from spcore._array import SparseArray
from spcore._ops.constructors import from_arrays
from spcore._ops.products import matmul
from spcore._primitives.base import PRIMITIVES
from spcore._torch import library, pytree, rules, tracing  # noqa: F401  (they register things)
from spcore._torch.autograd import apply
from spcore._torch.host import if_unwatched
from spcore._torch.tensors import already_agree, as_dtype, check_dense, unify, untracked

__all__ = [
    "already_agree",
    "apply",
    "as_dtype",
    "check_dense",
    "from_sparse",
    "if_unwatched",
    "unify",
    "untracked",
]


def from_sparse(tensor: torch.Tensor) -> SparseArray | None:
    """One of torch's own sparse tensors as a ``SparseArray``, or None for a strided one."""
    if tensor.layout is torch.strided:
        return None
    from spcore._torch.native import from_torch

    return from_torch(tensor)


# A program that is loaded from a file asks for its operators by name.
for _primitive in PRIMITIVES:
    library.operator_for(_primitive)

# After a graph break Dynamo compiles each function that gets called, unless it is told not to.
_SKIP = eval_frame._FrameExecStrategy(eval_frame._FrameAction.SKIP, eval_frame._FrameAction.SKIP)
for _wrapper in (matmul, from_arrays):  # all functions under one decorator share its code
    eval_frame.set_code_exec_strategy(_wrapper.__code__, _SKIP)
