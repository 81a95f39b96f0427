"""Recycled memory never belongs to two arrays, and there is a limit to what is kept."""

import tracemalloc

import numpy as np
import torch

import spcore as sp


def address(x):
    return x.ctypes.data


def test_a_result_is_not_overwritten_while_any_view_of_it_lives():
    A, x = sp.eye(1000), np.ones((1000, 64))
    row, tensor, buffer = (A @ x)[5], torch.from_numpy(A @ x), memoryview(A @ x)
    for _ in range(5):
        A @ (2 * x)
    assert (row == 1).all() and (tensor == 1).all() and (np.asarray(buffer) == 1).all()


def test_large_results_start_on_a_cache_line():
    results = [sp.eye(n) @ np.ones((n, 13)) for n in (100, 1001, 100_003)]
    assert [address(y) % 64 for y in results] == [0, 0, 0]


def test_at_most_256_megabytes_are_kept():
    A = sp.eye(2**16, dtype="float32")
    tracemalloc.start()
    try:
        results = [A @ np.broadcast_to(np.float32(1), (2**16, 200)) for _ in range(8)]
        del results
        assert tracemalloc.get_traced_memory()[0] < 2**28 + 2**20
    finally:
        tracemalloc.stop()
