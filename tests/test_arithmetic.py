"""What the table cannot see of arithmetic: patterns, errors, special values and sizes."""

import gc
import operator
import weakref

import numpy as np
import pytest
import scipy.sparse
import scipy.special
import torch
from ml_dtypes import bfloat16
from numpy.testing import assert_allclose, assert_array_equal

import spcore as sp
from tests.table import LAYOUTS, Case, Maker, dense, stored


def edges(values=(1.0, -2.0, 3.0)):
    """An unsorted edge list."""
    return sp.coo([2, 0, 1], [0, 2, 1], np.array(values), (3, 3))


@pytest.mark.parametrize(
    "function",
    [
        operator.neg,
        abs,
        np.tanh,
        scipy.special.erf,
        lambda A: 2 * A,
        lambda A: A / np.arange(1, 4),
        lambda A: A * np.arange(9).reshape(3, 3),
        lambda A: A ** np.full((3, 1), 2),
        lambda A: A // 2,
        lambda A: A - A,
        lambda A: A * abs(A),
        lambda A: A == 3,
        lambda A: 0.5 < A,  # noqa: SIM300
        lambda A: (A > 2) | (A < 0),
        lambda A: np.maximum(0, A),
        lambda A: sum([A, A]),
    ],
)
def test_work_on_one_pattern_keeps_it(function):
    A = edges()
    assert function(A).pattern is A.pattern
    assert_array_equal(dense(function(A)), function(dense(A)))


@pytest.mark.parametrize("first", LAYOUTS)
@pytest.mark.parametrize("second", LAYOUTS)
def test_two_patterns_give_a_sorted_one_in_the_first_layout(first, second):
    make = Maker(Case(first, order="duplicated"))
    A, B = make.sparse(), make.sparse(layout=second, blocksize=(4, 2))
    padded = B.asformat(first, A.blocksize)
    for function, keeps in (sp.subtract, np.logical_or), (sp.multiply, np.logical_and):
        result = function(A, B)
        assert result.pattern.form == A.pattern.form
        assert_array_equal(stored(result), keeps(stored(A), stored(padded)))
        major, minor = result.pattern.form.major_first(result.row, result.col)
        assert (np.diff(major * 100 + minor) > 0).all()


def test_equal_patterns_become_one():
    A, B = (sp.asarray(np.eye(4)) for _ in range(2))
    assert (A + B).pattern is A.pattern


def test_duplicates_add_up_before_anything_that_is_not_linear():
    A = sp.coo([0, 0], [1, 1], [3.0, -5.0], (2, 2))
    assert [f(A).values.tolist() for f in (abs, np.square, lambda A: A > 0)] == [[2], [4], [False]]
    wraps = A.with_values(np.array([200, 100], np.uint8))
    assert (wraps * 0.5).values.tolist() == [22]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_an_absent_entry_times_or_over_anything_is_zero(layout):
    A = sp.asarray(np.diag([1.0, 2.0]))
    blocksize = 2 if layout in ("bsr", "bsc") else None
    wild = sp.asarray([[np.inf, np.nan], [-np.inf, 3]], layout, blocksize=blocksize)
    for product in A * wild, wild * A, A * dense(wild):
        assert_array_equal(dense(product), [[np.inf, 0], [0, 6]])
    assert_array_equal(dense(A * np.nan), np.diag([np.nan, np.nan]))
    assert_array_equal(dense(A / np.diag([2.0, 4.0])), np.diag([0.5, 0.5]))
    with np.errstate(divide="ignore"):
        assert_array_equal(dense(A / sp.asarray([[0, 1], [0, 4.0]])), np.diag([np.inf, 0.5]))


@pytest.mark.parametrize(
    "function",
    [
        np.exp,
        np.log,
        np.isfinite,
        lambda A: A + 1,
        lambda A: 1 - A,
        lambda A: A + np.ones(3),
        lambda A: np.ones((3, 1)) - A,
        lambda A: 1 / A,
        lambda A: np.ones((3, 3)) / A,
        lambda A: A**0,
        lambda A: A**-1,
        lambda A: 2**A,
        lambda A: A**A,
        lambda A: A ** np.arange(3),
        lambda A: A == A,
        lambda A: A >= 0,
        lambda A: A != 1,
    ],
)
def test_nothing_turns_dense_by_surprise(function):
    with pytest.raises(ValueError, match=r"write .*A\.to_dense\(\)"):
        function(edges())


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda A: A + sp.eye(4), ValueError, r"\(3, 3\) and \(4, 4\)"),
        (lambda A: A * np.ones(4), ValueError, "do not broadcast"),
        (lambda A: sp.eye(1) * np.ones(4), ValueError, "would stretch"),
        (lambda A: sp.stack([A] * 2) + sp.stack([A] * 3), ValueError, "do not broadcast"),
        (lambda A: A + A.to_device("meta"), ValueError, "cpu and meta"),
        (lambda A: A * "2", TypeError, "b has dtype"),
        (lambda A: A.astype("int8") * 1000, ValueError, "1000 does not fit"),
        (lambda A: sp.add(1, 2), TypeError, "must be a SparseArray"),
        (lambda A: np.sin(A, out=A), TypeError, "no options"),
        (np.add.reduce, TypeError, r"A\.sum\(\)"),
        (np.modf, TypeError, "one result"),
        (bool, ValueError, "neither true nor false"),
    ],
)
def test_bad_input(function, error, message):
    with pytest.raises(error, match=message):
        function(edges())


