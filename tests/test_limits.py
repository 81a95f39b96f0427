"""Work at the edge of memory, time and precision."""

import gc
import signal
import tracemalloc

import ml_dtypes
import numpy as np
import pytest

import spcore as sp

# The worst case: a million equal terms, whose rounding errors all lean the same way.
RELATIVE_ERROR = {"float16": 2e-3, ml_dtypes.bfloat16: 5e-3, "float32": 1e-3, "float64": 5e-12}


@pytest.mark.parametrize("layout", ["coo", "csr", "csc", "bsr", "bsc"])
def test_the_error_on_a_row_of_a_million_entries(layout):
    n = 10**6
    row = sp.csr([0, n], np.arange(n), np.full(n, 0.03), (1, n))
    row = row.asformat(layout, (1, 2) if "b" in layout else None)
    for dtype, bound in RELATIVE_ERROR.items():
        A, x = row.astype(dtype), np.full((n, 2), 0.7, dtype)
        total = n * float(A.values.flat[0])
        assert float(A.sum(1)[0]) == pytest.approx(total, rel=bound)
        for result in (A @ x, A @ x[:, 0]):
            assert float(result.flat[0]) == pytest.approx(total * float(x[0, 0]), rel=bound)


def test_work_that_cannot_fit_raises_and_leaves_the_array_usable():
    n = 10**17  # beyond any address space, whatever the system promises
    A = sp.coo([0, 5, n - 1], [n - 1, 3, 0], [1.0, 2, 3], (n, n))
    ones = np.broadcast_to(1.0, n)
    for work in (lambda: A.asformat("csr"), lambda: A @ ones, lambda: A.sum(0), A.diagonal):
        with pytest.raises(MemoryError):
            work()
    assert (A + A.T).sum() == 12
    assert (A @ A)[0, 0] == 3


def test_a_new_pattern_at_each_step_holds_memory_steady():
    rng = np.random.default_rng(0)
    fixed, x = sp.random((300, 300), density=0.02), np.ones(300)

    def held_after(steps):
        for _ in range(steps):
            A = sp.coo(*rng.integers(300, size=(2, 2000)), np.ones(2000), fixed.shape)
            sp.softmax(fixed + A).T @ ((fixed @ A) @ x)
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        before = held_after(5)
        assert held_after(50) - before < 50_000  # one step's arrays weigh more
    finally:
        tracemalloc.stop()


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
