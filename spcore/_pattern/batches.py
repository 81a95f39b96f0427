"""Changes to the batch axes of patterns."""

from __future__ import annotations

import math
from collections.abc import Sequence

from spcore._dense import Array, Shape
from spcore._pattern.form import Form, index_dtype
from spcore._pattern.index_map import IndexMap
from spcore._pattern.pattern import Pattern, derived
from spcore._pattern.structure import Step, from_sorted, meta_step


def broadcast(pattern: Pattern, batch: Shape) -> Pattern:
    """The pattern with those of its own axes shared that have size 1 and are larger in ``batch``."""
    sizes = batch[len(batch) - len(pattern.batch) :]
    kinds = tuple(
        own if own == size else None for own, size in zip(pattern.batch, sizes, strict=True)
    )
    return pattern if kinds == pattern.batch else _rebatch(pattern, kinds)


def join(patterns: Sequence[Pattern], form: Form) -> Pattern:
    """The matrices of canonical ``patterns`` end to end, as the matrices of ``form``."""
    slots = sum(pattern.slots for pattern in patterns)
    if patterns[0].device == "meta":
        return Pattern.meta(form, slots, exact=all(p.nnz is not None for p in patterns))
    backend, dtype = patterns[0].backend, index_dtype(*form.extent, slots)
    majors, minors = patterns[0].storage.extent
    with backend.current():
        major = [p.storage.major.astype(dtype) + i * majors for i, p in enumerate(patterns)]
        minor = [p.storage.minor.astype(dtype) + i * minors for i, p in enumerate(patterns)]
        return from_sorted(form, backend.xp.concatenate(major), backend.xp.concatenate(minor))


@derived
def unshare(pattern: Pattern, kinds: tuple[int | None, ...]) -> Step:
    """Give a canonical pattern more axes of its own, by repeating it along them.

    ``kinds`` has a size for every batch axis that is to be its own, and None for the others.
    The map reads values whose axes that stay shared have been moved to the front.
    """
    form = pattern.form.with_batch(kinds)
    old_kinds = (None,) * (len(kinds) - len(pattern.batch)) + pattern.batch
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
        return xp.broadcast_to(xp.arange(math.prod(shape)).reshape(shape), form.own).ravel()

    old_matrix, copy = numbered(True), numbered(False)
    offsets = xp.zeros(form.matrices + 1, "int64")
    offsets[1:] = xp.diff(pattern.offsets)[old_matrix].cumsum()
    matrix = backend.expand(offsets, offsets.dtype)
    entry = xp.arange(len(matrix)) + (pattern.offsets[old_matrix] - offsets[:-1])[matrix]
    shift = matrix - old_matrix[matrix]
    majors, minors = form.major_first(*form.grid)
    storage = pattern.storage
    result = from_sorted(
        form, storage.major[entry] + shift * majors, storage.minor[entry] + shift * minors
    )
    index = copy[matrix] * pattern.slots + entry
    width = math.prod(pattern.blocksize)
    return Step(result, IndexMap(source, result.entry_shape, index, width=width))


@derived
def _rebatch(pattern: Pattern, kinds: tuple[int | None, ...]) -> Pattern:
    return Pattern(pattern.form.with_batch(kinds), pattern.storage, pattern.transposed)
