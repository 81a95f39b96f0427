"""Sizes past the limits of 32 bits and of a grid's second axis."""

import cupy
import numpy as np
import pytest

import spcore as sp
from tests.cuda.cuda_cases import needs_gpu
from tests.cuda.test_strategies import check_batches


@pytest.mark.parametrize("block", [1, 2, 16])
def test_rows_of_x_past_element_2_to_the_31(block):
    cols, width = 2**24 + block, 128
    x = cupy.zeros((cols, width), "float16")  # On the host, untouched zeros take no memory.
    x[-block:] = 2
    values = cupy.ones((1, block, block), "float16")
    A = sp.bsr(cupy.arange(2), cupy.asarray([cols // block - 1]), values, (block, cols))
    assert ((A @ x).get() == 2 * block).all()
    assert (sp.sampled_addmm(A, x[-block:], x.T, beta=0).values.get() == 4 * width).all()


@needs_gpu
def test_a_result_of_more_than_2_to_the_31_elements():
    rows, width = 2**24 + 5, 128
    values = (cupy.arange(rows) % 7).astype("float16")
    A = sp.csr(cupy.arange(rows + 1), cupy.zeros(rows, "int32"), values, (rows, 1))
    result = A @ cupy.ones((1, width), "float16")
    assert all(bool((result[:, col] == values).all()) for col in (0, width - 1))


@needs_gpu
def test_more_than_2_to_the_31_entries():
    if cupy.cuda.Device().mem_info[0] < 70 << 30:
        pytest.skip("needs 70 GiB")
    rows, length = 2**20 + 1, 2**11
    indices, ones = cupy.zeros(rows * length, "int8"), cupy.ones(rows * length, "float16")
    A = sp.csr(cupy.arange(rows + 1) * length, indices, ones, (rows, 1))
    assert bool((A @ ones[:1] == length).all())
    del A, indices, ones
    cupy.get_default_memory_pool().free_all_blocks()


@needs_gpu
def test_more_than_65535_batches():
    check_batches(np.random.default_rng(0), 70_001)
