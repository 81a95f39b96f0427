"""All that knows torch. It is loaded on first sight of a tensor.

``tensors`` crosses between tensors and the backends' arrays. ``autograd`` runs a primitive in
any of torch's modes, with the derivatives in ``rules``. ``handles``, ``library``, ``tracing`` and
``dynamo`` put primitives and operations into graphs.
"""

from __future__ import annotations

import pickle
from collections.abc import Iterable
from typing import Any

import torch
from torch._C._dynamo import eval_frame
from torch.utils import _pytree

from spcore._array import SparseArray
from spcore._ops.constructors import from_arrays
from spcore._ops.products import matmul
from spcore._pattern import Pattern
from spcore._torch import rules, tracing  # noqa: F401  (they register derivatives and operators)
from spcore._torch.autograd import apply
from spcore._torch.tensors import already_agree, as_dtype, check_dense, unify, untracked

__all__ = ["already_agree", "apply", "as_dtype", "check_dense", "from_sparse", "unify", "untracked"]


def from_sparse(tensor: torch.Tensor) -> SparseArray | None:
    """One of torch's own sparse tensors as a ``SparseArray``, or None for a strided one."""
    if tensor.layout is torch.strided:
        return None
    from spcore._torch import native

    return native.from_torch(tensor)


def _unflatten(leaves: Iterable[Any], pattern: Pattern) -> SparseArray:
    # Torch also puts things that are not values in the leaf, such as the in_dims of vmap.
    A = object.__new__(SparseArray)
    A._pattern, (A._values,) = pattern, leaves
    if isinstance(A._values, torch.Tensor):
        A._pattern = pattern.to(str(A._values.device))
    return A


_pytree.register_pytree_node(
    SparseArray,
    lambda A: ([A._values], A._pattern),
    _unflatten,
    serialized_type_name="spcore.SparseArray",
    to_dumpable_context=lambda pattern: pickle.dumps(pattern).hex(),
    from_dumpable_context=lambda written: pickle.loads(bytes.fromhex(written)),
    flatten_with_keys_fn=lambda A: ([(_pytree.GetAttrKey("values"), A._values)], A._pattern),
)

# After a graph break Dynamo compiles each function that gets called, unless it is told not to.
_SKIP = eval_frame._FrameExecStrategy(eval_frame._FrameAction.SKIP, eval_frame._FrameAction.SKIP)
for _wrapper in (matmul, from_arrays):  # all functions under one decorator share its code
    eval_frame.set_code_exec_strategy(_wrapper.__code__, _SKIP)
