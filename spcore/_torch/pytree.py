"""``SparseArray`` as a pytree whose only leaf is its values, for ``torch.func`` and export."""

from __future__ import annotations

import pickle
from collections.abc import Iterable
from typing import Any

from torch import Tensor
from torch.utils import _pytree

from spcore._array import SparseArray, unchecked
from spcore._pattern import Pattern


def _unflatten(leaves: Iterable[Any], pattern: Pattern) -> SparseArray:
    (values,) = leaves
    # Torch also puts things that are not values in the leaf, such as the in_dims of vmap.
    if isinstance(values, Tensor):
        pattern = pattern.to(str(values.device))
    return unchecked(pattern, values)


_pytree.register_pytree_node(
    SparseArray,
    lambda A: ([A._values], A._pattern),
    _unflatten,
    serialized_type_name="spcore.SparseArray",
    to_dumpable_context=lambda pattern: pickle.dumps(pattern).hex(),
    from_dumpable_context=lambda written: pickle.loads(bytes.fromhex(written)),
    flatten_with_keys_fn=lambda A: ([(_pytree.GetAttrKey("values"), A._values)], A._pattern),
)
