"""The same matrix in another order, layout or batch, or seen through a mask."""

from __future__ import annotations

from typing import Any, cast

from spcore import _pattern
from spcore._array import SparseArray, unchecked
from spcore._dense import Array, Shape, as_dense, broadcast_shapes, namespace, unify
from spcore._operation import operation
from spcore._ops.arguments import require_sparse
from spcore._pattern import IndexMap, Kinds, Pattern, Step
from spcore._primitives.base import shared_axes
from spcore._primitives.moves import gather, scatter, take


def follow(A: SparseArray, step: Step) -> SparseArray:
    """``A``'s values on the pattern that a structure step made from ``A``'s."""
    pattern, index_map = step
    if index_map is not None:
        return unchecked(pattern, take(index_map, *unify(A._values)))
    if pattern.entry_shape == A.pattern.entry_shape:
        return SparseArray(pattern, A.values)
    return SparseArray(pattern, A.values.reshape((*shared_shape(A), *pattern.entry_shape)))


def shared_shape(A: SparseArray) -> Shape:
    """The leading axes of the values."""
    return shared_axes(A.pattern.entry_shape, A.values)


@operation
def asformat(A: SparseArray, layout: str | None, blocksize: Any = None) -> SparseArray:
    form = A.pattern.form.converted(layout, blocksize)
    return merge(A) if form == A.pattern.form else follow(A, _pattern.convert(A.pattern, form))


@operation
def coalesce(A: SparseArray) -> SparseArray:
    return A if A.pattern.is_canonical else follow(A, _pattern.convert(A.pattern, A.pattern.form))


def unblocked(A: SparseArray) -> SparseArray:
    """``A`` in a layout whose entries can be dropped one by one."""
    return A if A.blocksize == (1, 1) else asformat(A, A.pattern.form.unblocked.layout)


def merge(A: SparseArray) -> SparseArray:
    """``A`` with no duplicates. If it has none, it keeps its order, sorted or not."""
    return coalesce(A) if A.pattern.has_duplicates else A


def merged(pattern: Pattern) -> Pattern:
    """The pattern of ``merge``, for when the values are not to be read."""
    return _pattern.convert(pattern, pattern.form).pattern if pattern.has_duplicates else pattern


@operation
def to_dense(A: SparseArray) -> Array:
    A = merge(A)
    return scatter(A.pattern, *unify(A.values))


def ready_to_broadcast(A: SparseArray, *batches: Shape) -> SparseArray:
    """``A`` with each own axis of size 1 shared, where one of the ``batches`` stretches it."""
    if 1 not in A.pattern.batch:
        return A
    batch = A.shape[:-2]
    pattern = _pattern.broadcast(A.pattern, broadcast_shapes(batch, *batches))
    if pattern is A.pattern:
        return A
    shape = (*pattern.form.shared_shape(batch), *pattern.entry_shape)
    return SparseArray(pattern, A.values.reshape(shape))


def broadcast_to(A: SparseArray, batch: Shape) -> SparseArray:
    """``A`` stretched to the batch shape ``batch``, with no copy."""
    A = ready_to_broadcast(A, batch)
    shape = (*A.pattern.form.shared_shape(batch), *A.pattern.entry_shape)
    return A if shape == A.values.shape else A.with_values(stretch(A.values, shape))


def stretch(x: Array, shape: Shape) -> Array:
    """The dense ``x`` broadcast to ``shape``."""
    return x if x.shape == shape else namespace(x).broadcast_to(x, shape)


def kinds_of(A: SparseArray) -> Kinds:
    """For every batch axis, its size if it is the pattern's own, and else None."""
    return A.pattern.form.kinds(A.ndim - 2)


def _common_kinds(batch: Shape, *arrays: SparseArray) -> Kinds:
    """For each axis of ``batch``, its size if any of the arrays owns it, and else None."""
    kinds = [A.pattern.form.kinds(len(batch)) for A in arrays]
    return tuple(
        size if any(own[axis] == size for own in kinds) else None for axis, size in enumerate(batch)
    )


def with_kinds(A: SparseArray, batch: Shape, kinds: Kinds) -> SparseArray:
    """``A`` stretched to ``batch``, owning the axes that have a size in ``kinds``.

    Those include the ones that it owns already. If it gains any, it is coalesced.
    """
    A = broadcast_to(A, batch)
    form = A.pattern.form
    if form.with_batch(kinds) == form:
        return A
    A = coalesce(A)
    staying = [axis for axis, own in enumerate(form.shared_shape(kinds)) if own is None]
    values = namespace(A.values).moveaxis(A.values, tuple(staying), tuple(range(len(staying))))
    pattern, index_map = _pattern.unshare(A.pattern, kinds)
    return SparseArray(pattern, take(cast(IndexMap, index_map), *unify(values)))


def unshared(A: SparseArray) -> SparseArray:
    """``A`` sorted and merged, with a pattern for each matrix."""
    batch = A.shape[:-2]
    return coalesce(with_kinds(A, batch, batch) if shared_shape(A) else A)


def align_batches(*arrays: SparseArray) -> list[SparseArray]:
    """The arrays with one batch shape and the same own axes, so that their patterns compare."""
    batch = broadcast_shapes(*(A.shape[:-2] for A in arrays))
    kinds = _common_kinds(batch, *arrays)
    return [with_kinds(A, batch, kinds) for A in arrays]


@operation
def sparse_mask(x: Any, mask: SparseArray) -> SparseArray:
    """The entries of ``x`` at the positions that ``mask`` stores.

    Parameters
    ----------
    x : array-like or SparseArray
        ``(..., M, N)``, in any layout. Where it stores nothing, the result stores a zero.
    mask : SparseArray
        ``(..., M, N)``. Its values are ignored.

    Returns
    -------
    SparseArray
        On the pattern and in the layout of ``mask``, with the batch axes of both.
    """
    require_sparse(mask, "mask")
    if not isinstance(x, SparseArray):
        (x,) = unify(as_dense(x, "x"), unread=[mask.values])
        mask = ready_to_broadcast(mask, x.shape[:-2])
        batch = broadcast_shapes(x.shape[:-2], mask.shape[:-2])
        pattern = merged(mask.pattern)
        return SparseArray(pattern, gather(pattern, stretch(x, (*batch, *x.shape[-2:]))))
    if x.shape[-2:] != mask.shape[-2:]:
        raise ValueError(f"x has shape {x.shape}, but the mask has {mask.shape}")
    x, mask = align_batches(coalesce(x), mask)
    pattern = merged(mask.pattern)
    (values,) = unify(x.values, unread=[mask.values])
    return SparseArray(pattern, take(_pattern.locate(x.pattern, pattern), values))