def test_arrays_work_as_keys_and_compare_with_other_things():
    A = edges()
    assert {A: 1}[A] == 1
    assert A not in (None, "A")


def test_operators_in_place_on_a_dense_array():
    A, x = edges(), np.ones((3, 3))
    same = x
    x -= A
    x @= A
    assert x is same
    assert_array_equal(x, (1 - dense(A)) @ dense(A))


@pytest.mark.parametrize(
    ("dtype", "other", "expected"),
    [
        ("float32", 0.5, "float32"),
        (bfloat16, 0.5, bfloat16),
        ("float32", np.float64(0.5), "float64"),
        ("float32", 1j, "complex64"),
        ("int8", 0.5, "float64"),
        ("int8", np.ones(3, "float32"), "float32"),
        ("float64", torch.ones(3), torch.float32),
        ("float32", edges().astype("complex128"), "complex128"),
    ],
)
def test_types_promote(dtype, other, expected):
    A = edges().astype(dtype)
    assert (A * other).dtype == (other * A).dtype == expected


def test_numpy_ufuncs_on_tensors_have_gradients():
    w = torch.tensor([1.0, -2.0, 3.0], requires_grad=True)
    np.maximum(np.expm1(edges().with_values(w)), 0).sum().backward()
    assert_allclose(w.grad, [np.e, 0, np.e**3], rtol=1e-6)


def test_coo_memory_follows_the_entries():
    n = 10**12
    A = sp.coo([n - 1, 5, 5], [7, n - 2, 3], [1.0, 2.0, 3.0], (n, n))
    B = sp.coo([n - 2, 9], [5, 9], [10.0, 20.0], (n, n)).T

    def entries(A):
        return list(zip(A.row, A.col, A.values, strict=True))

    assert entries(A + B) == [(5, 3, 3), (5, n - 2, 12), (9, 9, 20), (n - 1, 7, 1)]
    assert entries(A * B) == [(5, n - 2, 20)]
    assert (A**2 * np.ones(1)).sum() == 14
    assert (A.max(), A.min(), A.mean()) == (3, 0, 6 / 1e24)
    assert_allclose(sp.softmax(A).values, [1, *scipy.special.softmax([2, 3])])
    assert_array_equal(sp.stack([A, -A]).max(0).values, [3, 2, 1])


@pytest.mark.parametrize("function", [operator.add, operator.mul])
def test_large_patterns_merge_in_shares(function):
    rng = np.random.default_rng(0)
    S, T = (scipy.sparse.random_array((300, 900), density=0.2, rng=rng).tolil() for _ in range(2))
    S[7], T[100:150] = 1, 0
    result = function(sp.asarray(S.tocsr()), sp.asarray(T.tocsr()))
    expected = function(S.tocsr(), T.tocsr())
    assert_array_equal(result.indptr, expected.indptr)
    assert_array_equal(result.indices, expected.indices)
    assert_array_equal(result.values, expected.data)


def test_the_cached_union_keeps_no_pattern_alive():
    A, B = sp.eye(3), edges().asformat("csr")
    assert (A + B).pattern is (A - B).pattern
    watched = [weakref.ref(B.pattern), weakref.ref((A + B).pattern)]
    del B
    gc.collect()
    assert [ref() for ref in watched] == [None, None]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("library", [np.asarray, torch.asarray])
@pytest.mark.parametrize("function", [operator.add, operator.sub, operator.mul])
def test_a_dense_operand_on_the_left(layout, library, function):
    A, x = edges().asformat(layout), np.arange(18.0).reshape(2, 3, 3)
    result = function(library(x), A)
    assert isinstance(result, sp.SparseArray) == (function is operator.mul)
    result = result.to_dense() if function is operator.mul else result
    assert type(result) is type(library(x))
    assert_array_equal(result, function(x, dense(A)))


@pytest.mark.parametrize("function", [operator.add, operator.mul, operator.matmul])
def test_a_scipy_operand_is_sent_to_asarray(function):
    with pytest.raises(TypeError, match="b is a sparse coo_array; use asarray"):
        function(edges(), edges().to_scipy())


@pytest.mark.parametrize("dtype", [bool, torch.bool])
@pytest.mark.parametrize("function", [operator.neg, lambda A: A - A, lambda A: A - A.T])
def test_bools_have_no_minus(dtype, function):
    with pytest.raises(TypeError, match="bool"):
        function(edges().astype(dtype))


def test_a_type_that_torch_cannot_compute_with_is_a_type_error():
    with pytest.raises(TypeError, match=r"no greater for torch\.complex64"):
        _ = edges().astype(torch.complex64) > 0
