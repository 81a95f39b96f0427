"""What the table cannot see of reductions, softmax and aggregate."""

import functools

import numpy as np
import pytest
import scipy.special
import torch
from numpy.testing import assert_allclose, assert_array_equal

import spcore as sp
from tests.table import LAYOUTS, assert_matches, dense, stored

pytestmark = pytest.mark.kernels


@functools.cache
def skewed(layout, dtype="float32"):
    """Two heads of negative numbers, with full, empty and very long lines, for many tasks."""
    rng = np.random.default_rng(0)
    keep = rng.random((24, 9000)) < rng.random((24, 1)) ** 2
    keep[3], keep[8:10] = True, False
    A = sp.asarray(keep, layout, blocksize=(2, 3) if layout[0] == "b" else None)
    return A.with_values(rng.uniform(-9, -1, (2, *A.values.shape)).astype(dtype))


def on_any_threads(function):
    """The result, after checking that it has the same bits on one thread and on three."""
    before, results = sp.get_num_threads(), []
    try:
        for threads in (1, 3):
            sp.set_num_threads(threads)
            results.append(function())
    finally:
        sp.set_num_threads(before)
    assert_array_equal(*(getattr(result, "values", result) for result in results))
    return results[0]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("name", "dtype"), [("sum", "float64"), ("max", "float32"), ("max", "int64")]
)
def test_long_lines_reduce(layout, name, dtype, each_register_width):
    A = skewed(layout, dtype)
    expected = dense(A)
    for axis in (-1, -2, (-2, -1)):
        result = on_any_threads(functools.partial(getattr(A, name), axis))
        assert_allclose(result, getattr(expected, name)(axis), rtol=1e-13)


@pytest.mark.parametrize("layout", ["csr", "csc", "bsr"])
@pytest.mark.parametrize("axis", [-1, -2])
def test_long_lines_have_a_softmax(layout, axis, each_register_width):
    A = skewed(layout)
    keep = stored(A)
    expected = scipy.special.log_softmax(np.where(keep, dense(A), -1e9), axis)
    assert_matches(on_any_threads(lambda: sp.log_softmax(A, axis)), expected * keep)
    weights = on_any_threads(lambda: sp.softmax(A, axis))
    assert_allclose(dense(weights), np.exp(expected) * keep, rtol=2e-6)


@pytest.mark.parametrize("layout", ["csc", "bsr"])
def test_long_rows_aggregate(layout):
    A, x = skewed(layout)[0], np.random.default_rng(1).standard_normal((9000, 3), "float32")
    products = np.where(stored(A)[..., None], A.to_dense()[..., None] * x, np.inf).min(1)
    result = on_any_threads(lambda: sp.aggregate(A, x, "min"))
    assert_array_equal(result, np.nan_to_num(products, posinf=0))


@pytest.mark.parametrize("width", [1, 7, 32, 45, 300])
def test_wide_features_aggregate_with_the_gradient_at_the_winners(width):
    torch.manual_seed(0)
    w, x = torch.randn(5, 6, requires_grad=True), torch.randn(6, width, requires_grad=True)
    A = sp.asarray(np.ones((5, 6))).with_values(w.ravel())
    results = sp.aggregate(A, x, "max"), (w[..., None] * x).amax(1)
    torch.testing.assert_close(*results)
    torch.testing.assert_close(*(torch.autograd.grad(y.square().sum(), (w, x)) for y in results))


def test_two_derivatives_of_an_aggregate_repeat_when_all_rows_share_their_winners():
    torch.manual_seed(0)
    w, x = torch.randn(40_000, requires_grad=True), torch.randn(2, 8, requires_grad=True)
    A = sp.asarray(np.ones((20_000, 2))).with_values(w)

    def derivatives():
        first = torch.autograd.grad(sp.aggregate(A, x, "max").sum(), (w, x), create_graph=True)
        return *first, *torch.autograd.grad(sum(g.square().sum() for g in first), (w, x))

    for _ in range(3):
        torch.testing.assert_close(derivatives(), derivatives(), rtol=0, atol=0)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_exponential_is_accurate_down_to_underflow(dtype):
    info = np.finfo(dtype)
    x = np.linspace(np.log(info.tiny) + 0.01, 0, 20_001).astype(dtype)
    pairs = sp.csr(
        np.arange(0, 2 * len(x) + 1, 2), [0, 1] * len(x), np.c_[x, 0 * x].ravel(), (len(x), 2)
    )
    expected = scipy.special.expit(x.astype("longdouble"))
    assert_allclose(sp.softmax(pairs).values[::2], expected, rtol=3 * info.eps)


