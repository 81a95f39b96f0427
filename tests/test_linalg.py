"""What the table cannot see of the solvers: errors, preconditioners, threads and interrupts."""

import _thread
import threading
import tracemalloc

import numpy as np
import pytest
import scipy.sparse
import scipy.sparse.linalg

import spcore as sp
from spcore._solvers.cg import iterate
from spcore.linalg import LinAlgError, cg, solve, solve_triangular
from tests.table import LAYOUTS

pytestmark = pytest.mark.kernels

SOLVERS = (solve_triangular, cg, solve)


def laplacian(n, shift=0.0, dtype="float64"):
    bands = [-1, 2 + shift, -1]
    return scipy.sparse.diags_array(bands, offsets=[-1, 0, 1], shape=(n, n), dtype=dtype).tocsr()


def normal(*shape, dtype="float64"):
    real, imaginary = np.random.default_rng(0).standard_normal((2, *shape))
    return (real + 1j * imaginary if "complex" in dtype else real).astype(dtype)


@pytest.mark.parametrize("solver", SOLVERS)
def test_bad_operands(solver):
    A = sp.asarray(np.eye(3))
    for error, message, arguments in [
        (TypeError, "A must be a SparseArray", (np.eye(3), np.ones(3))),
        (TypeError, "b must be dense", (A, A)),
        (ValueError, "must be square", (sp.asarray(np.ones((3, 2))), np.ones(3))),
        (ValueError, "A has 3 rows, but b has 4", (A, np.ones(4))),
        (ValueError, "single number", (A, 1.0)),
        (ValueError, "do not broadcast", (sp.stack([A, A]), np.ones((3, 3, 1)))),
        (ValueError, "cpu and meta", (A, sp.MetaArray((3,)))),
    ]:
        with pytest.raises(error, match=message):
            solver(*arguments)


@pytest.mark.parametrize("solver", SOLVERS)
def test_integers_give_floats(solver):
    x = solver(sp.asarray([[2, 0], [0, 4]]), [1, 1])
    assert x.dtype == np.float64
    np.testing.assert_allclose(x, [0.5, 0.25])


@pytest.mark.parametrize("solver", SOLVERS)
def test_one_pattern_of_its_own_serves_a_batch_of_strided_sides(solver):
    A, b = sp.stack([sp.asarray(np.diag([1.0, 2, 4]))]), normal(2, 3, 4).T[:, ::-1]
    np.testing.assert_allclose(solver(A, b), b / [[1], [2], [4]], atol=1e-12)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("lower", [True, False])
def test_a_zero_or_absent_pivot_names_its_row(layout, lower):
    absent = sp.asarray(1 - np.diag([0.0, 0, 1, 0]), layout)
    zero = sp.sparse_mask(absent, sp.asarray(np.ones((4, 4)), layout))
    for A in (absent, zero):
        for b in (np.ones(4), np.ones((4, 3))):
            with pytest.raises(LinAlgError, match="diagonal is zero in row 2"):
                solve_triangular(A, b, lower=lower)
    x = solve_triangular(absent, np.ones(4), lower=lower, unit_diagonal=True)
    assert x.tolist() == ([1, 0, 0, 0] if lower else [0, 0, 0, 1])


def test_entries_outside_the_triangle_are_not_read():
    A = sp.asarray([[2, np.nan], [1, 1]], "bsr", blocksize=2)
    assert solve_triangular(A, [2, 3]).tolist() == [1, 2]
    A = sp.asarray([[np.inf, 0], [1, np.nan]])
    assert solve_triangular(A, [2, 3], unit_diagonal=True).tolist() == [2, 1]


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64", "complex128"])
@pytest.mark.parametrize("lower", [True, False])
def test_substitution_at_every_width_and_thread_count(dtype, lower, set_threads):
    S = scipy.sparse.random_array((400, 400), density=0.1, dtype=dtype, rng=0)
    S = S + 20 * scipy.sparse.eye_array(400, dtype=dtype)
    S = (scipy.sparse.tril if lower else scipy.sparse.triu)(S, format="csr")
    A = sp.asarray(S)
    for width in (1, 2, 7, 8, 13, 23, 32, 75):
        b, results = normal(400, width, dtype=dtype), set()
        for threads in (1, 3):
            set_threads(threads)
            x = solve_triangular(A, b, lower=lower)
            results.add(x.tobytes())
        assert len(results) == 1
        np.testing.assert_allclose(S @ x, b, rtol=0, atol=50 * np.finfo(dtype).eps)


@pytest.mark.parametrize(
    ("matrix", "message"),
    [
        ([[1, 2], [2, 4]], "exactly singular"),
        ([[1, 2], [0, 0]], "no values on its pattern"),
        ([[0, 0], [0, 0]], "no values on its pattern"),
        ([[1, 0], [np.nan, 1]], "not finite"),
    ],
)
def test_solve_refuses(matrix, message):
    with pytest.raises(LinAlgError, match=message):
        solve(sp.asarray(matrix), np.ones(2))


def test_solve_pivots():
    assert solve(sp.asarray([[0, 2], [4, 0]]), [2, 2]).tolist() == [0.5, 1]


def test_solve_factors_once_for_a_batch_of_sides_and_its_gradient(monkeypatch):
    torch = pytest.importorskip("torch")
    calls, splu = [], scipy.sparse.linalg.splu
    monkeypatch.setattr(scipy.sparse.linalg, "splu", lambda S: calls.append(S) or splu(S))
    A = sp.asarray(laplacian(5))
    values = torch.tensor(A.values, requires_grad=True)
    solve(A.with_values(values), normal(3, 5, 2)).sum().backward()
    assert len(calls) == 1


