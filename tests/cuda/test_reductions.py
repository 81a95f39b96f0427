"""Rows that are too long for a part of a warp, and patterns that are too large for a view."""

import cupy
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import spcore as sp
from tests.cuda.cuda_cases import random_array


@pytest.mark.parametrize("blocksize", [(1, 1), (2, 3)])
def test_long_rows_get_a_block(blocksize):
    lengths = [2, 0, 1500, *[1] * 250, 700]
    A, _ = random_array(np.random.default_rng(0), lengths, 4000, "float32", blocksize)
    host = A.to_device("cpu")
    for name in ("sum", "max", "min"):
        assert_array_equal(getattr(A, name)(1).get(), getattr(host, name)(1))
    for function in sp.softmax, sp.log_softmax:
        assert_allclose(function(A).values.get(), function(host).values, rtol=1e-5, atol=1e-6)


def test_nan_spreads_and_a_masked_row_gives_zeros():
    A = sp.asarray(cupy.asarray([[1, np.nan, 3], [-np.inf, -np.inf, 0]]))
    assert_array_equal(A.max(1).get(), [np.nan, 0])
    assert_array_equal(sp.softmax(A).values.get(), [np.nan] * 3 + [0] * 2)
    assert_array_equal(sp.aggregate(A, cupy.ones(3), "max").get(), [np.nan, -np.inf])


def test_coo_memory_follows_the_entries():
    n = 10**12
    A = sp.coo([n - 1, 5, 3], [7, 3, 5], [1.0, 2.0, 4.0], (n, n)).to_device("cuda")
    assert (A + A.T).values.get().tolist() == [6, 6, 1, 1]
    assert float(sp.softmax(A).sum()) == 3
