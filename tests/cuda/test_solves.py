"""Sparse products and solvers on the GPU, past the sizes of the table."""

import cupy
import numpy as np
import pytest

import spcore as sp
from spcore._gpu import spgemm
from tests.cuda.cuda_cases import assert_rounded, random_array


@pytest.mark.parametrize("at_once", [1, 50, 2**23])
def test_the_pattern_of_a_product_is_found_in_groups_of_rows(at_once, monkeypatch):
    monkeypatch.setattr(spgemm, "PRODUCTS_AT_ONCE", at_once)
    rng = np.random.default_rng(0)
    A, a = random_array(rng, [0, 0, 30, 1, 0, 2, 9, 3, 0], 20, "float32")
    B, b = random_array(rng, rng.integers(12, size=20), 40, "float32")
    C, on_host = A @ B, A.to_device("cpu") @ B.to_device("cpu")
    assert_rounded(C.to_dense(), a @ b, "float32")
    np.testing.assert_array_equal(C.indptr.get(), on_host.indptr)
    np.testing.assert_array_equal(C.indices.get(), on_host.indices)


def test_hypersparse_product():
    n = 2**60
    A = sp.coo([n - 1, 5], [5, n - 2], [2.0, 3.0], (n, n)).to_device("cuda")
    C = (A @ A).to_device("cpu")
    assert (C.row.tolist(), C.col.tolist(), C.values.tolist()) == ([n - 1], [n - 2], [6])


@pytest.mark.parametrize("width", [1, 3, 37])
@pytest.mark.parametrize("lower", [True, False])
def test_substitution_with_rows_and_sides_wider_than_a_warp(width, lower):
    rng = np.random.default_rng(0)
    a, b = rng.standard_normal((45, 45)) + 20 * np.eye(45), rng.standard_normal((45, width))
    x = sp.linalg.solve_triangular(sp.asarray(a, device="cuda"), cupy.asarray(b), lower=lower)
    np.testing.assert_allclose((np.tril if lower else np.triu)(a) @ x.get(), b, atol=1e-13)


def test_a_zero_pivot_raises():
    A = sp.coo([0, 1, 2, 2], [0, 1, 1, 2], [1.0, 0.0, 1.0, 1.0], (3, 3)).to_device("cuda")
    with pytest.raises(sp.linalg.LinAlgError, match="zero in row 1"):
        sp.linalg.solve_triangular(A, cupy.ones(3))


def test_preconditioned_cg():
    diagonal = np.arange(1.0, 601)
    A, M = (sp.asarray(np.diag(d), device="cuda") for d in (diagonal, 1 / diagonal))
    for preconditioner in (M, lambda r: M @ r):
        x = sp.linalg.cg(A, cupy.ones((600, 3)), maxiter=1, M=preconditioner)
        np.testing.assert_allclose(x.get() * diagonal[:, None], 1)
