"""Reductions and softmax along rows, and the extreme products of each row."""

import math
from typing import Any

import cupy
import numpy as np

from spcore._dense import Array
from spcore._gpu.elements import FLOATS
from spcore._gpu.launch import THREADS, Index, Kernel, bits_for
from spcore._gpu.operands import Batch, Grid
from spcore._gpu.structure import published
from spcore._pattern import Pattern, View, derived

_ORDERED = {"f4": "float", "f8": "double", "i8": "i64", "u8": "u64"}
_REDUCTIONS = ("sum", "max", "min")
_REDUCE_ROWS = Kernel("reductions.cu", "reduce_rows", _ORDERED.values())
_SOFTMAX = Kernel("reductions.cu", "softmax", (element.name for element in FLOATS.values()))
_EXTREME_PRODUCTS = Kernel("reductions.cu", "extreme_products", _ORDERED.values())
_LONG_ROW_BITS = 9
_STEPS_OF_A_SHORT_ROW = 32


def reduce(pattern: Pattern, values: Array, out: Array, *, how: str, axis: int | None) -> None:
    if values.dtype.kind == "c":
        reduce(pattern, values.real, out.real, how=how, axis=axis)
        reduce(pattern, values.imag, out.imag, how=how, axis=axis)
        return
    entry_axes = len(pattern.entry_shape)
    if axis == -2:
        pattern, out = pattern.T, out.swapaxes(-1, -2)
        values = values.swapaxes(-1, -2) if pattern.form.block else values
    if axis is not None:
        view, grid, full = pattern.row_view, Grid.of(pattern), pattern.shape[1]
    elif pattern.form.matrices == 1 and pattern.slots:
        # One matrix is too much for one block, and is a plain reduction of its values.
        total = getattr(cupy, how)(values, axis=tuple(range(-entry_axes, 0))).reshape(out.shape)
        has_absent = math.prod(pattern.entry_shape) < math.prod(pattern.shape)
        bound = {"max": cupy.maximum, "min": cupy.minimum}.get(how) if has_absent else None
        out[...] = total if bound is None else bound(total, 0)
        return
    else:
        area = math.prod(pattern.blocksize)
        values = values.reshape(*values.shape[:-entry_axes], pattern.slots, 1, area)
        view = _by_matrices(pattern)
        grid, entry_axes = Grid(pattern.form.matrices, 1, 1, 1, area), 3
        full = min(math.prod(pattern.shape), 2**63 - 1)

    batch = Batch(out.shape[:-2], pattern.batch)
    limits = (-np.inf, np.inf) if out.dtype.kind == "f" else _limits(out.dtype)
    step = _REDUCTIONS.index(how)
    start = out.dtype.type((0, *limits)[step])
    arguments = (*batch.values(values, entry_axes), *batch.dense(out), grid, step, start, full)
    variant = _ORDERED[out.dtype.str[1:]]
    _launch_teams(_REDUCE_ROWS, variant, view, grid.blocksize, batch.shared, *arguments)


def softmax(pattern: Pattern, values: Array, out: Array, *, logarithm: bool) -> None:
    entry_axes = len(pattern.entry_shape)
    batch = Batch(out.shape[:-entry_axes])
    arguments = (*batch.values(values, entry_axes), *batch.values(out, entry_axes), logarithm)
    variant = FLOATS[out.dtype].name
    _launch_teams(_SOFTMAX, variant, pattern.row_view, pattern.blocksize, batch.shared, *arguments)


def extreme_products(
    pattern: Pattern, values: Array, x: Array, out: Array, *, largest: bool, places: bool = False
) -> None:
    view, batch, cols = pattern.row_view, Batch(out.shape[:-2], pattern.batch), x.shape[-1]
    _EXTREME_PRODUCTS.launch(
        _ORDERED[x.dtype.str[1:]],
        pattern.form.matrices * pattern.shape[0] * cols,
        *(view.ptr, Index(view.idx), Index(view.perm)),
        *(*batch.values(values, len(pattern.entry_shape)), *batch.dense(x), *batch.dense(out)),
        *(Grid.of(pattern), cols, largest, places, batch.shared),
        layers=batch.shared,
    )


def extreme_places(pattern: Pattern, values: Array, x: Array, out: Array, *, largest: bool) -> None:
    extreme_products(pattern, values, x, out, largest=largest, places=True)


@derived
def _by_matrices(pattern: Pattern) -> View:
    """A view in which each matrix is one row."""
    return View(published(pattern.offsets), pattern.storage.minor)


def _limits(dtype: np.dtype) -> tuple[int, int]:
    return np.iinfo(dtype).min, np.iinfo(dtype).max


def _launch_teams(
    kernel: Kernel, variant: str, view: View, blocksize: tuple[int, int], batches: int, *args: Any
) -> None:
    """Give each short row as many lanes as suit the mean length, and each long row a block."""
    (height, width), rows = blocksize, len(view.ptr) - 1
    bits = bits_for(len(view.idx) * width // rows)
    longest = (_STEPS_OF_A_SHORT_ROW << bits) // width
    key = _launch_teams, longest
    if key not in view.plans:
        view.plans[key] = published(cupy.flatnonzero(cupy.diff(view.ptr) > longest))
    long_rows = view.plans[key]
    for team_bits, count, listed in (bits, rows, None), (_LONG_ROW_BITS, len(long_rows), long_rows):
        teams = team_bits, count, longest, height, width
        kernel.launch(
            variant,
            count * height << team_bits,
            *(teams, view.ptr, Index(listed), Index(view.perm), *args, batches),
            layers=batches,
            block=max(THREADS, 1 << team_bits),
        )
