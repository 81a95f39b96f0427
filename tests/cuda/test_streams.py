"""Work follows the caller's stream, and does not synchronise once a pattern is analysed."""

import cupy
import numpy as np
import pytest

import spcore as sp
from spcore import _gpu
from tests.cuda.cuda_cases import needs_gpu, numbers, random_array


@pytest.fixture(params=[("float32", (1, 1)), ("float32", (3, 2)), ("float16", (16, 16))], ids=str)
def problem(request):
    """An input, and a step that uses every primitive on it."""
    rng, (dtype, blocksize) = np.random.default_rng(0), request.param
    A, _ = random_array(rng, [3, 0, 300, 5], 6, dtype, blocksize)
    x = cupy.asarray(numbers(rng, (A.shape[1], 9), dtype))

    def step():
        y = A @ x
        sampled = sp.sampled_addmm(A, y, x.T, alpha=2**-8)
        masked = sp.sparse_mask(sampled.to_dense(), A)
        return [y, y.T @ A, masked.values, masked.asformat("csc", 1).values]

    return x, step


def assert_same_bits(results, expected):
    assert [x.get().tobytes() for x in results] == [x.get().tobytes() for x in expected]


def test_a_step_is_captured(problem):
    _, step = problem
    with cupy.cuda.Stream(non_blocking=True) as stream:
        cupy.cuda.Device().synchronize()
        expected = step()
        stream.begin_capture()
        try:
            results = step()
        finally:
            graph = stream.end_capture()
        graph.launch()
        assert_same_bits(results, expected)


def test_a_foreign_context_supplies_stream_and_memory(problem):
    _, step = problem
    expected, stream, blocks = step(), cupy.cuda.Stream(), []
    # Allocated ahead, since inside the context CuPy would ask this very allocator.
    arena = cupy.empty(1 << 22, "uint8")

    def allocate(size):
        assert cupy.cuda.get_current_stream().ptr == stream.ptr
        start = sum(blocks)
        blocks.append(size + -size % 256)
        assert sum(blocks) <= arena.size
        return arena.data.ptr + start, arena

    with _gpu.foreign_context(0, stream.ptr, allocate):
        results = step()
    assert_same_bits(results, expected)
    assert all(0 <= x.data.ptr - arena.data.ptr < arena.size for x in results)


@needs_gpu
def test_a_graph_sees_new_inputs(problem):
    x, step = problem
    with cupy.cuda.Stream(non_blocking=True) as stream:
        cupy.cuda.Device().synchronize()
        step()
        stream.begin_capture()
        try:
            results = step()
        finally:
            graph = stream.end_capture()
        x += 1
        graph.launch()
        assert_same_bits(results, step())


@needs_gpu
def test_work_waits_for_its_own_stream(problem):
    x, step = problem
    expected = [result.copy() for result in step()]
    saved, busy = x.copy(), cupy.ones((4096, 4096), "float32")
    x.fill(0)
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True):
        # On any other stream, the step would run while x still holds zeros.
        for _ in range(20):
            busy @ busy
        x[...] = saved
        assert_same_bits(step(), expected)


@needs_gpu
def test_results_repeat():
    rng = np.random.default_rng(0)
    A, _ = random_array(rng, np.minimum(rng.zipf(1.5, 3000), 50_000), 500, "float32")
    A = A.with_values(cupy.asarray(rng.standard_normal(A.nnz, "float32")))
    x = cupy.asarray(rng.standard_normal((500, 40), "float32"))
    assert len({(A.T @ (A @ x)).get().tobytes() for _ in range(10)}) == 1


@needs_gpu
def test_operands_decide_the_device():
    if cupy.cuda.runtime.getDeviceCount() < 2:
        pytest.skip("needs two GPUs")
    dense = np.arange(12.0).reshape(3, 4)
    A = sp.asarray(dense, device="cuda:1")
    with cupy.cuda.Device(1):
        x = cupy.asarray(dense.T)
    result = A @ x
    assert result.device.id == 1
    np.testing.assert_array_equal(result.get(), dense @ dense.T)
