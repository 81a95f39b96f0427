"""How values travel from one pattern to another."""

from __future__ import annotations

import functools
import math
import weakref
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from spcore._backends import backend_for
from spcore._dense import Array, Shape, device_of
from spcore._pattern.form import index_dtype


class Runs(NamedTuple):
    """An index in short: its items ``ptr[i]:ptr[i + 1]`` count up from ``starts[i]``."""

    ptr: Array
    starts: Array

    def listed(self) -> Array:
        backend = backend_for(device_of(self.ptr))
        with backend.current():
            dtype = np.promote_types(
                self.starts.dtype, index_dtype(len(self.ptr), int(self.ptr[-1]))
            )
            index = (
                (self.starts - self.ptr[:-1]).astype(dtype).take(backend.expand(self.ptr, dtype))
            )
            index += backend.xp.arange(len(index), dtype=dtype)
            return index


class IndexMap:
    """A linear map of zeros and ones from values ``(..., *source)`` to values ``(..., *target)``.

    Both sides are read as a flat run of items, each of ``width`` elements. There are two forms:

    - without ``ptr``, target item ``i`` is source item ``index[i]``, or 0 where that is -1;
    - with it, target item ``i`` is the sum of the source items ``index[ptr[i]:ptr[i + 1]]``.
      No item is in two sums, and an ``index`` of None counts up from 0.

    With neither array, the map is on the meta device. ``repeats`` says that the first form may
    name an item twice. Its index may be given as ``Runs``, which are listed only on demand.
    """

    def __init__(
        self,
        source: Shape,
        target: Shape,
        index: Array | Runs | None = None,
        ptr: Array | None = None,
        *,
        width: int = 1,
        repeats: bool = False,
    ) -> None:
        self.source, self.target, self.width, self.repeats = source, target, width, repeats
        self.sources, self.targets = math.prod(source) // width, math.prod(target) // width
        self.dtype = index_dtype(self.sources, self.targets)
        self.ptr, self.runs, known = ptr, None, index if ptr is None else ptr
        if isinstance(index, Runs):
            self.runs, known = index, index.ptr
        else:
            self.index = None if index is None else index.astype(self.dtype, copy=False)
        self.device = "meta" if known is None else device_of(known)
        self.backend = backend_for(self.device)
        self.plans: dict[object, object] = {}  # a backend's analysis of this map
        self._transpose: Callable[[], IndexMap | None] = lambda: None

    @functools.cached_property
    def index(self) -> Array:
        assert self.runs is not None
        with self.backend.current():
            return self.runs.listed().astype(self.dtype, copy=False)

    @property
    def T(self) -> IndexMap:
        """The map that sends each target item back to where it came from."""
        transpose = self._transpose()
        if transpose is None:
            with self.backend.current():
                transpose = IndexMap(self.target, self.source, *self._reverse(), width=self.width)
            transpose.repeats = self.ptr is not None
            # One link is weak, so that the pair is freed without the cycle collector.
            self._transpose, transpose._transpose = lambda: transpose, weakref.ref(self)
        return transpose

    def __reduce__(self) -> tuple[object, ...]:
        restore = functools.partial(IndexMap, width=self.width, repeats=self.repeats)
        return restore, (self.source, self.target, self.index, self.ptr)

    def _reverse(self) -> tuple[Array | None, Array | None]:
        if self.device == "meta":
            return None, None
        xp, index = self.backend.xp, self.index
        if self.ptr is None:
            targets = xp.arange(self.targets, dtype=self.dtype)
        else:
            targets = self.backend.expand(self.ptr, self.dtype)
        if self.repeats:
            used = index >= 0
            ptr, targets, _ = self.backend.compress(index[used], targets[used], self.sources)
            return targets, ptr
        # A spare last place catches the index -1.
        reverse = xp.full(self.sources + 1, -1, self.dtype)
        reverse[slice(len(targets)) if index is None else index] = targets
        return reverse[:-1], None
