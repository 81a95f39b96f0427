"""Changes to the batch axes of patterns, and several patterns made one."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

from spcore._dense import Array, Shape
from spcore._pattern.form import Form, Kinds, index_dtype
from spcore._pattern.index_map import IndexMap, Runs
from spcore._pattern.pattern import Pattern, derived
from spcore._pattern.selection import select
from spcore._pattern.structure import Step, assemble, meta_step


def broadcast(pattern: Pattern, batch: Shape) -> Pattern:
    """The pattern with each own axis of size 1 shared, where ``batch`` is larger."""
    sizes = batch[len(batch) - len(pattern.batch) :]
    kinds = tuple(
        own if own == size else None for own, size in zip(pattern.batch, sizes, strict=True)
    )
    return pattern if kinds == pattern.batch else rebatch(pattern, kinds)


@derived
def rebatch(pattern: Pattern, kinds: Kinds) -> Pattern:
    """The same matrices in the same order, under other batch axes."""
    return Pattern(pattern.form.with_batch(kinds), pattern.storage, pattern.transposed)


@derived
def unshare(pattern: Pattern, kinds: Kinds) -> Step:
    """Give a canonical pattern more axes of its own, by repeating it along them.

    ``kinds`` has a size for every batch axis that is to be its own, and None for the others.
    The map reads values whose axes that stay shared have been moved to the front.
    """
    form = pattern.form.with_batch(kinds).checked()
    old_kinds = pattern.form.kinds(len(kinds))
    was_own = [
        old is not None for old, new in zip(old_kinds, kinds, strict=True) if new is not None
    ]
    copies = tuple(size for size, own in zip(form.own, was_own, strict=True) if not own)
    source = (*copies, *pattern.entry_shape)
    if pattern.device == "meta":
        slots = math.prod(copies) * pattern.slots
        return meta_step(source, form, slots, exact=pattern.nnz is not None)

    backend, xp = pattern.backend, pattern.backend.xp

    def numbered(along_own: bool) -> Array:
        shape = [n if own == along_own else 1 for n, own in zip(form.own, was_own, strict=True)]
        return xp.broadcast_to(xp.arange(math.prod(shape)).reshape(shape), form.own).flatten()

    result, entries = select(pattern, form, numbered(True), *map(range, form.grid))
    copy = numbered(False)[backend.expand(result.offsets, result.offsets.dtype)]
    index = copy * pattern.slots + entries.index  # type: ignore[union-attr]
    width = math.prod(pattern.blocksize)
    return Step(result, IndexMap(source, result.entry_shape, index, width=width))


def join(patterns: Sequence[Pattern], form: Form, axes: Shape) -> Step:
    """Canonical patterns of one layout and the same kinds of axes, as the parts of ``form``.

    They follow each other along ``axes``: the rows (-2), the columns (-1), both, or one own batch
    axis, counted among the own axes. The map reads their values end to end.
    """
    storages: list[Any] = [pattern.storage for pattern in patterns]
    *starts, slots = itertools.accumulate([storage.slots for storage in storages], initial=0)
    source = (slots, *form.block)
    if patterns[0].device == "meta":
        return meta_step(source, form, slots, exact=all(p.nnz is not None for p in patterns))
    backend, forms = patterns[0].backend, [pattern.form for pattern in patterns]
    xp, dtype, along_batch = backend.xp, index_dtype(*form.extent, slots), axes[0] >= 0
    major_axis, minor_axis = form.major_first(-2, -1)

    def placed(folded: list[Array], axis: int) -> Array:
        """The parts' coordinates along one axis, each moved to its matrix and its corner."""
        joined, corner, new_size = backend.empty((slots,), dtype), 0, form.grid[axis]
        for part, old, start in zip(folded, forms, starts, strict=True):
            target, size = joined[start : start + len(part)], old.grid[axis]
            if corner:
                xp.add(part, dtype.type(corner), out=target)
            else:
                target[...] = part
            if old.matrices > 1 and 0 < size != new_size:
                target += (part // size).astype(dtype) * (new_size - size)
            corner += old.extent[axis] if along_batch else size if axis in axes else 0
        return joined

    with backend.current():
        minor = placed([storage.minor for storage in storages], minor_axis)
        down = major_axis in axes
        in_order = along_batch or (down and form.matrices == 1)
        if not form.compressed:
            major = placed([storage.major for storage in storages], major_axis)
            if not in_order:
                return assemble(form, major, minor, source)
            result = Pattern.listed(form, major, minor, canonical=True)
        else:
            later = [s.ptr[1:] + start for s, start in zip(storages[1:], starts[1:], strict=True)]
            ptr = xp.concatenate([storages[0].ptr, *later])
            if not in_order:
                shapes: list[Shape] = [(form.matrices, old.grid[major_axis], 1) for old in forms]
                segments = _interleaved(xp, shapes, 1 if down else 2)
                ptr, minor, firsts, _ = backend.sift(ptr, minor, segments, ordered=True)
                runs, width = Runs(ptr, firsts), math.prod(form.blocksize)
                ptr = ptr if down else ptr[:: len(patterns)].copy()
                result = Pattern.compressed(form, ptr, minor, canonical=True)
                return Step(result, IndexMap(source, source, runs, width=width))
            result = Pattern.compressed(form, ptr, minor, canonical=True)
        if not along_batch or math.prod(form.own[: axes[0]]) == 1:
            return Step(result, None)
        matrices = _interleaved(xp, [old.own for old in forms], axes[0])
    return select(result, form, matrices, *map(range, form.grid))


def _interleaved(xp: Any, shapes: list[Shape], axis: int) -> Array:
    """Items that lie part by part, in the order that joining along ``axis`` gives them."""
    bounds = itertools.pairwise(itertools.accumulate(map(math.prod, shapes), initial=0))
    parts = [xp.arange(*ends).reshape(shape) for shape, ends in zip(shapes, bounds, strict=True)]
    return xp.concatenate(parts, axis).ravel()


def regroup(
    pattern: Pattern, form: Form, axes: Sequence[int | None], paired: Mapping[int, Array]
) -> Step:
    """The entries of a canonical pattern with no blocks and no shared axes, under other axes.

    For each axis of ``form``, ``axes`` names the one that it was, or None. ``paired`` has index
    arrays for some of the rest, which broadcast along the new axes. Any other has size 1.
    """
    source = pattern.entry_shape
    group = tuple(n if a is None else 1 for a, n in zip(axes, form.own + form.shape, strict=True))
    if pattern.device == "meta":
        return meta_step(source, form, pattern.slots * math.prod(group), exact=False)
    backend, xp, sizes = pattern.backend, pattern.backend.xp, pattern.form.own + pattern.shape
    with backend.current():
        places = places_of(pattern)
        key, wanted = xp.zeros_like(places[0]), xp.zeros(group, "int64")
        for axis, index in paired.items():
            key, wanted = key * sizes[axis] + places[axis], wanted * sizes[axis] + index
        everything = xp.asarray([0, pattern.slots], "int64")
        _, flat, entries, _ = backend.sift(everything, key, range(1), wanted.ravel(), 0, 0)

        *batch, row, col = (
            new if axis is None else places[axis][entries]
            for axis, new in zip(axes, _unravel(flat, group), strict=True)
        )
        matrix = 0
        for place, size in zip(batch, form.own, strict=True):
            matrix = matrix * size + place
        rows, cols = form.shape
        result, order = assemble(form, matrix * rows + row, matrix * cols + col, entries.shape)
        index = entries if order is None else entries[order.index]
        return Step(result, IndexMap(source, result.entry_shape, index, repeats=bool(paired)))


def places_of(pattern: Pattern) -> list[Array]:
    """The place of each entry along every own batch axis, the rows and the columns."""
    rows, cols = pattern.form.grid
    with pattern.backend.current():
        row, col = (folded.astype("int64") for folded in pattern.coordinates)
        return [*_unravel(row, (*pattern.form.own, rows)), col % max(cols, 1)]


def _unravel(flat: Array, shape: Shape) -> list[Array]:
    strides = (max(math.prod(shape[axis + 1 :]), 1) for axis in range(len(shape)))
    return [flat // stride % max(size, 1) for stride, size in zip(strides, shape, strict=True)]
