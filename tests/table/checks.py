"""What a row is, and how a result is compared with its formula."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import array_api_compat.numpy
import ml_dtypes
import numpy as np

import spcore as sp
from tests.table.cases import DTYPES, HALVES, INEXACT, Maker, cases

ROWS = []


@dataclass
class Check:
    """``call(*operands)``, made dense, must equal ``formula(xp, *operands made dense)``.

    ``xp`` is an array API namespace, so a formula serves NumPy and torch alike.
    """

    operands: tuple
    call: Callable
    formula: Callable


@dataclass
class Row:
    name: str
    build: Callable[[Maker], Check]
    dtypes: tuple = DTYPES
    differentiable: bool = True
    reads_values: bool = False  # whether the values decide the result's pattern
    breaks_graph: bool = False  # whether it is spelled in a way that Dynamo cannot follow
    takes_empty: bool = True  # whether it is defined with no rows or no columns

    def cases(self, layout, dtypes=DTYPES):
        every = cases(layout, tuple(dtype for dtype in dtypes if dtype in self.dtypes))
        return [c for c in every if self.takes_empty or c.size in ("plain", "no entries")]

    def __str__(self):
        return self.name


def row(**traits):
    """Add the decorated ``build(make) -> Check`` to the table."""
    return lambda build: ROWS.append(Row(build.__name__, build, **traits))


def positions(A):
    """For each of the values of a host array, its flat position in the dense array."""
    pattern, (rows, cols), (height, width) = A.pattern, A.shape[-2:], A.blocksize
    batch = A.shape[:-2]
    kinds = pattern.form.kinds(len(batch))
    own_last = sorted(range(len(batch)), key=lambda axis: kinds[axis] is not None)
    matrix = np.arange(math.prod(batch)).reshape(batch).transpose(own_last)
    matrix = matrix.reshape(*pattern.form.shared_shape(batch), pattern.form.matrices)
    matrix = np.repeat(matrix, np.diff(pattern.offsets), axis=-1)[..., None, None]
    row = A.row[:, None, None].astype(int) * height + np.arange(height)[:, None]
    col = A.col[:, None, None].astype(int) * width + np.arange(width)
    return ((matrix * rows + row) * cols + col).reshape(A.values.shape)


def widened(x):
    """Inexact numbers in double precision, so that a formula adds no error of its own."""
    return x.astype(np.result_type(x.dtype, "float64")) if x.dtype in INEXACT else x


def dense(x):
    """A NumPy or sparse array, widened and made dense with none of the library's kernels."""
    if not isinstance(x, sp.SparseArray):
        return widened(np.asarray(x))
    values = widened(x.values)
    result = np.zeros(math.prod(x.shape), values.dtype)
    np.add.at(result, positions(x), values)
    return result.reshape(x.shape)


def stored(A):
    """Where ``A`` stores an entry."""
    return dense(A.with_values(np.ones(A.values.shape, bool)))


def assert_matches(result, expected):
    """Compare every element, within a few roundings of the largest in the result's type."""
    assert result.shape == expected.shape
    tolerance = 0
    if result.dtype in INEXACT:
        largest = np.abs(expected[np.isfinite(expected)]).max(initial=1)
        roundings = 2 if result.dtype in HALVES else 16
        tolerance = roundings * float(ml_dtypes.finfo(result.dtype).eps) * largest
    np.testing.assert_allclose(dense(result), expected, rtol=0, atol=tolerance)


def check(row, case, there=lambda x: x, back=lambda x: x):
    """Run one cell. ``there`` takes each operand to a backend, and ``back`` brings the result."""
    cell = row.build(Maker(case))
    before = [dense(x) for x in cell.operands]
    with np.errstate(all="ignore"):
        expected = np.asarray(cell.formula(array_api_compat.numpy, *before))
    try:
        result = back(cell.call(*map(there, cell.operands)))
        assert_matches(result, expected)
        assert result.dtype == _narrowed(expected.dtype, case.dtype)
        for operand, unchanged in zip(cell.operands, before, strict=True):
            np.testing.assert_array_equal(dense(operand), unchanged)
    except Exception as error:
        error.add_note(f"in {row} on {case}")
        raise


def _narrowed(dtype, operands):
    """The type of a formula's result, had its operands not been widened."""
    if dtype not in INEXACT or operands not in INEXACT:
        return dtype
    real = ml_dtypes.finfo(operands).dtype
    return np.result_type(real, "complex64") if dtype.kind == "c" else real
