"""How values travel from one pattern to another."""

from __future__ import annotations

import functools
import math
import weakref
from collections.abc import Callable

from spcore._backends import backend_for
from spcore._dense import Array, Shape, device_of
from spcore._pattern.form import index_dtype


class IndexMap:
    """A linear map of zeros and ones from values ``(..., *source)`` to values ``(..., *target)``.

    Both sides are read as a flat run of items, each of ``width`` elements. There are two forms:

    - without ``ptr``, target item ``i`` is source item ``index[i]``, or 0 where that is -1;
    - with it, target item ``i`` is the sum of the source items ``index[ptr[i]:ptr[i + 1]]``.
      No item is in two sums, and an ``index`` of None counts up from 0.

    With neither array, the map is on the meta device. ``repeats`` says that the first form may
    name an item twice.
    """

    def __init__(
        self,
        source: Shape,
        target: Shape,
        index: Array | None = None,
        ptr: Array | None = None,
        *,
        width: int = 1,
        repeats: bool = False,
    ) -> None:
        self.source, self.target, self.width, self.repeats = source, target, width, repeats
        self.sources, self.targets = math.prod(source) // width, math.prod(target) // width
        self.dtype = index_dtype(self.sources, self.targets)
        self.index: Array = None if index is None else index.astype(self.dtype, copy=False)
        self.ptr = ptr
        known = index if ptr is None else ptr
        self.device = "meta" if known is None else device_of(known)
        self.backend = backend_for(self.device)
        self.plans: dict[object, object] = {}  # a backend's analysis of this map
        self._transpose: Callable[[], IndexMap | None] = lambda: None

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
