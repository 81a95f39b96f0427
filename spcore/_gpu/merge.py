"""The union or intersection of two sorted patterns, as ``Backend`` describes it."""

import cupy

from spcore._dense import Array
from spcore._gpu.structure import compress, expand, published, search, sort_segments


def merge_segments(
    ptr_a: Array, idx_a: Array, ptr_b: Array, idx_b: Array, unites: bool
) -> tuple[Array, Array, Array, Array]:
    dtype = idx_a.dtype
    major_a, major_b = expand(ptr_a, dtype), expand(ptr_b, dtype)
    if unites:
        only_b = search(major_a, idx_a, major_b, idx_b) < 0
        major = cupy.concatenate([major_a, major_b[only_b]])
        ptr, idx, _ = compress(major, cupy.concatenate([idx_a, idx_b[only_b]]), len(ptr_a) - 1)
        idx, _ = sort_segments(ptr, idx, None)
    else:
        common = cupy.flatnonzero(search(major_b, idx_b, major_a, idx_a) >= 0)
        ptr, idx = cupy.searchsorted(common, ptr_a), idx_a[common]
    major = expand(ptr, dtype)
    from_a, from_b = search(major_a, idx_a, major, idx), search(major_b, idx_b, major, idx)
    return published((ptr, idx, from_a, from_b))
