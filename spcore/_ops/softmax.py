"""Softmax over the stored entries of rows or columns."""

from __future__ import annotations

from spcore._array import SparseArray
from spcore._dense import kind_of, unify
from spcore._operation import operation
from spcore._ops.arguments import as_axis, require_sparse
from spcore._ops.layouts import merge
from spcore._pattern.algebra import is_hypersparse, occupied_rows
from spcore._primitives import reductions


@operation
def softmax(A: SparseArray, axis: int = -1) -> SparseArray:
    """The softmax of each row or column, with absent entries as minus infinity.

    Parameters
    ----------
    A : SparseArray
        Real. Every element of a stored block counts; make one minus infinity to leave it out.
    axis : int
        One of the last two axes.

    Returns
    -------
    SparseArray
        On the pattern of ``A``. A row that is all minus infinity gives zeros.
    """
    return _normalise(A, axis, logarithm=False)


@operation
def log_softmax(A: SparseArray, axis: int = -1) -> SparseArray:
    """The logarithm of ``softmax`` at the stored entries, with no underflow on the way.

    Parameters
    ----------
    A : SparseArray
        Real. An entry of minus infinity stays so, and gets no gradient.
    axis : int
        One of the last two axes.
    """
    return _normalise(A, axis, logarithm=True)


def _normalise(A: SparseArray, axis: int, *, logarithm: bool) -> SparseArray:
    require_sparse(A, "A")
    from_end = as_axis(axis, A.ndim)
    if from_end < -2:
        raise ValueError(f"axis is {axis}, but must be one of the last two of {A.ndim} axes")
    kind = kind_of(A.values)
    if kind == "c":
        raise TypeError(f"A has dtype {A.dtype}, but softmax needs real numbers")
    A = merge(A)
    rows = A.mT if from_end == -2 else A
    pattern, (values,) = rows.pattern, unify(rows.values, scalars=() if kind == "f" else (1.0,))
    if pattern.device != "meta" and is_hypersparse(pattern):
        pattern = occupied_rows(pattern)
    values = reductions.softmax(pattern, values, logarithm=logarithm)
    return A.with_values(values.mT if from_end == -2 and pattern.form.block else values)
