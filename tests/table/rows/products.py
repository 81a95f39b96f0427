import spcore as sp
from tests.table.cases import INEXACT
from tests.table.checks import Check, row, stored


def product(*operands):
    return Check(operands, sp.matmul, lambda xp, a, b: a @ b)


def sampled(A, left, right, beta=1, alpha=1):
    mask = stored(A)

    def formula(xp, A, left, right):
        if alpha == 1 and beta in (0, 1):  # keeps bools as bools
            return (left @ right + A if beta else left @ right) * xp.asarray(mask)
        return (alpha * (left @ right) + beta * A) * xp.asarray(mask)

    def call(A, left, right):
        return sp.sampled_addmm(A, left, right, beta=beta, alpha=alpha)

    return Check((A, left, right), call, formula)


@row()
def sparse_times_dense(make):
    return product(make.sparse(), make.dense(*make.batch, make.cols, 11))


@row()
def sparse_times_broadcast_dense(make):
    return product(make.sparse(), make.dense(2, *(1 for _ in make.batch), make.cols, 3))


@row()
def sparse_times_vector(make):
    return product(make.sparse(), make.dense(make.cols))


@row()
def dense_times_sparse(make):
    return product(make.dense(*make.batch[1:], 9, make.rows), make.sparse())


@row()
def vector_times_sparse(make):
    return product(make.dense(make.rows), make.sparse())


@row()
def addmm(make):
    operands = make.dense(make.rows, 5), make.sparse(), make.dense(make.cols, 5)
    return Check(operands, sp.addmm, lambda xp, c, a, b: c + a @ b)


@row(dtypes=INEXACT)
def addmm_scaled(make):
    return Check(
        (make.dense(make.cols), make.dense(4, make.rows), make.sparse()),
        lambda c, a, b: sp.addmm(c, a, b, beta=-0.5, alpha=1.5),
        lambda xp, c, a, b: -0.5 * c + 1.5 * (a @ b),
    )


@row()
def sampled_addmm(make):
    return sampled(make.sparse(), make.dense(*make.batch, make.rows, 7), make.dense(7, make.cols))


@row(dtypes=INEXACT)
def sampled_addmm_scaled(make):
    left = make.dense(2, *(1 for _ in make.batch), make.rows, 3)
    right = make.dense(*make.batch, 3, make.cols)
    return sampled(make.sparse(blocksize=(3, 6)), left, right, beta=0.5, alpha=-2)


@row()
def sampled_product(make):
    left, right = make.dense(make.rows, 10), make.dense(10, make.cols)
    return sampled(make.sparse(blocksize=(4, 9)), left, right, beta=0)
