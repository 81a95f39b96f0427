"""Parts of a matrix: its diagonal, its triangles, and its largest or nonzero entries."""

from __future__ import annotations

from typing import Any

from spcore._array import SparseArray
from spcore._dense import BFLOAT16, Array, namespace, unify, untracked
from spcore._operation import operation
from spcore._ops.arguments import as_axis, as_count, as_integer, require_sparse
from spcore._ops.indexing import read, with_axes
from spcore._ops.layouts import coalesce, follow, unblocked, unshared
from spcore._pattern import IndexMap, Pattern, Step, derived
from spcore._pattern.generated import diagonal_length
from spcore._pattern.selection import as_array, band, flagged, largest, lookup
from spcore._pattern.structure import meta_step


@operation
def diagonal(A: SparseArray, offset: int = 0) -> Array:
    offset = as_integer(offset, "offset")
    values = read(A.values, (_main_diagonal if offset == 0 else _diagonal)(A.pattern, offset))
    kinds = A.pattern.batch
    if None not in kinds:
        return values
    # The pattern's own axes come out last, and go back among the shared ones.
    own = tuple(axis - len(kinds) - 1 for axis, size in enumerate(kinds) if size is not None)
    return namespace(values).moveaxis(values, tuple(range(-len(own) - 1, -1)), own)


@operation
def tril(A: SparseArray, k: int = 0) -> SparseArray:
    """The entries of each matrix on and below a diagonal.

    Parameters
    ----------
    A : SparseArray
    k : int
        The diagonal: 0 is the main one, and positive ones lie above it.

    Returns
    -------
    SparseArray
        In the layout of ``A``, but CSR for BSR and CSC for BSC, whose blocks it could cut.
    """
    return _triangle(A, as_integer(k, "k"), lower=True)


@operation
def triu(A: SparseArray, k: int = 0) -> SparseArray:
    """The entries of each matrix on and above the diagonal ``k``. See ``tril``."""
    return _triangle(A, as_integer(k, "k"), lower=False)


@operation
def topk(A: SparseArray, k: int, axis: int | None = None) -> SparseArray:
    """The ``k`` stored entries of largest magnitude in each matrix, or along an axis.

    Parameters
    ----------
    A : SparseArray
    k : int
        Where fewer entries are stored, all are kept. NaN is larger than any number. Ties go to
        the lower index, and within a matrix to the lower row, then the lower column.
    axis : int, optional
        With -1, each row keeps ``k`` entries; with -2, each column.

    Returns
    -------
    SparseArray
        With a pattern for each matrix, and in the layout that ``tril`` would give.
    """
    require_sparse(A, "A")
    k = as_count(k, "k")
    if axis is not None:
        axis = as_axis(axis, A.ndim)
        if axis < -2:
            return _swapped(topk(_swapped(A, axis), k, -1), axis)
    A = unshared(unblocked(A))
    sizes = None if A.device == "meta" else _magnitudes(A)
    return follow(A, largest(A.pattern, sizes, int(k), axis))


@operation
def eliminate_zeros(A: SparseArray) -> SparseArray:
    A = unshared(A)
    pattern = A.pattern
    if A.device == "meta":
        return follow(A, meta_step(pattern.entry_shape, pattern.form, pattern.slots, exact=False))
    with pattern.backend.current():
        flags = untracked(A.values != 0)
        flags = flags.any(axis=(1, 2)) if pattern.form.block else flags
    return follow(A, flagged(pattern, flags))


def _diagonal(pattern: Pattern, offset: int) -> list[IndexMap]:
    form, length = pattern.form, diagonal_length(pattern.shape, offset)
    firsts = (max(-offset, 0), max(offset, 0)) if length else (0, 0)
    row, col = (range(first, first + length) for first in firsts)
    if form.matrices != 1 and pattern.device != "meta":
        with pattern.backend.current():
            xp = pattern.backend.xp
            row, col = (
                (xp.arange(form.matrices)[:, None] * size + as_array(xp, places)).ravel()
                for places, size in zip((row, col), form.shape, strict=True)
            )
    return lookup(pattern, row, col, (*form.own, length))


def _triangle(A: SparseArray, k: int, *, lower: bool) -> SparseArray:
    require_sparse(A, "A")
    A = unblocked(A)
    return coalesce(follow(A, (_main_half if abs(k) <= 1 else _half)(A.pattern, k, lower)))


def _half(pattern: Pattern, k: int, lower: bool) -> Step:
    rows, cols = pattern.shape
    k = max(-rows, min(k, cols))
    return band(pattern, range(-rows, k + 1) if lower else range(k, cols))


# Only the usual diagonals are cached, so that a loop over all of them holds its memory steady.
_main_diagonal, _main_half = derived(_diagonal), derived(_half)


def _swapped(A: SparseArray, axis: int) -> SparseArray:
    """``A`` with ``axis`` and its last axis exchanged."""
    axes: list[Any] = list(range(A.ndim))
    axes[axis], axes[-1] = axes[-1], axes[axis]
    return with_axes(A, axes, tuple(A.shape[old] for old in axes), {})


def _magnitudes(A: SparseArray) -> Array:
    """Unsigned integers in the order of the values' magnitudes, as the bits of a float are."""
    with A.pattern.backend.current():
        values = untracked(*unify(A.values)).ravel()
        if values.dtype == BFLOAT16:
            values = values.astype("float32")
        sizes = values if values.dtype == bool else abs(values)
        sizes = sizes.view(f"u{sizes.itemsize}")
        return sizes if sizes.itemsize >= 4 else sizes.astype("uint32")
