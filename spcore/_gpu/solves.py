"""Substitution, and the vector work of conjugate gradients. Both report to the host."""

import cupy
import numpy as np

from spcore._dense import Array
from spcore._gpu.elements import ELEMENTS
from spcore._gpu.launch import Index, Kernel, bits_for, ceil_div
from spcore._gpu.operands import Batch, Grid
from spcore._pattern import Pattern
from spcore._solvers import zero_pivot

_SUBSTITUTE = Kernel("solves.cu", "substitute", (ELEMENTS[np.dtype(code)].name for code in "fdFD"))
_SWEEP = Kernel("solves.cu", "sweep", ("float", "double"))
_DOTS, _DESCEND, _TURN = range(3)
_SWEEP_THREADS = 2**18  # enough to fill the largest GPUs
_LEAST_ROWS_PER_THREAD = 4


def substitute(
    pattern: Pattern, values: Array, b: Array, out: Array, *, lower: bool, unit_diagonal: bool
) -> None:
    view, batch, cols = pattern.row_view, Batch(out.shape[:-2], pattern.batch), out.shape[-1]
    rows = out.size // cols
    solved, counters = cupy.zeros(rows, "int32"), cupy.zeros(2, "uint64")
    _SUBSTITUTE.launch(
        ELEMENTS[out.dtype].name,
        32 * rows,
        *(view.ptr, Index(view.idx), Index(view.perm)),
        *(*batch.values(values, 1), *batch.dense(b), *batch.dense(out)),
        *(solved, counters[:1], counters[1:], Grid.of(pattern)),
        *(lower, unit_diagonal, cols, bits_for(cols), batch.shared),
    )
    if not unit_diagonal and (row := int(counters[1])):
        raise zero_pivot(row - 1)


def cg_dots(x: Array, y: Array) -> np.ndarray:
    return _sweep(_DOTS, x, y, None, None).sum(1).get()


def cg_descend(residual: Array, image: Array, alpha: np.ndarray) -> np.ndarray:
    return _sweep(_DESCEND, residual, image, None, cupy.asarray(alpha)).sum(1).get()


def cg_turn(
    x: Array, direction: Array, steepest: Array, alpha: np.ndarray, beta: np.ndarray
) -> None:
    _sweep(_TURN, x, direction, steepest, cupy.asarray(np.stack([alpha, beta])))


def _sweep(kind: int, first: Array, second: Array, third: Array, steps: Array) -> Array:
    matrices, rows, width = first.shape
    shares = min(ceil_div(_SWEEP_THREADS, matrices * width), rows // _LEAST_ROWS_PER_THREAD + 1)
    sums = None if kind == _TURN else cupy.empty((matrices, shares, width), "float64")
    arguments = kind, first, second, third, steps, sums, rows, width, shares, matrices
    _SWEEP.launch(ELEMENTS[first.dtype].name, shares * width, *arguments, layers=matrices)
    return sums