@pytest.mark.parametrize("layout", ["csr", "csc"])
def test_masked_entries_and_rows_give_zeros_and_no_gradient(layout):
    inf = np.inf
    A = sp.asarray([[-inf, -inf, 0], [0, 0, 0], [1e30, -inf, 1e30], [-1e30, 5, 0]], layout)
    weights = [[0, 0, 0], [0, 0, 0], [0.5, 0, 0.5], [0, 1, 0]]
    assert_array_equal(dense(sp.softmax(A)), weights)
    logarithms = [[-inf, -inf, 0], [0, 0, 0], [np.log(0.5), -inf, np.log(0.5)], [-1e30, 0, 0]]
    assert_allclose(dense(sp.log_softmax(A)), logarithms)
    for function in sp.softmax, sp.log_softmax:
        w = torch.tensor(A.values, requires_grad=True)
        function(A.with_values(w)).values.backward(torch.arange(1.0, 8))
        assert w.grad.isfinite().all()
        assert not w.grad[w == -inf].any()


@pytest.mark.parametrize("layout", ["csr", "csc"])
@pytest.mark.parametrize("place", [0, 13, 35, 42])
def test_nan_spreads_along_its_own_lines_only(layout, place, each_register_width):
    x = np.ones((2, 43), "float32")
    x[0, place] = np.nan
    A = sp.asarray(x, layout)
    for name in ("sum", "max", "min"):
        for axis in (0, 1, None):
            assert_array_equal(getattr(A, name)(axis), getattr(x, name)(axis))
    assert_allclose(dense(sp.softmax(A)), scipy.special.softmax(x, 1), rtol=1e-6)
    assert_array_equal(sp.aggregate(A, np.ones(43), "max"), [np.nan, 1])


def test_extremes_count_absent_entries_but_aggregate_does_not():
    A = sp.asarray([[-np.inf, -np.inf], [-2, 0], [0, 0]])
    assert_array_equal(A.max(1), [-np.inf, 0, 0])
    assert_array_equal(sp.aggregate(A, [1, 1], "max"), [-np.inf, -2, 0])
    assert_array_equal(sp.aggregate(A, [1, 1], "mean"), [-np.inf, -2, 0])


def test_integers_are_exact_and_narrow_types_add_up_wide():
    big = np.array([[2**64 - 1, 2**63 + 1], [1, 2]], "uint64")
    assert_array_equal(sp.asarray(big).min(1), big.min(1), strict=True)
    assert sp.asarray(np.full((3, 100), 100, "int8")).sum() == 30_000
    assert_array_equal(sp.asarray(np.ones((2, 3), bool)).mean(0), np.ones(3), strict=True)
    mean = sp.asarray(np.full((70, 100), 100, "float16")).mean()
    assert (mean, type(mean)) == (100, np.float16)


def test_numpy_functions_call_the_methods():
    A = sp.asarray([[1.0, 0], [-2, 5]])
    assert (np.sum(A), np.mean(A), np.max(A), np.min(A)) == (4, 1, 5, -2)
    assert (abs(A).min(), abs(A + A.T).min()) == (0, 2)


def test_a_reduction_over_shared_axes_keeps_the_pattern():
    A = sp.coo([1, 0], [0, 1], [[1.0, -2], [3, -4]], (2, 2))
    assert A.max(0).pattern is sp.softmax(A).pattern is A.pattern
    assert_array_equal(A.max(0).values, [3, -2])


def test_ties_share_a_gradient_and_a_sum_saves_nothing():
    w = torch.tensor([2.0, 2.0, -1.0], requires_grad=True)
    A = sp.csr([0, 2, 3], [0, 1, 0], w.clone(), (2, 2))
    assert torch.autograd.grad(A.max(1).sum(), w)[0].tolist() == [0.5, 0.5, 0]
    total = A.sum(0)
    A.values.zero_()
    assert torch.autograd.grad(total.sum(), w)[0].tolist() == [1, 1, 1]


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda A: A.sum(3), ValueError, "axis 3 is out of bounds"),
        (lambda A: A.sum((0, -3)), ValueError, "twice"),
        (lambda A: A.mean(1.0), TypeError, "must be an integer"),
        (lambda A: A.sum(dtype=int), TypeError, "astype"),
        (lambda A: A[:, :0].max(1), ValueError, "empty axis"),
        (lambda A: (A * 1j).min(), TypeError, "complex numbers have no min"),
        (lambda A: sp.softmax(A, 0), ValueError, "last two"),
        (lambda A: sp.softmax(A * 1j), TypeError, "real numbers"),
        (lambda A: sp.softmax(np.eye(2)), TypeError, "must be a SparseArray"),
        (lambda A: A.sum(dim=0), TypeError, "sum takes no dim"),
        (lambda A: sp.aggregate(A, np.ones(3), "amax"), ValueError, "'amax'"),
        (lambda A: sp.aggregate(A, np.ones(4), "max"), ValueError, "3 columns"),
        (lambda A: sp.aggregate(A, np.ones(3) * 1j, "max"), TypeError, "no max"),
        (lambda A: sp.aggregate(A, A, "sum"), TypeError, "must be dense"),
    ],
)
def test_bad_input(function, error, message):
    with pytest.raises(error, match=message):
        function(sp.asarray(np.ones((2, 3, 3))))
