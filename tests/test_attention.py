"""Attention beside torch's dense one, at sizes that the table's small operands do not reach."""

import runpy
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn.functional import scaled_dot_product_attention
from torch.testing import assert_close

import spcore as sp
from spcore import masks

pytestmark = pytest.mark.kernels


@pytest.fixture(autouse=True)
def seeded_on_one_thread():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    yield
    torch.set_num_threads(threads)


def random_mask(grid, blocksize, dtype=torch.bool, batch=()):
    """Half of the blocks. Of a bool mask's, some are whole, some have holes and some are false."""
    mask = masks.from_blocks(torch.rand(*batch, *grid) < 0.5, blocksize)
    shape = mask.values.shape
    if dtype is torch.bool:
        return mask.with_values(torch.rand(shape) < 3 * torch.rand(shape[0], 1, 1) - 0.5)
    return mask.with_values(
        torch.randn(shape).masked_fill(torch.rand(shape) < 0.1, -np.inf).to(dtype)
    )


def operands(mask, batch=(2,), features=(8, 8), dtype=torch.float64, key_batch=None):
    queries, keys = mask.shape[-2:]
    key_batch = batch if key_batch is None else key_batch
    shapes = (*batch, queries, features[0]), *((*key_batch, keys, size) for size in features)
    return [torch.randn(shape).to(dtype) for shape in shapes]


def dense_attention(q, k, v, mask, is_causal=False):
    seen = mask.with_values(torch.ones(mask.values.shape, dtype=torch.bool)).to_dense()
    seen = seen.tril() if is_causal else seen
    dense = torch.as_tensor(mask.to_dense())
    dense = dense & seen if dense.dtype is torch.bool else dense.double().where(seen, -np.inf)
    grouped = q.ndim > 2 and q.shape[-3] > k.shape[-3]
    return scaled_dot_product_attention(
        q.double(), k.double(), v.double(), dense, enable_gqa=grouped
    )


def step(function, q, k, v, mask, **options):
    """The result, and the gradients of a fixed combination of its elements."""
    leaves = [x.detach().requires_grad_() for x in (q, k, v)]
    if "float" in str(mask.dtype):
        leaves.append(mask.values.detach().requires_grad_())
        mask = mask.with_values(leaves[3])
    result = function(*leaves[:3], mask, **options)
    grad = torch.randint(-8, 9, result.shape, generator=torch.Generator().manual_seed(1)) / 8
    return result.detach(), *torch.autograd.grad(result, leaves, grad.to(result.dtype))


def assert_like_dense(q, *rest, **options):
    ours, theirs = (step(f, q, *rest, **options) for f in (sp.attention, dense_attention))
    for found, expected in zip(ours, theirs, strict=True):
        roundings = 4 if q.dtype.itemsize == 2 else 64
        tolerance = roundings * torch.finfo(q.dtype).eps * max(float(expected.abs().max()), 1)
        assert found.dtype == q.dtype
        assert_close(found.double(), expected.double(), rtol=0, atol=tolerance)


