"""The index arrays of a folded matrix, shared by a pattern and its transpose."""

from __future__ import annotations

from typing import Any, NoReturn, TypeAlias

from spcore._backends import backend_for
from spcore._cached import cached_property
from spcore._dense import Array, device_of
from spcore._meta import refuse_to_read
from spcore._operation import NeedsData
from spcore._pattern.form import index_dtype

Order: TypeAlias = tuple[bool, bool]
"""Whether entries are sorted and distinct, and whether any of them repeats."""


class View:
    """The entries grouped by row or by column, which is all that most kernels see of a layout.

    Group ``i`` has the entries ``ptr[i]:ptr[i + 1]``. ``idx`` is each one's other coordinate and
    ``perm`` its slot in the values, or None where the two orders are the same.
    """

    def __init__(self, ptr: Array, idx: Array, perm: Array | None = None) -> None:
        self.ptr, self.idx, self.perm = ptr, idx, perm
        self.plans: dict[Any, Any] = {}  # a backend's analysis of this view


class Storage:
    """Entries in value order, as a ``minor`` coordinate and a ``major`` one or its offsets.

    It owns its arrays and trusts them. All else is worked out on first use.
    """

    exact = True

    def __init__(
        self,
        extent: tuple[int, int],
        minor: Array,
        *,
        ptr: Array | None = None,
        major: Array | None = None,
        canonical: bool = False,
    ) -> None:
        self.extent = extent
        self.slots = len(minor)
        self.device = device_of(minor)
        self.backend = backend_for(self.device)
        self.dtype = index_dtype(*extent, self.slots)
        self.ptr = ptr
        self.minor = minor.astype(self.dtype, copy=False)
        self.plans: dict[Any, Any] = {}
        if major is not None:
            self.major = major.astype(self.dtype, copy=False)
        if canonical:
            self.is_canonical = True

    @cached_property
    def major(self) -> Array:
        return self.backend.expand(self.ptr, self.dtype)

    @cached_property
    def by_major(self) -> View:
        if self.ptr is not None:
            return View(self.ptr, self.minor)
        return View(*self.backend.compress(self.major, self.minor, self.extent[0]))

    @cached_property
    def by_minor(self) -> View:
        return View(*self.backend.compress(self.minor, self.major, self.extent[1]))

    @cached_property
    def is_canonical(self) -> bool:
        """Whether the entries are sorted by major then minor, with no duplicates."""
        major = self.major if self.ptr is None else None
        return self.backend.is_canonical(self.ptr, major, self.minor)


class MetaStorage:
    """What the meta device knows of entries: how many, or at most how many, and their order."""

    device = "meta"

    def __init__(
        self,
        extent: tuple[int, int],
        slots: int,
        *,
        exact: bool,
        canonical: bool = True,
        duplicates: bool = False,
    ) -> None:
        self.extent, self.slots, self.exact = extent, slots, exact
        self.is_canonical, self.has_duplicates = canonical, duplicates
        self.backend = backend_for("meta")
        self.dtype = index_dtype(*extent, slots)

    def _refuse(self) -> NoReturn:
        refuse_to_read("the indices")

    ptr = major = minor = by_major = by_minor = property(_refuse)


class TracedStorage:
    """What a torch graph knows of entries that it will get, as ``handle``, when it runs."""

    exact = True

    def __init__(
        self, slots: int, device: str, order: Order | None, handle: Array, *, transposed: bool
    ) -> None:
        self.slots, self.device, self.order = slots, device, order
        self.handle, self.transposed = handle, transposed  # as the handle's own pattern is

    @property
    def is_canonical(self) -> bool:
        return bool((self.order or self._refuse())[0])

    @property
    def has_duplicates(self) -> bool:
        return bool((self.order or self._refuse())[1])

    def _refuse(self) -> NoReturn:
        raise NeedsData("a pattern has no indices while it is being traced")

    backend = dtype = extent = ptr = major = minor = by_major = by_minor = property(_refuse)
