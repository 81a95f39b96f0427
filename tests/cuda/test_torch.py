"""torch's CUDA tensors: the table with gradients, streams, graphs and memory."""

import cupy
import numpy as np
import pytest
import torch

import spcore as sp
from spcore._torch.cuda import as_cupy
from spcore._torch.tensors import NUMPY_DTYPES, as_tensor, untracked
from tests.cuda.cuda_cases import assert_rounded, needs_gpu, numbers, random_array
from tests.table import LAYOUTS, ROWS, Maker, check

DEVICE = "cpu" if "standin" in cupy.__version__ else "cuda"


def to_tensor(x, device=DEVICE, requires_grad=False):
    if isinstance(x, sp.SparseArray):
        return x.to_device(device).with_values(to_tensor(x.values, device, requires_grad))
    tensor = as_tensor(x).to(device, copy=True)
    return tensor.requires_grad_(requires_grad and tensor.dtype == torch.float64)


def to_host(x):
    if isinstance(x, sp.SparseArray):
        return x.to_device("cpu").with_values(to_host(x.values))
    assert x.device.type == DEVICE
    return untracked(x.cpu())


def values_of(x):
    return x.values if isinstance(x, sp.SparseArray) else x


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_kernels_read_tensors_in_place(dtype):
    """The stand-in's device memory is the host's, so without a GPU a CPU tensor serves."""
    rng = np.random.default_rng(0)
    A, dense = random_array(rng, [3, 0, 9], 4, NUMPY_DTYPES[dtype])
    x = torch.from_numpy(numbers(rng, (9, 9), "float32")).to(DEVICE, dtype)
    for view in (x[1:5], x.T[::2][1:], x[0, 0].expand(4, 3), x[:4, :0]):
        result = A @ as_cupy(view, A.dtype)
        assert_rounded(result, dense @ view.double().cpu().numpy(), A.dtype)


@needs_gpu
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("row", ROWS, ids=str)
def test_table(row, layout):
    # torch promotes integers and bools unlike NumPy. The CuPy column covers their kernels.
    for case in row.cases(layout):
        if case.dtype.kind not in "biu":
            check(row, case, to_tensor, to_host)


@needs_gpu
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("row", [row for row in ROWS if row.differentiable], ids=str)
def test_gradients_equal_those_on_the_cpu(row, layout):
    def gradients(cell, device):
        operands = [to_tensor(x, device, requires_grad=True) for x in cell.operands]
        result = values_of(cell.call(*operands))
        leaves = [values_of(x) for x in operands if values_of(x).requires_grad]
        weights = torch.arange(result.numel(), device=device).reshape(result.shape).cos().double()
        return torch.autograd.grad((result * weights).sum(), leaves, materialize_grads=True)

    for case in row.cases(layout, (np.dtype("float64"),)):
        if case.size == "plain":
            cell = row.build(Maker(case))
            found, expected = gradients(cell, DEVICE), gradients(cell, "cpu")
            torch.testing.assert_close(found, expected, check_device=False, rtol=1e-5, atol=1e-5)


@pytest.fixture
def training():
    """Weights, and a function that builds a pattern and returns a training step on it."""
    rng = np.random.default_rng(0)
    row, col = rng.integers(40, size=(2, 3000))
    row[:1000] = 0
    weights = torch.randn(3000, device=DEVICE, requires_grad=True)
    x = torch.randn(40, 9, device=DEVICE, requires_grad=True)

    def build():
        A = sp.coo(*(torch.from_numpy(i).to(DEVICE) for i in (row, col)), weights, (40, 40))
        return lambda: torch.autograd.grad((A @ (A @ x).tanh()).square().sum(), (weights, x))

    return weights, build


def assert_same_bits(found, expected):
    torch.testing.assert_close(found, expected, rtol=0, atol=0)


@needs_gpu
def test_a_side_stream(training):
    weights, build = training
    expected, saved = build()(), weights.detach().clone()
    busy = torch.ones(4096, 4096, device=DEVICE)
    weights.detach().zero_()
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        step = build()
        step()
        # On any other stream, the step would run while the weights are still zero.
        for _ in range(20):
            busy @ busy
        weights.detach().copy_(saved)
        assert_same_bits(step(), expected)


@needs_gpu
def test_a_graph_captures_a_training_step(training):
    weights, build = training
    step, graph, stream = build(), torch.cuda.CUDAGraph(), torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        step()
    with torch.cuda.graph(graph, stream=stream):
        captured = step()
    weights.detach().mul_(0.5)
    graph.replay()
    assert_same_bits(captured, step())


@needs_gpu
def test_memory_comes_from_torch(training):
    step = training[1]()
    step()
    pool = cupy.get_default_memory_pool()
    pool.free_all_blocks()
    before = pool.total_bytes()
    step()
    assert pool.total_bytes() == before
