"""The immutable pattern, and the cache of all that is derived from it."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np

from spcore._backends import Backend
from spcore._cached import cached_property
from spcore._dense import Array, Shape, to_device
from spcore._kernels.dlpack import untraced_property
from spcore._operation import untraced
from spcore._pattern.form import Form, Kinds
from spcore._pattern.storage import MetaStorage, Order, Storage, TracedStorage, View

Function = TypeVar("Function", bound=Callable[..., Any])
_MISSING = object()


def derived(function: Function) -> Function:
    """Run ``function(pattern, *args)`` once, on the pattern's device, and keep the result.

    The result lives as long as the pattern and, if the first of ``args`` is a pattern too, no
    longer than that one. So it must refer to neither, or they would never be freed.
    """

    @functools.wraps(function)
    def cached(pattern: Pattern, *args: Any) -> Any:
        cache, key = pattern._derived, (function, *args)
        if args and isinstance(args[0], Pattern):
            cache, key = pattern._derived_with.setdefault(args[0], {}), (function, *args[1:])
        try:
            result = cache.get(key, _MISSING)
        except TypeError:  # the symbolic sizes of a torch graph have no hash
            cache, key, result = {}, (), _MISSING
        if result is not _MISSING:
            return result
        with pattern.backend.current():
            return cache.setdefault(key, function(pattern, *args))

    return cast(Function, cached)


class Pattern:
    """The positions that a sparse array stores. It is immutable, and checked when it is built.

    Get one from ``A.pattern``. Arrays that share a pattern share its analysis too.

    Attributes
    ----------
    layout : str
    shape : tuple of int
        The rows and columns of one matrix.
    blocksize : tuple of int
    batch : tuple
        The last batch axes: a size where each matrix has its own pattern, None where they share.
    device : str
    row, col, indptr, indices : array
        As those of a ``SparseArray``.
    """

    form: Form
    layout: str
    shape: tuple[int, int]
    blocksize: tuple[int, int]
    batch: Kinds
    storage: Storage | MetaStorage | TracedStorage
    transposed: bool  # whether the storage's major axis is our columns
    device: str
    slots: int  # nnz, or its upper bound on the meta device
    entry_shape: Shape  # the last axes of the values
    _transpose: Callable[[], Pattern | None]
    _derived: dict[Any, Any]
    _flipped = False  # whether it is the transpose of what its handle stands for

    row = property(lambda self: self.for_users("row"))
    col = property(lambda self: self.for_users("col"))
    indptr = property(lambda self: self.for_users("indptr"))
    indices = property(lambda self: self.for_users("indices"))

    def __init__(
        self, form: Form, storage: Storage | MetaStorage | TracedStorage, transposed: bool
    ) -> None:
        self.__dict__.update(
            form=form,
            layout=form.layout,
            shape=form.shape,
            blocksize=form.blocksize,
            batch=form.batch,
            storage=storage,
            transposed=transposed,
            device=storage.device,
            slots=storage.slots,
            entry_shape=(storage.slots, *form.block),
            _transpose=lambda: None,
            _derived={},
        )

    def __setattr__(self, name: str, value: Any) -> None:
        if name[0] != "_" and name in self.__dict__:
            raise AttributeError(f"a pattern is immutable, so its {name} cannot be set")
        object.__setattr__(self, name, value)

    @staticmethod
    def compressed(form: Form, ptr: Array, idx: Array, *, canonical: bool = False) -> Pattern:
        """From trusted, folded offsets and indices along the form's major axis."""
        extent = form.extent[::-1] if form.by_columns else form.extent
        return Pattern(form, Storage(extent, idx, ptr=ptr, canonical=canonical), form.by_columns)

    @staticmethod
    def listed(form: Form, row: Array, col: Array, *, canonical: bool = False) -> Pattern:
        """From trusted, folded coordinates, for a form that is not compressed."""
        return Pattern(form, Storage(form.extent, col, major=row, canonical=canonical), False)

    @staticmethod
    def meta(form: Form, slots: int, *, exact: bool) -> Pattern:
        """A sorted pattern on the meta device, with exactly or at most ``slots`` entries."""
        rows, cols = form.grid
        slots = min(slots, form.matrices * rows * cols)
        storage = MetaStorage(form.major_first(*form.extent), slots, exact=exact or slots == 0)
        return Pattern(form, storage, form.by_columns)

    @cached_property
    def backend(self) -> Backend:
        return self.storage.backend

    @property
    def nnz(self) -> int | None:
        """The stored blocks of all the pattern's matrices, or None if only data could tell."""
        return self.slots if self.storage.exact else None

    @property
    def nbytes(self) -> int:
        """The bytes of the layout's index arrays, without cached analysis."""
        indices = self.slots * self.storage.dtype.itemsize
        return indices + (8 * (self.storage.extent[0] + 1) if self.form.compressed else indices)

    @property
    def T(self) -> Pattern:
        """The transpose of each matrix, on the same index arrays."""
        transpose = self._transpose()
        if transpose is None:
            transpose = Pattern(self.form.T, self.storage, not self.transposed)
            # One link is weak, so that the pair is freed without the cycle collector.
            self.__dict__["_transpose"] = lambda: transpose
            transpose.__dict__["_transpose"] = weakref.ref(self)
        return transpose

    @property
    def row_view(self) -> View:
        return self.storage.by_minor if self.transposed else self.storage.by_major

    @property
    def coordinates(self) -> tuple[Array, Array]:
        """The folded block row and block column of each entry, in value order."""
        major, minor = self.storage.major, self.storage.minor
        return (minor, major) if self.transposed else (major, minor)

    @cached_property
    def in_row_order(self) -> bool:
        """Whether the row view is known to have the order of the values, without building it."""
        if self.storage.ptr is not None:
            return not self.transposed
        row = self.coordinates[0]
        return bool((row[1:] >= row[:-1]).all())

    @property
    def is_canonical(self) -> bool:
        """Whether the entries are known to be in the layout's sorted order, with no duplicates."""
        return self.transposed == self.form.by_columns and self.storage.is_canonical

    @property
    def has_duplicates(self) -> bool:
        from spcore._pattern.structure import convert

        if not isinstance(self.storage, Storage):
            return self.storage.has_duplicates
        return not self.storage.is_canonical and convert(self, self.form).pattern.slots < self.slots

    @cached_property
    def offsets(self) -> Array:
        """Where each of the pattern's matrices starts among the entries, and then ``nnz``."""
        storage, matrices = self.storage, self.form.matrices
        ptr, xp = storage.ptr, self.backend.xp
        with self.backend.current():
            if matrices == 1:
                return xp.asarray([0, self.slots], "int64")
            firsts = xp.arange(matrices + 1) * (storage.extent[0] // max(matrices, 1))
            # Unsorted entries still bisect, because the matrices lie end to end.
            return xp.searchsorted(storage.major, firsts) if ptr is None else ptr[firsts]

    @property
    def _row(self) -> Array:
        """The block row of each entry within its matrix."""
        return self._unfold(self.coordinates[0], self.form.grid[0])

    @property
    def _col(self) -> Array:
        """The block column of each entry within its matrix."""
        return self._unfold(self.coordinates[1], self.form.grid[1])

    @property
    def _indices(self) -> Array:
        """The uncompressed coordinate of each entry: the matrices' indices end to end."""
        self._require_compressed("indices")
        return self._row if self.transposed else self._col

    @property
    def _indptr(self) -> Array:
        """The offsets of rows or columns, with the pattern's own batch axes in front."""
        self._require_compressed("indptr")
        ptr: Array = self.storage.ptr
        form = self.form
        if self.batch:
            majors, xp = form.major_first(*form.grid)[0], self.backend.xp
            with self.backend.current():
                ptr = ptr[xp.arange(form.matrices)[:, None] * majors + xp.arange(majors + 1)]
                ptr = (ptr - ptr[:, :1]).reshape(*form.own, majors + 1)
        return _protected(ptr)

    @untraced
    def for_users(self, name: str) -> Array:
        """An index attribute that kernels do not read, so that no write to it can misguide them.

        Being read-only is not enough: ``ufunc.at`` and ``torch.as_tensor`` write all the same.
        """
        return self._kept_copy(name) if self.device == "cpu" else getattr(self, f"_{name}")

    @derived
    def _kept_copy(self, name: str) -> Array:
        return _protected(getattr(self, f"_{name}").copy())

    def _arrays(self) -> dict[str, Array]:
        """The index arrays by name, as ``build_pattern`` takes them."""
        if self.form.compressed:
            return {"indptr": self._indptr, "indices": self._indices}
        return {"row": self._row, "col": self._col, "offsets": _protected(self.offsets)}

    def to(self, device: str) -> Pattern:
        """The same pattern on ``device``."""
        return self if device == self.device else self._moved(device)

    def __reduce__(self) -> tuple[Any, ...]:
        from spcore._pattern.checks import restore_pattern

        if isinstance(self.storage, MetaStorage):
            order = self.storage.exact, self.storage.is_canonical, self.has_duplicates
            return _restore_meta, (tuple(self.form), self.slots, self.transposed, *order)
        return restore_pattern, (tuple(self.form), self._arrays())

    def __deepcopy__(self, memo: Any) -> Pattern:
        return self

    def __repr__(self) -> str:
        return (
            f"Pattern(layout={self.layout!r}, shape={self.shape}, blocksize={self.blocksize}, "
            f"batch={self.batch}, nnz={self.nnz}, device={self.device!r})"
        )

    @untraced_property
    @untraced
    def _handle(self) -> Array:
        """A tensor that stands for this pattern as an input of a torch graph."""
        from spcore._torch.handles import handle_of

        return handle_of(self)

    @untraced_property
    @untraced
    def _order(self) -> Order:
        """What a torch graph may depend on, besides the form."""
        return self.storage.is_canonical, self.has_duplicates

    @cached_property
    def _derived_with(self) -> weakref.WeakKeyDictionary[Pattern, dict[Any, Any]]:
        return weakref.WeakKeyDictionary()

    @untraced
    @derived
    def _moved(self, device: str) -> Pattern:
        storage = self.storage
        if device == "meta":
            order = True, storage.is_canonical, self.has_duplicates
            return _restore_meta(self.form, self.slots, self.transposed, *order)
        name = "ptr" if self.form.compressed else "major"
        minor, major = (to_device(x, device) for x in (storage.minor, getattr(storage, name)))
        return Pattern(self.form, Storage(storage.extent, minor, **{name: major}), self.transposed)

    def _without_empty_rows(self) -> tuple[Array, Pattern]:
        """For kernels, which lie below the structure work and so cannot import it."""
        from spcore._pattern.structure import without_empty_rows

        return without_empty_rows(self)

    def _unfold(self, folded: Array, size: int) -> Array:
        with self.backend.current():
            return _protected(folded % size if self.form.matrices > 1 and size else folded)

    def _require_compressed(self, name: str) -> None:
        if not self.form.compressed:
            raise AttributeError(f"{self.layout} has no {name}; use row and col, or asformat")


def _restore_meta(
    fields: Any, slots: int, transposed: bool, exact: bool, canonical: bool, duplicates: bool
) -> Pattern:
    form = Form(*fields)
    extent = form.extent[::-1] if transposed else form.extent
    storage = MetaStorage(extent, slots, exact=exact, canonical=canonical, duplicates=duplicates)
    return Pattern(form, storage, transposed)


def _protected(indices: Array) -> Array:
    """``indices`` for a user's eyes. CuPy has no read-only arrays, so it gives a copy."""
    if isinstance(indices, np.ndarray):
        # Going through a read-only buffer keeps the flag from being switched back on.
        return np.asarray(indices.data.toreadonly())
    return indices.copy()
