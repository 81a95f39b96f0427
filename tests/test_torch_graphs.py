"""What compiled, exported and fake runs promise beyond the rows of the table."""

import gc
import subprocess
import sys
import weakref
from functools import partial

import numpy as np
import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close

import spcore as sp


@pytest.fixture(autouse=True)
def fresh_state():
    torch.manual_seed(0)
    torch._dynamo.reset()


def edges(rows=6, cols=8, nnz=11, *, repeats=False, dtype=torch.float64):
    """An unsorted COO matrix with learnable values."""
    places = torch.randperm(rows * cols)[:nnz]
    if repeats:
        places[-1] = places[0]
    values = torch.randn(nnz, dtype=dtype, requires_grad=True)
    return sp.coo(places // cols, places % cols, values, (rows, cols))


def learnable(*shape, dtype=torch.float64):
    return torch.randn(*shape, dtype=dtype, requires_grad=True)


def compiled(function, backend="aot_eager", **options):
    return torch.compile(function, backend=backend, fullgraph=True, **options)


def assert_same_step(function, reference, *args):
    """The two give the same result, and the same gradients to every argument."""
    leaves = [x.values if isinstance(x, sp.SparseArray) else x for x in args]
    found, expected = function(*args), reference(*args)
    grad = torch.randn_like(expected)
    assert_close(found, expected)
    assert_close(*(torch.autograd.grad(y, leaves, grad) for y in (found, expected)))


def run_script(script):
    subprocess.run([sys.executable, "-c", script], check=True, cwd=sp.__path__[0] + "/..")


def layer(A, x):
    scores = sp.sampled_addmm(A, x, x.mT, alpha=0.5)
    weights = scores.with_values(scores.values.tanh())
    return sp.matmul(weights.mT, x) + sp.matmul(A.asformat("csr"), x)


@pytest.mark.parametrize("repeats", [False, True])
def test_new_patterns_of_any_size_share_a_graph(repeats):
    counter = CompileCounterWithBackend("aot_eager")
    step = compiled(layer, counter)
    for size in range(7, 19):
        A = edges(size, size, 2 * size + 1, repeats=repeats)
        assert_same_step(step, layer, A, learnable(size, 3))
    assert counter.frame_count <= 2


def test_a_new_pattern_of_the_same_size_is_not_mistaken_for_the_old():
    counter = CompileCounterWithBackend("inductor")
    step = compiled(layer, counter)
    for _ in range(3):
        assert_same_step(step, layer, edges(8, 8), learnable(8, 3))
    assert counter.frame_count == 1


def test_a_graph_is_not_reused_for_duplicates_or_another_order():
    def function(A):
        return sp.softmax(A).coalesce().values[:4]

    step = compiled(function)
    for A in (edges().coalesce(), edges(), edges(repeats=True), edges().coalesce().T):
        assert_same_step(step, function, A.with_values(A.values.detach().requires_grad_()))


@pytest.mark.parametrize("shares_first", [False, True])
def test_a_graph_tells_one_pattern_from_two(shares_first):
    def function(A, B):
        return sp.softmax(A + B).to_dense()

    step, A = compiled(function), edges()
    for shares in (shares_first, not shares_first):
        assert_same_step(step, function, A, A.with_values(learnable(11)) if shares else edges())


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_a_chain_of_patterns_that_only_the_run_can_count(backend):
    def function(A, B, x):
        kept = sp.topk(sp.tril(A + B.T).asformat("bsr", 2), 9)
        weights = sp.softmax(sp.sampled_addmm(kept, x, x.mT))
        return sp.matmul(weights.with_values(weights.values.square()), x) + kept.sum(0)[:, None]

    step = compiled(function, backend)
    for _ in range(2):
        assert_same_step(step, function, edges(8, 8), edges(8, 8), learnable(8, 3))


def test_an_index_may_be_an_input_of_a_graph():
    def function(index, A):
        return A[index].to_dense()

    step, A = compiled(function), edges()
    for index in torch.randint(6, (2, 4)):
        assert_same_step(partial(step, index), partial(function, index), A)
    assert_same_step(partial(step, np.array([5, 0])), partial(function, [5, 0]), A)


@pytest.mark.parametrize("batch", [(), (1,)])
def test_out_is_written_in_a_graph(batch):
    A = sp.asarray(torch.randn(*batch, 3, 4).relu())
    x, out = torch.randn(2, 4, 5), torch.zeros(2, 3, 5)
    compiled(lambda x, out: sp.matmul(A, x, out=out))(x, out)
    assert_close(out, A.to_dense() @ x)


def test_a_compiled_product_does_not_look_at_the_order():
    A = edges()
    compiled(lambda A, x: sp.matmul(x, A))(A, learnable(2, 6))
    assert "is_canonical" not in vars(A.pattern.storage)


def test_backward_keeps_the_pattern_alive_and_then_frees_it():
    step, x = compiled(lambda A, x: sp.matmul(A, x)), learnable(8, 3)
    step(edges(), x)
    A = edges()
    expected, pattern = A.to_dense().sum(0)[:, None].expand(8, 3), weakref.ref(A.pattern.storage)
    expected, loss = expected.detach(), step(A, x).sum()
    del A
    gc.collect()
    loss.backward()
    assert_close(x.grad, expected)
    del loss
    assert pattern() is None


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
@pytest.mark.parametrize(
    "make",
    [
        lambda A: A.with_values(A.values * 2),
        lambda A: A.T,
        lambda A: A.coalesce().mT,
        lambda A: A.asformat("bsc", (2, 4)),
    ],
)
def test_a_sparse_result_leaves_the_graph(make, backend):
    A = edges(repeats=True)
    found, expected = compiled(lambda A: make(A), backend)(A), make(A)
    assert repr(found) == repr(expected)
    assert_close(compiled(lambda B: B.to_dense(), backend)(found), expected.to_dense())
    assert np.array_equal(found.row, expected.row)
    assert type(found.pattern) is sp.Pattern
    assert_same_step(lambda _: found.to_dense(), lambda _: expected.to_dense(), A)


def test_operators_and_constructors_are_right_across_graph_breaks():
    def function(values, x):
        A = sp.coo([0, 2, 2], [1, 0, 2], values * 2, (3, 3))
        return (x.mT @ A).mT + A @ (x + 1) + (x[:, :1] * A.asformat("csc")) @ x

    step = torch.compile(function, backend="aot_eager")
    assert_same_step(step, function, learnable(3), learnable(3, 2))


def test_numpy_values_are_constants_in_a_graph():
    A = edges()
    A = A.with_values(A.values.detach().numpy())

    def function(x):
        return sp.matmul(A.T, x) + sp.matmul(A.asformat("csr").mT, x)

    assert_same_step(compiled(function), function, learnable(6, 3, dtype=torch.float32))


def test_scalars_may_change_between_compiled_calls():
    A, x = edges(8, 8), learnable(8, 3)
    step = compiled(lambda x, alpha: sp.addmm(x, A, x, alpha=alpha))
    for alpha in (0.5, 1.5, 0.0, 3, 4):
        assert_close(step(x, alpha), x + alpha * A.to_dense() @ x)


def test_autocast_reaches_into_a_graph():
    A = sp.stack([edges(8, 8, dtype=torch.float32)])
    x = learnable(2, 8, 3, dtype=torch.float32)
    with torch.autocast("cpu", torch.bfloat16):
        found, expected = compiled(lambda x: sp.matmul(A, x))(x), sp.matmul(A, x)
    assert found.dtype == torch.bfloat16
    assert_close(found, expected)
    assert_close(*(torch.autograd.grad(y.sum(), x) for y in (found, expected)))


@pytest.mark.parametrize(
    "transform",
    [
        lambda f: torch.func.grad(lambda v: f(v).sum()),
        lambda f: lambda v: torch.func.vmap(f)(torch.stack([v, v * v])),
        lambda f: lambda v: torch.func.jvp(f, (v,), (v.cos(),))[1],
    ],
    ids=["grad", "vmap", "jvp"],
)
def test_transforms_compile(transform):
    A, x = edges(), torch.randn(8, 3, dtype=torch.float64)
    function = transform(lambda v: sp.matmul(A.with_values(v * v), x).sin())
    assert_close(compiled(function)(A.values.detach()), function(A.values.detach()))


def test_one_node_has_a_gradient_and_refuses_a_second():
    A = edges()
    values = A.values.detach()
    first = torch.func.grad(lambda v: A.with_values(v * v).asformat("csc").to_dense().sin().sum())
    assert_close(compiled(first)(values), first(values))
    with pytest.raises(RuntimeError, match="no second derivative"):
        compiled(torch.func.grad(lambda v: first(v).sum()))(values)


def test_transforms_of_one_node_fall_back_to_eager_mode():
    A = edges()
    values = torch.randn(2, 11, dtype=torch.float64)

    def function(v):
        return A.with_values(v * v).asformat("csc").to_dense()

    for transformed in (torch.func.vmap(function), torch.func.jacfwd(function)):
        assert_close(torch.compile(transformed, backend="aot_eager")(values), transformed(values))


def test_the_first_tensor_may_be_met_inside_a_graph():
    run_script("""
import torch, spcore as sp
A = sp.eye(3)
step = lambda v: sp.matmul(A.with_values(v).astype("float64"), v)
assert torch.compile(step, backend="eager", fullgraph=True)(torch.arange(3.0)).tolist() == [0, 1, 4]
""")


def test_checkpointing_compiles():
    def function(A, x):
        return torch.utils.checkpoint.checkpoint(layer, A, x, use_reentrant=False)

    assert_same_step(compiled(function), layer, edges(8, 8), learnable(8, 3))


class Layer(torch.nn.Module):
    def __init__(self):
        super().__init__()
        A = edges(8, 8, repeats=True)
        self.pattern, self.values = A.pattern, torch.nn.Parameter(A.values.detach())

    def forward(self, x):
        return layer(sp.SparseArray(self.pattern, self.values), x)


@pytest.mark.parametrize("strict", [False, True])
def test_an_exported_program_runs_in_another_process(strict, tmp_path):
    module, x = Layer(), learnable(8, 3)
    sizes = [{1: torch.export.Dim.DYNAMIC}]
    program = torch.export.export(module, (x,), strict=strict, dynamic_shapes=sizes)
    x = learnable(8, 5)
    assert_same_step(program.module(), module, x)
    assert_close(program.run_decompositions().module()(x), module(x))
    torch.export.save(program, tmp_path / "layer.pt2")
    torch.save((x, module(x)), tmp_path / "case.pt")
    script = f"""
import torch, spcore.torch_bridge
x, expected = torch.load({str(tmp_path / "case.pt")!r})
torch.testing.assert_close(torch.export.load({str(tmp_path / "layer.pt2")!r}).module()(x), expected)
"""
    run_script(script)


def test_a_sparse_array_is_an_input_of_an_exported_program():
    class Product(torch.nn.Module):
        def forward(self, A, x):
            return A @ x

    A, x = edges(), learnable(8, 3)
    program = torch.export.export(Product(), (A, x)).module()
    assert_same_step(program, Product(), A.with_values(learnable(11)), x)
    with pytest.raises(ValueError, match="spec"):
        program(edges(), x)


@pytest.mark.parametrize("mode", ["real", "fake", "symbolic"])
def test_make_fx_records_the_kernels(mode):
    A = edges(8, 8)

    def function(values, x):
        return layer(A.with_values(values), x)

    graph = make_fx(function, tracing_mode=mode)(A.values, learnable(8, 3))
    assert_same_step(graph, function, learnable(11), learnable(8, 3))


def test_fake_tensors_allocate_nothing():
    A = edges()
    with FakeTensorMode():
        values, x = learnable(11), learnable(8, 2**45)
        (A.with_values(values) @ x).sum().backward()
    assert (values.grad.shape, x.grad.shape) == ((11,), (8, 2**45))


def test_fake_indices_and_values_give_a_count_or_a_bound():
    with FakeTensorMode():
        index = torch.zeros(11, dtype=torch.int64)
        values = learnable(11)
        A = sp.coo(index, index, values, (6, 8))
        kept = A.eliminate_zeros()
        (kept @ learnable(8, 3)).sum().backward()
    assert (A.nnz, kept.nnz, kept.values.shape, values.grad.shape) == (11, None, (11,), (11,))


def test_indices_may_be_inputs_of_an_exported_program():
    class Attend(torch.nn.Module):
        def forward(self, index, values, x):
            return sp.softmax(sp.coo(index[0], index[1], values, (3, 3))) @ x

    values, x = learnable(7), learnable(3, 2)
    program = torch.export.export(Attend(), (torch.randint(3, (2, 7)), values, x)).module()
    index = torch.randint(3, (2, 7))
    assert_same_step(partial(program, index), partial(Attend(), index), values, x)
