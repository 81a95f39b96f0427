"""``A[key]``, as NumPy means it."""

from __future__ import annotations

import math
import sys
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from spcore._array import SparseArray, unchecked
from spcore._backends import backend_for
from spcore._dense import Array, is_tensor, to_device, unify
from spcore._operation import operation, untraced
from spcore._ops.keys import Key, parse
from spcore._ops.layouts import (
    coalesce,
    follow,
    kinds_of,
    to_dense,
    unblocked,
    unshared,
    with_kinds,
)
from spcore._pattern import Form, IndexMap, Kinds, Pattern
from spcore._pattern.batches import places_of, rebatch, regroup
from spcore._pattern.selection import Choice, as_array, is_whole, lookup, select
from spcore._primitives.moves import take


class _Batch(NamedTuple):
    """Some of a pattern's matrices with the values that go with them, and their new axes."""

    pattern: Pattern
    values: Array
    matrices: Choice
    kinds: Kinds


def getitem(A: SparseArray, key: Any) -> Any:
    for item in key if isinstance(key, tuple) else (key,):
        if type(item) not in (int, slice) and _is_mask(item):
            return index_by_mask(A, key)
    return index(A, key)


def _is_mask(item: Any) -> bool:
    x = item.values if isinstance(item, SparseArray) else item
    torch: Any = sys.modules.get("torch")
    if isinstance(x, np.ndarray) and torch is not None and torch.compiler.is_dynamo_compiling():
        x = torch.from_numpy(x)  # Dynamo cannot read the dtype of an ndarray
    if is_tensor(x):
        return x.dtype is torch.bool
    return hasattr(x, "dtype") and x.dtype == np.bool_


@untraced
def index_by_mask(A: SparseArray, key: Any) -> Any:
    """A mask decides the result's shape, so it cannot be part of a graph."""
    if not isinstance(key, SparseArray):
        return index(A, key)
    if key.shape != A.shape:
        raise IndexError(f"the sparse mask has shape {key.shape}, but must have {A.shape}")
    return index(A, tuple(places_of(key.asformat("csr").eliminate_zeros().pattern)))


@operation
def index(A: SparseArray, key: Any) -> Any:
    shape = A.shape
    key = parse(key, shape, A.device)
    if key.axes[-2:] == [len(shape) - 2, len(shape) - 1]:
        return _submatrices(A, key)
    if len(shape) == 2 and len(key.shape) < 2 and (key.paired or not key.axes):
        row, col = map(_kept, key.picks)
        return _as_result(read(A._values, lookup(A._pattern, row, col, key.shape)))

    # Take the box around what is wanted, then give its entries their axes.
    picks, paired = list(map(_kept, key.picks)), {}
    for axis in key.paired:
        backend = _indices_backend(A)
        with backend.current():
            picks[axis], ranks = backend.xp.unique(picks[axis], return_inverse=True)
        paired[axis] = ranks.reshape(key.picks[axis].shape)
    box = _submatrices(A, Key(picks, list(range(len(shape))), tuple(map(len, picks))))
    if len(key.shape) < 2:
        if paired:
            box = with_axes(box, [None, *key.axes], (1, *key.shape), paired)
        return _as_result(to_dense(box).reshape(key.shape))
    return with_axes(box, key.axes, key.shape, paired)


def read(values: Array, maps: Iterable[Any]) -> Array:
    """``values`` sent through index maps in turn."""
    (values,) = unify(values)
    for index_map in maps:
        values = take(index_map, values)
    return values


def with_axes(
    A: SparseArray, axes: list[int | None], shape: tuple[int, ...], paired: dict[int, Array]
) -> SparseArray:
    """``A`` with its axes moved, dropped, added or paired, as ``regroup`` describes."""
    A = unshared(unblocked(A))
    form = Form(A.layout, (shape[-2], shape[-1]), batch=shape[:-2]).checked()
    return follow(A, regroup(A.pattern, form, axes, paired))


def _as_result(x: Array) -> Any:
    """NumPy gives a number for an array with no dimensions."""
    return x[()] if type(x) is np.ndarray else x


def _kept(pick: Any) -> Choice:
    """A pick that keeps its axis."""
    return range(pick, pick + 1) if type(pick) is int else pick


def _indices_backend(A: SparseArray) -> Any:
    return backend_for("cpu") if A.device == "meta" else A.pattern.backend


