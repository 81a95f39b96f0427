"""The habits of SciPy's and torch's users either work, or fail with advice."""

import inspect

import numpy as np
import pytest
import scipy.sparse
import torch

import spcore as sp
from spcore._spellings import INSTEAD

MATRIX = np.array([[0, 1 + 2j, 0], [3 - 4j, 0, 5]])


@pytest.mark.parametrize("name", INSTEAD)
def test_a_foreign_name_is_absent_and_says_what_to_write(name):
    A = sp.eye(2)
    theirs = scipy.sparse.coo_array(MATRIX), scipy.sparse.csr_matrix(MATRIX), torch.Tensor
    assert any(hasattr(x, name) for x in theirs)
    assert not hasattr(A, name) and not hasattr(sp.SparseArray, name) and name not in dir(A)
    for use in (lambda: getattr(A, name), lambda: setattr(A, name, 1)):
        with pytest.raises(AttributeError, match=f"has no {name}; write A"):
            use()


def test_absent_names_leave_introspection_and_compiling_alone():
    A = sp.eye(2, dtype=torch.float32)
    assert "to_dense" in dict(inspect.getmembers(A))
    assert "to_dense" in dict(inspect.getmembers(sp.SparseArray))

    @torch.compile(backend="eager", fullgraph=True)
    def doubled(A):
        return A.to("cpu") if hasattr(A, "to") else A.detach().transpose().values * 2

    assert doubled(A).tolist() == [2, 2]


def test_numpy_functions_find_transpose_real_and_imag():
    A = sp.asarray(MATRIX, "bsr", blocksize=(2, 1))
    for function in (np.transpose, np.real, np.imag):
        np.testing.assert_array_equal(function(A).to_dense(), function(MATRIX), strict=True)
    with pytest.raises(ValueError, match="mT swaps"):
        A.transpose(0, 1)  # a swap to torch, and no change to NumPy


@pytest.mark.parametrize("dtype", ["int8", "bfloat16", torch.float32], ids=str)
def test_a_real_array_has_zeros_for_its_imaginary_part(dtype):
    A = sp.eye(3, dtype=dtype)
    assert A.imag.pattern is A.pattern and A.imag.dtype == A.dtype
    assert A.imag.values.tolist() == [0, 0, 0]
    assert A.to_device("meta").imag.shape == (3, 3)


def test_detach_shares_values_and_stops_gradients():
    A = sp.eye(2)
    assert A.detach().values is A.values
    A = A.with_values(torch.ones(2, requires_grad=True))
    assert A.detach().values.data_ptr() == A.values.data_ptr()
    (A * A.detach()).sum().backward()
    assert A.values.grad.tolist() == [1, 1]


@pytest.mark.parametrize("dtype", ["float64", torch.float64], ids=str)
def test_values_change_in_place_but_are_not_replaced(dtype):
    A = sp.eye(2, dtype=dtype)
    A.values *= 3
    with pytest.raises(AttributeError, match="with_values"):
        A.values = A.values * 2
    assert A.values.tolist() == [3, 3]


@pytest.mark.parametrize("convert", [torch.tensor, torch.as_tensor, torch.asarray, np.asarray])
def test_nothing_turns_dense_by_surprise(convert):
    with pytest.raises(TypeError, match="to_dense"):
        convert(sp.eye(2))
