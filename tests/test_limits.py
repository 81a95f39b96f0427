"""Work at the edge of memory, time and precision."""

import gc
import os
import signal
import threading
import tracemalloc

import ml_dtypes
import numpy as np
import pytest
import scipy.sparse.linalg
import scipy.special
import torch

import spcore as sp
from tests.table import LAYOUTS
from tests.test_threads import output

MILLION = 10**6
# The table in docs/limits.md: products and sums, softmax, and sparse @ sparse.
RELATIVE_ERROR = {
    "float16": (2e-3, 1e-3, 2e-2),
    ml_dtypes.bfloat16: (5e-3, 5e-3, 2e-2),
    "float32": (1e-3, 1e-5, 2e-2),
    "float64": (5e-12, 1e-13, 3e-11),
    "complex64": (1e-3, None, 2e-2),
    "complex128": (5e-12, None, 3e-11),
}


def long_row(layout, values):
    row = sp.csr([0, MILLION], np.arange(MILLION), values, (1, MILLION))
    return row.asformat(layout, (1, 2) if "b" in layout else None)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_error_on_a_row_of_a_million_entries(layout):
    """The worst case: equal terms, whose rounding errors all lean the same way."""
    row = long_row(layout, np.full(MILLION, 0.03))
    for dtype, (bound, _, sparse_bound) in RELATIVE_ERROR.items():
        phase = 1 + 0.3j if np.dtype(dtype).kind == "c" else 1
        A, x = (row * phase).astype(dtype), np.full((MILLION, 2), 0.7 * phase, dtype)
        total = MILLION * complex(A.values.flat[0])
        assert complex(A.sum(1)[0]) == pytest.approx(total, rel=bound)
        total *= complex(x[0, 0])
        for result in (A @ x, A @ x[:, 0], A @ x[:, 0]):
            assert complex(result.flat[0]) == pytest.approx(total, rel=bound)
        if layout == "csr":
            result = A @ A.with_values(x[:, 0]).T
            assert complex(result.values[0]) == pytest.approx(total, rel=sparse_bound)


@pytest.mark.parametrize("layout", ["coo", "csr", "csc", "bsr"])
def test_the_error_of_softmax_on_a_row_of_a_million_entries(layout):
    scores = np.full(MILLION, 0.7)
    scores[::1000] = np.random.default_rng(0).uniform(-1, 5, 1000)
    row = long_row(layout, scores)
    for dtype, (_, bound, _) in RELATIVE_ERROR.items():
        if bound is not None:
            A = row.astype(dtype)
            expected = scipy.special.softmax(A.values.astype(float))
            error = abs(sp.softmax(A).values.astype(float) - expected)
            assert np.all(
                error <= bound * expected + float(ml_dtypes.finfo(dtype).smallest_subnormal)
            )


def test_work_that_cannot_fit_raises_and_leaves_the_array_usable():
    n = 10**17  # beyond any address space, whatever the system promises
    A = sp.coo([0, 5, n - 1], [n - 1, 3, 0], [1.0, 2, 3], (n, n))
    ones = np.broadcast_to(1.0, n)
    for work in (lambda: A.asformat("csr"), lambda: A @ ones, lambda: A.sum(0), A.diagonal):
        with pytest.raises(MemoryError):
            work()
    assert (A + A.T).sum() == 12
    assert (A @ A)[0, 0] == 3


@pytest.mark.skipif("LD_PRELOAD" in os.environ, reason="a sanitizer needs its address space")
def test_a_huge_array_under_a_cap_on_memory_and_time(tmp_path):
    code = f"""
import resource, numpy as np, spcore as sp
def work(n):
    A = sp.coo([0, 5, n - 1, 5], [n - 1, 3, 0, 3], [1.0, 2, 3, 4], (n, n))
    for name in ("a.npz", "a.mtx"):
        sp.save(path := {str(tmp_path)!r} + "/" + name, (A + A.T).coalesce())
        assert list(sp.load(path).values) == [4, 6, 6, 4]
    return A
def pages(): return int(open("/proc/self/statm").read().split()[0])
work(10)
resource.setrlimit(resource.RLIMIT_AS, [pages() * resource.getpagesize() + 2**31] * 2)
resource.setrlimit(resource.RLIMIT_CPU, [20, 20])
A, n = work(10**12), 100_000
column = sp.coo(np.arange(n), np.zeros(n, int), np.ones(n), (n, 1))
try: column @ column.T
except MemoryError as error: assert "at least 10,000,000,000 entries" in str(error), error
for attempt in range(4):
    for too_much in (lambda: A.asformat("csr"), lambda: A.sum(0), lambda: column @ column.T):
        try: print(too_much())
        except MemoryError: pass
    before = pages() if attempt == 1 else attempt and before
leaked = pages() - before
print(A.sum(), (column.T @ column).sum(), leaked < 256)
"""
    assert output(code, OMP_NUM_THREADS="2") == "10.0 100000.0 True"


