"""Choosing how ``spmm.cu`` runs a product."""

from typing import NamedTuple

import cupy

from spcore._dense import Array, Scalar
from spcore._gpu.elements import ELEMENTS, Element
from spcore._gpu.launch import THREADS, Index, Kernel, bits_for, ceil_div
from spcore._gpu.operands import Batch, Grid, has_aligned_rows, with_aligned_rows
from spcore._gpu.row_plan import RowPlan, row_plan
from spcore._pattern import Pattern, View

ENTRIES_PER_LANE = 6
"""In a row of mean length. Fewer would leave a lane's time to its set-up."""
CACHED_BYTES = 20 << 20
"""How much of x the L2 cache is trusted to keep: half that of an A100."""
_TEAM_ROWS = 4
_TENSOR_CORE_COLUMNS = 128


def _strategies(element: Element) -> list[str]:
    names = ["AddParts", "Teams<1, 1, i64>", f"Teams<1, {_TEAM_ROWS}, i64>"]
    if element.tuned:
        names.append("Teams<1, 1, int>")
        names += [f"Teams<{element.vector}, {rows}, int>" for rows in (1, _TEAM_ROWS)]
    return names + [f"TensorCores<{tile}>" for tile in element.tensor_core_tiles]


_SPMM = Kernel(
    "spmm.cu", "spmm", (f"{e.name}, {name}" for e in ELEMENTS.values() for name in _strategies(e))
)


class Tiling(NamedTuple):
    """``SpmmTiling`` of the kernel."""

    panels: int
    row_tiles: int = 1
    column_bits: int = 0
    entry_bits: int = 0


def spmv(
    pattern: Pattern, values: Array, x: Array, out: Array, *, transposed: bool = False
) -> None:
    spmm(pattern, values, x[..., None], None, out[..., None])


def spmm(
    pattern: Pattern,
    values: Array,
    x: Array,
    addend: Array | None,
    out: Array,
    *,
    alpha: Scalar = 1,
    beta: Scalar = 1,
    transposed: bool = False,
) -> None:
    if transposed:
        if addend is not None:
            addend = cupy.broadcast_to(addend, out.shape).swapaxes(-1, -2)
        x, out = x.swapaxes(-1, -2), out.swapaxes(-1, -2)
    batch, entry_axes = Batch(out.shape[:-2], pattern.batch), len(pattern.entry_shape)
    view, grid = pattern.row_view, Grid.of(pattern)
    multiply(view, grid, batch, values, entry_axes, x, addend, out, alpha, beta)


def multiply(
    view: View,
    grid: Grid,
    batch: Batch,
    values: Array,
    entry_axes: int,
    x: Array,
    addend: Array | None,
    out: Array,
    alpha: Scalar = 1,
    beta: Scalar = 1,
) -> None:
    """``out = alpha * A @ x + beta * addend`` for the A that a view and its values make."""
    element, plan, width = ELEMENTS[out.dtype], row_plan(view), out.shape[-1]
    tile = element.tensor_core_tile(grid.blocksize, grid.block_height) if width >= 8 else 0
    aligned = width > 1 and has_aligned_rows(x)
    if tile:
        values, x = with_aligned_rows(values), with_aligned_rows(x)
    elif width > 1 and not aligned and _is_worth_packing(x, element, len(view.idx), grid):
        x, aligned = with_aligned_rows(x), True
    operands = batch.values(values, entry_axes), batch.dense(x)

    if tile:
        strategy, tiling, threads = _tensor_cores(view, plan, grid, tile, width)
    else:
        fits = all(operand.fits_int(grid.block_width) for operand in operands)
        fast = element.tuned and fits and Index.fit_int(view.idx, view.perm)
        strategy, tiling, threads = _teams(view, plan, grid, element, width, fast, aligned)

    shared, partials = batch.shared, None
    if plan.partials:
        partials = cupy.empty((shared, plan.partials, grid.block_height, width), element.sum_dtype)
    split_rows = len(plan.split_rows)
    arguments = (
        *(view.ptr, Index(view.idx), Index(view.perm), plan.parts, plan.split_rows),
        *(*operands[0], *operands[1], *batch.dense(addend if beta else None), *batch.dense(out)),
        *(partials, element.scalar(alpha), element.scalar(beta), grid),
        (width, shared, plan.longest_short_row, len(plan.parts), split_rows, plan.partials),
    )
    variant = f"{element.name}, {strategy}"
    _SPMM.launch(variant, threads, *arguments, tiling, layers=shared * tiling.panels)
    if split_rows:
        column_bits = bits_for(width, 3)
        tiling = Tiling(ceil_div(width, 1 << column_bits), column_bits=column_bits)
        variant, threads = f"{element.name}, AddParts", 32 * split_rows * grid.block_height
        _SPMM.launch(variant, threads, *arguments, tiling, layers=shared * tiling.panels)


def _is_worth_packing(x: Array, element: Element, entries: int, grid: Grid) -> bool:
    """Whether the rows of x are read often enough to pay for a copy."""
    block_cols = grid.matrices * grid.block_cols
    if abs(x.strides[-1]) > x.itemsize:
        return 4 * entries >= block_cols  # Each element would cost a sector of its own.
    return element.vector > 1 and entries >= 4 * block_cols


def _tensor_cores(
    view: View, plan: RowPlan, grid: Grid, tile: int, width: int
) -> tuple[str, Tiling, int]:
    """The strategy, tiling and thread count of a product on tensor cores."""
    column_tiles = ceil_div(width, _TENSOR_CORE_COLUMNS)
    row_tiles, column_bits = ceil_div(grid.block_height, tile), bits_for(column_tiles, 2)
    tasks = len(plan.parts) + len(view.ptr) - 1
    tiling = Tiling(ceil_div(column_tiles, 1 << column_bits), row_tiles, column_bits)
    return f"TensorCores<{tile}>", tiling, tasks * row_tiles * THREADS << column_bits


def _teams(
    view: View, plan: RowPlan, grid: Grid, element: Element, width: int, fast: bool, aligned: bool
) -> tuple[str, Tiling, int]:
    """The strategy, tiling and thread count of a product that teams of lanes carry out."""
    rows = 1 if grid.blocksize == (1, 1) else _TEAM_ROWS
    vector = element.vector if fast and aligned else 1
    if rows > 1 and vector != element.vector:
        fast = False
    column_bits = bits_for(ceil_div(width, vector))
    if vector > 1:
        # Narrower panels, down to a cache line, if the part of x in use then stays in cache.
        fitting_lanes = CACHED_BYTES // (16 * max(grid.block_cols * grid.block_width, 1))
        if fitting_lanes >= 8:
            column_bits = min(column_bits, fitting_lanes.bit_length() - 1)
    block_rows = len(view.ptr) - 1
    mean_length = len(view.idx) * grid.block_width // block_rows
    entry_bits = bits_for(ceil_div(mean_length, ENTRIES_PER_LANE), 5 - column_bits)
    row_tiles = ceil_div(grid.block_height, rows)
    tiling = Tiling(ceil_div(width, vector << column_bits), row_tiles, column_bits, entry_bits)
    threads = row_tiles * (32 * len(plan.parts) + (block_rows << column_bits + entry_bits))
    return f"Teams<{vector}, {rows}, {'int' if fast else 'i64'}>", tiling, threads
