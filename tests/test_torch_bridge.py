"""Torch's own sparse tensors, against dense torch."""

import itertools
import math
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import spcore as sp
from spcore import torch_bridge as bridge
from tests.native_cases import as_dense, leaf, members, native, randn, rebuilt, trainable
from tests.native_cases import where_stored as stored
from tests.table import LAYOUTS, Case, Maker, dense

pytestmark = pytest.mark.filterwarnings("ignore:Sparse .* tensor support is in beta")
every_layout = pytest.mark.parametrize("layout", LAYOUTS)
either_gradient = pytest.mark.parametrize("masked", [True, False], ids=["masked", "unmasked"])

# Torch's test support changes the settings of torch and hypothesis, so it gets its own process.
WRITE_SAMPLES = """
import sys, torch
from torch.testing._internal.common_utils import TestCase

def samples(name, index_dtype):
    return list(TestCase().generate_simple_inputs(
        getattr(torch, "sparse_" + name), "cpu", torch.float64, index_dtype, output_tensor=False
    ))

names = sys.argv[2:]
found = {n: samples(n, torch.int64) + samples(n, torch.int32)[:4] for n in names}
torch.save({n: [(args, kw["size"]) for args, kw in found[n]] for n in names}, sys.argv[1])
"""


@pytest.fixture(scope="module")
def simple_inputs(tmp_path_factory):
    path = tmp_path_factory.mktemp("samples") / "samples.pt"
    subprocess.run([sys.executable, "-c", WRITE_SAMPLES, path, *LAYOUTS], check=True)

    def tensor(name, arrays, size):
        if name == "coo":
            return torch.sparse_coo_tensor(*arrays, size, check_invariants=False)
        layout = getattr(torch, f"sparse_{name}")
        return torch.sparse_compressed_tensor(*arrays, size, layout=layout, check_invariants=False)

    return {n: [tensor(n, *sample) for sample in found] for n, found in torch.load(path).items()}


def assert_gradient(t, expected, masked):
    assert (t.grad.layout is torch.strided) == (not masked)
    assert_close(as_dense(t.grad), expected * stored(t) if masked else expected)
    if masked:
        assert_close(stored(t.grad), stored(t))


def assert_same_gradients(result, expected, t, d, others, masked):
    """``t`` and its dense form ``d`` went into the results, and ``others`` into both."""
    assert_close(as_dense(result), expected)
    weights = randn(*expected.shape, dtype=expected.dtype).detach()
    wanted = torch.autograd.grad(expected, [d, *others], weights)
    result.backward(weights)
    assert_gradient(t, wanted[0], masked)
    assert_close([as_dense(x.grad) for x in others], wanted[1:])


@every_layout
def test_simple_inputs_convert(simple_inputs, layout):
    assert len(simple_inputs[layout]) > 30
    for t in map(leaf, simple_inputs[layout]):
        A = bridge.from_torch(t, dense_as_batch=True)
        trailing = range(t.ndim - t.dense_dim(), t.ndim)
        expected = as_dense(t).movedim(tuple(trailing), tuple(range(t.dense_dim())))
        assert A.layout == layout
        assert_close(A.to_dense(), expected)
        back = bridge.to_torch(A)
        assert back.layout is t.layout
        assert_close(as_dense(back), expected)
        back.backward(expected)
        assert_gradient(t, as_dense(t), masked=True)


@every_layout
@either_gradient
def test_simple_inputs_to_dense(simple_inputs, layout, masked):
    for t in map(leaf, simple_inputs[layout]):
        d = leaf(as_dense(t))
        assert_same_gradients(bridge.to_dense(t, masked_grad=masked), d, t, d, [], masked)


@every_layout
@either_gradient
def test_simple_inputs_sparse_mask(simple_inputs, layout, masked):
    for mask in simple_inputs[layout]:
        x = randn(*mask.shape)
        result = bridge.sparse_mask(x, mask, masked_grad=masked)
        assert (result.layout, result.dense_dim()) == (mask.layout, mask.dense_dim())
        assert_close(members(result), (*members(mask)[:-1], members(result)[-1]))
        assert_close(as_dense(result), x * stored(mask))
        assert_close(torch.autograd.grad(result, x, x)[0], x * stored(mask))

        t = leaf((x * (x > 0)).to_sparse())
        d = leaf(as_dense(t))
        result = bridge.sparse_mask(t, mask, masked_grad=masked)
        assert_same_gradients(result, d * stored(mask), t, d, [], masked)

        t, other = leaf(mask), (x > 0).to_sparse()
        d = leaf(as_dense(t))
        result = bridge.sparse_mask(t, other, masked_grad=masked)
        assert_same_gradients(result, d * (x > 0), t, d, [], masked)


@every_layout
@either_gradient
def test_simple_inputs_gradcheck(simple_inputs, layout, masked):
    for t in map(leaf, simple_inputs[layout]):

        def check(masked_grad, t=t):
            return bridge.gradcheck(
                lambda t: bridge.to_dense(t, masked_grad=masked_grad),
                t,
                masked=masked,
                fast_mode=True,
                raise_exception=False,
                check_undefined_grad=False,
            )

        assert check(masked)
        if masked or t.numel() < 30:  # to report a wrong Jacobian, torch works out all of it
            assert check(not masked) == bool(stored(t).all())


