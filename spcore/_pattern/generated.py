"""Patterns made from a rule: diagonals, and entries at random."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

import numpy as np

from spcore._backends import backend_for
from spcore._pattern.form import LARGEST_INDEX, Form, index_dtype
from spcore._pattern.index_map import IndexMap
from spcore._pattern.pattern import Pattern
from spcore._pattern.structure import Step, assemble, from_sorted, meta_step


def diagonal_length(shape: tuple[int, int], offset: int) -> int:
    """The elements of the diagonal on which column minus row is ``offset``."""
    return max(0, min(shape[0] + min(offset, 0), shape[1] - max(offset, 0)))


def one_diagonal(form: Form, offset: int, device: str) -> Pattern:
    """A diagonal of a single matrix with no blocks."""
    length = diagonal_length(form.shape, offset)
    if device == "meta":
        return Pattern.meta(form, length, exact=True)
    backend, dtype = backend_for(device), index_dtype(*form.shape)
    first, minor = form.major_first(max(-offset, 0), max(offset, 0)) if length else (0, 0)
    with backend.current():
        xp = backend.xp
        idx = xp.arange(minor, minor + length, dtype=dtype)
        if not form.compressed:
            row = xp.arange(first, first + length, dtype=dtype)
            return Pattern.listed(form, row, idx, canonical=True)
        ptr = xp.arange(-first, form.major_first(*form.shape)[0] + 1 - first)
        ptr[:first], ptr[first + length :] = 0, length
        return Pattern.compressed(form, ptr, idx, canonical=True)


def diagonals(form: Form, offsets: Sequence[int], device: str) -> Step:
    """Distinct diagonals of a single matrix with no blocks, from their values end to end."""
    lengths = [diagonal_length(form.shape, offset) for offset in offsets]
    source = (sum(lengths),)
    if device == "meta":
        return meta_step(source, form, *source, exact=True)
    backend = backend_for(device)
    if not form.compressed:
        parts = [one_diagonal(form, offset, device).coordinates for offset in offsets]
        with backend.current():
            row, col = map(backend.xp.concatenate, zip(*parts, strict=True))
            return assemble(form, row, col, source)
    starts = itertools.accumulate(lengths, initial=0)
    bands = sorted(
        (-offset if form.by_columns else offset, start)
        for offset, start, length in zip(offsets, starts, lengths, strict=False)
        if length
    )
    ptr, idx, places = backend.bands(
        [offset for offset, _ in bands],
        [start - max(offset, 0) for offset, start in bands],
        *form.major_first(*form.shape),
        index_dtype(*form.shape, *source),
    )
    pattern = Pattern.compressed(form, ptr, idx, canonical=True)
    return Step(pattern, IndexMap(source, source, places))


def at_random(form: Form, count: int, rng: np.random.Generator) -> Pattern:
    """On the host, ``count`` distinct blocks in each matrix, all choices being as likely."""
    majors, minors = form.major_first(*form.grid)
    major, minor = np.empty((2, form.matrices, count), np.int64)
    for matrix in range(form.matrices):
        if math.prod(form.grid) <= LARGEST_INDEX:
            places = _distinct(majors * minors, count, rng)
            np.floor_divide(places, max(minors, 1), out=major[matrix])
            minor[matrix] = places - major[matrix] * minors
        else:
            pairs = np.empty((0, 2), np.int64)
            while len(pairs) < count:
                more = rng.integers((majors, minors), size=(count - len(pairs), 2))
                pairs = np.unique(np.concatenate([pairs, more]), axis=0)
            major[matrix], minor[matrix] = pairs.T
        if matrix:
            major[matrix] += matrix * majors
            minor[matrix] += matrix * minors
    return from_sorted(form, major.ravel(), minor.ravel())


def _distinct(size: int, count: int, rng: np.random.Generator) -> np.ndarray:
    """``count`` sorted numbers below ``size``. Where few collide, redrawing beats a hash set."""
    if count * 16 >= size:
        return np.sort(rng.choice(size, count, replace=False, shuffle=False))
    numbers = np.sort(rng.integers(size, size=count))
    while (repeated := np.flatnonzero(numbers[1:] == numbers[:-1])).size:
        numbers[repeated] = rng.integers(size, size=repeated.size)
        numbers.sort()
    return numbers
