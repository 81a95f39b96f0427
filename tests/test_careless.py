"""Mistakes that must end in a clear error, and never in a crash or a changed matrix."""

import contextlib
import pickle

import numpy as np
import pytest
import torch

import spcore as sp
from spcore.nn import SparseLinear, SparseParameter


@pytest.mark.parametrize("layout", ["coo", "csr", "csc", "bsr", "bsc"])
def test_a_pattern_cannot_be_changed_through_its_attributes(layout):
    D = np.arange(1.0, 25).reshape(4, 6)
    A = sp.asarray(D, layout, blocksize=2 if "b" in layout else None)
    for pattern in (A.pattern, A.pattern.T):
        for name in ["row", "col"] + ["indptr", "indices"] * (layout != "coo"):
            with contextlib.suppress(ValueError):  # in case NumPy comes to refuse
                np.add.at(getattr(pattern, name), 1, 2**30)
        for name in ("shape", "layout", "blocksize", "batch", "device", "nnz", "row"):
            with pytest.raises(AttributeError):
                setattr(pattern, name, (2, 2))
    for B in (A, A.to_scipy(), pickle.loads(pickle.dumps(A))):
        np.testing.assert_array_equal(B @ np.eye(6), D)
    assert np.array_equal(SparseParameter(A)().to_dense().detach(), D)


def shrunk(x, nbytes):
    x.untyped_storage().resize_(nbytes)
    return x


def after_a_failed_resize(shape):
    y = sp.eye(2) @ torch.ones(2)
    try:
        y.resize_(shape)
    except RuntimeError:  # torch may keep the new shape all the same
        return y
    return shrunk(y, 8)


@pytest.mark.parametrize(
    "make",
    [
        lambda shape: shrunk(torch.ones(shape), 0),
        lambda shape: shrunk(torch.ones(2, *shape)[1], 0),
        lambda shape: shrunk(torch.ones(shape), 4 * np.prod(shape) - 1),
        lambda shape: shrunk(torch.ones(2, *shape)[1], 8 * np.prod(shape) - 1),
        lambda shape: shrunk(torch.nn.Parameter(torch.ones(shape)), 0),
        after_a_failed_resize,
    ],
)
def test_a_tensor_that_outgrows_its_storage_is_refused(make):
    A = sp.eye(50).astype(torch.float32)
    B, x = A.with_values(make((50,))), make((50, 50))
    uses = [
        lambda: A @ x,
        lambda: sp.sampled_addmm(A, x, x),
        lambda: sp.sparse_mask(x, A),
        lambda: sp.aggregate(A, x, "max"),
        lambda: B @ torch.ones(50),
        lambda: sp.softmax(B),
        B.to_dense,
        B.to_scipy,
    ]
    for use in uses:
        with pytest.raises(ValueError, match="bytes, but its storage has"):
            use()


def test_an_out_that_outgrows_its_storage_is_refused():
    with pytest.raises(ValueError, match="needs 200 bytes, but its storage has 0"):
        sp.matmul(sp.eye(50), torch.ones(50), out=shrunk(torch.ones(50), 0))


def test_more_than_32_dimensions():
    ones = (1,) * 40
    A = sp.asarray(np.arange(4.0).reshape(2, 2))
    picked = A[np.ones(ones, int), np.zeros(ones, int)]
    assert np.array_equal(picked.to_dense(), np.full(ones, 2.0))
    assert (A.to_device("meta") + sp.MetaArray((*ones, 2, 2), "f8")).shape == (*ones, 2, 2)
    with pytest.raises(ValueError, match="70 dimensions, but the most is 64"):
        A @ torch.ones((1,) * 68 + (2, 2))


@pytest.mark.parametrize("function", [np.maximum, np.minimum, np.fmax, np.fmin])
def test_complex_tensors_have_no_order(function):
    A = sp.eye(2).astype(torch.complex64)
    with pytest.raises(TypeError, match=rf"no {function.__name__} for torch\.complex64"):
        function(A, A)


def test_integer_tensors_cannot_be_divided_by_zero():
    with pytest.raises(ValueError, match="remainder divides an integer by 0"):
        sp.eye(2).astype(torch.int64) % 0


def test_a_factor_past_64_bits_scales_tensors():
    A, x = sp.eye(2).astype(torch.int64), torch.ones(2)
    assert sp.addmm(x, A, x, alpha=2**70, beta=0).tolist() == [2.0**70] * 2


def test_integers_cannot_be_trained():
    A = sp.eye(2, dtype="int64")
    for build in (SparseParameter, SparseLinear.from_sparse):
        with pytest.raises(TypeError, match=r"torch\.int64, which cannot be trained"):
            build(A)
    assert SparseParameter(A, requires_grad=False)().sum() == 2
    assert SparseParameter(A, dtype=torch.float32).values.requires_grad
