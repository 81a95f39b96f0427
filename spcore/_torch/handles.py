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

_handles: weakref.WeakKeyDictionary[Any, dict[bool, Tensor]] = weakref.WeakKeyDictionary()
_structures: weakref.WeakValueDictionary[bytes, Any] = weakref.WeakValueDictionary()


class _Owner(np.ndarray):
    """An array that can refer to a structure."""

    structure: Any


def handle_of(structure: Any) -> Tensor:
    """The tensor that stands for ``structure``."""
    handles, is_exported = _handles.setdefault(structure, {}), torch.compiler.is_exporting()
    if is_exported not in handles:
        token = secrets.token_bytes(TOKEN_BYTES)
        content = bytearray(token + pickle.dumps(structure) if is_exported else token)
        owner = np.frombuffer(content, np.uint8).view(_Owner)
        # The structure keeps its handle alive, so the handle holds a twin, or neither would die.
        owner.structure = _structures[token] = object.__new__(type(structure))
        owner.structure.__dict__ = structure.__dict__
        with _disable_current_modes(), torch._C._DisableFuncTorch(), torch.inference_mode(False):
            handles.setdefault(is_exported, torch.from_numpy(owner))
    return handles[is_exported]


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
