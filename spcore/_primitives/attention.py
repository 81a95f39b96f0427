"""Attention under a mask of blocks: fused, and composed of other primitives."""

from __future__ import annotations

import math

from spcore._dense import (
    Array,
    Shape,
    broadcast_shapes,
    kind_of,
    namespace,
    on_device_of,
    summable,
    unify,
)
from spcore._pattern import Pattern, derived
from spcore._pattern.structure import element_coordinates
from spcore._primitives.base import Primitive, batch_of, values_shape
from spcore._primitives.products import sddmm
from spcore._primitives.reductions import softmax


@Primitive
def attend(
    pattern: Pattern, q: Array, k: Array, v: Array, mask: Array, *, scale: float, causal: bool
) -> Shape:
    """``softmax(scale * q @ k.mT + mask) @ v`` on a pattern with no duplicates that ``fuses``.

    ``mask`` holds values. It alone may differ from the others in dtype, by being bool.
    """
    if q.shape[-1] != k.shape[-1]:
        raise ValueError(f"q has {q.shape[-1]} features, but k has {k.shape[-1]}")
    if k.shape[-2] != v.shape[-2]:
        raise ValueError(f"k has {k.shape[-2]} rows, but v has {v.shape[-2]}")
    scores = (q.shape[-2], k.shape[-2])
    if scores != pattern.shape:
        raise ValueError(f"q @ k.mT has shape {scores}, but the mask has {pattern.shape}")
    batch = broadcast_shapes(q.shape[:-2], k.shape[:-2], v.shape[:-2], batch_of(pattern, mask))
    return (*batch, q.shape[-2], v.shape[-1])


@Primitive
def attend_backward(
    pattern: Pattern,
    q: Array,
    k: Array,
    v: Array,
    mask: Array,
    result: Array,
    grad: Array,
    *,
    scale: float,
    causal: bool,
    to_mask: bool,
) -> Shape:
    """The gradients of ``attend`` end to end in one vector, which ``split_gradients`` cuts up."""
    shape = attend.shape(pattern, q, k, v, mask, scale=scale, causal=causal)
    if result.shape != shape or grad.shape != shape:
        raise ValueError(f"the result and its gradient must have shape {shape}")
    return (sum(map(math.prod, _gradient_shapes(pattern, q, grad, to_mask))),)


def split_gradients(
    pattern: Pattern, q: Array, grad: Array, to_mask: bool, joined: Array
) -> list[Array | None]:
    """The gradients of q, k, v and the mask (or None), each with the whole batch, as views."""
    parts, start = [], 0
    for shape in _gradient_shapes(pattern, q, grad, to_mask):
        parts.append(joined[start : start + math.prod(shape)].reshape(shape))
        start += math.prod(shape)
    return parts if to_mask else [*parts, None]


def fuses(pattern: Pattern, q: Array, v: Array) -> bool:
    """Whether the pattern's device has a fused kernel for these operands."""
    features = q.shape[-1], v.shape[-1]
    if pattern.blocksize == (1, 1) or 0 in features:
        return False
    if not pattern.device.startswith("cuda"):
        return True
    # Rows of q and v are held in registers, and positions are counted in 32 bits.
    size = q.dtype.itemsize
    fits = size <= 4 and max(features) * size <= 256 and max(pattern.shape) < 2**30
    return fits and min(pattern.blocksize) >= 16


def attention_weights(
    pattern: Pattern, q: Array, k: Array, mask: Array, *, scale: float, causal: bool
) -> Array:
    """The values of the softmax in ``attend``, on any pattern with no duplicates."""
    bias = None if kind_of(mask) == "b" else summable(mask)
    scores = sddmm(pattern, summable(q), summable(k).mT, bias, alpha=scale)
    allowed = [mask] if bias is None else []
    if causal and pattern.device != "meta":
        allowed += unify(_on_or_below_diagonal(pattern), unread=[scores])
    with on_device_of(scores):
        for condition in allowed:
            scores = namespace(scores).where(condition, scores, -math.inf)
    return softmax(pattern, scores, logarithm=False)


def _gradient_shapes(pattern: Pattern, q: Array, grad: Array, to_mask: bool) -> list[Shape]:
    batch, (queries, keys) = tuple(grad.shape[:-2]), pattern.shape
    matrices = (queries, q.shape[-1]), (keys, q.shape[-1]), (keys, grad.shape[-1])
    return [batch + matrix for matrix in matrices] + [values_shape(pattern, batch)] * to_mask


@derived
def _on_or_below_diagonal(pattern: Pattern) -> Array:
    row, col = element_coordinates(pattern)
    rows, cols = pattern.shape
    return (row % max(rows, 1) >= col % max(cols, 1)).reshape(pattern.entry_shape)
