"""The modules, against dense layers with the same weights."""

import copy
import io
import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

import spcore as sp
from spcore.nn import SparseLinear, SparseParameter
from tests.table import LAYOUTS, Case, Maker, dense

every_layout = pytest.mark.parametrize("layout", LAYOUTS)
with_and_without_blocks = pytest.mark.parametrize("blocksize", [None, (2, 3)], ids=str)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def layer_of(blocksize=None, sparsity=0.6, **options):
    return SparseLinear(18, 10, sparsity=sparsity, blocksize=blocksize, **options)


def by_formula(layer, x):
    return nn.functional.linear(x, layer.weight().to_dense(), layer.bias)


def stored(layer):
    W = layer.weight()
    return W.with_values(torch.ones_like(W.values)).to_dense() != 0


def through_a_file(state):
    file = io.BytesIO()
    torch.save(state, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


def test_the_modules_are_attributes_that_load_torch_on_first_use():
    program = (
        "import sys, spcore; assert 'torch' not in sys.modules; assert not hasattr(spcore, 'no');"
        "spcore.nn.SparseLinear, spcore.torch_bridge.matmul"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


@with_and_without_blocks
@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("leading", [(), (5,), (2, 3, 4), (0, 2)], ids=str)
def test_it_computes_what_a_dense_layer_does(blocksize, bias, leading):
    layer, x = layer_of(blocksize, bias=bias), torch.randn(*leading, 18, requires_grad=True)
    y, expected = layer(x), by_formula(layer, x)
    assert y.is_contiguous()
    assert_close(y, expected)
    inputs, grad = [x, *layer.parameters()], torch.randn_like(y)
    assert_close(torch.autograd.grad(y, inputs, grad), torch.autograd.grad(expected, inputs, grad))


@with_and_without_blocks
def test_adam_follows_a_masked_dense_layer(blocksize):
    linear = nn.Linear(18, 10, dtype=torch.float64)
    layer = SparseLinear.from_dense(linear, 0.6, blocksize)
    keep, x = stored(layer), torch.randn(7, 18, dtype=torch.float64)
    linear.weight.data *= keep
    linear.weight.register_hook(lambda grad: grad * keep)
    for model in (linear, layer):
        optimizer = torch.optim.Adam(model.parameters(), 0.01)
        for _ in range(5):
            optimizer.zero_grad()
            model(x).square().sum().backward()
            optimizer.step()
    assert_close((layer.weight().to_dense(), layer.bias), (linear.weight, linear.bias))


@pytest.mark.parametrize(("sparsity", "nnz"), [(0, 30), (0.9, 3), (1, 0)])
def test_sparsity_counts_blocks(sparsity, nnz):
    layer = layer_of((2, 3), sparsity)
    assert (layer.weight().nnz, stored(layer).sum()) == (nnz, 6 * nnz)
    x = torch.randn(4, 18)
    assert_close(layer(x), by_formula(layer, x))


def test_a_new_layer_is_seeded_and_keeps_the_scale_of_a_dense_one():
    first, second = SparseLinear(400, 300), SparseLinear(400, 300)
    torch.manual_seed(0)
    assert_close(SparseLinear(400, 300).state_dict(), first.state_dict())
    assert not torch.equal(stored(first), stored(second))
    x = torch.randn(50, 400)
    assert 0.9 < first(x).std() / nn.Linear(400, 300)(x).std() < 1.1


def test_from_dense_keeps_the_largest():
    linear = nn.Linear(4, 2, dtype=torch.float16).eval().requires_grad_(False)
    linear.weight.copy_(torch.tensor([[300, -300, 0, -500], [300, 300, 0, 1]]))
    by_entry, by_block = (SparseLinear.from_dense(linear, 0.5, size) for size in (None, 2))
    assert by_entry.weight().to_dense().tolist() == [[300, -300, 0, -500], [300, 0, 0, 0]]
    assert by_block.weight().to_dense().tolist() == [[300, -300, 0, 0], [300, 300, 0, 0]]
    assert_close(by_block.bias, linear.bias)
    assert by_block.bias.data_ptr() != linear.bias.data_ptr()
    assert not by_block.training
    assert not any(p.requires_grad for p in by_block.parameters())


@every_layout
@pytest.mark.parametrize("batch", ["none", "ragged", "mixed"])
def test_a_checkpoint_brings_its_own_pattern(layout, batch):
    make = Maker(Case(layout, batch=batch, order="duplicated"))
    A = make.sparse()
    source, target = SparseParameter(A), SparseParameter(make.sparse(density=0.1))
    values = target.values
    target.load_state_dict(through_a_file(source.state_dict()))
    assert target.values is values
    assert_close(target.state_dict(), source.state_dict())
    assert_close(target().to_dense(), torch.from_numpy(dense(A)))
    np.testing.assert_array_equal(target().col, A.col)
    assert not np.shares_memory(source.values.detach().numpy(), A.values)


def test_a_checkpoint_is_plain_tensors_under_fixed_names():
    layer = SparseLinear.from_sparse(np.array([[0.0, 1, 0], [2, 0, 3]]), [4, 5])
    assert {name: x.tolist() for name, x in layer.state_dict().items()} == {
        "weight.values": [1, 2, 3],
        "weight.crow_indices": [0, 1, 3],
        "weight.col_indices": [1, 0, 2],
        "weight.size": [2, 3],
        "bias": [4, 5],
    }
    for layout, names in [
        ("csc", {"ccol_indices", "row_indices"}),
        ("coo", {"row_indices", "col_indices", "offsets"}),
    ]:
        state = SparseParameter(layer.weight().asformat(layout)).state_dict()
        assert set(state) == {"values", "size", *names}


def test_training_goes_on_after_loading_another_nnz():
    layer, other, x = layer_of(), layer_of(sparsity=0.2), torch.randn(3, 18)
    optimizer = torch.optim.SGD(layer.parameters(), 0.1)
    old_loss = layer(x).sum()
    old_loss.backward()
    layer.load_state_dict(other.state_dict())
    layer(x).sum().backward()
    other(x).sum().backward()
    optimizer.step()
    assert_close(layer.weight.values, other.weight.values - 0.1 * other.weight.values.grad)


@pytest.mark.parametrize("strict", [True, False])
def test_a_bad_checkpoint_changes_nothing(strict):
    A = sp.asarray(np.tri(4))
    module = SparseParameter(A)
    good = copy.deepcopy(module.state_dict())
    for message, state in [
        ("but the array has 4 columns", {**good, "col_indices": good["col_indices"] + 1}),
        ("its values have shape", {**good, "values": good["values"][1:]}),
        ("other than tensors", {**good, "size": [4, 4]}),
        ("its size is", SparseParameter(np.tri(4, 5)).state_dict()),
        ("but the module needs", SparseParameter(A.T).state_dict()),
        ("indptr has shape", SparseParameter(A.asformat("bsr", 2)).state_dict()),
        ("meta device", SparseParameter(A, device="meta").state_dict()),
    ]:
        with pytest.raises(RuntimeError, match=message):
            module.load_state_dict(state, strict=strict)
        assert_close(module.state_dict(), good)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_copies_are_independent(duplicate):
    layer, x = layer_of((2, 3)), torch.randn(3, 18)
    expected, twin = layer(x), duplicate(layer)
    layer.load_state_dict(layer_of((2, 3), 0.2).state_dict())
    assert_close(twin(x), expected)


def test_to_and_autocast():
    layer, x = layer_of(), torch.randn(3, 18)
    pattern = layer.weight.pattern
    with torch.autocast("cpu", torch.bfloat16):
        y, expected = layer(x), by_formula(layer, x)
    assert_close(y, expected)
    y.sum().backward()
    assert layer.weight.values.grad.dtype is torch.float32
    assert_close(layer.to(torch.float64)(x.double()), by_formula(layer, x.double()))
    assert layer.to("meta")(x.to("meta")).shape == (3, 10)
    assert layer.to_empty(device="cpu").weight().pattern is pattern
    assert layer.state_dict()["weight.col_indices"].tolist() == pattern.indices.tolist()


@with_and_without_blocks
def test_construction_on_the_meta_device(blocksize):
    real, x = layer_of(blocksize, 0.3), torch.randn(3, 18)
    with torch.device("meta"):
        layer = layer_of(blocksize)
        pruned = SparseLinear.from_dense(nn.Linear(18, 10), 0.6, blocksize)
        assert SparseLinear(1 << 20, 1 << 20, blocksize=32).weight().nnz == round(0.1 * 2**30)
    assert all(x.is_meta for x in layer.state_dict().values())
    assert layer.weight().nnz == pruned.weight().nnz == layer_of(blocksize).weight().nnz
    layer(x.to("meta")).sum().backward()
    assert layer.weight.values.grad.shape == layer.weight.values.shape

    assert_close(torch.func.functional_call(copy.deepcopy(layer), real.state_dict(), x), real(x))
    pruned.load_state_dict(real.state_dict(), assign=True)
    assert_close(pruned(x), real(x))
    layer.to_empty(device="cpu")
    with pytest.raises(ValueError, match="has no indices yet"):
        layer(x)
    loaded = copy.deepcopy(layer)
    loaded.load_state_dict(real.state_dict())
    assert_close(loaded(x), real(x))
    layer.reset_parameters()
    assert_close(layer(x), by_formula(layer, x))


def test_inference_mode():
    x = torch.randn(3, 18)
    with torch.inference_mode():
        layer, other = layer_of(), layer_of(sparsity=0.2)
        layer.load_state_dict(other.state_dict())
        assert_close(layer(x), by_formula(other, x))


def test_functional_call_takes_the_indices_too():
    layer, other, x = layer_of(), layer_of(), torch.randn(3, 18)
    expected = layer(x)
    assert_close(torch.func.functional_call(layer, other.state_dict(), x), other(x))
    assert_close(layer(x), expected)

    def loss(parameters, x):
        return torch.func.functional_call(layer, parameters, x).sum()

    per_sample = torch.vmap(torch.func.grad(loss), (None, 0))(dict(layer.named_parameters()), x)
    expected.sum().backward()
    assert_close(per_sample["weight.values"].sum(0), layer.weight.values.grad)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_compile_and_export():
    model = nn.Sequential(layer_of((2, 3)), SparseLinear(10, 4, bias=False, sparsity=0.5))
    compiled, x = torch.compile(model, fullgraph=True), torch.randn(2, 3, 18)

    def assert_agreement():
        results = [run(x) for run in (compiled, model)]
        assert_close(*results)
        assert_close(*(torch.autograd.grad(y.sum(), list(model.parameters())) for y in results))

    assert_agreement()
    model[0].load_state_dict(layer_of((2, 3)).state_dict())
    assert_agreement()
    assert_close(torch.export.export(model, (x,)).module()(x), model(x))

    for ours, theirs in zip(model[0].buffers(), layer_of((2, 3)).buffers(), strict=True):
        ours.copy_(theirs)  # as a broadcast from another rank does
    with pytest.raises(RuntimeError, match="were overwritten"):
        compiled(x)
    model(x)
    assert_agreement()


def test_bad_input_is_refused():
    batch = sp.asarray(np.ones((2, 2, 2)))
    for error, message, call in [
        (ValueError, "between 0 and 1", lambda: layer_of(sparsity=90)),
        (ValueError, "does not divide", lambda: layer_of(4)),
        (ValueError, "cannot be negative", lambda: SparseLinear(-1, 2)),
        (ValueError, "must end in 18", lambda: layer_of()(torch.ones(18, 3))),
        (TypeError, "must be a torch.nn.Linear", lambda: SparseLinear.from_dense(nn.ReLU())),
        (ValueError, "single matrix", lambda: SparseLinear.from_sparse(batch)),
        (ValueError, "bias has shape", lambda: SparseLinear.from_sparse(np.eye(2), [1])),
    ]:
        with pytest.raises(error, match=message):
            call()