def test_factors_that_do_not_fit_are_not_called_singular(monkeypatch):
    def splu(matrix):
        raise RuntimeError("SUPERLU_MALLOC fails for buf in intCalloc() at line 173")

    monkeypatch.setattr(scipy.sparse.linalg, "splu", splu)
    with pytest.raises(MemoryError, match="do not fit"):
        sp.linalg.solve(sp.eye(2), np.ones(2))


def growth(step, warm, steps):
    """The bytes that Python and NumPy gain over ``steps`` calls, after ``warm`` others."""

    def held_after(count):
        for _ in range(count):
            step()
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        before = held_after(warm)
        return held_after(steps) - before
    finally:
        tracemalloc.stop()


def test_many_calls_hold_memory_steady():
    A, x = sp.random((20, 20), density=0.2), np.ones(20)
    assert growth(lambda: (A @ x, x @ A), 10, 5000) < 5000  # under a byte for each call


def test_a_training_loop_with_new_patterns_holds_memory_steady():
    fixed, weights = sp.random((300, 300), density=0.02), torch.ones(300, 8, requires_grad=True)
    optimizer = torch.optim.SGD([weights], 0.1)

    def step():
        row, col = torch.randint(300, (2, 2000))
        A = sp.coo(row, col, (weights[row] * weights[col]).sum(1), fixed.shape)
        hidden = sp.softmax(A + fixed) @ weights
        optimizer.zero_grad()
        sp.attention(hidden, hidden, weights, A).square().mean().backward()
        optimizer.step()

    assert growth(step, 10, 40) < 50_000  # one step's arrays weigh more


def test_a_new_pattern_at_each_step_holds_memory_steady():
    rng = np.random.default_rng(0)
    fixed, x = sp.random((300, 300), density=0.02), np.ones(300)

    def step():
        A = sp.coo(*rng.integers(300, size=(2, 2000)), np.ones(2000), fixed.shape)
        sp.softmax(fixed + A).T @ ((fixed @ A) @ x)

    assert growth(step, 5, 50) < 50_000  # one step's arrays weigh more


def test_ctrl_c_stops_a_long_solve():
    n = 200_000
    A = sp.diags([-1.0, 2.0, -1.0], [-1, 0, 1], shape=(n, n))
    previous = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_VIRTUAL, 0.1)
            sp.linalg.cg(A, np.ones(n), rtol=1e-14, maxiter=20_000)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)


def test_ctrl_c_does_not_wait_for_the_factors(monkeypatch):
    splu, interrupted, finished = scipy.sparse.linalg.splu, threading.Event(), threading.Event()

    def slow_splu(matrix):
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        interrupted.wait(60)
        finished.set()
        return splu(matrix)

    A, b = sp.diags([-1.0, 3.0, -1.0], [-1, 0, 1], shape=(10_000, 10_000)), np.ones(10_000)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(scipy.sparse.linalg, "splu", slow_splu)
        sp.linalg.solve(A, b)
    assert not finished.is_set()
    interrupted.set()
    np.testing.assert_allclose(A @ sp.linalg.solve(A, b), b)


def test_exit_after_ctrl_c_waits_for_superlu():
    code = """
import signal, threading, time, numpy as np, scipy.sparse.linalg as linalg, spcore as sp
def slow_splu(matrix, splu=linalg.splu):
    factors = splu(matrix)
    signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
    threading.main_thread().join()
    time.sleep(0.3)
    print("factored")
    return factors
linalg.splu = slow_splu
signal.signal(signal.SIGINT, signal.default_int_handler)
A = sp.diags([-1.0, 3.0, -1.0], [-1, 0, 1], shape=(10_000, 10_000))
try: sp.linalg.solve(A, np.ones(10_000))
except KeyboardInterrupt: print("interrupted")
"""
    assert output(code).split() == ["interrupted", "factored"]


def test_fork_and_exit_while_factors_are_kept():
    code = """
import os, sys, scipy.sparse
from spcore._solvers.lu import Factors
errors = []
sys.unraisablehook = errors.append
kept = Factors().of(0, scipy.sparse.eye_array(30_000, format="csc"))
if not os.fork(): os._exit(len(errors))
print(os.wait()[1])
"""
    assert output(code) == "0"
