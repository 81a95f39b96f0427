"""Patterns from untrusted input. Nothing reaches a kernel without passing here."""

from __future__ import annotations

from typing import Any

import numpy as np

from spcore._backends import Backend, backend_for
from spcore._dense import Array, as_dense, device_of, to_device, untracked
from spcore._pattern.form import LARGEST_INDEX, Form, as_sizes, index_dtype
from spcore._pattern.pattern import Pattern
from spcore._pattern.structure import from_sorted


def as_indices(obj: Any, name: str) -> Array:
    """``obj`` as an array of integers with at least one dimension."""
    if type(obj) is np.ndarray and obj.ndim and obj.dtype.kind in "iu":
        return obj
    indices = untracked(as_dense(obj, name))
    if indices.size and indices.dtype.kind not in "iu":
        raise TypeError(f"{name} has dtype {indices.dtype}, but must hold integers")
    if indices.ndim == 0:
        raise ValueError(f"{name} is a single number, but must be an array")
    return indices


def build_pattern(form: Form, device: str | None = None, **arrays: Any) -> Pattern:
    """Check and copy ``indptr`` and ``indices``, or ``row``, ``col`` and optional ``offsets``.

    The indices of a batch either have its axes in front or lie end to end. The pattern is built
    on ``device``, or else where the indices are.
    """
    form = form.checked()
    arrays = {name: as_indices(obj, name) for name, obj in arrays.items()}
    entries = arrays["indices" if form.compressed else "row"]
    if device_of(entries) == "meta":
        return Pattern.meta(form, entries.size, exact=True)
    if device is None or device == "meta":
        device = device_of(entries)
    arrays = {name: to_device(x, device) for name, x in arrays.items()}
    backend = backend_for(device)
    with backend.current():
        return (_compressed if form.compressed else _listed)(form, backend, **arrays)


def restore_pattern(fields: tuple[Any, ...], arrays: dict[str, Array]) -> Pattern:
    """The pattern that was pickled, which may have been damaged since."""
    layout, shape, blocksize, batch = fields
    batch = tuple(size if size is None else as_sizes([size], "batch")[0] for size in batch)
    form = Form(layout, as_sizes(shape, "shape"), as_sizes(blocksize, "blocksize"))
    names = {"indptr", "indices"} if form.compressed else {"row", "col", "offsets"}
    if set(arrays) != names:
        raise ValueError(f"a pickled {layout} pattern has the index arrays {list(arrays)}")
    return build_pattern(form.with_batch(batch), **arrays)


def nonzero_pattern(x: Array, layout: str | None, blocksize: Any) -> Pattern:
    """The blocks of the dense ``x`` that hold anything but zeros, with a pattern per matrix."""
    shape = tuple(x.shape)
    form = Form("csr", shape[-2:], batch=shape[:-2]).checked().converted(layout, blocksize)
    (rows, cols), (height, width) = form.grid, form.blocksize
    if device_of(x) == "meta":
        return Pattern.meta(form, form.matrices * rows * cols, exact=False)
    backend = backend_for(device_of(x))
    with backend.current():
        stored = untracked(x != 0)
        if form.blocksize != (1, 1):
            stored = stored.reshape(form.matrices * rows, height, cols * width).any(axis=1)
            stored = stored.reshape(form.matrices * rows * cols, width).any(axis=1)
        stored = stored.reshape(form.matrices, rows, cols)
        if form.by_columns:
            stored = stored.swapaxes(1, 2)
        majors, minors = form.major_first(rows, cols)
        places = backend.xp.flatnonzero(stored)
        major = places // max(minors, 1)
        minor = places - major * minors
        if form.matrices > 1:
            minor += major // max(majors, 1) * minors
        return from_sorted(form, major, minor)


def _compressed(form: Form, backend: Backend, indptr: Array, indices: Array) -> Pattern:
    major_axis, minor_axis = form.major_first(0, 1)
    expected = (*form.own, form.grid[major_axis] + 1)
    if indptr.shape != expected:
        raise ValueError(
            f"indptr has shape {indptr.shape}, but the array has {_count(form, major_axis)}, "
            f"so it must have shape {expected}"
        )
    ptr, offsets = _offsets(backend, indptr, "indptr"), None
    ends = ptr[..., -1]
    if indices.ndim > 1 and indices.shape[:-1] != form.own:
        raise ValueError(f"indices has shape {indices.shape}, but indptr has shape {expected}")
    # A float sum cannot wrap around, and is exact for as many entries as memory can hold.
    total = ends.sum(dtype="float64") if form.own else int(ends)
    if total != indices.size or (indices.ndim > 1 and (ends != indices.shape[-1]).any()):
        raise ValueError(f"indptr ends at {ends}, but indices has {indices.shape[-1]} entries")
    if form.own:
        offsets = backend.xp.zeros(form.matrices + 1, "int64")
        offsets[1:] = ends.cumsum()
        later = ptr.reshape(form.matrices, expected[-1])[:, 1:] + offsets[:-1, None]
        ptr = backend.xp.concatenate([offsets[:1], later.ravel()])
    idx = _folded(form, backend, indices, "indices", minor_axis, offsets)
    return Pattern.compressed(form, ptr, idx)


def _listed(
    form: Form, backend: Backend, row: Array, col: Array, offsets: Array | None = None
) -> Pattern:
    if row.shape != col.shape:
        raise ValueError(f"row has shape {row.shape}, but col has shape {col.shape}")
    if offsets is None:
        offsets = backend.xp.arange(form.matrices + 1) * row.shape[-1]
    else:
        offsets = _offsets(backend, offsets, "offsets")
    if offsets.shape != (form.matrices + 1,) or offsets[-1] != row.size:
        raise ValueError(f"offsets does not divide {row.size} entries among {form.own} matrices")
    return Pattern.listed(
        form,
        _folded(form, backend, row, "row", 0, offsets),
        _folded(form, backend, col, "col", 1, offsets),
    )


def _offsets(backend: Backend, source: Array, name: str) -> Array:
    """A copy of offsets that start at 0 and never decrease along the last axis."""
    ptr, bad = backend.adopt(source.ravel(), LARGEST_INDEX, np.dtype("int64"))
    if bad >= 0:
        raise ValueError(f"{_element(source, name, bad)}, but offsets lie in [0, nnz]")
    ptr = ptr.reshape(source.shape)
    wrong = ptr != 0
    wrong[..., 1:] = ptr[..., 1:] < ptr[..., :-1]
    if wrong.any():
        bad = int(wrong.argmax())
        rule = "never decrease" if bad % source.shape[-1] else "start at 0"
        raise ValueError(f"{_element(source, name, bad)}, but offsets must {rule}")
    return ptr


def _folded(
    form: Form, backend: Backend, source: Array, name: str, axis: int, offsets: Array | None
) -> Array:
    """A copy of coordinates along ``axis``, checked and moved to each matrix's place."""
    size, dtype = form.grid[axis], index_dtype(*form.extent, source.size)
    indices, bad = backend.adopt(source.ravel(), size, dtype)
    if bad >= 0:
        raise ValueError(f"{_element(source, name, bad)}, but the array has {_count(form, axis)}")
    if form.matrices > 1:
        indices += backend.expand(offsets, dtype) * size
    return indices


def _element(source: Array, name: str, flat: int) -> str:
    place = np.unravel_index(flat, source.shape)
    return f"{name}[{', '.join(map(str, place))}] is {source[place]}"


def _count(form: Form, axis: int) -> str:
    return f"{form.grid[axis]} {'block ' if form.block else ''}{('rows', 'columns')[axis]}"
