"""Sorting, merging, reblocking and searching: work on patterns that never sees a value."""

from __future__ import annotations

import math
from typing import NamedTuple

from spcore._backends import backend_for
from spcore._dense import Array, Shape, device_of
from spcore._pattern.form import Form, index_dtype
from spcore._pattern.index_map import IndexMap
from spcore._pattern.pattern import Pattern, derived
from spcore._pattern.storage import View


class Step(NamedTuple):
    """A new pattern, and the map that brings values to it; None if they stay in their order."""

    pattern: Pattern
    index_map: IndexMap | None


def meta_step(source: Shape, form: Form, slots: int, *, exact: bool) -> Step:
    """A step on the meta device, to exactly or at most ``slots`` entries."""
    pattern = Pattern.meta(form, slots, exact=exact)
    return Step(pattern, IndexMap(source, pattern.entry_shape))


def from_sorted(form: Form, major: Array, minor: Array) -> Pattern:
    """The pattern of folded block coordinates that are distinct and in the form's order."""
    if not form.compressed:
        return Pattern.listed(form, major, minor, canonical=True)
    dtype = index_dtype(*form.extent, len(major))
    major, minor = major.astype(dtype, copy=False), minor.astype(dtype, copy=False)
    majors = form.major_first(*form.extent)[0]
    ptr, idx, _ = backend_for(device_of(major)).compress(major, minor, majors)
    return Pattern.compressed(form, ptr, idx, canonical=True)


def from_lines(
    form: Form, ptr: Array, idx: Array, names: Array | None = None, *, canonical: bool = True
) -> Pattern:
    """The pattern of entries grouped along the major axis. A list of entries may name its lines."""
    if form.compressed:
        return Pattern.compressed(form, ptr, idx, canonical=canonical)
    backend = backend_for(device_of(ptr))
    with backend.current():
        row = backend.expand(ptr, index_dtype(len(ptr)))
        return Pattern.listed(form, row if names is None else names[row], idx, canonical=canonical)


def assemble(form: Form, row: Array, col: Array, source: Shape, *, ordered: bool = False) -> Step:
    """Sort and merge any folded block coordinates, whose values have the last axes ``source``.

    ``ordered`` promises that they are distinct, and sorted by rows or by columns.
    """
    backend = backend_for(device_of(row))
    dtype = index_dtype(*form.extent, len(row))
    major, minor = (x.astype(dtype, copy=False) for x in form.major_first(row, col))
    majors, names = form.major_first(*form.extent)[0], None
    if not form.compressed and majors > 4 * len(row):
        # Number only the rows in use, so that memory follows the entries and not the shape.
        names, ranks = backend.xp.unique(major, return_inverse=True)
        major, majors = ranks.astype(dtype), len(names)
    view = View(*backend.compress(major, minor, majors))
    return _finish(form, view, source, names, canonical=ordered)


@derived
def convert(pattern: Pattern, form: Form) -> Step:
    """The same entries in another form, or in the same one, sorted and merged."""
    if pattern.device == "meta":
        return _convert_meta(pattern, form)
    if form.blocksize != pattern.blocksize:
        return _reblock(pattern, form)
    ordered = pattern.storage.is_canonical
    if not form.compressed and not (pattern.form.compressed and not pattern.transposed):
        return assemble(form, *pattern.coordinates, pattern.entry_shape, ordered=ordered)
    view = (pattern.T if form.by_columns else pattern).row_view
    return _finish(form, view, pattern.entry_shape, canonical=ordered)


@derived
def locate(pattern: Pattern, wanted: Pattern) -> IndexMap:
    """The map that reads the values of a canonical ``pattern`` at the entries of ``wanted``.

    Both have the same shape and the same batch, and ``wanted`` has no duplicates.
    """
    source, target = pattern.entry_shape, wanted.entry_shape
    if pattern.device == "meta":
        return IndexMap(source, target)
    if pattern.blocksize == wanted.blocksize:
        index = _search(pattern, *wanted.coordinates)
        return IndexMap(source, target, index, width=math.prod(pattern.blocksize))
    row, col, within = _split(*element_coordinates(wanted), pattern.blocksize)
    block = _search(pattern, row, col).astype("int64")
    index = pattern.backend.xp.where(block < 0, -1, block * math.prod(pattern.blocksize) + within)
    return IndexMap(source, target, index)


def renumbered(pattern: Pattern, row: Array, col: Array, grid: tuple[int, int]) -> Pattern:
    """Blocks like those of ``pattern`` at trusted coordinates, in any order, on another grid.

    It serves products alone: a list of blocks is no layout, and has no ``indptr`` to show.
    """
    height, width = pattern.blocksize
    layout = "bsr" if pattern.form.block else "coo"
    return Pattern.listed(
        Form(layout, (grid[0] * height, grid[1] * width), (height, width)), row, col
    )


