import numpy as np

import spcore as sp
from tests.table.cases import INEXACT, Maker
from tests.table.checks import Check, dense, positions, row


class SquareMaker(Maker):
    """Its patterns are symmetric, and have the whole diagonal."""

    def _entries(self, majors, minors, count, grouped):
        places = super()._entries(majors, minors, count // 2, grouped)
        places = np.concatenate([places, places[::-1], np.tile(np.arange(majors), (2, 1))], axis=1)
        if self.case.order != "duplicated":
            places = np.unique(places, axis=1)
        if self.case.order != "sorted":
            places = self.rng.permutation(places, axis=1)
        return places[:, np.argsort(places[0], kind="stable") if grouped else ...]


def well_conditioned(make, hermitian=False):
    """A square array with the case's traits, whose entries are outweighed by its diagonal."""
    n = min(make.rows, make.cols)
    A = SquareMaker(make.case).sparse((n, n), blocksize=(2, 2))
    # Sixteenths, so that duplicates add up exactly even in half precision.
    target = np.round(2 * dense(make.dense(*A.shape))) / 16
    if hermitian:
        target = target + target.conj().mT
    target += 4 * np.eye(n)
    places = positions(A)
    values = np.round(2 * dense(A.values)) / 16
    # The first entry at each place makes up for its duplicates.
    distinct, first = np.unique(places, return_index=True)
    values.flat[first] += (target - dense(A.with_values(values))).flat[distinct]
    return A.with_values(values.astype(A.dtype))


def solved(call, A, b, part=lambda xp, A: A):
    def formula(xp, A, b):
        columns = b[:, None] if b.ndim == 1 else b
        batch = np.broadcast_shapes(A.shape[:-2], columns.shape[:-2])
        x = xp.linalg.inv(part(xp, A)) @ xp.broadcast_to(columns, (*batch, *columns.shape[-2:]))
        return x[..., 0] if b.ndim == 1 else x

    return Check((A, b), call, formula)


@row(dtypes=INEXACT)
def solve_lower(make):
    A = well_conditioned(make)
    b = make.dense(*make.batch, A.shape[-1], 5)
    return solved(sp.linalg.solve_triangular, A, b, lambda xp, A: xp.tril(A))


@row(dtypes=INEXACT)
def solve_unit_upper(make):
    def call(A, b):
        return sp.linalg.solve_triangular(A, b, lower=False, unit_diagonal=True)

    def part(xp, A):
        return xp.triu(A, k=1) + xp.eye(A.shape[-1], dtype=A.dtype)

    A = well_conditioned(make)
    return solved(call, A, make.dense(A.shape[-1]), part)


@row(dtypes=INEXACT)
def solve(make):
    A = well_conditioned(make)
    return solved(sp.linalg.solve, A, make.dense(2, *(1 for _ in make.batch), A.shape[-1], 2))


@row(dtypes=INEXACT)
def cg(make):
    A = well_conditioned(make, hermitian=True)
    rtol = 1e-15 if A.dtype in (np.float64, np.complex128) else 1e-7
    return solved(lambda A, b: sp.linalg.cg(A, b, rtol=rtol), A, make.dense(A.shape[-1], 2))
