"""The bridge to torch: odd tensors, types, and what autograd saves and computes."""

import tracemalloc

import ml_dtypes
import numpy as np
import pytest
import torch
from torch.autograd import forward_ad
from torch.func import grad, jacfwd, jacrev, vjp, vmap
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

import spcore as sp

ROW, COL = [2, 0, 1, 2, 0], [3, 1, 1, 0, 2]


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def matrix(values):
    return sp.coo(ROW, COL, values, (3, 4))


def dense(values):
    flat = values.new_zeros(12).index_add(0, torch.tensor(ROW) * 4 + torch.tensor(COL), values)
    return flat.reshape(3, 4)


class Kernels(TorchDispatchMode):
    """Lists the name and result shape of each of spcore's kernels that runs."""

    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **kwargs or {})
        if func.namespace == "spcore":
            self.seen.append((func.overloadpacket.__name__, tuple(result.shape)))
        return result


@pytest.mark.parametrize(
    "make",
    [
        lambda z: z.conj(),
        lambda z: z.conj().imag,
        lambda z: z.real,
        lambda z: z[:1].expand(4, 4),
        lambda z: z.mT[:, 1:],
        lambda z: z[:, :0],
        lambda z: torch._efficientzerotensor((4, 2), dtype=z.dtype),
    ],
)
def test_flags_and_strides_of_tensors_are_respected(make):
    x = make(torch.randn(4, 4, dtype=torch.complex128))
    values = torch.randn(5, dtype=x.dtype)
    assert_close(matrix(values) @ x, dense(values) @ x.clone())


@pytest.mark.parametrize(
    "values",
    [
        np.arange(5.0)[::-1],
        np.broadcast_to(2.0, 5),
        np.arange(5, dtype=">f8"),
        np.arange(5).astype(ml_dtypes.bfloat16),
        np.arange(5, dtype=np.longlong),
    ],
)
def test_numpy_values_act_as_a_constant_tensor(values):
    x = torch.randn(4, 2, requires_grad=True)
    expected = dense(torch.tensor(values.astype(np.float32)))
    result = matrix(values) @ x
    assert_close(result, expected @ x)
    assert_close(torch.autograd.grad(result.sum(), x)[0], expected.sum(0)[:, None].expand(4, 2))


@pytest.mark.parametrize(
    ("values", "x", "alpha", "expected"),
    [
        (np.ones(5, np.complex128), torch.float32, 1, torch.complex64),
        (np.ones(5, np.float32), torch.float64, 1, torch.float64),
        (np.ones(5), torch.bfloat16, 0.5, torch.bfloat16),
        (np.ones(5), torch.int32, 1, torch.float64),
        (torch.ones(5, dtype=torch.float16), torch.bfloat16, 1, torch.float32),
        (torch.ones(5, dtype=torch.float16), torch.float16, 1j, torch.complex64),
        (torch.ones(5, dtype=torch.int64), torch.float16, 2, torch.float16),
        (torch.ones(5, dtype=torch.int32), torch.int8, 0.5, torch.float32),
    ],
)
def test_types_promote_as_in_torch(values, x, alpha, expected):
    x = torch.ones(4, 2, dtype=x)
    assert sp.addmm(x[0], matrix(values), x, alpha=alpha).dtype == expected


@pytest.mark.parametrize(
    ("x", "error", "message"),
    [
        (torch.eye(4).to_sparse(), TypeError, "must be strided"),
        (torch.ones(4, 2).to(torch.float8_e5m2), TypeError, "float8"),
        (torch.ones(4, 2, device="meta"), ValueError, "cpu and meta"),
    ],
)
def test_unfit_tensors_are_refused(x, error, message):
    with pytest.raises(error, match=message):
        sp.matmul(matrix(torch.ones(5)), x)


def test_only_requested_gradients_are_computed():
    values, x = torch.randn(5, requires_grad=True), torch.randn(4, 2, requires_grad=True)
    for result, expected in [
        (matrix(values) @ x.detach(), ("sddmm", (5,))),
        (matrix(values.detach()) @ x, ("spmm", (4, 2))),
    ]:
        with Kernels() as kernels:
            result.sum().backward()
        assert kernels.seen == [expected]


