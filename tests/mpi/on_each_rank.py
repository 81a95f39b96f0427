"""Checks that every rank of a job runs, each against the result of a single process."""

import os
import sys

import numpy as np
import pytest
from mpi4py import MPI

import spcore as sp
from spcore import mpi
from spcore._dense import to_device
from spcore._mpi import exchange
from tests.table import LAYOUTS, Case, Maker, assert_matches, dense, stored

COMM = MPI.COMM_WORLD
IS_LAST = COMM.rank == COMM.size - 1


def band(size):
    """Positive definite, with few rows that name another rank's columns."""
    return sp.asarray(4 * np.eye(size) - np.eye(size, k=3) - np.eye(size, k=-3))


def matrices(layout):
    blocksize = (2, 3) if layout in ("bsr", "bsc") else None
    make = Maker(Case(layout, np.dtype("complex128"), order="duplicated"))
    banded = band(300).asformat(layout, blocksize)
    yield banded.with_values(make.dense(*banded.values.shape))
    yield make.sparse()
    yield make.sparse((2, 3), density=1)  # fewer rows than ranks


def check_products(A, D, device="cpu"):
    def there(x):
        return to_device(x, device)

    def compare(result, expected):
        assert_matches(to_device(result, "cpu"), expected)

    make, rows, cols = Maker(Case()), D.local_rows, D.local_cols
    left, right = make.dense(A.shape[0], 3), make.dense(A.shape[1], 3)
    for key in (np.s_[:, 0], ...):
        compare(D @ there(right[key][cols]), (dense(A) @ right[key])[rows])
        compare(D.T @ there(left[key][rows]), (dense(A).T @ left[key])[cols])
    sampled = sp.sampled_addmm(D, there(left[rows]), there(right.T[:, cols]), beta=2)
    expected = left @ right.T * stored(A) + 2 * dense(A)
    assert_matches(sampled.local.to_device("cpu"), expected[rows])


def check_scatter_and_gather():
    root = COMM.size - 1
    for layout in LAYOUTS:
        for A in matrices(layout):
            D = mpi.scatter(A if IS_LAST else None, COMM, root)
            assert (D.shape, D.local.layout, D.local.blocksize) == (A.shape, layout, A.blocksize)
            check_products(A, D)
            whole = D.gather(root)
            assert (whole is not None) == IS_LAST
            if IS_LAST:
                assert_matches(whole, dense(A))


def check_balance():
    A = sp.asarray(np.tri(400))
    D = mpi.scatter(A, COMM)
    assert abs(D.local.nnz - A.nnz / COMM.size) < 2 * 400


def check_ranks_with_no_rows_and_shared_values():
    A = band(60)
    local = A[: 60 if IS_LAST else 0].copy()
    D = mpi.from_local_rows(local, COMM)
    check_products(A, D)
    local.values[...] *= 1.5
    D.values *= 2
    check_products(3 * A, D)
    check_products(-3 * A, D.with_values(-D.values))


def check_only_named_rows_travel_and_in_pieces():
    A = band(300)
    D = mpi.scatter(A, COMM)
    neighbours = (COMM.rank > 0) + (not IS_LAST)
    assert D._plan.overlaps
    assert [len(rows) for rows in D._plan.exchange.targets.values()] == [3] * neighbours
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(exchange, "LARGEST_MESSAGE", 20)
        check_products(A, mpi.scatter(A, COMM))


def check_infinities_stay_where_they_belong():
    A = band(300)
    x = np.ones(300)
    x[0] = np.inf
    D = mpi.scatter(A, COMM)
    for result in (D @ x[D.local_cols], D.T @ x[D.local_rows]):
        np.testing.assert_array_equal(result, (A @ x)[D.local_rows])


def check_indices_past_32_bits():
    size = 2**35
    local = sp.coo([0, 0], [COMM.rank, size - 1], [1.0, 2.0], (1, size))
    whole = mpi.from_local_rows(local, COMM).gather()
    if COMM.rank == 0:
        assert whole.shape == (COMM.size, size)
        assert list(whole.col[-2:]) == [COMM.size - 1, size - 1]


def check_cg(device="cpu"):
    A = band(90)
    D = mpi.scatter(A.to_device(device), COMM)
    b = Maker(Case()).dense(90, 2)
    expected = np.linalg.solve(dense(A), b)[D.local_rows]
    own = sp.eye(len(expected)).to_device(device) / 4
    spread = mpi.from_local_rows(sp.eye(90).to_device(device)[D.local_rows], COMM)
    for M in (None, own, lambda r: r / 4, spread):
        x = sp.linalg.cg(D, to_device(b[D.local_rows], device), rtol=1e-12, M=M)
        np.testing.assert_allclose(to_device(x, "cpu"), expected, atol=1e-10)
    with pytest.raises(np.linalg.LinAlgError, match="did not converge"):
        sp.linalg.cg(D, to_device(b[D.local_rows, 0], device), maxiter=1)


def check_bad_input_on_one_rank_raises_on_all():
    A = band(60)
    D = mpi.scatter(A, COMM)
    x = np.ones(D.local_cols.stop - D.local_cols.start)

    def last(bad, good):
        return bad if IS_LAST else good

    for call, error, message in [
        (lambda: D @ last(x[1:], x), ValueError, "x has shape"),
        (lambda: D.T @ last(None, x), TypeError, "x has dtype object"),
        (lambda: D.with_values(last(D.values[1:], D.values)), ValueError, "values has shape"),
        (lambda: D.sampled_addmm(last(x, x[:, None]), x[None]), ValueError, "mat1 has shape"),
        (lambda: D.gather(last(99, 0)), ValueError, "root is 99"),
        (lambda: mpi.scatter(None, COMM), TypeError, "must be a SparseArray"),
        (lambda: mpi.from_local_rows(last(sp.stack([A]), A), COMM), ValueError, "single matrix"),
        (lambda: sp.linalg.cg(D, last(x[1:], x)), ValueError, "b has"),
        (lambda: sp.linalg.cg(D, x, rtol=last(-1, 0.1)), ValueError, "rtol is -1"),
        (lambda: sp.linalg.cg(D, x, M=lambda r: last(r[1:], r)), ValueError, "M returned"),
    ]:
        with pytest.raises(error, match=message):
            call()
    for call in [
        lambda: D @ last(x.astype(complex), x),
        lambda: D @ last(x[:, None], x),
        lambda: last(D.T, D) @ x,
        lambda: mpi.from_local_rows(last(A[:, 1:], A), COMM),
        lambda: sp.linalg.cg(D, x, maxiter=last(50, 60)),
    ] * (COMM.size > 1):
        with pytest.raises(ValueError, match="the ranks must agree"):
            call()
    check_products(A, D)


def check_cores_are_shared():
    assert COMM.allreduce(sp.get_num_threads()) <= max(COMM.size, os.cpu_count())


def on_cuda():
    for A in matrices("csr"):
        check_products(A, mpi.scatter(A.to_device("cuda"), COMM), "cuda:0")
    check_cg("cuda:0")


if __name__ == "__main__":
    if sys.argv[1:] == ["cuda"]:
        on_cuda()
    else:
        check_scatter_and_gather()
        check_balance()
        check_ranks_with_no_rows_and_shared_values()
        check_only_named_rows_travel_and_in_pieces()
        check_infinities_stay_where_they_belong()
        check_indices_past_32_bits()
        check_cg()
        check_bad_input_on_one_rank_raises_on_all()
        check_cores_are_shared()
    print("done")
