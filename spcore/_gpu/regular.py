"""Index arrays of blocks and diagonals, as ``Backend`` describes them. They may synchronise."""

from collections.abc import Sequence

import cupy
import numpy as np

from spcore._dense import Array
from spcore._gpu.selection import sift
from spcore._gpu.structure import expand, published, sort_segments


def tile(
    ptr: Array, idx: Array, perm: Array | None, height: int, width: int, flipped: bool
) -> tuple[Array, Array, Array]:
    strips = ptr[::height].copy()
    numbers, order = sort_segments(strips, idx // width, None)
    order = cupy.arange(len(idx)) if order is None else order
    is_first = cupy.ones(len(idx) + 1, bool)
    is_first[1:-1] = numbers[1:] != numbers[:-1]
    is_first[strips] = True
    firsts = cupy.flatnonzero(is_first)
    down, across = expand(ptr, ptr.dtype)[order] % height, idx[order].astype("int64") % width
    within = across * height + down if flipped else down * width + across
    places = cupy.full((len(firsts) - 1) * height * width, -1, idx.dtype)
    places[expand(firsts, ptr.dtype) * (height * width) + within] = (
        order if perm is None else perm[order]
    )
    return published((cupy.searchsorted(firsts, strips), numbers[firsts[:-1]], places))


def untile(tile_ptr: Array, tile_idx: Array, height: int, width: int) -> tuple[Array, Array, Array]:
    ptr = cupy.zeros((len(tile_ptr) - 1) * height + 1, "int64")
    ptr[1:] = cupy.repeat(cupy.diff(tile_ptr), height).cumsum()
    segment = expand(ptr, ptr.dtype)
    tiles = cupy.arange(len(segment)) + (cupy.repeat(tile_ptr[:-1], height) - ptr[:-1])[segment]
    idx = (tile_idx[tiles] * width)[:, None] + cupy.arange(width, dtype=tile_idx.dtype)
    places = (tiles * height + segment % height).astype(tile_idx.dtype)
    return published((ptr * width, idx.ravel(), places))


def bands(
    offsets: Sequence[int], origins: Sequence[int], segments: int, bound: int, dtype: np.dtype
) -> tuple[Array, Array, Array]:
    # Every segment is the one list of offsets, moved along by one and cut at the edges.
    chosen = cupy.zeros(segments, "int64"), range(bound), range(0, -segments, -1), 0
    whole = cupy.asarray([0, len(offsets)], "int64")
    ptr, idx, band, _ = sift(whole, cupy.asarray(offsets, dtype), *chosen)
    return published((ptr, idx, cupy.asarray(origins, dtype)[band] + idx))
