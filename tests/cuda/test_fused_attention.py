"""Every variant of the attention kernel, forward and backward, beside the CPU's in float64."""

import cupy
import ml_dtypes
import numpy as np
import pytest

import spcore as sp
from spcore._primitives.attention import attend, attend_backward, fuses, split_gradients
from tests.cuda.cuda_cases import BFLOAT16

FLOAT16, FLOAT32 = np.dtype("float16"), np.dtype("float32")


def step(mask, q, k, v, grad, causal):
    options, pattern = {"scale": q.shape[-1] ** -0.5, "causal": causal}, mask.pattern
    assert fuses(pattern, q, v)
    result = attend(pattern, q, k, v, mask.values, **options)
    to_mask = mask.dtype != bool
    joined = attend_backward(
        pattern, q, k, v, mask.values, result, grad, to_mask=to_mask, **options
    )
    return [result, *split_gradients(pattern, q, grad, to_mask, joined)][: 4 + to_mask]


def random_mask(rng, grid, blocksize, dtype):
    mask = sp.masks.from_blocks(grid, blocksize)
    shape = mask.values.shape
    if dtype is bool:
        # In turn: a whole block, one with a single hole, and one with many.
        values = rng.random(shape) < 0.5
        values[0::3], values[1::3], values[1::3, -1, -2] = True, True, False
    else:
        values = np.where(rng.random(shape) < 0.1, -np.inf, rng.standard_normal(shape))
    values[-1, 3] = False if dtype is bool else -np.inf
    return mask.with_values(values.astype(dtype))


def assert_like_cpu(mask, operands, causal):
    eps = float(ml_dtypes.finfo(operands[0].dtype).eps)
    found = step(mask.to_device("cuda"), *map(cupy.asarray, operands), causal)
    wide = mask if mask.dtype == bool else mask.astype(float)
    expected = step(wide, *(x.astype(float) for x in operands), causal)
    for ours, theirs in zip(found, expected, strict=True):
        tolerance = (2 if eps > 1e-6 else 16) * eps * np.abs(theirs).max(initial=1)
        np.testing.assert_allclose(ours.get().astype(float), theirs, rtol=0, atol=tolerance)


def random_operands(rng, mask, batch, features, dtype):
    queries, keys = mask.shape[-2:]
    shapes = (
        (queries, features[0]),
        (keys, features[0]),
        (keys, features[1]),
        (queries, features[1]),
    )
    return [rng.standard_normal((*batch, *shape)).astype(dtype) for shape in shapes]


GAPS = [[1, 0, 1, 1], [0, 0, 0, 0], [1, 0, 1, 0], [0, 0, 0, 1]]


@pytest.mark.parametrize(
    ("dtype", "features", "grid", "blocksize", "is_bool", "causal", "layout"),
    [
        (FLOAT16, (64, 64), [[1, 0], [1, 1]], (64, 64), True, True, "bsr"),
        (FLOAT16, (20, 9), GAPS, (17, 50), False, False, "bsc"),
        (FLOAT16, (128, 128), [[1, 1], [0, 1]], (32, 32), True, False, "bsr"),
        (BFLOAT16, (8, 8), [[1, 1]], (100, 40), False, True, "bsr"),
        (BFLOAT16, (70, 40), GAPS, (16, 20), True, True, "bsc"),
        (FLOAT32, (64, 64), [[1, 1, 1]], (16, 32), True, False, "bsr"),
        (FLOAT32, (13, 6), GAPS, (18, 16), False, True, "bsr"),
    ],
    ids=str,
)
def test_variants(dtype, features, grid, blocksize, is_bool, causal, layout):
    rng = np.random.default_rng(0)
    mask = random_mask(rng, grid, blocksize, bool if is_bool else dtype).asformat(layout)
    assert_like_cpu(mask, random_operands(rng, mask, (), features, dtype), causal)


@pytest.mark.parametrize("dtype", [bool, FLOAT16])
def test_a_pattern_for_each_matrix_with_values_and_keys_that_broadcast(dtype):
    rng = np.random.default_rng(0)
    mask = random_mask(rng, [[[1, 1], [0, 1]], [[0, 0], [1, 0]]], 16, dtype)
    mask = mask.with_values(np.stack([mask.values, mask.values[::-1]])[:, None])
    q, k, v, grad = random_operands(rng, mask, (2, 2, 2), (8, 8), FLOAT16)
    assert_like_cpu(mask, (q, k[0], v[:, :1], grad), False)


def test_the_lowest_finite_bias_hides_nothing():
    mask = sp.masks.from_blocks([[1, 1]], 16)
    mask = mask.with_values(np.full(mask.values.shape, np.finfo(FLOAT32).min))
    assert_like_cpu(
        mask, random_operands(np.random.default_rng(0), mask, (), (4, 4), FLOAT32), False
    )


@pytest.mark.parametrize("blocksize", [4, 16])
def test_grouped_heads_under_a_mask_of_whole_blocks(blocksize):
    rng = np.random.default_rng(0)
    mask = sp.masks.from_blocks([[1, 0], [1, 1]], blocksize)
    q, k, v, _ = random_operands(rng, mask, (4,), (8, 8), FLOAT32)
    on_gpu = mask.with_values(cupy.broadcast_to(cupy.ones((), bool), mask.values.shape))
    found = sp.attention(*map(cupy.asarray, (q, k[:2], v[:2])), on_gpu, is_causal=True)
    np.testing.assert_allclose(
        found.get(), sp.attention(q, k[:2], v[:2], mask, is_causal=True), atol=1e-5
    )
