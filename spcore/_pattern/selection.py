"""Some of a pattern's entries, chosen by matrix, row, column, diagonal or flag.

Each function reads only the rows (or columns) that it takes, in whatever order their entries lie.
The result is sorted, but keeps any duplicates. Nothing is cached by what was chosen.
"""

from __future__ import annotations

import math
from typing import Any, TypeAlias

import numpy as np

from spcore._dense import Array, Shape
from spcore._pattern.form import Form
from spcore._pattern.index_map import IndexMap, Runs
from spcore._pattern.pattern import Pattern, derived
from spcore._pattern.storage import View
from spcore._pattern.structure import Step, from_lines, meta_step

Choice: TypeAlias = "range | Array"
"""Places along an axis. An array is int64, and on the pattern's device, or the host for meta."""


@derived
def lines(pattern: Pattern, by_columns: bool) -> tuple[View, Array | None]:
    """The entries grouped by folded row or column, in memory that follows their number.

    Where most lines are empty, the view has only those whose names come with it, and an empty one.
    """
    storage, backend = pattern.storage, pattern.backend
    along_major = by_columns == pattern.transposed
    if (along_major and storage.ptr is not None) or (
        storage.extent[not along_major] <= 4 * pattern.slots
    ):
        return storage.by_major if along_major else storage.by_minor, None
    keys, idx = (storage.major, storage.minor)[:: 1 if along_major else -1]
    names, ranks = backend.xp.unique(keys, return_inverse=True)
    view = View(*backend.compress(ranks.astype(idx.dtype), idx, len(names) + 1))
    return view, names.astype("int64")


def select(pattern: Pattern, form: Form, matrices: Choice, rows: Choice, cols: Choice) -> Step:
    """These block rows and block columns of these matrices, which make up ``form``."""
    if pattern.device == "meta":
        slots = pattern.slots * math.prod(map(_most_repeats, (matrices, rows, cols)))
        return meta_step(pattern.entry_shape, form, slots, exact=False)
    backend = pattern.backend
    majors, minors = form.major_first(rows, cols)
    old_majors, old_minors = form.major_first(*pattern.form.grid)
    new_majors, new_minors = form.major_first(*form.grid)
    view, names = lines(pattern, form.by_columns)
    wanted = None if is_whole(minors, old_minors) else minors
    repeats = not type(matrices) is type(rows) is type(cols) is range
    if names is None and is_whole(matrices, 1):
        return _sifted(pattern, form, view, (majors, wanted, 0, 0), None, repeats)

    with backend.current():
        xp, numbers = backend.xp, None
        if names is None and len(matrices) == 1:
            segments = _shifted(majors, int(matrices[0]) * old_majors)
            origins, new_origins = int(matrices[0]) * old_minors, 0
        else:
            matrices = as_array(xp, matrices)
            firsts, counted = matrices * old_majors, xp.arange(len(matrices))
            if names is None:
                segments = (firsts[:, None] + as_array(xp, majors)).ravel()
                owner = xp.repeat(counted, new_majors)
            else:
                # The names of each matrix are a row of their own, from which columns are chosen.
                ptr = xp.searchsorted(names, xp.arange(pattern.form.matrices + 1) * old_majors)
                chosen = matrices, majors, firsts, counted * new_majors
                ptr, numbers, segments, _ = _sift(backend, View(ptr, names), chosen, True)
                owner = backend.expand(ptr, ptr.dtype)
            origins, new_origins = matrices[owner] * old_minors, owner * new_minors
    return _sifted(pattern, form, view, (segments, wanted, origins, new_origins), numbers, repeats)


def band(pattern: Pattern, diagonals: range) -> Step:
    """The entries of a pattern with 1 x 1 blocks whose column minus row is among ``diagonals``."""
    form = pattern.form
    if pattern.device == "meta":
        return meta_step(pattern.entry_shape, form, pattern.slots, exact=False)
    if form.by_columns:
        diagonals = range(1 - diagonals.stop, 1 - diagonals.start)
    view, names = lines(pattern, form.by_columns)
    segments = range(len(view.ptr) - 1 if names is None else len(names))
    origins = segments if names is None else names
    majors, minors = form.major_first(*form.grid)
    if form.matrices > 1 and majors not in (0, minors):
        with pattern.backend.current():
            origins = as_array(pattern.backend.xp, origins)
            origins = origins + origins // majors * (minors - majors)
    return _sifted(pattern, form, view, (segments, diagonals, origins, None), names)


def flagged(pattern: Pattern, flags: Array) -> Step:
    """The entries of a canonical pattern whose flag is set."""
    view, names = lines(pattern, pattern.form.by_columns)
    chosen = range(len(view.ptr) - 1), flags, 0, None
    return _sifted(pattern, pattern.form, view, chosen, names)