@pytest.mark.parametrize("sparse_dim", [0, 1, 2, 3, 4])
@either_gradient
def test_coo_of_any_rank_with_duplicates(sparse_dim, masked):
    shape = (3, 2, 4, 5)
    indices = np.random.default_rng(0).integers(shape[:sparse_dim], size=(9, sparse_dim)).T
    indices[:, -1] = indices[:, 0]
    values = randn(9, *shape[sparse_dim:]).detach()
    t = leaf(torch.sparse_coo_tensor(indices, values, shape, check_invariants=True))
    d = leaf(as_dense(t))
    assert_same_gradients(bridge.to_dense(t, masked_grad=masked), d, t, d, [], masked)
    x = randn(*shape)
    assert_close(as_dense(bridge.sparse_mask(x, t)), x * stored(t))


@every_layout
@either_gradient
@pytest.mark.parametrize("batch", ["none", "own"])
@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_products(layout, masked, batch, dtype):
    def fresh(*shapes):
        t, d, keep = native(layout, batch=batch, dtype=dtype)
        return t, d, keep, [randn(*shape, dtype=t.dtype) for shape in shapes]

    for shape in [(6,), (6, 3), (3, 1, 6, 2)]:
        t, d, _, (x,) = fresh(shape)
        assert_same_gradients(bridge.matmul(t, x, masked_grad=masked), d @ x, t, d, [x], masked)
    t, d, _, (x,) = fresh((5, 4))
    assert_same_gradients(bridge.matmul(x, t, masked_grad=masked), x @ d, t, d, [x], masked)

    for shape in [(4, 5), (3, 1, 4, 5)]:
        t, d, keep, (a, b) = fresh(shape, (5, 6))
        result = bridge.sampled_addmm(t, a, b, beta=0.5, alpha=-2, masked_grad=masked)
        assert result.layout is t.layout
        assert_same_gradients(result, 0.5 * d - 2 * (a @ b) * keep, t, d, [a, b], masked)


@every_layout
@either_gradient
def test_product_of_two_sparse_tensors(layout, masked):
    t, d, _ = native(layout)
    other, other_dense, _ = native("csc", (6, 4))
    result = bridge.matmul(t, other, masked_grad=masked)
    assert result.layout is t.layout
    weights = randn(4, 4).detach()
    result.backward(weights)
    (d @ other_dense).backward(weights)
    assert_close(as_dense(result), d @ other_dense)
    assert_gradient(t, d.grad, masked)
    assert_gradient(other, other_dense.grad, masked)


def test_an_unmasked_gradient_does_not_change_the_product():
    t = leaf(torch.eye(2).to_sparse_csr())
    x = torch.tensor([1.0, math.inf])
    assert bridge.matmul(t, x, masked_grad=False).tolist() == [1, math.inf]


@every_layout
@pytest.mark.parametrize("dim", [-1, -2, 0])
def test_softmax(layout, dim):
    t, d, keep = native(layout, batch="own")
    result = bridge.softmax(t, dim)
    assert result.layout is t.layout
    expected = d.masked_fill(~keep, -1e30).softmax(dim) * keep
    assert_same_gradients(result, expected, t, d, [], masked=True)


@pytest.mark.parametrize("sparse_dim", [1, 2, 3])
def test_softmax_agrees_with_torch_on_hybrid_coo(sparse_dim):
    t = randn(3, 4, 2).detach().relu().to_sparse(sparse_dim)
    for dim in range(3):
        result = bridge.softmax(t, dim, dtype=torch.float32)
        assert_close(result, torch.sparse.softmax(t.float(), dim))


@every_layout
def test_a_mask_broadcasts_over_a_batch(layout):
    mask, _, keep = native(layout)
    x = randn(3, 4, 6)
    assert_close(as_dense(bridge.sparse_mask(x, mask)), x * keep)


@every_layout
@pytest.mark.parametrize("batch", ["none", "own"])
@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
def test_gradients_add_up_over_uses_and_calls(layout, batch, dtype):
    t, _, keep = native(layout, batch=batch)
    t = leaf(t.to(dtype))
    for _ in range(2):
        (bridge.to_dense(t) + bridge.matmul(t, torch.eye(6, dtype=dtype))).sum().backward()
    assert_close(as_dense(t.grad), 4 * keep.to(dtype))


@every_layout
def test_masked_and_unmasked_gradients_add_up(layout):
    for uses in [(False, False), (False, True)]:
        t, _, keep = native(layout)
        expected = sum(keep.double() if masked else torch.ones(4, 6).double() for masked in uses)
        losses = [bridge.to_dense(t, masked_grad=masked).sum() for masked in uses]
        assert_close(as_dense(torch.autograd.grad(sum(losses), t, retain_graph=True)[0]), expected)
        for loss in losses:
            loss.backward()
        assert_close(as_dense(t.grad), expected)


