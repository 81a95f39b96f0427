import numpy as np

import spcore as sp
from tests.table.cases import LAYOUTS
from tests.table.checks import Check, dense, row, stored
from tests.table.rows.layouts import another_layout


def indexed(make, key):
    return Check((make.sparse(),), lambda A: A[key], lambda xp, A: A[key])


def places(make, size, count):
    """With repeats and negatives. A list is a constant to every backend."""
    return make.rng.integers(-size, size, count).tolist() if size else []


def kept(A, call, keep):
    return Check((A,), call, lambda xp, A: A * xp.asarray(keep))


@row()
def index_by_slices(make):
    keys = [np.s_[..., 2:8, 3:12], np.s_[..., 1::3, 2:-1], np.s_[..., 4:, ::2]]
    return indexed(make, keys[make.rng.integers(len(keys))])


@row(takes_empty=False)
def index_by_arrays(make):
    rows, cols = places(make, make.rows, 7), places(make, make.cols, 20)
    return indexed(make, (..., [[i] for i in rows], cols))


@row(takes_empty=False)
def index_by_pairs(make):
    rows, cols = places(make, make.rows, 15), places(make, make.cols, 15)
    return indexed(make, (..., rows * 2, cols * 2))


@row(takes_empty=False)
def index_by_integer(make):
    return indexed(make, (..., 5, slice(None)) if make.rng.integers(2) else (..., -2))


@row()
def index_batch(make):
    key = {0: (None,), 1: ([1, -1, 1, 0],), 3: ([0, 1, 1], slice(1, None), [2, 0, 2])}
    return indexed(make, key[len(make.batch)])


@row()
def diagonal(make):
    offset = int(make.rng.integers(-2, 3))
    return Check(
        (make.sparse(),), lambda A: A.diagonal(offset), lambda xp, A: A.diagonal(offset, -2, -1)
    )


@row()
def tril(make):
    k = int(make.rng.integers(-3, 4))
    return Check((make.sparse(),), lambda A: sp.tril(A, k), lambda xp, A: xp.tril(A, k=k))


@row()
def triu(make):
    k = int(make.rng.integers(-3, 4))
    return Check((make.sparse(),), lambda A: sp.triu(A, k), lambda xp, A: xp.triu(A, k=k))


@row(reads_values=True)
def topk(make):
    A, axis = make.sparse(), (None, -1, -2)[make.rng.integers(3)]
    k = 3 if axis else 20
    # Ranked in the array's own type, in which rounding makes ties.
    sizes = np.where(stored(A), abs(dense(A).astype(A.dtype)).astype(float), -1)
    lines = sizes if axis else sizes.reshape(*make.batch, make.rows * make.cols)
    ranks = np.argsort(-lines, axis or -1, kind="stable").argsort(axis or -1)
    return kept(A, lambda A: sp.topk(A, k, axis), ranks.reshape(sizes.shape) < k)


@row(reads_values=True)
def eliminate_zeros(make):
    A = make.sparse()
    A.values[make.rng.random(A.values.shape) < 0.6] = 0
    height, width = A.blocksize
    blocks = dense(A).reshape(*make.batch, make.rows // height, height, make.cols // width, width)
    keep = blocks.any(axis=(-3, -1)).repeat(height, axis=-2).repeat(width, axis=-1)
    return kept(A, lambda A: A.eliminate_zeros(), keep)


@row()
def concat(make):
    A = make.sparse()
    axis = int(make.rng.integers(-A.ndim, 0))
    shape = make.rows + 6 * (axis == -2), make.cols + 6 * (axis == -1)
    other = make.sparse(shape, layout=another_layout(make), blocksize=(3, 2))
    return Check(
        (A, other),
        lambda A, B: sp.concat([A, B, A], axis),
        lambda xp, A, B: xp.concat([A, B, A], axis=axis),
    )


@row()
def stack_along_any_axis(make):
    A, other = make.sparse(), make.sparse(layout=LAYOUTS[make.rng.integers(3)])
    axis = int(make.rng.integers(1, A.ndim + 1))
    return Check(
        (A, other),
        lambda A, B: sp.stack([A, B], axis),
        lambda xp, A, B: xp.stack([A, B], axis=axis),
    )


@row()
def block_diag(make):
    other = make.sparse((6, 6), layout=another_layout(make), blocksize=(3, 2), batch="none")

    def formula(xp, A, B):
        def zeros(*shape):
            return xp.zeros((*make.batch, *shape), dtype=A.dtype)

        top = xp.concat([A, zeros(make.rows, 6)], axis=-1)
        bottom = xp.concat([zeros(6, make.cols), xp.broadcast_to(B, (*make.batch, 6, 6))], axis=-1)
        return xp.concat([top, bottom], axis=-2)

    return Check((make.sparse(), other), lambda A, B: sp.block_diag([A, B]), formula)