def _submatrices(A: SparseArray, key: Key) -> SparseArray:
    """The result of a key whose last two axes are made of rows and of columns."""
    is_single = len(key.picks) == len(key.axes) == 2
    batch = _Batch(A._pattern, A._values, range(1), ()) if is_single else _in_batch(A, key)
    picks = key.picks[-2:]
    if A.blocksize == (1, 1):
        return _selected(batch, *picks)
    backend = _indices_backend(A)
    with backend.current():
        covers = [
            _cover(backend.xp, A.pattern.slots, *axis)
            for axis in zip(picks, A.blocksize, strict=True)
        ]
    A = _selected(batch, *(blocks for blocks, _ in covers))
    picks = [places for _, places in covers]
    if all(map(is_whole, picks, A.pattern.shape)):
        return A
    A = unblocked(A)
    return _selected(
        _Batch(A.pattern, A.values, range(A.pattern.form.matrices), batch.kinds), *picks
    )


def _selected(batch: _Batch, rows: Choice, cols: Choice) -> SparseArray:
    """These block rows and block columns of each matrix."""
    pattern, values, matrices, kinds = batch
    height, width = pattern.blocksize
    form = Form(pattern.layout, (len(rows) * height, len(cols) * width), pattern.blocksize)
    if kinds:
        form = form.with_batch(kinds).checked()
    if form.shape == pattern.shape and all(
        map(is_whole, (matrices, rows, cols), (pattern.form.matrices, *pattern.form.grid))
    ):
        return SparseArray(pattern if form == pattern.form else rebatch(pattern, kinds), values)
    pattern, index_map = select(pattern, form, matrices, rows, cols)
    return coalesce(unchecked(pattern, take(index_map, *unify(values))))


def _cover(xp: Any, slots: int, pick: Choice, size: int) -> tuple[Choice, Choice]:
    """The blocks of ``size`` that hold a pick, and its places within them."""
    if size == 1 or (type(pick) is range and not pick):
        return pick, range(len(pick))
    if type(pick) is range and abs(pick.step) > size and len(pick) <= slots:
        pick = as_array(xp, pick)  # it skips blocks
    if type(pick) is not range:
        blocks, ranks = xp.unique(pick // size, return_inverse=True)
        return blocks, ranks * size + pick % size
    first, last = sorted((pick[0] // size, pick[-1] // size))
    start = first * size
    return range(first, last + 1), range(pick.start - start, pick.stop - start, pick.step)


def _in_batch(A: SparseArray, key: Key) -> _Batch:
    """Apply a key's picks on shared axes to the values, and find the matrices for the others."""
    batch, axes, shape, kinds = A.shape[:-2], key.axes[:-2], key.shape[:-2], kinds_of(A)
    owns_pairs = any(kinds[axis] is not None for axis in key.paired)
    if owns_pairs:
        kinds = tuple(batch[axis] if axis in key.paired else own for axis, own in enumerate(kinds))
        A = with_kinds(A, batch, kinds)
    own = [axis for axis, size in enumerate(kinds) if size is not None]
    shared = [axis for axis, size in enumerate(kinds) if size is None]
    new_kinds = tuple(
        size if axis in own or (axis is None and size != 1 and owns_pairs) else None
        for axis, size in zip(axes, shape, strict=True)
    )
    device = "cpu" if A.device == "meta" else A.device

    def numbers(among: list[int]) -> Choice:
        """The flat places along these axes, in the order of the result."""
        picks = [key.picks[axis] for axis in among]
        sizes = [batch[axis] for axis in among]
        if all(map(is_whole, picks, sizes)):
            return range(math.prod(sizes))
        if len(among) == 1 and type(picks[0]) in (int, range):
            return _kept(picks[0])
        flat = np.zeros((), np.int64)
        for axis, pick, size in zip(among, picks, sizes, strict=True):
            pick = as_array(np, pick) if type(pick) in (int, range) else to_device(pick, "cpu")
            if axis in axes:
                pick = pick.reshape([len(pick) if new == axis else 1 for new in key.axes])
            flat = flat * size + pick
        return to_device(np.ravel(flat), device)

    values, entry_shape = A.values, A.pattern.entry_shape
    target = (*(n for n, own in zip(shape, new_kinds, strict=True) if own is None), *entry_shape)
    picks = [key.picks[axis] for axis in shared]
    if all(type(pick) is int or (type(pick) is range and pick.step > 0) for pick in picks):
        values = values[
            tuple(x if type(x) is int else slice(x.start, x.stop, x.step) for x in picks)
        ]
        values = values.reshape(target)
    else:
        width = math.prod(entry_shape)
        places = None
        if A.device != "meta":
            with A.pattern.backend.current():
                places = as_array(A.pattern.backend.xp, numbers(shared))[: None if width else 0]
        index_map = IndexMap(tuple(values.shape), target, places, width=width or 1, repeats=True)
        values = read(values, [index_map])
    return _Batch(A.pattern, values, numbers(own), new_kinds)
