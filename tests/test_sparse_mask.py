"""``sparse_mask`` of every layout against every other, with two derivatives."""

import itertools

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import spcore as sp
from tests.native_cases import trainable
from tests.table import Case, Maker, dense, positions, stored

BLOCKS = [(1, 1), (2, 3), (3, 2), (6, 1)]
FORMS = [
    *itertools.product(["coo", "csr", "csc"], BLOCKS[:1]),
    *itertools.product(["bsr", "bsc"], BLOCKS),
]


def array(form, order="sorted", *, density=0.35, **traits):
    layout, blocksize = form
    return Maker(Case(layout, order=order, **traits)).sparse(blocksize=blocksize, density=density)


def half(form, rows):
    """Entries in these rows alone."""
    x = np.zeros((12, 18))
    x[rows] = dense(array(form))[rows]
    return sp.asarray(x, form[0], blocksize=form[1])


def with_zeros(A):
    A.values.flat[::2] = 0
    return A


def pairs(left, right):
    yield "partial overlap", array(left), array(right, "unsorted", density=0.5)
    yield "no overlap", half(left, slice(6)), half(right, slice(6, None))
    yield "duplicates in x", array(left, "duplicated"), array(right)
    yield "duplicates in the mask", array(left, "unsorted"), array(right, "duplicated")
    yield "stored zeros", with_zeros(array(left)), with_zeros(array(right, "unsorted"))
    yield "empty x", array(left, size="no entries", density=0), array(right)
    yield "empty mask", array(left), array(right, size="no entries", density=0)
    yield "batches", array(left, batch="ragged"), array(right, batch="shared")


def assert_derivatives(result, values, expected):
    """Half the sum of squares has a gradient that is the linear map ``expected`` of the values."""
    (first,) = torch.autograd.grad(result.values.square().sum() / 2, values, create_graph=True)
    assert_close(first.detach(), expected(values.detach().numpy()))
    direction = np.random.default_rng(0).standard_normal(values.shape)
    (second,) = torch.autograd.grad(first, values, torch.from_numpy(direction))
    assert_close(second, expected(direction))


def assert_on_the_mask(result, mask, expected):
    assert (result.layout, result.blocksize) == (mask.layout, mask.blocksize)
    result = result.with_values(result.values.detach().numpy())
    assert result.values.size == np.broadcast_to(stored(mask), result.shape).sum()
    np.testing.assert_array_equal(stored(result), np.broadcast_to(stored(mask), result.shape))
    np.testing.assert_allclose(dense(result), expected, rtol=1e-13)


@pytest.mark.parametrize("left", FORMS, ids=str)
def test_sparse(left):
    for right in FORMS:
        for name, x, mask in pairs(left, right):

            def pulled_back(values, x=x, mask=mask):
                kept = dense(x.with_values(values)) * stored(mask)
                return torch.from_numpy(kept.ravel()[positions(x)])

            tracked = trainable(x)
            try:
                result = sp.sparse_mask(tracked, mask)
                assert_on_the_mask(result, mask, dense(x) * stored(mask))
                assert_derivatives(result, tracked.values, pulled_back)
            except Exception as error:
                error.add_note(f"with {name} and a mask in {right}")
                raise


@pytest.mark.parametrize("form", FORMS, ids=str)
def test_dense(form):
    for _, _, mask in pairs(form, form):
        x = torch.from_numpy(Maker(Case()).dense(*mask.shape)).requires_grad_()
        tracked, keep = trainable(mask), stored(mask)
        result = sp.sparse_mask(x, tracked)
        assert_on_the_mask(result, mask, x.detach().numpy() * keep)
        assert (result.pattern is mask.pattern) == (not mask.pattern.has_duplicates)
        assert not sp.sparse_mask(x.detach(), tracked).values.requires_grad
        assert_derivatives(result, x, lambda values, keep=keep: torch.from_numpy(values * keep))
