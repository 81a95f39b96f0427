"""The structure work of arithmetic and reductions."""

from __future__ import annotations

import math
from typing import NamedTuple

from spcore._dense import Array
from spcore._meta import MetaArray
from spcore._pattern.form import Form, index_dtype
from spcore._pattern.index_map import IndexMap
from spcore._pattern.pattern import Pattern, derived
from spcore._pattern.structure import assemble, from_lines


class Overlay(NamedTuple):
    """A pattern made from two, and the maps that bring the values of each to it."""

    pattern: Pattern
    first: IndexMap
    second: IndexMap


@derived
def overlay(a: Pattern, b: Pattern, unites: bool) -> Overlay | None:
    """The union or intersection of canonical patterns of one form; None if they are equal."""
    form, from_a, from_b = a.form, None, None
    if a.device == "meta":
        slots = a.slots + b.slots if unites else min(a.slots, b.slots)
        result = Pattern.meta(form, slots, exact=False)
    else:
        backend, xp = a.backend, a.backend.xp
        dtype = index_dtype(*form.extent, a.slots + b.slots)
        if is_hypersparse(a) and is_hypersparse(b):
            names = xp.unique(xp.concatenate([a.storage.major, b.storage.major]))
            bounds = xp.concatenate([names, xp.asarray([form.extent[0]])])
            ptr_a, ptr_b = (xp.searchsorted(P.storage.major, bounds) for P in (a, b))
        else:
            names, ptr_a, ptr_b = None, a.storage.by_major.ptr, b.storage.by_major.ptr
        idx_a, idx_b = (P.storage.minor.astype(dtype, copy=False) for P in (a, b))
        if a.slots == b.slots and (ptr_a == ptr_b).all() and (idx_a == idx_b).all():
            return None
        ptr, idx, from_a, from_b = backend.merge_segments(ptr_a, idx_a, ptr_b, idx_b, unites)
        result = from_lines(form, ptr, idx, names)
    target, width = result.entry_shape, math.prod(form.blocksize)
    return Overlay(
        result,
        IndexMap(a.entry_shape, target, from_a, width=width),
        IndexMap(b.entry_shape, target, from_b, width=width),
    )


def is_hypersparse(pattern: Pattern) -> bool:
    """Whether a view by rows would take far more memory than the pattern does."""
    form = pattern.form
    return not form.compressed and form.extent[0] > 4 * pattern.slots + 2**16


@derived
def occupied_rows(pattern: Pattern) -> Pattern:
    """The entries of a scalar layout in one matrix that has no empty rows."""
    row, col = pattern.coordinates
    names, ranks = pattern.backend.xp.unique(row, return_inverse=True)
    return Pattern.listed(Form("coo", (len(names), pattern.form.extent[1])), ranks, col)


@derived
def row_lengths(pattern: Pattern) -> Array:
    """The stored elements of each row, as a column that broadcasts against the batch."""
    shape = (*(1 if own is None else own for own in pattern.batch), pattern.shape[0], 1)
    if pattern.device == "meta":
        return MetaArray(shape, "int64")
    xp, (height, width) = pattern.backend.xp, pattern.blocksize
    lengths = xp.diff(pattern.row_view.ptr) * width
    return xp.repeat(lengths, height).reshape(shape)


@derived
def collapse(pattern: Pattern, axes: tuple[int, ...]) -> tuple[Pattern, Pattern]:
    """Lay the matrices along some own ``axes`` of ``pattern.batch`` over one another.

    Returns their union, in which those axes have size 1, and a pattern for the flat values: it
    has a row for each element of the union, and a column for each of the matrices laid over it.
    """
    old, area = pattern.form, math.prod(pattern.blocksize)
    form = old.with_batch(tuple(1 if i in axes else own for i, own in enumerate(old.batch)))
    layers = math.prod(old.batch[axis] or 0 for axis in axes)
    if pattern.device == "meta":
        union = Pattern.meta(form, pattern.slots, exact=False)
        groups = Form("coo", (union.slots * area, layers))
        return union, Pattern.meta(groups, pattern.slots * area, exact=False)

    backend, xp = pattern.backend, pattern.backend.xp
    matrix = backend.expand(pattern.offsets, pattern.offsets.dtype)

    def number_along(sizes: tuple[int, ...]) -> Array:
        numbers = xp.arange(math.prod(sizes)).reshape(sizes)
        return xp.broadcast_to(numbers, old.own).ravel()[matrix]

    shift = number_along(form.own) - matrix
    layer = number_along(tuple(n if n != m else 1 for n, m in zip(old.own, form.own, strict=True)))
    row, col = (x + shift * size for x, size in zip(pattern.coordinates, old.grid, strict=True))
    union, merging = assemble(form, row, col, pattern.entry_shape)
    block = xp.arange(pattern.slots) if merging is None else merging.T.index.astype("int64")
    element = (block[:, None] * area + xp.arange(area)).ravel()
    groups = Form("coo", (union.slots * area, layers))
    return union, Pattern.listed(groups, element, xp.repeat(layer, area))
