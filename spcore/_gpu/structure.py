"""Index work on the device, as ``Backend`` describes it. All of it may synchronise."""

from typing import TypeVar

import cupy
import numpy as np

from spcore._dense import Array
from spcore._gpu.launch import Kernel

Result = TypeVar("Result")

_INDEX_TYPES = {4: "int", 8: "i64"}
_SEARCH = Kernel("search.cu", "search", _INDEX_TYPES.values())


def published(result: Result) -> Result:
    """``result`` once the current stream has made it, so that a cache can give it to any other."""
    cupy.cuda.get_current_stream().synchronize()
    return result


def adopt(indices: Array, bound: int, dtype: np.dtype) -> tuple[Array, int]:
    # As unsigned, a negative index is above every bound.
    outside = indices.astype("uint64") >= np.uint64(bound)
    copy = indices.astype(dtype)
    return copy, int(outside.argmax()) if outside.any() else -1


def offsets(lengths: Array) -> Array:
    """Where each of these runs starts if they lie end to end, and then their total."""
    ptr = cupy.zeros(len(lengths) + 1, "int64")
    ptr[1:] = lengths.cumsum()
    return ptr


def expand(ptr: Array, dtype: np.dtype) -> Array:
    entries = cupy.arange(int(ptr[-1]), dtype=dtype)
    return published(cupy.searchsorted(ptr[1:], entries, side="right").astype(dtype, copy=False))


def is_canonical(ptr: Array | None, major: Array, minor: Array) -> bool:
    rises = cupy.ones(len(minor) + 1, bool)
    rises[1:-1] = minor[1:] > minor[:-1]
    if ptr is not None:
        rises[ptr] = True
    else:
        rises[1:-1] &= major[1:] >= major[:-1]
        rises[1:-1] |= major[1:] > major[:-1]
    return bool(rises.all())


def compress(keys: Array, idx: Array, segments: int) -> tuple[Array, Array, Array | None]:
    perm = None
    if (keys[1:] < keys[:-1]).any():
        perm = cupy.argsort(keys).astype(idx.dtype, copy=False)
        keys, idx = keys[perm], idx[perm]
    return published((cupy.searchsorted(keys, cupy.arange(segments + 1)), idx, perm))


def sort_segments(ptr: Array, idx: Array, perm: Array | None) -> tuple[Array, Array | None]:
    segment = expand(ptr, idx.dtype if len(ptr) < 2**31 else ptr.dtype)
    if not ((idx[1:] < idx[:-1]) & (segment[1:] == segment[:-1])).any():
        return idx, perm
    # CuPy's sort is stable, so two passes need no combined key, which might overflow.
    order = cupy.argsort(idx)
    order = order[cupy.argsort(segment[order])]
    return published((idx[order], order.astype(idx.dtype) if perm is None else perm[order]))


def distinct(ptr: Array, idx: Array) -> tuple[Array, Array, Array]:
    starts_run = cupy.ones(len(idx) + 1, bool)
    starts_run[1:-1] = idx[1:] != idx[:-1]
    starts_run[ptr] = True
    runs = cupy.flatnonzero(starts_run)
    return published((cupy.searchsorted(runs, ptr), idx[runs[:-1]], runs))


def search(major: Array, minor: Array, find_major: Array, find_minor: Array) -> Array:
    places = cupy.empty(len(find_major), major.dtype)
    arrays = map(cupy.ascontiguousarray, (major, minor, find_major, find_minor))
    variant = _INDEX_TYPES[major.itemsize]
    _SEARCH.launch(variant, len(places), *arrays, places, len(major), len(places))
    return published(places)
