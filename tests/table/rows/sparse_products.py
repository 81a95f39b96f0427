import numpy as np

import spcore as sp
from tests.table.cases import INEXACT
from tests.table.checks import Check, dense, row


def multiplied(A, B):
    return Check((A, B), sp.matmul, lambda xp, A, B: A @ B)


def whole(A):
    """Small whole values, whose duplicates add up exactly even in half precision."""
    values = A.values
    return A.with_values(np.round(2 * dense(values)).astype(A.dtype)) if A.dtype in INEXACT else A


@row()
def sparse_times_sparse(make):
    A, B = make.sparse(), make.sparse((make.cols, 8), blocksize=(3, 4))
    return multiplied(whole(A), B)


@row()
def sparse_times_other_layout(make):
    others = {"coo": "bsc", "csr": "csc", "csc": "coo", "bsr": "bsc", "bsc": "csr"}
    B = make.sparse(
        (make.cols, 10), layout=others[make.case.layout], blocksize=(2, 5), batch="none"
    )
    return multiplied(whole(make.sparse()), B)
