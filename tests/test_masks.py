"""Each mask builder beside its dense formula."""

import tracemalloc

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import spcore as sp
from spcore import masks
from tests.table import dense

LENGTH = 24
QUERY, KEY = np.indices((LENGTH, LENGTH))
blocksizes = st.sampled_from([None, 1, 3, 4, 24])


def assert_is(mask, expected, blocksize):
    assert (mask.layout, mask.dtype) == ("bsr", bool)
    assert mask.blocksize == (blocksize or LENGTH,) * 2
    np.testing.assert_array_equal(dense(mask), expected)
    assert mask.values.any(axis=(1, 2)).all()


@given(st.integers(0, 30), st.integers(0, 30), blocksizes)
def test_sliding_window(before, after, blocksize):
    mask = masks.sliding_window(LENGTH, before, after, blocksize=blocksize)
    assert_is(mask, (-before <= KEY - QUERY) & (after >= KEY - QUERY), blocksize)


@given(blocksizes)
def test_causal(blocksize):
    assert_is(masks.causal(LENGTH, blocksize=blocksize), KEY <= QUERY, blocksize)


@given(st.lists(st.integers(0, LENGTH)), blocksizes)
def test_documents(cuts, blocksize):
    lengths = np.diff([0, *sorted(cuts), LENGTH])
    document = np.repeat(np.arange(len(lengths)), lengths)
    assert_is(
        masks.documents(lengths, blocksize=blocksize), document[QUERY] == document[KEY], blocksize
    )


@given(st.lists(st.integers(0, LENGTH - 1), max_size=5), blocksizes)
def test_global_tokens(tokens, blocksize):
    mask = masks.global_tokens(LENGTH, tokens, blocksize=blocksize)
    assert_is(mask, np.isin(QUERY, tokens) | np.isin(KEY, tokens), blocksize)


@pytest.mark.parametrize("given_as", [np.asarray, torch.as_tensor, sp.asarray])
@pytest.mark.parametrize("batch", [(), (2, 1)])
def test_from_blocks(batch, given_as):
    grid = np.random.default_rng(0).random((*batch, 4, 5)) < 0.4
    mask = masks.from_blocks(given_as(grid), (2, 3))
    np.testing.assert_array_equal(dense(mask), grid.repeat(2, -2).repeat(3, -1))
    assert mask.nnz == grid.sum()


def test_from_blocks_skips_the_stored_zeros_of_each_matrix():
    grid = sp.coo([0, 1], [1, 0], [[True, False], [False, True]], (2, 2, 2))
    np.testing.assert_array_equal(
        dense(masks.from_blocks(grid, 2)), dense(grid).repeat(2, 1).repeat(2, 2)
    )


def test_masks_combine():
    window, few = (
        masks.sliding_window(LENGTH, 5, blocksize=4),
        masks.global_tokens(LENGTH, [1], blocksize=4),
    )
    np.testing.assert_array_equal(dense(window + few), dense(window) | dense(few))
    np.testing.assert_array_equal(dense(window * few), dense(window) & dense(few))
    assert (window + few).blocksize == (window * few).blocksize == (4, 4)


def test_no_tokens():
    assert (
        masks.causal(0).shape
        == masks.documents([]).shape
        == masks.global_tokens(0, []).shape
        == (0, 0)
    )


@pytest.mark.parametrize(
    "build",
    [
        lambda: masks.sliding_window(2**16, 64),
        lambda: masks.documents([128] * 2**9),
        lambda: masks.global_tokens(2**16, [0]),
    ],
)
def test_memory_follows_the_stored_blocks(build):
    tracemalloc.start()
    try:
        assert 3 * build().nbytes > tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda: masks.causal(10, blocksize=4), ValueError, "does not divide"),
        (lambda: masks.causal(10, blocksize=0), ValueError, "blocksize"),
        (lambda: masks.causal(2.5), TypeError, "length is 2.5"),
        (lambda: masks.sliding_window(8, -1), ValueError, "before is -1"),
        (lambda: masks.documents([3, -1]), ValueError, "lengths has -1"),
        (lambda: masks.documents([[3]]), ValueError, "one dimension"),
        (lambda: masks.global_tokens(8, [8]), IndexError, "tokens has 8"),
        (lambda: masks.from_blocks(np.eye(2), (0, 2)), ValueError, "blocksize"),
    ],
)
def test_bad_input_is_named(build, error, message):
    with pytest.raises(error, match=message):
        build()
