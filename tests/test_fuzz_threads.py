"""The fuzzer's steps on an array's first use, beside other threads and under Ctrl-C."""

import copy
import itertools
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import spcore as sp
from tests.test_fuzz import (  # noqa: F401
    DTYPES,
    SEEDS,
    STEPS,
    check,
    check_sparse,
    matrix,
    pick,
    pytestmark,
    rng,
)

THREADS = 4


def square(draw, most):
    size = pick(draw, 8, int(draw.integers(1, most)))
    return matrix(draw, (size, size), pick(draw, *DTYPES))


@pytest.fixture
def restless():
    """Threads take turns as often as the interpreter can."""
    before = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    yield
    sys.setswitchinterval(before)


def test_the_first_analysis_stays(monkeypatch):
    """Here the second thread's whole call falls inside the first one's."""
    storage, inner = sp.eye(3).pattern.storage, []
    compress = storage.backend.compress

    def overtaken(*arguments):
        monkeypatch.undo()
        inner.append(storage.by_minor)
        return compress(*arguments)

    monkeypatch.setattr(storage.backend, "compress", overtaken)
    assert storage.by_minor is inner[0]


@pytest.mark.parametrize("seed", SEEDS[::3])
def test_threads_share_a_first_use(rng, seed, restless):  # noqa: F811
    A, D = square(rng, 300)
    B, E = matrix(rng, D.shape, D.dtype)
    step, start = STEPS[seed // 3 % len(STEPS)], threading.Barrier(THREADS)

    def work(draw):
        start.wait()
        check_sparse(*step(draw, A, D) or (A, D))
        return A + B, A * B.T, A @ B

    with ThreadPoolExecutor(THREADS) as pool:
        results = list(pool.map(work, [copy.deepcopy(rng) for _ in range(THREADS)]))
    expected = D + E, D * E.T, D.astype(complex) @ E
    for result in results:
        for pair in zip(result, expected, strict=True):
            check(*pair)


def interrupt_at(moment):
    """A profile function that raises where a signal could: as a Python function of ours starts."""
    calls = itertools.count()

    def profile(frame, event, _):
        is_ours = frame.f_globals.get("__name__", "").startswith("spcore")
        is_generator = "<genexpr>" in frame.f_code.co_name  # which is also entered to be closed
        if event == "call" and is_ours and not is_generator and next(calls) == moment:
            raise KeyboardInterrupt

    return profile


@pytest.mark.parametrize("seed", SEEDS[::3])
def test_an_interrupt_leaves_the_array_usable(rng, seed):  # noqa: F811
    A, D = square(rng, 60)
    step, moment = STEPS[seed // 3 % len(STEPS)], 0
    while True:
        sys.setprofile(interrupt_at(moment))
        try:
            result = step(copy.deepcopy(rng), A, D)
            break
        except KeyboardInterrupt:
            moment += int(rng.spawn(1)[0].integers(1, 8 + moment // 4))
        finally:
            sys.setprofile(None)
    check_sparse(*result or (A, D))
    check(A.T @ np.ones(len(D)), D.sum(0))
