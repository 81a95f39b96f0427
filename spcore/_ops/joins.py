"""Several sparse arrays made one."""

from __future__ import annotations

from collections.abc import Iterable

from spcore._array import SparseArray
from spcore._dense import Shape, namespace, unify
from spcore._operation import operation
from spcore._ops.arguments import as_axis, require_sparse
from spcore._ops.indexing import getitem
from spcore._ops.layouts import align_batches, asformat, coalesce, kinds_of, with_kinds
from spcore._pattern import Form
from spcore._pattern.batches import join, rebatch
from spcore._primitives.moves import take


@operation
def stack(arrays: Iterable[SparseArray], axis: int = 0) -> SparseArray:
    """Join arrays of one shape along a new axis. Their patterns and nnz may differ.

    Parameters
    ----------
    arrays : sequence of SparseArray
    axis : int
        The place of the new axis in the result.

    Returns
    -------
    SparseArray
        With a pattern for each place along the axis, and the layout and block size of the first.
    """
    arrays, shapes = _listed(arrays, "stack")
    _require_same_shapes(shapes, None)
    ndim = len(shapes[0])
    axis = as_axis(axis, ndim + 1) % (ndim + 1)
    if axis > ndim - 2:
        return concat([getitem(A, (*(slice(None),) * axis, None)) for A in arrays], axis)

    def with_new_axis(A: SparseArray) -> SparseArray:
        kinds = kinds_of(A)
        return SparseArray(rebatch(A.pattern, (*kinds[:axis], 1, *kinds[axis:])), A.values)

    return concat([with_new_axis(A) for A in arrays], axis)


@operation
def concat(arrays: Iterable[SparseArray], axis: int = 0) -> SparseArray:
    """Join arrays along an axis of rows, columns or the batch.

    Parameters
    ----------
    arrays : sequence of SparseArray
        Their shapes agree, except along ``axis``.
    axis : int

    Returns
    -------
    SparseArray
        In the layout and block size of the first; CSR or CSC if its blocks do not fit another.
    """
    arrays, shapes = _listed(arrays, "concat")
    ndim = len(shapes[0])
    axis = as_axis(axis, ndim) % ndim
    _require_same_shapes(shapes, axis)
    arrays = _in_one_layout(arrays)
    if ndim == 2:
        return _joined(arrays, (axis - 2,))
    kinds = zip(*map(kinds_of, arrays), strict=True)
    is_own = [i == axis or any(n is not None for n in sizes) for i, sizes in enumerate(kinds)]
    for i, A in enumerate(arrays):
        batch = A.shape[:-2]
        owned = tuple(size if own else None for size, own in zip(batch, is_own, strict=True))
        arrays[i] = with_kinds(A, batch, owned)
    return _joined(arrays, (sum(is_own[:axis]) if axis < ndim - 2 else axis - ndim,))


@operation
def block_diag(arrays: Iterable[SparseArray]) -> SparseArray:
    """The matrices along the diagonal of a larger one. Batch axes broadcast.

    The result has the layout that ``concat`` would give it.
    """
    arrays, shapes = _listed(arrays, "block_diag")
    arrays = _in_one_layout(arrays)
    return _joined(align_batches(*arrays) if max(map(len, shapes)) > 2 else arrays, (-2, -1))


def _listed(arrays: Iterable[SparseArray], function: str) -> tuple[list[SparseArray], list[Shape]]:
    """The checked arrays, and their shapes."""
    arrays = list(arrays)
    if not arrays:
        raise ValueError(f"arrays is empty, but {function} needs at least one")
    for i, A in enumerate(arrays):
        require_sparse(A, f"arrays[{i}]")
    return arrays, [A.shape for A in arrays]


def _require_same_shapes(shapes: list[Shape], but_along: int | None) -> None:
    first = shapes[0]
    axis = len(first) if but_along is None else but_along
    for i, shape in enumerate(shapes[1:], 1):
        if (
            len(shape) != len(first)
            or shape[:axis] != first[:axis]
            or shape[axis + 1 :] != first[axis + 1 :]
        ):
            rule = "" if but_along is None else f", and only axis {but_along} may differ"
            raise ValueError(f"arrays[{i}] has shape {shape}, but the first has {first}{rule}")


def _in_one_layout(arrays: list[SparseArray]) -> list[SparseArray]:
    form = arrays[0]._pattern.form
    height, width = form.blocksize
    if form.block and any(A.shape[-2] % height or A.shape[-1] % width for A in arrays):
        form = form.unblocked
    wanted = form.layout, form.blocksize
    return [
        coalesce(A if (A.layout, A.blocksize) == wanted else asformat(A, *wanted)) for A in arrays
    ]


def _joined(arrays: list[SparseArray], axes: Shape) -> SparseArray:
    """Arrays whose batch axes are of the same kinds, joined along ``axes`` as ``join`` has them."""
    values = unify(*[A._values for A in arrays])
    patterns = [A._pattern for A in arrays]
    first, parts = patterns[0].form, [(*P.form.own, *P.shape) for P in patterns]
    sizes = list(parts[0])
    for axis in axes:
        sizes[axis] = sum([part[axis] for part in parts])
    own = iter(sizes)
    batch = tuple([None if size is None else next(own) for size in first.batch])
    form = Form(first.layout, (sizes[-2], sizes[-1]), first.blocksize, batch).checked()
    pattern, index_map = join(patterns, form, axes)
    joined = namespace(values[0]).concat(values, axis=-len(pattern.entry_shape))
    return SparseArray(pattern, joined if index_map is None else take(index_map, joined))