@settings(max_examples=50)
@given(
    blocksize=st.tuples(*[st.sampled_from([1, 5, 16, 24, 64, 101, 130])] * 2),
    features=st.tuples(*[st.sampled_from([1, 7, 16, 33, 64])] * 2),
    dtype=st.sampled_from([torch.float32, torch.float64, torch.float16, torch.bfloat16]),
    heads=st.sampled_from([1, 3, 8]),
    is_bool=st.booleans(),
    is_causal=st.booleans(),
    layout=st.sampled_from(["bsr", "bsc"]),
)
def test_tiles_and_chunks(blocksize, features, dtype, heads, is_bool, is_causal, layout):
    grid = 3, max(3, 280 // max(blocksize[1], 4))
    mask = random_mask(grid, blocksize, torch.bool if is_bool else dtype)
    if mask.nnz:
        q, k, v = operands(mask, (heads,), features, dtype)
        assert_like_dense(q, k, v, mask.asformat(layout), is_causal=is_causal)


@pytest.mark.parametrize("dtype", [torch.bool, torch.float32])
def test_a_row_longer_than_the_weights_that_are_kept(dtype):
    mask = random_mask((2, 200), (8, 64), dtype)
    assert mask.indptr[1] * 64 > 5000
    q, k, v = operands(mask, (1,), dtype=torch.float32)
    assert_like_dense(q, k * torch.linspace(0.1, 2, k.shape[-2])[:, None], v, mask)


@pytest.mark.parametrize("layout", ["bsr", "csr"])
@pytest.mark.parametrize("own", [(), (2, 1), (6,), (2, 6), (1, 1)], ids=str)
def test_grouped_heads_under_each_kind_of_batch(own, layout):
    mask = random_mask((3, 4), (4, 5), torch.float64, own).asformat(layout)
    assert_like_dense(*operands(mask, (2, 6), key_batch=(2, 2)), mask)


def test_grouped_heads_with_a_bias_for_each():
    mask = random_mask((3, 4), (4, 5), batch=(2, 1))
    mask = sp.sparse_mask(torch.randn(2, 6, 12, 20, dtype=torch.float64), mask)
    assert_like_dense(*operands(mask, (2, 6), key_batch=(2, 3)), mask)


def test_strided_operands():
    mask = random_mask((3, 3), (16, 16)).mT
    q, k, v = torch.randn(48, 3, 2, 20, dtype=torch.float64).permute(1, 2, 0, 3)
    assert_like_dense(q[..., ::2], k[..., :10].mT.contiguous().mT, v[:, :1].expand(2, 48, 20), mask)


def test_a_sum_as_the_loss_and_one_tensor_for_all_three():
    mask, x = masks.causal(24, blocksize=8), torch.randn(2, 24, 4, dtype=torch.float64)
    x.requires_grad_()
    expected = torch.autograd.grad(dense_attention(x, x, x, mask).sum(), x)
    for create_graph in (False, True):
        loss = sp.attention(x, x, x, mask).sum()
        assert_close(torch.autograd.grad(loss, x, create_graph=create_graph), expected)


@pytest.mark.parametrize("layout", ["bsr", "csr"])
def test_huge_scores_and_the_lowest_finite_bias(layout):
    mask = masks.from_blocks(np.ones((2, 20)), 16).asformat(layout)
    q, k, v = operands(mask, dtype=torch.float32)
    best = v.take_along_dim((q @ k.mT).argmax(-1, keepdim=True), -2)
    assert_close(sp.attention(q, k, v, mask, scale=1e6), best)
    lowest = mask.with_values(torch.full(mask.values.shape, torch.finfo(q.dtype).min))
    assert_close(sp.attention(q, k, v, lowest), v.mean(-2, keepdim=True).expand(q.shape))


@pytest.mark.parametrize("layout", ["bsr", "csr"])
def test_nan_reaches_only_the_queries_that_see_it(layout):
    mask = masks.sliding_window(32, 2, blocksize=8).asformat(layout)
    q, k, v = operands(mask, ())
    k[11] = np.nan
    assert sp.attention(q, k, v, mask).isnan().all(-1).nonzero().ravel().tolist() == [11, 12, 13]


def test_a_write_to_the_mask_is_seen_by_the_next_call():
    mask = masks.documents([32], blocksize=16)
    q, k, v = operands(mask)
    sp.attention(q, k, v, mask)
    mask.values[1, 3, 5] = False
    assert_like_dense(q, k, v, mask)


@pytest.mark.parametrize("heads", [1, 8])
def test_the_same_bits_on_any_number_of_threads(heads):
    mask = random_mask((12, 12), (32, 32))
    q, k, v = operands(mask, (heads,), (16, 16), torch.float32)
    serial, threads = step(sp.attention, q, k, v, mask), sp.get_num_threads()
    try:
        sp.set_num_threads(3)
        torch.set_num_threads(3)
        assert all(map(torch.equal, step(sp.attention, q, k, v, mask), serial))
    finally:
        sp.set_num_threads(threads)


def test_scores_are_never_stored():
    mask = masks.sliding_window(4096, 1024)
    q, k, v = operands(mask, (1,), (4, 4), torch.float32)
    tracemalloc.start()
    try:
        step(sp.attention, q, k, v, mask)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert q.nbytes < peak < mask.values.size


@pytest.mark.parametrize("library", [np.asarray, torch.as_tensor])
def test_dropout_zeroes_a_share_of_each_heads_weights_and_scales_the_rest(library):
    np.random.seed(0)
    mask = masks.sliding_window(64, 20, blocksize=8)
    q, k, _ = map(library, operands(mask, ()))
    identity = library(np.tile(np.eye(64), (4, 1, 1)))
    weights = np.asarray(sp.attention(q, k, identity, mask))
    dropped = np.asarray(sp.attention(q, k, identity, mask, dropout_p=0.25))
    kept = dropped != 0
    np.testing.assert_allclose(dropped, weights * kept / 0.75)
    assert 0.72 < kept.sum() / (weights != 0).sum() < 0.78
    assert (kept[0] != kept[1]).any()
    assert not sp.attention(q, k, identity, mask, dropout_p=1).any()


def test_compiled_dropout_has_the_gradient_of_the_weights_that_it_drew():
    mask = masks.causal(16, blocksize=4)
    q, k, _ = operands(mask, ())
    v = torch.eye(16, dtype=torch.float64, requires_grad=True)
    weights = torch.compile(
        lambda v: sp.attention(q, k, v, mask, is_causal=True, dropout_p=0.5),
        backend="aot_eager",
        fullgraph=True,
    )(v)
    assert_close(torch.autograd.grad(weights.trace(), v)[0], weights.detach().T)


def test_autocast_lowers_the_operands():
    mask = masks.causal(16, blocksize=4)
    q, k, v = operands(mask, dtype=torch.float32)
    with torch.autocast("cpu", torch.bfloat16):
        result = sp.attention(q, k, v, mask)
    assert torch.equal(result, sp.attention(q.bfloat16(), k.bfloat16(), v.bfloat16(), mask))


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"mask": np.ones((8, 8))}, TypeError, "mask must be a SparseArray"),
        ({"mask": masks.causal(8).astype(int)}, TypeError, "mask has dtype int64"),
        ({"mask": masks.causal(6)}, ValueError, r"the mask has \(6, 6\)"),
        ({"q": np.ones((8, 2), complex)}, TypeError, "q has dtype complex128"),
        ({"q": np.ones(8)}, ValueError, "q has shape"),
        ({"k": np.ones((8, 3))}, ValueError, "k has 3"),
        ({"v": np.ones((7, 2))}, ValueError, "v has 7"),
        ({"k": np.ones((3, 8, 2))}, ValueError, "4 heads"),
        ({"v": sp.MetaArray((8, 2))}, ValueError, "one device"),
        ({"scale": 1j}, TypeError, "scale is 1j"),
        ({"dropout_p": 1.5}, ValueError, "dropout_p is 1.5"),
    ],
)
def test_bad_input_is_named(changes, error, message):
    good = {"q": np.ones((4, 8, 2)), "k": np.ones((8, 2)), "v": np.ones((8, 2))}
    with pytest.raises(error, match=message):
        sp.attention(**{**good, "mask": masks.causal(8), **changes})


def test_the_example_lowers_its_loss(monkeypatch, capsys):
    script = Path(__file__).parent.parent / "examples" / "block_attention.py"
    monkeypatch.setattr(
        sys, "argv", [script.name, "--tokens", "256", "--window", "32", "--steps", "20"]
    )
    runpy.run_path(str(script), run_name="__main__")
    first, last = map(float, capsys.readouterr().out.split("loss ")[1].split()[0:3:2])
    assert last < 0.9 * first