@derived
def without_empty_rows(pattern: Pattern) -> tuple[Array, Pattern]:
    """The rows of a single matrix that store anything, and a pattern for products on just those."""
    xp, (row, col), height = pattern.backend.xp, pattern.coordinates, pattern.blocksize[0]
    names, ranks = xp.unique(row, return_inverse=True)
    rows = (names.astype("int64")[:, None] * height + xp.arange(height)).ravel()
    return rows, renumbered(pattern, ranks, col, (len(names), pattern.form.grid[1]))


def element_coordinates(pattern: Pattern) -> tuple[Array, Array]:
    """The folded row and column of every stored element, in the flat order of the values."""
    row, col = pattern.coordinates
    if pattern.blocksize == (1, 1):
        return row, col
    xp, (height, width) = pattern.backend.xp, pattern.blocksize
    dtype = index_dtype(pattern.form.matrices * max(pattern.shape))
    row = row.astype(dtype)[:, None, None] * height + xp.arange(height, dtype=dtype)[:, None]
    col = col.astype(dtype)[:, None, None] * width + xp.arange(width, dtype=dtype)
    shape = pattern.entry_shape
    return xp.broadcast_to(row, shape).ravel(), xp.broadcast_to(col, shape).ravel()


def _finish(
    form: Form, view: View, source: Shape, names: Array | None = None, *, canonical: bool = False
) -> Step:
    """Sort and merge within the groups of a view along the form's major axis."""
    backend = backend_for(device_of(view.ptr))
    ptr, idx, perm, runs = view.ptr, view.idx, view.perm, None
    if not canonical:
        idx, perm = backend.sort_segments(ptr, idx, perm)
        if not backend.is_canonical(ptr, None, idx):
            ptr, idx, runs = backend.distinct(ptr, idx)
    pattern = from_lines(form, ptr, idx, names)
    if perm is None and runs is None:
        return Step(pattern, None)
    width = math.prod(form.blocksize)
    return Step(pattern, IndexMap(source, pattern.entry_shape, perm, runs, width=width))


def _reblock(pattern: Pattern, form: Form) -> Step:
    if (pattern.layout, form.layout) == ("bsr", "csr") and pattern.is_canonical:
        return _unblock_rows(pattern, form)
    lines = form.major_first(*pattern.form.extent)[0]
    if pattern.blocksize == (1, 1) and lines <= 4 * pattern.slots and pattern.storage.is_canonical:
        return _block_lines(pattern, form)
    row, col = element_coordinates(pattern)
    if form.blocksize == (1, 1):
        return assemble(form, row, col, pattern.entry_shape)
    row, col, within = _split(row, col, form.blocksize)
    result, merging = assemble(form, row, col, (len(row), *form.blocksize))
    block = pattern.backend.xp.arange(len(row)) if merging is None else merging.T.index
    places = block.astype("int64") * math.prod(form.blocksize) + within
    reading = IndexMap(
        result.entry_shape, pattern.entry_shape, places, repeats=pattern.has_duplicates
    )
    return Step(result, reading.T)


def _block_lines(pattern: Pattern, form: Form) -> Step:
    """Sorted lines with no duplicates merge into sorted blocks."""
    view = (pattern.T if form.by_columns else pattern).row_view
    ptr, idx, places = pattern.backend.tile(
        view.ptr, view.idx, view.perm, *form.major_first(*form.blocksize), form.by_columns
    )
    result = Pattern.compressed(form, ptr, idx, canonical=True)
    return Step(result, IndexMap(pattern.entry_shape, result.entry_shape, places))


def _unblock_rows(pattern: Pattern, form: Form) -> Step:
    """Sorted block rows need no sorting, and each row of a block moves as one item."""
    (height, width), view = pattern.blocksize, pattern.row_view
    idx = view.idx.astype(index_dtype(*form.extent, pattern.slots * height * width), copy=False)
    ptr, idx, places = pattern.backend.untile(view.ptr, idx, height, width)
    result = Pattern.compressed(form, ptr, idx, canonical=True)
    return Step(result, IndexMap(pattern.entry_shape, result.entry_shape, places, width=width))


def _split(row: Array, col: Array, blocksize: tuple[int, int]) -> tuple[Array, Array, Array]:
    """The block row and block column of elements, and their flat place in the block."""
    height, width = blocksize
    block_row, block_col = row // height, col // width
    within = (row - block_row * height).astype("int64") * width + (col - block_col * width)
    return block_row, block_col, within


def _search(pattern: Pattern, row: Array, col: Array) -> Array:
    storage = pattern.storage
    wanted = (x.astype(storage.dtype, copy=False) for x in pattern.form.major_first(row, col))
    return pattern.backend.search(storage.major, storage.minor, *wanted)


def _convert_meta(pattern: Pattern, form: Form) -> Step:
    exact = pattern.nnz is not None and not pattern.has_duplicates
    slots = pattern.slots
    for old, new in zip(pattern.blocksize, form.blocksize, strict=True):
        exact &= old % new == 0
        # The most new blocks that one old block can touch along this axis.
        slots *= (old + new - math.gcd(old, new) - 1) // new + 1
    return meta_step(pattern.entry_shape, form, slots, exact=exact)