def largest(pattern: Pattern, sizes: Array, k: int, axis: int | None) -> Step:
    """The ``k`` largest entries of each matrix, row (``axis`` -1) or column (-2).

    The pattern is canonical, and ``sizes`` has an unsigned integer for each entry.
    """
    form = pattern.form
    if pattern.device == "meta":
        groups = form.matrices * (1 if axis is None else form.shape[-1 - axis % 2])
        exact = groups == 1 and pattern.nnz is not None
        return meta_step(pattern.entry_shape, form, min(pattern.slots, groups * k), exact=exact)
    backend = pattern.backend
    with backend.current():
        flags = backend.xp.zeros(pattern.slots, bool)
        if axis is None and not form.by_columns:
            ptr, perm = pattern.offsets, None
        else:
            view, _ = lines(pattern, axis == -2)
            ptr, perm = pattern.offsets if axis is None else view.ptr, view.perm
        if k and perm is None:
            flags = backend.flag_largest(ptr, sizes, min(k, pattern.slots))
        elif k:
            flags[perm] = backend.flag_largest(ptr, sizes[perm], min(k, pattern.slots))
    return flagged(pattern, flags)


def lookup(pattern: Pattern, row: Choice, col: Choice, target: Shape) -> list[IndexMap]:
    """The maps that, in turn, read the elements at pairs of folded coordinates."""
    source, backend = pattern.entry_shape, pattern.backend
    if pattern.device == "meta":
        return [IndexMap(source, target)]
    form, xp, (height, width) = pattern.form, backend.xp, pattern.blocksize
    view, names = lines(pattern, form.by_columns)
    repeats, within = type(row) is not range, None
    with backend.current():
        if height * width > 1:
            row, col = as_array(xp, row), as_array(xp, col)
            row, col, within = row // height, col // width, row % height * width + col % width
        major, minor = form.major_first(row, col)
        if names is not None:
            major = as_array(xp, major)
            rank = xp.searchsorted(names, major)
            major = xp.where(xp.searchsorted(names, major, "right") > rank, rank, len(names))
        # Pairs that repeat a long row are worth one pass to learn if it can be bisected.
        ordered = pattern.storage.is_canonical if repeats else _known_ordered(pattern)
        places, ptr = backend.find(view.ptr, view.idx, major, minor, ordered), None
        if places is None:
            ptr, _, places, _ = backend.sift(view.ptr, view.idx, major, range(1), minor, 0)
        if view.perm is not None:
            places = xp.where(places < 0, places, view.perm[places])
        if within is not None:
            within = within if ptr is None else within[backend.expand(ptr, ptr.dtype)]
            places = xp.where(places < 0, -1, places.astype("int64") * (height * width) + within)
        if ptr is None:
            return [IndexMap(source, target, places, repeats=repeats)]
        found = IndexMap(source, places.shape, places, repeats=repeats)
        return [found, IndexMap(places.shape, target, None, ptr)]


def is_whole(choice: Any, size: int) -> bool:
    """Whether ``choice`` is a range of all ``size`` places, in order."""
    return type(choice) is range and choice == range(size)


def as_array(xp: Any, choice: Choice) -> Array:
    """The places of a choice, listed."""
    if type(choice) is not range:
        return choice
    return xp.arange(len(choice)) * (choice.step if len(choice) > 1 else 0) + choice.start


def _shifted(choice: Choice, by: int) -> Choice:
    if type(choice) is range:
        return range(choice.start + by, choice.stop + by, choice.step)
    return choice + by


def _most_repeats(choice: Choice) -> int:
    if type(choice) is range:
        return min(len(choice), 1)
    return int(np.unique(choice, return_counts=True)[1].max(initial=0))


def _known_ordered(pattern: Pattern) -> bool:
    """Whether the entries are sorted and distinct, if that takes no pass over them to tell."""
    return vars(pattern.storage).get("is_canonical", False)


def _sift(backend: Any, view: View, chosen: Any, ordered: bool) -> tuple[Array, Array, Array, bool]:
    """``backend.sift`` with sorted segments, slots for places, and whether none surely repeats."""
    ptr, idx, places, rises = backend.sift(view.ptr, view.idx, *chosen, ordered)
    if chosen[1] is None:
        if rises and view.perm is None:
            return ptr, idx, Runs(ptr, places), True
        places = Runs(ptr, places).listed()
    if not rises:
        idx, places = backend.sort_segments(ptr, idx, places)
    if view.perm is not None:
        with backend.current():
            places = view.perm[places]
    return ptr, idx, places, rises or ordered


def _sifted(
    pattern: Pattern, form: Form, view: View, chosen: Any, names: Array, repeats: bool = False
) -> Step:
    """The step to what is ``chosen`` from a view. Each segment makes a line, named by ``names``."""
    backend = pattern.backend
    if view.idx.itemsize < 8 and max(form.extent) >= 2**31:
        with backend.current():
            view = View(view.ptr, view.idx.astype("int64"), view.perm)
    ptr, idx, places, canonical = _sift(backend, view, chosen, _known_ordered(pattern))
    result = from_lines(form, ptr, idx, names, canonical=canonical)
    width = math.prod(form.blocksize)
    index_map = IndexMap(
        pattern.entry_shape, result.entry_shape, places, width=width, repeats=repeats
    )
    return Step(result, index_map)
