"""Choosing how ``sddmm.cu`` runs a sampled product."""

from spcore._dense import Array, Scalar
from spcore._gpu.elements import ELEMENTS, Element
from spcore._gpu.launch import Index, Kernel, bits_for, ceil_div
from spcore._gpu.operands import Batch, Grid, has_aligned_rows, with_aligned_rows
from spcore._pattern import Pattern

_TEAM_TILE = 4


def _strategies(element: Element) -> list[str]:
    names = [f"Teams<1, {blocks}, i64>" for blocks in ("false", "true")]
    if element.tuned:
        names += [f"Teams<{element.vector}, {blocks}, int>" for blocks in ("false", "true")]
    return names + [f"TensorCores<{tile}>" for tile in element.tensor_core_tiles]


_SDDMM = Kernel(
    "sddmm.cu", "sddmm", (f"{e.name}, {name}" for e in ELEMENTS.values() for name in _strategies(e))
)


def sddmm(
    pattern: Pattern,
    left: Array,
    right: Array,
    addend: Array | None,
    out: Array,
    *,
    alpha: Scalar = 1,
    beta: Scalar = 1,
) -> None:
    element, grid, batch = ELEMENTS[out.dtype], Grid.of(pattern), Batch.of_values(pattern, out)
    entries, depth, coordinates = pattern.slots, left.shape[-1], pattern.coordinates
    tile = element.tensor_core_tile(grid.blocksize, min(grid.blocksize))

    factors = left, right.swapaxes(-1, -2)
    # A copy pays unless most rows of the factors are never read.
    pack = tile or 2 * entries >= grid.matrices * max(grid.block_rows, grid.block_cols)
    if pack:
        factors = with_aligned_rows(factors[0]), with_aligned_rows(factors[1])
    u, wt = map(batch.dense, factors)

    if tile:
        strategy, team_bits = f"TensorCores<{tile}>", 7 if tile >= 64 else 5
    else:
        fast = element.tuned and (pack or all(map(has_aligned_rows, factors))) and depth < 2**30
        fast = fast and u.fits_int() and wt.fits_int() and Index.fit_int(*coordinates)
        vector, blocks = element.vector if fast else 1, grid.blocksize != (1, 1)
        strategy = f"Teams<{vector}, {str(blocks).lower()}, {'int' if fast else 'i64'}>"
        # Each doubling of a team costs a shuffle per sum, so teams stay small unless rows are long.
        steps = ceil_div(depth, vector)
        team_bits = max(bits_for(steps, 2 if blocks else 3), bits_for(steps // 16))
        tile = _TEAM_TILE if blocks else 1
    tiles = ceil_div(grid.block_height, tile), ceil_div(grid.block_width, tile)
    threads = entries * tiles[0] * tiles[1] << team_bits
    if tile == 1:
        threads = ceil_div(threads, 4)

    entry_axes = len(pattern.entry_shape)
    _SDDMM.launch(
        f"{element.name}, {strategy}",
        threads,
        *(*map(Index, coordinates), *u, *wt),
        *(*batch.values(addend if beta else None, entry_axes), *batch.values(out, entry_axes)),
        *(element.scalar(alpha), element.scalar(beta), grid),
        (entries, depth, batch.shared, *tiles, team_bits),
        layers=batch.shared,
        block=32 if tile in (16, 32) else 128,
    )