@every_layout
def test_gradients_pass_through_torchs_own_operations(layout):
    t, d, keep = native(layout)
    blocksize = (2, 3) if layout in ("bsr", "bsc") else None
    converted = d.to_sparse(layout=t.layout, blocksize=blocksize)
    bridge.to_dense(converted).sum().backward()
    assert_close(d.grad, stored(converted).double())

    A = bridge.from_torch(t)
    for use in (torch.Tensor.values, torch.Tensor.to_dense, lambda t: bridge.to_dense(t.float())):
        loss = use(bridge.to_torch(A)).sum()
        assert_close(as_dense(torch.autograd.grad(loss, t, retain_graph=True)[0]), keep.double())


@every_layout
@pytest.mark.parametrize("batch", ["none", "shared", "mixed"])
def test_to_torch_of_any_array(layout, batch):
    A = Maker(Case(layout, batch=batch, order="unsorted")).sparse()
    expected, A = torch.from_numpy(dense(A)), trainable(A)
    t = bridge.to_torch(A)
    assert_close(as_dense(t), expected)
    for grad in (expected, rebuilt(t), expected.to_sparse()):
        assert_close(torch.autograd.grad(t, A.values, grad, retain_graph=True)[0], A.values)


@every_layout
def test_values_are_shared_and_indices_are_not(layout):
    t, d, _ = native(layout)
    A = sp.asarray(t)
    back = bridge.to_torch(A)
    assert A.values.data_ptr() == members(t)[-1].data_ptr() == members(back)[-1].data_ptr()
    for indices in (*members(t)[:-1], *members(back)[:-1]):
        indices.fill_(99)
    assert_close(A.to_dense(), d)


@pytest.mark.parametrize("layout", ["coo", "bsr", "bsc"])
def test_memory_follows_the_entries(layout):
    size = 1 << 18
    A = sp.coo([0, size - 1], [5, 3], torch.tensor([1.0, 2.0]), (size, size))
    A = trainable(A.with_values(A.values.numpy()).asformat(layout, None if layout == "coo" else 2))
    t = bridge.to_torch(A)
    t.retain_grad()
    bridge.matmul(bridge.sparse_mask(t, t), torch.ones(size)).sum().backward()
    assert_close(A.values.grad, torch.ones_like(A.values))


@every_layout
def test_meta_tensors_run_backward(layout):
    A = trainable(Maker(Case(layout, batch="own")).sparse()).to_device("meta")
    A = A.with_values(leaf(A.values))
    t = bridge.to_torch(A)
    assert (t.shape, bridge.from_torch(t).nnz) == (A.shape, A.nnz)
    bridge.matmul(t, torch.empty(18, 5, dtype=A.dtype, device="meta")).sum().backward()
    assert A.values.grad.shape == A.values.shape


@every_layout
def test_out(layout):
    t, d, keep = (x.detach() for x in native(layout))
    a, b = randn(4, 5).detach(), randn(5, 6).detach()
    out = torch.empty_like(a)
    assert bridge.matmul(t, b.T, out=out) is out
    assert_close(out, d @ b.T)
    out = t.clone()
    assert bridge.sampled_addmm(t, a, b, out=out) is out
    assert_close(as_dense(out), d + a @ b * keep)


def test_bad_input_is_refused():
    t, d, _ = native("csr")
    hybrid, ragged = d.to_sparse(1), Maker(Case(batch="ragged")).sparse()
    outside = [
        torch.sparse_coo_tensor([[0], [2], [0]], [1.0], (2, 2, 2), check_invariants=False),
        torch.sparse_csr_tensor([0, 1], [2], [1.0], (1, 2), check_invariants=False),
    ]
    refusals = [
        (TypeError, "not a torch.strided tensor", bridge.from_torch, d),
        (TypeError, "not ndarray", bridge.to_dense, np.eye(2)),
        (TypeError, "must be a SparseArray", bridge.to_torch, t),
        (TypeError, "use torch.matmul", bridge.matmul, d, d.T),
        (ValueError, "sparse_dim 1", bridge.from_torch, hybrid),
        (ValueError, "dense_as_batch", sp.asarray, d[..., None].to_sparse(2)),
        (ValueError, "same number in each", bridge.to_torch, ragged),
        (ValueError, "but mask has", bridge.sparse_mask, d.T, hybrid),
        (ValueError, "no dense form", lambda: bridge.softmax(t, masked_grad=False)),
        (ValueError, "needs a gradient", lambda: bridge.matmul(t, d.T, out=d)),
        (ValueError, "out has shape", lambda: bridge.matmul(t.detach(), d.detach().T, out=d)),
        (IndexError, "dim is 2", bridge.softmax, t, 2),
        *itertools.product([ValueError], [r"indices\[.\] (holds|is) 2"], [sp.asarray], outside),
    ]
    for error, message, function, *arguments in refusals:
        with pytest.raises(error, match=message):
            function(*arguments)
