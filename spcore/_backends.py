"""What a device must provide, and which backend serves a device."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from contextlib import AbstractContextManager
from types import ModuleType
from typing import TYPE_CHECKING, Any, Protocol, cast

import numpy as np

from spcore import _cpu, _meta

if TYPE_CHECKING:
    from spcore._dense import Array, Shape


class Backend(Protocol):
    """Memory, index work and kernels on one device.

    Besides what is listed here, a backend has one kernel for each primitive, of the same name:
    ``kernel(structure, *operands, out, **options)``. The primitive's shape rule has passed, the
    operands share one dtype and may have any strides, and ``out`` is not empty and overlaps none
    of them (but may be the very addend).

    Index arrays are one-dimensional and contiguous. Offsets (``ptr``) are int64. All other index
    arrays of one call share a type, int32 or int64, which can also count the entries.
    """

    xp: ModuleType
    """NumPy or CuPy, for plain work on index arrays."""

    def current(self) -> AbstractContextManager[Any]:
        """A context in which ``xp`` works on this device."""

    def empty(self, shape: Shape, dtype: np.dtype) -> Array:
        """An uninitialised C-contiguous array."""

    def adopt(self, indices: Array, bound: int, dtype: np.dtype) -> tuple[Array, int]:
        """A copy of any integer ``indices``, and the first place not in [0, bound), or -1."""

    def expand(self, ptr: Array, dtype: np.dtype) -> Array:
        """For each entry, the number of the segment of ``ptr`` that holds it."""

    def is_canonical(self, ptr: Array | None, major: Array | None, minor: Array) -> bool:
        """Whether the pairs are sorted and distinct. One of ``ptr`` and ``major`` is given."""

    def compress(self, keys: Array, idx: Array, segments: int) -> tuple[Array, Array, Array | None]:
        """Group entries by key, stably: ``(ptr, idx[perm], perm)``; no ``perm`` if none moves."""

    def sort_segments(
        self, ptr: Array, idx: Array, perm: Array | None
    ) -> tuple[Array, Array | None]:
        """Sort each segment of ``idx`` stably, carrying ``perm`` along; None is the identity."""

    def distinct(self, ptr: Array, idx: Array) -> tuple[Array, Array, Array]:
        """Sorted segments without their repeats: ``ptr``, ``idx``, and the offsets of the runs."""

    def merge_segments(
        self, ptr_a: Array, idx_a: Array, ptr_b: Array, idx_b: Array, unites: bool
    ) -> tuple[Array, Array, Array, Array]:
        """The union or intersection of each pair of sorted segments with no duplicates.

        Gives ``ptr``, ``idx``, and where each of its entries stands in ``a`` and in ``b``, or -1.
        """

    def multiply_patterns(self, left: Any, right: Any, cols: int) -> tuple[Array, Array]:
        """The sorted ``(ptr, idx)`` of the product of two sorted row views."""

    def search(self, major: Array, minor: Array, find_major: Array, find_minor: Array) -> Array:
        """Where each pair to find stands among the sorted, distinct pairs, or -1."""

    def sift(
        self,
        ptr: Array,
        idx: Array,
        segments: range | Array,
        wanted: range | Array | None = None,
        origins: int | range | Array = 0,
        new_origins: int | range | Array | None = None,
        ordered: bool = False,
    ) -> tuple[Array, Array, Array, bool]:
        """Some entries of some segments: ``(ptr, idx, places, whether idx rises in each)``.

        Of its ``i``-th segment it takes an entry once for each time that ``idx - origins[i]`` is
        among ``wanted``, and gives it that position plus ``new_origins[i]`` as its index, or with
        None its old one. ``wanted`` may also be a bool for each entry, or None for all, and then
        ``places`` has only where each segment starts. Arrays other than ``idx`` are int64.
        ``ordered`` promises that ``idx`` rises in each segment.
        """

    def find(
        self, ptr: Array, idx: Array, segments: range | Array, wanted: range | Array, ordered: bool
    ) -> Array | None:
        """Where ``segments[i]`` holds the index ``wanted[i]``, or -1; None if one does so twice."""

    def tile(
        self, ptr: Array, idx: Array, perm: Array | None, height: int, width: int, flipped: bool
    ) -> tuple[Array, Array, Array]:
        """The tiles of ``height`` rising segments by ``width`` indices that hold any entry.

        Gives their sorted ``ptr`` and ``idx``, and for each element its entry's slot, or -1. The
        elements of a tile run segment by segment or, if it is ``flipped``, index by index.
        """

    def untile(self, ptr: Array, idx: Array, height: int, width: int) -> tuple[Array, Array, Array]:
        """The ``ptr`` and ``idx`` of the elements of tiles, and where each row of a tile stood."""

    def bands(
        self, offsets: Sequence[int], origins: Sequence[int], segments: int, bound: int, dtype: Any
    ) -> tuple[Array, Array, Array]:
        """Segments ``i`` with the indices ``i + offsets`` that lie in [0, bound).

        Gives ``ptr``, ``idx``, and each index plus the origin that goes with its offset.
        """

    def flag_largest(self, ptr: Array, sizes: Array, k: int) -> Array:
        """Flags for the ``k > 0`` largest uint32 or uint64 of each segment; the first win ties."""


@functools.cache
def backend_for(device: str) -> Backend:
    """The backend of ``"cpu"``, ``"cuda:N"`` or ``"meta"``."""
    if device == "cpu":
        return cast(Backend, _cpu)
    if device == "meta":
        return cast(Backend, _meta)  # it allocates, and has no data to work on
    from spcore import _gpu

    return _gpu.backend_for(device)
