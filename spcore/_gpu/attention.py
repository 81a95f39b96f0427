"""Launching the passes of ``attention.cu``."""

import math
from typing import NamedTuple

import cupy
import numpy as np

from spcore._dense import Array
from spcore._gpu.elements import FLOATS
from spcore._gpu.launch import Index, Kernel, ceil_div
from spcore._gpu.operands import Batch, Grid, with_aligned_rows
from spcore._pattern import Pattern
from spcore._primitives.attention import split_gradients

_WIDTHS = ("Half, 64", "Half, 128", "BFloat16, 64", "BFloat16, 128", "float, 64")
_ATTEND = Kernel(
    "attention.cu",
    "attend",
    (f"{width}, {name}" for width in _WIDTHS for name in ("FORWARD", "TO_Q", "TO_KV")),
)
_FIND_WHOLE_BLOCKS = Kernel("attention.cu", "find_whole_blocks")


class _Passes(NamedTuple):
    """What the passes of one call have in common."""

    batch: Batch
    features: tuple[int, int]
    whole: Array | None
    summaries: Array | None
    scale: float
    causal: bool

    def launch(
        self,
        name: str,
        pattern: Pattern,
        mask: Array,
        *,
        own: tuple[Array, Array | None],
        other: tuple[Array, Array],
        out: tuple[Array, Array | None],
        result: Array | None = None,
        to_mask: Array | None = None,
    ) -> None:
        batch, view, height = self.batch, pattern.row_view, pattern.blocksize[0]
        # Each tile pays for its own rows, and for about 16 more in copies that others repeat.
        rows = min((16, 32, 48, 64), key=lambda rows: ceil_div(height, rows) * (rows + 16))
        tiles = ceil_div(height, rows)
        width = 64 if max(self.features) <= 64 else 128
        _ATTEND.launch(
            f"{FLOATS[out[0].dtype].name}, {width}, {name}",
            pattern.form.extent[0] * tiles * 2 * rows,
            *(view.ptr, Index(view.idx), Index(view.perm)),
            *(field for x in (*own, *other, result, *out) for field in batch.dense(x)),
            *(*batch.values(mask, 3), *batch.values(to_mask, 3), *batch.values(self.whole, 1)),
            *(self.summaries, Grid.of(pattern)),
            (*self.features, batch.shared, tiles, self.whole is not None, self.causal),
            np.float32(self.scale),
            layers=batch.shared,
            block=2 * rows,
        )


def attend(
    pattern: Pattern,
    q: Array,
    k: Array,
    v: Array,
    mask: Array,
    out: Array,
    *,
    scale: float,
    causal: bool,
) -> None:
    batch, features = Batch(out.shape[:-2], pattern.batch), (q.shape[-1], v.shape[-1])
    passes = _Passes(batch, features, _whole_blocks(mask), None, scale, causal)
    q, k, v = map(with_aligned_rows, (q, k, v))
    passes.launch("FORWARD", pattern, mask, own=(q, None), other=(k, v), out=(out, None))


def attend_backward(
    pattern: Pattern,
    q: Array,
    k: Array,
    v: Array,
    mask: Array,
    result: Array,
    grad: Array,
    out: Array,
    *,
    scale: float,
    causal: bool,
    to_mask: bool,
) -> None:
    to_q, to_k, to_v, to_bias = split_gradients(pattern, q, grad, to_mask, out)
    if to_bias is not None:
        if causal:
            to_bias.fill(0)  # Slabs in the future are never visited.
        to_bias = to_bias.swapaxes(-1, -2)
    batch, features = Batch(grad.shape[:-2], pattern.batch), (q.shape[-1], v.shape[-1])
    summaries = cupy.empty((*grad.shape[:-1], 4), np.float32)
    passes = _Passes(batch, features, _whole_blocks(mask), summaries, scale, causal)
    q, k, v, result, grad = map(with_aligned_rows, (q, k, v, result, grad))
    passes.launch(
        "TO_Q", pattern, mask, own=(q, grad), other=(k, v), out=(to_q, None), result=result
    )
    mask = mask.swapaxes(-1, -2)
    passes.launch(
        "TO_KV", pattern.T, mask, own=(k, v), other=(q, grad), out=(to_k, to_v), to_mask=to_bias
    )


def _whole_blocks(mask: Array) -> Array | None:
    """Whether each block of a bool mask hides nothing. Values may change, so it is not cached."""
    if mask.dtype != bool:
        return None
    mask = mask[tuple(slice(None if step else 1) for step in mask.strides)]
    *shared, blocks, height, width = mask.shape
    whole, batches = cupy.empty((*shared, blocks), bool), math.prod(shared)
    operand = Batch(tuple(shared)).values(mask, 3)
    _FIND_WHOLE_BLOCKS.launch(
        "", 32 * blocks, *operand, whole, blocks, batches, height, width, layers=batches
    )
    return whole
