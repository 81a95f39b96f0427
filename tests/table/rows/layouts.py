import spcore as sp
from tests.table.cases import LAYOUTS
from tests.table.checks import Check, row, stored


def unchanged(make, call):
    return Check((make.sparse(),), call, lambda xp, A: A)


def another_layout(make):
    return LAYOUTS[make.rng.integers(len(LAYOUTS))]


@row()
def to_dense(make):
    return unchanged(make, lambda A: A.to_dense())


@row()
def coalesce(make):
    return unchanged(make, lambda A: A.coalesce())


@row()
def asformat(make):
    layout = another_layout(make)
    return unchanged(make, lambda A: A.asformat(layout))


@row()
def reblock(make):
    layout = ("bsr", "bsc")[make.rng.integers(2)]
    return unchanged(make, lambda A: A.asformat(layout, (3, 2)))


@row()
def transpose(make):
    return Check((make.sparse(),), lambda A: A.mT, lambda xp, A: A.mT)


@row()
def conj(make):
    return Check((make.sparse(),), lambda A: A.conj(), lambda xp, A: A.conj())


@row()
def real_and_imag(make):
    is_imag = make.case.dtype.kind == "c" and make.rng.integers(2)
    part = (lambda A: A.imag) if is_imag else (lambda A: A.real)
    return Check((make.sparse(),), part, lambda xp, A: part(A))


@row(reads_values=True)
def asarray(make):
    x = make.dense(*make.batch, make.rows, make.cols)
    keep = make.rng.random(x.shape) < 0.3
    x[~keep] = 0
    layout = make.case.layout
    blocksize = (2, 3) if layout in ("bsr", "bsc") else None

    def call(x):
        return sp.asarray(x, layout, blocksize=blocksize)

    height, width = blocksize or (1, 1)
    blocks = (x != 0).reshape(*make.batch, make.rows // height, height, make.cols // width, width)
    mask = blocks.any(axis=(-3, -1)).repeat(height, axis=-2).repeat(width, axis=-1)
    return Check((x,), call, lambda xp, x: x * xp.asarray(mask))


@row()
def stack(make):
    other = make.sparse(layout=another_layout(make), blocksize=(3, 2))
    return Check(
        (make.sparse(), other),
        lambda A, B: sp.stack([A, B]),
        lambda xp, A, B: xp.stack([A, B]),
    )


def masked(x, mask):
    keep = stored(mask)
    return Check((x, mask), sp.sparse_mask, lambda xp, x, mask: x * xp.asarray(keep))


@row()
def sparse_mask_of_dense(make):
    return masked(make.dense(2, *(1 for _ in make.batch), make.rows, make.cols), make.sparse())


@row()
def sparse_mask_of_sparse(make):
    batch = make.case.batch if make.rng.integers(2) else "none"
    x = make.sparse(layout=another_layout(make), blocksize=(3, 2), batch=batch)
    return masked(x, make.sparse())
