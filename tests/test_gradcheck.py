"""The checks tell masked gradients from unmasked ones, and right ones from wrong ones."""

import functools

import pytest
import torch
from torch.autograd.gradcheck import GradcheckError

import spcore as sp
from spcore import torch_bridge as bridge
from tests.native_cases import leaf, native, randn, trainable
from tests.table import LAYOUTS, Case, Maker

pytestmark = pytest.mark.filterwarnings("ignore:Sparse .* tensor support is in beta")
every_layout = pytest.mark.parametrize("layout", LAYOUTS)
either_meaning = pytest.mark.parametrize("masked", [True, False], ids=["masked", "unmasked"])
either_speed = pytest.mark.parametrize("fast_mode", [True, False], ids=["fast", "slow"])


def small(layout, **traits):
    return native(layout, (2, 4), blocksize=(1, 2), **traits)[0]


def small_array(layout, **traits):
    return trainable(Maker(Case(layout, **traits)).sparse((2, 4), blocksize=(1, 2), density=0.5))


class Doubled(torch.autograd.Function):
    """The identity, with twice its gradient."""

    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, grad):
        return 2 * grad


class Square(torch.autograd.Function):
    """Its first derivative is right, and its second is not."""

    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * x

    @staticmethod
    def backward(ctx, grad):
        return 2 * grad * Doubled.apply(*ctx.saved_tensors)


@every_layout
@either_meaning
@either_speed
@pytest.mark.parametrize("check", [bridge.gradcheck, bridge.gradgradcheck])
def test_only_the_matching_meaning_passes(layout, masked, fast_mode, check):
    t = small(layout, batch="own" if fast_mode else "none")
    check = functools.partial(check, inputs=t, masked=masked, fast_mode=fast_mode)
    assert check(lambda t: bridge.to_dense(t, masked_grad=masked))
    assert not check(lambda t: bridge.to_dense(t, masked_grad=not masked), raise_exception=False)


def test_a_stray_gradient_is_named():
    with pytest.raises(GradcheckError, match="does not store"):
        bridge.gradcheck(lambda t: bridge.to_dense(t, masked_grad=False), small("csr"))


@every_layout
@either_meaning
@either_speed
def test_wrong_derivatives_fail(layout, masked, fast_mode):
    t, options = small(layout), {"masked": masked, "fast_mode": fast_mode}

    def after(function):
        return lambda t: function.apply(bridge.to_dense(t, masked_grad=masked))

    assert not bridge.gradcheck(after(Doubled), t, raise_exception=False, **options)
    assert bridge.gradcheck(after(Square), t, **options)
    with pytest.raises(GradcheckError, match="Jacobian mismatch"):
        bridge.gradgradcheck(after(Square), t, **options)


@every_layout
@either_meaning
def test_operations_have_two_derivatives(layout, masked):
    is_complex = (LAYOUTS.index(layout) + masked) % 2
    dtype, batch = ("complex128", "none") if is_complex else ("float64", "own")
    t = small(layout, dtype=dtype, batch=batch)
    a, b = randn(2, 4, dtype=t.dtype), randn(4, 4, dtype=t.dtype)
    mask = native("bsc", (2, 4), blocksize=(2, 1), batch=batch)[0].detach()
    for function, *inputs in [
        (bridge.matmul, t, b),
        (bridge.sampled_addmm, t, a, b),
        (bridge.sparse_mask, t, mask),
        (bridge.sparse_mask, randn(*t.shape, dtype=t.dtype), t.detach()),
    ]:
        f = functools.partial(function, masked_grad=masked)
        assert bridge.gradgradcheck(f, inputs, masked=masked, fast_mode=True)


@every_layout
def test_a_chain_through_sparse_results(layout):
    def attend(mask, q, k):
        weights = bridge.softmax(bridge.sampled_addmm(mask, q, k.T))
        return weights, bridge.matmul(weights, k)

    assert bridge.gradgradcheck(attend, (small(layout), randn(2, 3), randn(4, 3)), fast_mode=True)


@either_meaning
def test_hybrid_inputs_and_sparse_grad_outputs(masked):
    t = leaf(torch.tensor([[[1.0, 0], [0, 0]], [[0, 0], [2, 3]]]).double().to_sparse(2))

    def f(t):
        return bridge.sparse_mask(bridge.to_dense(t, masked_grad=masked).square(), mask)

    mask = t.detach()
    assert bridge.gradgradcheck(f, t, leaf(t), masked=masked)


@every_layout
@either_speed
def test_sparse_arrays(layout, fast_mode):
    A = small_array(layout, batch="mixed" if fast_mode else "none", order="duplicated")
    check = functools.partial(bridge.gradcheck, fast_mode=fast_mode, raise_exception=False)
    assert check(sp.matmul, (A, randn(4, 3)), check_forward_ad=True)
    assert not check(lambda A: A.with_values(Doubled.apply(A.values)), A)
    assert bridge.gradgradcheck(
        sp.sampled_addmm, (A, randn(2, 3), randn(3, 4)), fast_mode=fast_mode
    )
    # Gradients go to the values, so they are whole only if nothing else is read.
    assert check(lambda B: sp.sparse_mask(B, A), A, masked=False)
    assert not check(sp.SparseArray.to_dense, small_array(layout), masked=False)
