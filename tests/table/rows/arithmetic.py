import operator

import numpy as np

import spcore as sp
from tests.table.cases import DTYPES, INEXACT, INTEGERS, REALS
from tests.table.checks import Check, row, stored
from tests.table.rows.layouts import another_layout

NUMBERS = tuple(dtype for dtype in DTYPES if dtype.kind != "b")


def like_dense(function, *operands):
    return Check(operands, function, lambda xp, *operands: function(*operands))


def another(make):
    """An array that may differ from the case's in layout, block size and kind of batch."""
    batch = make.case.batch
    if batch != "mixed" or make.rng.integers(2):
        twin = {"shared": "ragged", "ragged": "shared"}.get(batch, "none")
        batch = (batch, twin)[make.rng.integers(2)]
    blocksize = ((2, 3), (3, 2))[make.rng.integers(2)]
    return make.sparse(layout=another_layout(make), blocksize=blocksize, batch=batch)


def one_of(make, *choices):
    return choices[make.rng.integers(len(choices))]


@row(dtypes=NUMBERS)
def with_numbers(make):
    functions = operator.neg, abs, lambda A: 3 * A, lambda A: A**2
    if make.case.dtype in INEXACT:
        functions += (lambda A: A / 4,)
    return like_dense(one_of(make, *functions), make.sparse())


@row(dtypes=INEXACT, breaks_graph=True)
def ufunc(make):
    return Check((make.sparse(),), np.sin, lambda xp, A: xp.sin(A))


@row(dtypes=NUMBERS)
def on_one_pattern(make):
    A, function = make.sparse(), one_of(make, sp.add, sp.subtract, sp.multiply)
    operands = A, A.with_values(make.dense(*A.values.shape))
    return Check(operands, function, lambda xp, A, B: getattr(xp, function.__name__)(A, B))


@row()
def add(make):
    return like_dense(operator.add, make.sparse(), another(make))


@row()
def multiply(make):
    return like_dense(operator.mul, make.sparse(), another(make))


@row(dtypes=INEXACT)
def divide(make):
    A = make.sparse()
    keep, B = stored(A), sp.asarray(2 + abs(make.dense(make.rows, make.cols, dtype="float32")))
    B = B.astype(A.dtype)
    return Check((A, B), operator.truediv, lambda xp, A, B: A / B * xp.asarray(keep))


@row(dtypes=(*REALS[:2], *INTEGERS), differentiable=False)
def compare(make):
    function = one_of(make, operator.lt, operator.ne, lambda A, B: A > 0.25)
    return like_dense(function, make.sparse(), another(make))


@row()
def times_dense(make):
    matrix = one_of(make, (make.rows, 1), (1, make.cols), (1, 1), (make.rows, make.cols))
    shape = one_of(make, (*make.batch, *matrix), (2, *(1 for _ in make.batch), *matrix), matrix[1:])
    return Check((make.dense(*shape), make.sparse()), sp.multiply, lambda xp, x, A: x * A)


@row(dtypes=NUMBERS)
def dense_minus_sparse(make):
    operands = make.dense(make.rows, make.cols), make.sparse()
    return Check(operands, sp.subtract, lambda xp, x, A: x - A)