@pytest.mark.parametrize("transposed", [False, True])
def test_shared_values_get_their_gradient_without_a_batch_of_them(transposed):
    values = torch.randn(2, 1, 5, dtype=torch.float64, requires_grad=True)
    x = torch.randn(7, 1, 6, 4, 4, dtype=torch.float64)
    A, D = sp.SparseArray(matrix(values[0, 0]).pattern, values), vmap(vmap(dense))(values)
    result, expected = (x @ A.mT, x @ D.mT) if transposed else (A @ x, D @ x)
    upstream = torch.randn_like(result)
    with Kernels() as kernels:
        found = torch.autograd.grad(result, values, upstream)
    assert kernels.seen == [("sddmm", (1, 2, 1, 5))]
    assert_close(found, torch.autograd.grad(expected, values, upstream))


def test_changing_a_saved_operand_raises_and_an_unsaved_one_does_not():
    values, x = torch.randn(5, requires_grad=True), torch.randn(4, 2)
    copy = values.clone()
    result = matrix(copy) @ x
    copy.zero_()
    result.add_(1).sum().backward(retain_graph=True)
    assert_close(values.grad, x.sum(1)[COL])
    x.zero_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        result.sum().backward()


def test_a_huge_matrix_trains_in_the_memory_of_its_dense_operands():
    size = 2**20
    values, x = torch.ones(8, requires_grad=True), torch.ones(size, 1, requires_grad=True)
    tracemalloc.start()
    A = sp.coo(np.arange(8) * 1000, np.arange(8) * 777, values, (size, size))
    (A @ x).sum().backward()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 8 * x.nbytes
    assert_close(values.grad, torch.ones(8))
    assert x.grad.sum() == 8


@pytest.mark.parametrize("outer", [jacfwd, jacrev])
@pytest.mark.parametrize("inner", [jacfwd, jacrev])
def test_second_derivatives_in_every_order(outer, inner):
    def function(make):
        return lambda v: (make(v) @ v[:4, None].sin()).square().sum()

    values = torch.randn(5, dtype=torch.float64)
    found = outer(inner(function(matrix(values).with_values)))(values)
    assert_close(found, jacrev(jacrev(function(dense)))(values))


def test_a_pullback_is_differentiable_after_its_transform():
    values, x = torch.randn(5, requires_grad=True), torch.randn(4, 2)
    (pulled,) = vjp(lambda x: matrix(values) @ x, x)[1](torch.ones(3, 2))
    assert_close(torch.autograd.grad(pulled.sum(), values)[0], torch.full((5,), 2.0))


def test_forward_mode_needs_no_grad_mode():
    values, tangent, x = torch.randn(5), torch.randn(5), torch.randn(4, 2)
    with torch.no_grad(), forward_ad.dual_level():
        result = matrix(forward_ad.make_dual(values, tangent)) @ x
        assert_close(forward_ad.unpack_dual(result).tangent, dense(tangent) @ x)


def test_vectorized_jacobians():
    values, x = torch.randn(5), torch.randn(4, 2)
    jacobian = torch.autograd.functional.jacobian
    found = jacobian(lambda v: matrix(v) @ x, values, vectorize=True)
    assert_close(found, jacobian(lambda v: dense(v) @ x, values))


def test_a_sparse_array_is_a_pytree_of_its_values():
    A, x = matrix(torch.randn(5)), torch.randn(6, 4, 2)
    gradients = vmap(grad(lambda A, x: (A @ x).sum()), in_dims=(None, 0))(A, x)
    assert gradients.pattern is A.pattern
    assert_close(gradients.values, x.sum(-1)[:, COL])


def test_mapped_data_cannot_decide_a_pattern():
    with pytest.raises(ValueError, match="under vmap"):
        vmap(lambda x: sp.asarray(x).values)(torch.randn(2, 3, 3))


def test_a_dense_tensor_gets_its_gradient_where_it_is_not_zero():
    x = dense(torch.randn(5))
    assert_close(grad(lambda x: sp.asarray(x).values.sum())(x), (x != 0).float())


def test_a_dtype_of_torch_gives_tensor_values():
    A = sp.asarray(sp.eye(3).to_scipy(), dtype=torch.float32)
    torch.testing.assert_close(A.to_dense(), torch.eye(3))
    assert sp.eye(3, device="meta").astype(torch.half).values.is_meta


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_result_can_be_written_shared_and_saved(tmp_path, dtype):
    x = torch.tensor([[1.0], [-2.0]], dtype=dtype, requires_grad=True)
    (sp.eye(2) @ x).relu_().sum().backward()
    assert x.grad.tolist() == [[1], [0]]
    y = sp.eye(2) @ x.detach()
    torch.add(y, 1, out=y)
    torch.save(y.share_memory_(), tmp_path / "y.pt")
    assert torch.load(tmp_path / "y.pt").tolist() == [[2], [-1]]
