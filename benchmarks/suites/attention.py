"""Attention under a mask of blocks, beside torch's dense attention and FlexAttention."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse

from benchmarks.cases import Case, LazyModule, Operation, Way, sp, torch
from benchmarks.inputs import Draw, Generated, blocks
from benchmarks.suites.autograd import leaf

HEADS = 8
flex = LazyModule("torch.nn.attention.flex_attention")


def window(size: int, before: int) -> scipy.sparse.sparray:
    """Each token sees itself and some before it."""
    offsets = np.arange(-before, 1)
    return scipy.sparse.diags_array(np.ones(len(offsets)), offsets=offsets, shape=(size, size))


def operands(draw: Draw, count: int) -> tuple:
    """The mask as ones and zeros, then q, k, v and perhaps the result's gradient."""
    mask = draw.A.copy()
    # Padding is 0, but so may a random value be.
    mask.data[...] = 1 if draw.name.startswith("blocks") else mask.data != 0
    return mask, *(4 * draw.dense(1, HEADS, draw.rows, draw.width) for _ in range(count))


def block_mask(A: Any, *dense: Any) -> tuple:
    return A.with_values(A.values != 0), *dense


def dense_mask(A: Any, *dense: Any) -> tuple:
    return A.to_dense() != 0, *dense


def dense_bias(A: Any, *dense: Any) -> tuple:
    """As floats, which saves torch a conversion in each call."""
    return A.to_dense().log(), *dense


def flex_mask(A: Any, *dense: Any) -> tuple:
    """The mask by its cheapest rule, and the function compiled for this case alone."""
    seen, block = A.to_dense() != 0, A.values().shape[-1]
    grid, before = seen[::block, ::block].contiguous(), int(seen[-1].sum()) - 1

    def in_blocks(batch: Any, head: Any, query: Any, key: Any) -> Any:
        return grid[query // block, key // block]

    def in_window(batch: Any, head: Any, query: Any, key: Any) -> Any:
        return (key <= query) & (query - key <= before)

    rule = in_blocks if A.values().all() else in_window
    mask = flex.create_block_mask(rule, None, None, *A.shape, device="cpu", BLOCK_SIZE=block)
    torch.compiler.reset()
    return mask, *dense, torch.compile(flex.flex_attention, dynamic=False)


def sparse_attention(mask: Any, q: Any, k: Any, v: Any) -> Any:
    return sp.attention(q, k, v, mask)


def dense_attention(mask: Any, q: Any, k: Any, v: Any) -> Any:
    return torch.nn.functional.scaled_dot_product_attention(q, k, v, mask)


def flex_attention(mask: Any, q: Any, k: Any, v: Any, compiled: Any) -> Any:
    return compiled(q, k, v, block_mask=mask)


def step(attend: Callable[..., Any], mask: Any, *dense: Any) -> tuple:
    leaves = list(map(leaf, dense[:3]))
    result = attend(mask, *leaves)
    return result, *torch.autograd.grad(result, leaves, dense[3])


FORWARD = Operation(
    "attention",
    partial(operands, count=3),
    products=2 * HEADS,
    spcore=Way(sparse_attention, block_mask),
    torch=Way(flex_attention, flex_mask),
)
STEP = Operation(
    "attention, all gradients",
    partial(operands, count=4),
    products=7 * HEADS,
    spcore_torch=Way(partial(step, sparse_attention), block_mask),
    torch=[Way(partial(step, dense_attention), mask) for mask in (dense_mask, dense_bias)],
)
BESIDE_DENSE = Operation(
    "attention beside dense",
    FORWARD.operands,
    products=FORWARD.products,
    spcore=FORWARD.ways["spcore"],
    torch=[Way(dense_attention, mask) for mask in (dense_mask, dense_bias)],
)
# From 5 to 12% of the scores, with the features and the layout.
MASKS = [
    (Generated(blocks, (4096, 64, 95)), 64, "bsr64"),
    (Generated(blocks, (4096, 64, 88)), 64, "bsr64"),
    (Generated(blocks, (2048, 32, 90)), 128, "bsr32"),
    (Generated(window, (4096, 255)), 64, "bsr64"),
]


def beside_flex(files: list[Path]) -> list[Case]:
    return [FORWARD.on(*mask) for mask in MASKS]


def beside_dense(files: list[Path]) -> list[Case]:
    return [STEP.on(*mask) for mask in MASKS]
