"""Scaled dot-product attention under a sparse mask."""

from __future__ import annotations

from typing import Any

from spcore._array import SparseArray
from spcore._dense import (
    Array,
    Shape,
    as_scalar,
    astype,
    device_of,
    is_tensor,
    kind_of,
    namespace,
    on_device_of,
    summable,
    unify,
)
from spcore._operation import operation
from spcore._ops.arguments import as_matrix, require_sparse
from spcore._ops.layouts import merge, ready_to_broadcast, shared_shape
from spcore._pattern import Pattern
from spcore._pattern.batches import rebatch
from spcore._primitives.attention import attend, attention_weights, fuses
from spcore._primitives.products import spmm


def attention(
    q: Any,
    k: Any,
    v: Any,
    mask: SparseArray,
    *,
    scale: float | None = None,
    is_causal: bool = False,
    dropout_p: float = 0.0,
) -> Array:
    """``softmax(scale * q @ k.mT + mask) @ v``, computed only where ``mask`` stores an entry.

    Under a mask of blocks it is one fused kernel, which stores no scores. A query that may see no
    key gives zeros.

    Parameters
    ----------
    q, k, v : array-like
        ``(..., L, D)``, ``(..., S, D)`` and ``(..., S, E)``, of real floats. Batch axes broadcast.
        The last one counts heads, and ``k`` and ``v`` may have fewer than ``q``: each then serves
        a group of neighbouring heads.
    mask : SparseArray
        ``(..., L, S)``, in any layout. Bools say which stored entries take part. Floats are added
        to the scores.
    scale : float, optional
        ``1 / sqrt(D)`` by default.
    is_causal : bool
        Also hides key ``j`` from query ``i`` wherever ``j > i``.
    dropout_p : float
        The chance that a weight is dropped, drawn from the array library's global generator.

    Returns
    -------
    array
        ``(..., L, E)``, in the operands' library.
    """
    if not 0 <= dropout_p <= 1:
        raise ValueError(f"dropout_p is {dropout_p}, but must be from 0 to 1")
    if dropout_p == 0:
        return _attention(q, k, v, mask, scale, is_causal)
    # Operations must be deterministic, so the draw lies between two of them.
    weights = _weights(q, k, v, mask, scale, is_causal)
    return _weighted_values(q, k, v, mask, weights, _dropout(weights.values, dropout_p))


@operation
def _attention(q: Any, k: Any, v: Any, mask: SparseArray, scale: Any, is_causal: bool) -> Array:
    call = _Call(q, k, v, mask, scale, is_causal)
    if fuses(call.pattern, call.q, call.v):
        result = attend(call.pattern, call.q, call.k, call.v, call.mask, **call.options)
        return call.ungrouped(result)
    return call.weighted_values(call.pattern, call.weights())


@operation
def _weights(q: Any, k: Any, v: Any, mask: SparseArray, scale: Any, is_causal: bool) -> SparseArray:
    call = _Call(q, k, v, mask, scale, is_causal)
    return SparseArray(call.pattern, call.weights())


@operation
def _weighted_values(q: Any, k: Any, v: Any, mask: SparseArray, A: SparseArray, kept: Any) -> Array:
    return _Call(q, k, v, mask, None, False).weighted_values(A.pattern, kept)


class _Call:
    """Checked operands of one type, whose batch axes broadcast."""

    def __init__(self, q: Any, k: Any, v: Any, mask: SparseArray, scale: Any, causal: bool) -> None:
        require_sparse(mask, "mask")
        q, k, v = as_matrix(q, "q"), as_matrix(k, "k"), as_matrix(v, "v")
        for name, x in (("q", q), ("k", k), ("v", v)):
            if kind_of(x) != "f":
                raise TypeError(f"{name} has dtype {x.dtype}, but must hold real floats")
        if kind_of(mask.values) not in "bf":
            raise TypeError(f"mask has dtype {mask.dtype}, but must hold bools or real floats")
        scale = max(q.shape[-1], 1) ** -0.5 if scale is None else as_scalar(scale, "scale")
        if isinstance(scale, complex):
            raise TypeError(f"scale is {scale}, but must be real")
        self.options: dict[str, Any] = {"scale": float(scale), "causal": bool(causal)}

        mask = merge(mask)
        self.heads, groups = _heads(q.shape), max(_heads(k.shape), _heads(v.shape))
        self.grouped = self.heads != 1 and groups != 1 and self.heads != groups
        if self.grouped:
            q, k, v, mask = _grouped(q, k, v, mask, self.heads, groups)
        mask = ready_to_broadcast(mask, q.shape[:-2], k.shape[:-2], v.shape[:-2])
        if kind_of(mask.values) == "b":
            q, k, v = unify(q, k, v, unread=[mask.values], autocast=True)
            (values,) = unify(mask.values, unread=[q])
        else:
            q, k, v, values = unify(q, k, v, mask.values, autocast=True)
        self.pattern, self.q, self.k, self.v, self.mask = mask.pattern, q, k, v, values
        self.shape = attend.shape(self.pattern, q, k, v, values, **self.options)

    def weights(self) -> Array:
        # With the whole batch, so that dropout draws anew for every head.
        q = namespace(self.q).broadcast_to(self.q, (*self.shape[:-1], self.q.shape[-1]))
        return attention_weights(self.pattern, q, self.k, self.mask, **self.options)

    def weighted_values(self, pattern: Pattern, weights: Array) -> Array:
        return self.ungrouped(astype(spmm(pattern, weights, summable(self.v), None), self.v.dtype))

    def ungrouped(self, result: Array) -> Array:
        shape = self.shape
        return result.reshape((*shape[:-4], self.heads, *shape[-2:])) if self.grouped else result


def _heads(shape: Shape) -> int:
    return shape[-3] if len(shape) > 2 else 1


def _grouped(q: Array, k: Array, v: Array, mask: SparseArray, heads: int, groups: int) -> Any:
    """The operands with the axis of heads split into groups and their members. Nothing moves."""
    if groups == 0 or heads % groups:
        raise ValueError(f"q has {heads} heads, which the {groups} of k and v do not divide")
    if _heads(mask.shape) != 1 and _heads(mask.shape) != heads:
        raise ValueError(f"mask has {_heads(mask.shape)} heads, but q has {heads}")
    split = (groups, heads // groups)
    q = q.reshape((*q.shape[:-3], *split, *q.shape[-2:]))
    if mask.ndim > 2:
        split = (1, 1) if mask.shape[-3] == 1 else split
        pattern, shared = mask.pattern, shared_shape(mask)
        owns_heads = bool(pattern.batch) and pattern.batch[-1] is not None
        if pattern.batch:
            pattern = rebatch(pattern, pattern.batch[:-1] + (split if owns_heads else (None, None)))
        shared = shared if owns_heads else (*shared[:-1], *split)
        mask = SparseArray(pattern, mask.values.reshape((*shared, *pattern.entry_shape)))
    return q, k[..., None, :, :], v[..., None, :, :], mask


def _dropout(weights: Array, chance: float) -> Array:
    if is_tensor(weights):
        import torch

        return torch.nn.functional.dropout(weights, chance)
    if device_of(weights) == "meta":
        return weights
    with on_device_of(weights):
        kept = namespace(weights).random.random(weights.shape) >= chance
        return weights * kept * (1 / (1 - chance) if chance < 1 else 0)