@pytest.mark.parametrize(("dtype", "width"), [("float64", 1), ("float32", 3), ("complex128", 2)])
def test_cg_gives_the_same_bits_on_any_number_of_threads(dtype, width, set_threads):
    S, b = laplacian(40_001, 1, dtype), normal(40_001, width, dtype=dtype)
    A, results = sp.asarray(S), set()
    A @ b
    for threads in (1, 2, 5):
        set_threads(threads)
        x = cg(A, b)
        results.add(x.tobytes())
    assert len(results) == 1
    assert (np.linalg.norm(S @ x - b, axis=0) <= 1.1e-5 * np.linalg.norm(b, axis=0)).all()


@pytest.mark.parametrize(("dtype", "tiny"), [("float32", 1e-30), ("float64", 1e-300)])
def test_cg_solves_each_column_whatever_its_size(dtype, tiny):
    S, b = laplacian(30, 1, dtype), normal(30, 1, dtype=dtype)
    sizes = np.array([1, 0, tiny, 1 / tiny], dtype)
    x = cg(sp.asarray(S), b * sizes, rtol=1e-6)
    expected = np.linalg.solve(S.toarray(), b) * sizes
    assert (abs(x - expected) <= 1e-5 * sizes).all()


def test_cg_takes_the_largest_complex_numbers():
    b = np.array([3e38 + 3e38j], "complex64")
    np.testing.assert_array_equal(cg(sp.asarray(np.eye(1, dtype="float32")), b), b)


def test_cg_takes_any_kind_of_preconditioner():
    diagonal = np.logspace(0, 8, 200)
    root = scipy.sparse.diags_array(diagonal**0.5)
    S, b = root @ laplacian(200, 2) @ root, normal(200)
    A, inverse = sp.asarray(S), scipy.sparse.diags_array(1 / diagonal)
    with pytest.raises(LinAlgError, match=r"did not converge in 40 iterations.*rtol is 1e-10"):
        cg(A, b, rtol=1e-10, maxiter=40)
    for M in (
        sp.asarray(inverse, dtype="float32"),
        inverse,
        inverse.toarray(),
        scipy.sparse.linalg.aslinearoperator(inverse),
        lambda r: np.divide(r, diagonal, out=r),
    ):
        np.testing.assert_allclose(S @ cg(A, b, rtol=1e-10, maxiter=40, M=M), b, atol=1e-8)


def test_preconditioners_of_tensors_also_serve_the_gradient():
    torch = pytest.importorskip("torch")
    A = sp.asarray(laplacian(4, 1))
    operands = [torch.tensor(x, requires_grad=True) for x in (A.values, normal(4))]
    for precondition in (lambda B: B, lambda B: lambda r: torch.div(r, B.diagonal())):

        def solved(values, b, precondition=precondition):
            B = A.with_values(values)
            return cg(B, b, rtol=1e-13, M=precondition(B))

        assert torch.autograd.gradcheck(solved, operands, check_forward_ad=True)


def test_cg_refuses():
    A, b = sp.asarray(np.eye(2)), np.ones(2)
    for error, message, options in [
        (ValueError, "rtol is -1", {"rtol": -1}),
        (ValueError, "rtol is nan", {"rtol": np.nan}),
        (TypeError, "rtol must be a real number", {"rtol": "small"}),
        (ValueError, "maxiter is -1", {"maxiter": -1}),
        (TypeError, "maxiter is 1.5", {"maxiter": 1.5}),
        (ValueError, r"M has shape \(3, 3\)", {"M": np.eye(3)}),
        (ValueError, r"M has shape \(2, 2, 2\)", {"M": sp.stack([A, A])}),
        (ValueError, r"M returned shape \(1,\)", {"M": lambda r: r[:1]}),
        (TypeError, "M is complex", {"M": A.astype(complex)}),
        (LinAlgError, "broke down", {"M": lambda r: 0 * r}),
    ]:
        with pytest.raises(error, match=message):
            cg(A, b, **options)
    for matrix, side in [([[1, 0], [0, -1]], b), (np.zeros((2, 2)), b), (np.eye(2), [1, np.inf])]:
        with pytest.raises(LinAlgError, match="broke down"):
            cg(sp.asarray(matrix), side)


def test_cg_needs_four_vectors():
    A, b = sp.asarray(laplacian(100_000, 1)), normal(100_000)
    cg(A, b)
    tracemalloc.start()
    cg(A, b)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4.5 * b.nbytes


def test_an_interrupt_stops_cg():
    A, b = sp.asarray(laplacian(200_000)), normal(200_000)
    timer = threading.Timer(0.05, _thread.interrupt_main)
    with pytest.raises(KeyboardInterrupt):
        timer.start()
        cg(A, b, rtol=0, maxiter=50_000)
    timer.join()


def test_owners_of_rows_iterate_in_step():
    S, b, cuts = laplacian(50, 1), normal(50, 2), [0, 20, 20, 50]
    barrier, posted, x = threading.Barrier(3, timeout=60), [None] * 3, np.empty_like(b)

    class Owner:
        size = 50

        def __init__(self, rank):
            self.rank, self.rows = rank, slice(*cuts[rank : rank + 2])

        def gather(self, part):
            posted[self.rank] = part.copy()
            barrier.wait()
            parts = list(posted)
            barrier.wait()
            return parts

        def apply(self, x, out):
            out[...] = S[self.rows] @ np.concatenate(self.gather(x))

        def total(self, sums):
            return sum(self.gather(sums))

        def solve(self):
            options = {"rtol": 1e-12, "maxiter": None, "precondition": None}
            iterate(sp._cpu, self, b[self.rows], x[self.rows], **options)

    threads = [threading.Thread(target=Owner(rank).solve) for rank in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    np.testing.assert_allclose(S @ x, b, atol=1e-10)
