"""Tensors that stand for structures, since only tensors can pass through a graph.

A handle holds a random token, and its memory keeps the structure alive. A graph takes it as an
input, and so serves any pattern of the same form. In an exported program the structure itself
follows the token, so that the program can be saved.
"""

from __future__ import annotations

import pickle
import secrets
import weakref
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._python_dispatch import _disable_current_modes

from spcore._torch.tensors import untracked

TOKEN_BYTES = 16

_tokens: weakref.WeakKeyDictionary[Any, bytes] = weakref.WeakKeyDictionary()
_structures: weakref.WeakValueDictionary[bytes, Any] = weakref.WeakValueDictionary()


class _Owner(np.ndarray):
    """An array that can refer to a structure."""

    structure: Any


def handle_of(structure: Any) -> Tensor:
    """A new tensor that stands for ``structure``. Nothing refers back to it, so no cycle forms."""
    token = _tokens.get(structure)
    if token is None:
        token = _tokens.setdefault(structure, secrets.token_bytes(TOKEN_BYTES))
        _structures[token] = structure
    content = bytearray(token)
    if torch.compiler.is_exporting():
        content += pickle.dumps(structure)
    owner = np.frombuffer(content, np.uint8).view(_Owner)
    owner.structure = structure
    with _disable_current_modes(), torch._C._DisableFuncTorch():
        return torch.from_numpy(owner)


def structure_of(handle: Tensor) -> Any:
    """What a handle with real data stands for."""
    content = untracked(handle.cpu())
    token = content[:TOKEN_BYTES].tobytes()
    structure = _structures.get(token)
    if structure is None:
        if len(content) == TOKEN_BYTES:
            raise RuntimeError(
                "this graph refers to a sparse pattern that no longer exists; "
                "to keep patterns inside a graph, use torch.export"
            )
        structure = _structures[token] = pickle.loads(content[TOKEN_BYTES:])
        handle.untyped_storage().structure = structure  # type: ignore[attr-defined]
    return structure
