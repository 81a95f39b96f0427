"""Choosing entries on the device, as ``Backend`` describes it. All of it may synchronise."""

from typing import Any

import cupy

from spcore._dense import Array
from spcore._gpu.structure import expand, offsets, published


def sift(
    ptr: Array,
    idx: Array,
    segments: Any,
    wanted: Any = None,
    origins: Any = 0,
    new_origins: Any = None,
    ordered: bool = False,
) -> tuple[Array, Array, Array, bool]:
    count = len(segments)
    segments, origins = _series(segments, count), _series(origins, count)
    starts, stops = ptr[segments], ptr[segments + 1]
    if isinstance(wanted, range) and wanted:
        lowest, highest = sorted((wanted[0], wanted[-1]))
        if ordered and len(idx):
            starts = _bisect(idx, starts, stops, origins, lowest)
            stops = _bisect(idx, starts, stops, origins, highest + 1)
    owner, places = _runs(starts, stops)
    index = idx[places] - origins[owner]

    kept: Any = slice(None)
    if isinstance(wanted, range):
        kept = slice(0)
        if wanted:
            step = wanted.step if lowest < highest else 1
            inside = (index >= lowest) & (index <= highest)
            kept = cupy.flatnonzero(inside & ((index - wanted.start) % step == 0))
            index = (index - wanted.start) // step
        index = index[kept]
    elif wanted is not None and wanted.dtype == bool:
        kept = cupy.flatnonzero(wanted[places])
    elif wanted is not None:
        order = cupy.argsort(wanted)
        keys = wanted[order]
        kept, key = _runs(*(cupy.searchsorted(keys, index, side) for side in ("left", "right")))
        index = order[key]
    owner, places = owner[kept], places[kept].astype(idx.dtype)

    if new_origins is None:
        new_idx = idx[places]
    else:
        new_idx = (index + _series(new_origins, count)[owner]).astype(idx.dtype)
    rises = bool(((new_idx[1:] > new_idx[:-1]) | (owner[1:] != owner[:-1])).all())
    places = starts.astype(idx.dtype) if wanted is None else places
    return published((cupy.searchsorted(owner, cupy.arange(count + 1)), new_idx, places, rises))


def find(ptr: Array, idx: Array, segments: Any, wanted: Any, ordered: bool) -> Array | None:
    ptr, _, present, distinct = sift(ptr, idx, segments, range(1), wanted, 0, ordered)
    if not distinct:
        return None
    places = cupy.full(len(segments), -1, idx.dtype)
    places[cupy.flatnonzero(ptr[1:] > ptr[:-1])] = present
    return published(places)


def flag_largest(ptr: Array, sizes: Array, k: int) -> Array:
    segment = expand(ptr, ptr.dtype)
    order = cupy.argsort(~sizes)  # CuPy's sort is stable, so ties keep their order
    order = order[cupy.argsort(segment[order])]
    flags = cupy.empty(len(sizes), bool)
    flags[order] = cupy.arange(len(sizes)) - ptr[segment] < k
    return flags


def _series(numbers: Any, count: int) -> Array:
    if isinstance(numbers, range):
        return numbers.start + cupy.arange(count) * (numbers.step if count > 1 else 0)
    return cupy.full(count, numbers, "int64") if isinstance(numbers, int) else numbers


def _runs(starts: Array, stops: Array) -> tuple[Array, Array]:
    """For the runs ``starts[i]:stops[i]`` end to end, each item's run and the item itself."""
    ptr = offsets(stops - starts)
    run = expand(ptr, ptr.dtype)
    return run, cupy.arange(len(run)) + (starts - ptr[:-1])[run]


def _bisect(idx: Array, low: Array, high: Array, origins: Array, goal: int) -> Array:
    while (low < high).any():
        middle = (low + high) // 2
        is_below = (low < high) & (idx[cupy.minimum(middle, len(idx) - 1)] - origins < goal)
        low, high = cupy.where(is_below, middle + 1, low), cupy.where(is_below, high, middle)
    return low
