"""What stands between square brackets, read by NumPy's rules and checked."""

from __future__ import annotations

import operator
from typing import Any, NamedTuple

import numpy as np

from spcore._backends import backend_for
from spcore._dense import Array, Shape, as_dense, broadcast_shapes, device_of, to_device, untracked
from spcore._meta import refuse_to_read

_KINDS = "an index is a sparse mask, or integers, slices, ..., None and arrays of integers or bools"


class Key(NamedTuple):
    """An index with one pick for each axis of the array, and every place in [0, size).

    A pick is an integer, a range, or an int64 array. An array has one dimension and makes an axis
    of the result by itself, unless it is ``paired``. Then it has the result's rank.
    """

    picks: list[Any]
    axes: list[int | None]  # for each axis of the result, the one pick that makes it, or None
    shape: Shape
    paired: Shape = ()


def parse(key: Any, shape: Shape, device: str) -> Key:
    """``key`` for an array of ``shape``. Index arrays move to ``device``, or the host for meta."""
    shape = tuple(map(int, shape))  # in a torch graph, this fixes any symbolic size
    items = [
        item if item is None or item is ... or type(item) in (int, slice) else _item(item, device)
        for item in (key if isinstance(key, tuple) else (key,))
    ]
    missing, ellipses = len(shape), 0
    for item in items:
        if item is ...:
            ellipses += 1
        elif item is not None:
            missing -= 1 if type(item) in (int, slice) or item.dtype.kind != "b" else item.ndim
    if ellipses > 1:
        raise IndexError(f"an index can have one Ellipsis, but this has {ellipses}")
    if missing < 0:
        raise IndexError(f"the index has {len(shape) - missing} axes, but the shape is {shape}")
    if missing and not ellipses:
        items.append(...)

    picks: list[Any] = []
    axes: list[int | None] = []
    arrays: list[int] = []
    advanced: list[int] = []  # where integers and arrays stand among the items
    before = 0  # the axes of the result that precede the first of those
    for place, item in enumerate(items):
        axis = len(picks)
        if type(item) is slice:
            picks.append(_range(item, shape[axis]))
            axes.append(axis)
        elif item is ...:
            picks += map(range, shape[axis : axis + missing])
            axes += range(axis, axis + missing)
        elif item is None:
            axes.append(None)
        else:
            before = before if advanced else len(axes)
            advanced.append(place)
            if type(item) is int:
                _check_bounds(item, item, axis, shape)
                picks.append(item % shape[axis])
            else:
                with backend_for(device_of(item)).current():
                    picks += _places(item, axis, shape)
                arrays += range(axis, len(picks))
    sizes = tuple([1 if axis is None else len(picks[axis]) for axis in axes])
    if not arrays:
        return Key(picks, axes, sizes)
    adjacent = advanced[-1] - advanced[0] < len(advanced)
    return _with_arrays(Key(picks, axes, sizes), arrays, before if adjacent else 0)


def _item(item: Any, device: str) -> Any:
    """An integer, or an array with dimensions."""
    is_number = not hasattr(item, "shape") and hasattr(item, "__index__")
    if (is_number and type(item) is not bool) or isinstance(item, np.integer):
        return operator.index(item)
    try:
        index = untracked(as_dense(item, "index"))
    except TypeError:
        raise IndexError(f"{_KINDS}; not {type(item).__name__}") from None
    is_mask = index.dtype.kind == "b"
    if (index.dtype.kind not in "iub" and index.size) or (is_mask and not index.ndim):
        what = f"an array of {index.dtype}" if index.ndim else repr(item)
        raise IndexError(f"{_KINDS}; not {what}")
    if device == "meta" == device_of(index):
        if is_mask:
            refuse_to_read("a mask, which decides the shape")
        index = np.zeros(index.shape, np.int64)  # the worst case for memory
    return to_device(index, "cpu" if device == "meta" else device) if index.ndim else int(index)


def _range(item: slice, size: int) -> range:
    places = range(*item.indices(size))
    return places if len(places) > 1 else range(places[0], places[0] + 1) if places else range(0)


def _check_bounds(lowest: int, highest: int, axis: int, shape: Shape) -> None:
    if lowest < -shape[axis] or highest >= shape[axis]:
        bad = highest if highest >= shape[axis] else lowest
        raise IndexError(f"index {bad} is out of bounds for axis {axis} with size {shape[axis]}")


def _places(index: Array, axis: int, shape: Shape) -> list[Array]:
    """An array of checked places for each axis that ``index`` covers."""
    if index.dtype.kind == "b":
        covered = shape[axis : axis + index.ndim]
        if index.shape != covered:
            raise IndexError(
                f"the mask at axis {axis} has shape {index.shape}, but must have {covered}"
            )
        return [places.astype("int64", "C", copy=False) for places in index.nonzero()]
    # Checking a copy keeps another thread's writes to the index from reaching a kernel.
    places = index.astype("int64", "C")
    # As unsigned, a negative place is above every size.
    if places.size and int(places.view("uint64").max()) >= shape[axis]:
        lowest, highest = int(places.min()), int(places.max())
        if lowest < 0 and index.dtype.kind == "u":
            highest = lowest + 2**64
        _check_bounds(lowest, highest, axis, shape)
        places += (places < 0) * shape[axis]
    return [places]


def _with_arrays(key: Key, arrays: list[int], at: int) -> Key:
    """The key with the axes that its arrays broadcast to inserted ``at`` their place."""
    picks, axes, sizes, _ = key
    if len(arrays) == 1 and picks[arrays[0]].ndim == 1:
        shape = (*sizes[:at], len(picks[arrays[0]]), *sizes[at:])
        return Key(picks, [*axes[:at], arrays[0], *axes[at:]], shape)
    try:
        group = broadcast_shapes(*(picks[axis].shape for axis in arrays))
    except ValueError:
        listed = " and ".join(str(picks[axis].shape) for axis in arrays)
        raise IndexError(f"index arrays of shapes {listed} do not broadcast") from None
    shape = (*sizes[:at], *group, *sizes[at:])
    axes = axes[:at] + [None] * len(group) + axes[at:]
    varying = {}
    for axis in arrays:
        front = (1,) * (at + len(group) - picks[axis].ndim)
        picks[axis] = picks[axis].reshape(front + picks[axis].shape + (1,) * (len(sizes) - at))
        varying[axis] = [new for new, size in enumerate(picks[axis].shape) if size != 1]
    taken = [new for along in varying.values() for new in along]
    spare = [new for new in range(at, at + len(group)) if new not in taken]
    paired = []
    for axis, along in varying.items():
        if len(along) > 1 or (along and taken.count(along[0]) > 1):
            paired.append(axis)
        elif along or spare:
            axes[along[0] if along else spare.pop(0)] = axis
            picks[axis] = picks[axis].ravel()
        else:
            picks[axis] = picks[axis].item()
    return Key(picks, axes, shape, tuple(paired))
