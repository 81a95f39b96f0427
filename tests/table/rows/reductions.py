import numpy as np

import spcore as sp
from tests.table.cases import DTYPES, INEXACT, INTEGERS, REALS
from tests.table.checks import Check, row, stored
from tests.table.rows.arithmetic import one_of

ORDERED = (*REALS, *INTEGERS, np.dtype(bool))


def reduction(make, name, axis):
    keepdims = bool(make.rng.integers(2))
    return Check(
        (make.sparse(),),
        lambda A: getattr(A, name)(axis, keepdims=keepdims),
        lambda xp, A: getattr(xp, name)(A, axis=axis, keepdims=keepdims),
    )


def matrix_axes(make):
    return one_of(make, -1, -1, -2, -2, (-2, -1), None, (0, -1))


def batch_axes(make):
    """Some of the batch axes, or the rows of a single matrix."""
    axes = tuple(axis for axis in range(len(make.batch)) if make.rng.random() < 0.6)
    return axes or 0


@row(dtypes=DTYPES)
def sum(make):
    return reduction(make, "sum", matrix_axes(make))


@row(dtypes=INEXACT, takes_empty=False)
def mean(make):
    return reduction(make, "mean", one_of(make, matrix_axes, batch_axes)(make))


@row(dtypes=ORDERED, takes_empty=False)
def extreme(make):
    return reduction(make, one_of(make, "max", "min"), matrix_axes(make))


@row(dtypes=DTYPES)
def sum_over_batch(make):
    return reduction(make, "sum", batch_axes(make))


@row(dtypes=ORDERED, takes_empty=False)
def extreme_over_batch(make):
    return reduction(make, one_of(make, "max", "min"), batch_axes(make))


def normalised(make, call, logarithm):
    A, axis = make.sparse(), one_of(make, -1, -2)
    keep = stored(A)
    is_empty = ~keep.any(axis, keepdims=True)

    def formula(xp, A):
        weights = xp.exp(A) * xp.asarray(keep)
        total = xp.sum(weights, axis=axis, keepdims=True) + xp.asarray(is_empty)
        return (A - xp.log(total) if logarithm else weights / total) * xp.asarray(keep)

    return Check((A,), lambda A: call(A, axis), formula)


@row(dtypes=REALS)
def softmax(make):
    return normalised(make, sp.softmax, False)


@row(dtypes=REALS)
def log_softmax(make):
    return normalised(make, sp.log_softmax, True)


def with_features(make):
    batch = one_of(make, make.batch, (), (2, *(1 for _ in make.batch)))
    return make.sparse(), make.dense(*batch, make.cols, 5)


@row(dtypes=INEXACT)
def aggregate_mean(make):
    A, x = with_features(make)
    lengths = np.maximum(stored(A).sum(-1, keepdims=True), 1)
    return Check(
        (A, x),
        lambda A, x: sp.aggregate(A, x, "mean"),
        lambda xp, A, x: A @ x / xp.asarray(lengths),
    )


@row(dtypes=(*REALS, *INTEGERS[:3]), takes_empty=False)
def aggregate_extreme(make):
    (A, x), name = with_features(make), one_of(make, "max", "min")
    keep, loser = stored(A)[..., None], -9999 if name == "max" else 9999

    def formula(xp, A, x):
        products = xp.where(xp.asarray(keep), A[..., None] * x[..., None, :, :], loser)
        return getattr(xp, name)(products, axis=-2) * xp.asarray(keep.any(-2))

    return Check((A, x), lambda A, x: sp.aggregate(A, x, name), formula)
