"""The emulator and the stand-in catch the faults that they are there to catch."""

import os
import subprocess
import sys

import cupy
import numpy as np
import pytest

if "standin" not in cupy.__version__:
    pytest.skip("these faults would stop a real GPU", allow_module_level=True)

from cupy._raw import SANITIZED, LaunchError

FAULTY = """
struct alignas(16) Line { float x[4]; };
__global__ void faulty(float* out, long long fault) {
    __shared__ float shared[64];
    __shared__ Line line;
    const int thread = threadIdx.x;
    shared[thread + (fault == 1)] = thread;
    if (fault != 2) __syncthreads();
    float value = shared[63 - thread];
    if (fault == 3 && thread % 32 < 16) value = __shfl_xor_sync(~0u, value, 1);
    __syncthreads();
    if (fault == 4 && thread % 32 >= 20) return;
    value = __shfl_xor_sync(~0u, value, 16);
    if (fault == 5) { Line copy = *(Line*)(out + 1); value = copy.x[0]; }
    if (fault == 6 && thread == 0) {
        ptx::start_copy(&line, out, true);
        ptx::commit_copies();
        value = line.x[0];
    }
    out[thread + (fault == 7)] = value;
}
"""


def run(*args, grid=(1,)):
    module = cupy.RawModule(code=FAULTY, name_expressions=["faulty"])
    module.get_function("faulty")(grid, (64,), args)


def test_a_sound_kernel_runs():
    out = cupy.empty(64, "float32")
    run(out, 0)
    np.testing.assert_array_equal(out.get(), 63 - (np.arange(64) ^ 16))


@pytest.mark.parametrize(
    ("fault", "message"),
    [(3, "never arrives"), (4, "has exited"), (5, "misaligned")],
)
def test_undefined_behaviour_is_reported(fault, message):
    with pytest.raises(LaunchError, match=message):
        run(cupy.zeros(64, "float32"), fault)


def test_a_missing_barrier_is_reported():
    with pytest.raises(LaunchError, match="order of threads"):
        run(cupy.zeros(64, "float32"), 2)


def test_a_copy_that_is_not_waited_for_reads_as_garbage():
    out = cupy.zeros(64, "float32")
    run(out, 6)
    assert np.isnan(out.get()[0])


@pytest.mark.skipif(not SANITIZED, reason="needs AddressSanitizer")
@pytest.mark.parametrize(("fault", "memory"), [(1, "global"), (7, "heap")])
def test_an_overrun_is_reported(fault, memory):
    program = (
        f"import cupy; cupy.RawKernel({FAULTY!r}, 'faulty')"
        f"((1,), (64,), (cupy.zeros(64, 'float32'), {fault}))"
    )
    environment = {**os.environ, "ASAN_OPTIONS": "detect_leaks=0:symbolize=0"}
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, env=environment)
    assert f"{memory}-buffer-overflow" in done.stderr.decode()


@pytest.mark.parametrize(
    "make_args",
    [
        lambda: (cupy.zeros(64, "float64"), 0),
        lambda: (cupy.zeros(64, "int32"), 0),
        lambda: (np.zeros(64, "float32"), 0),
        lambda: (cupy.zeros(64, "float32"), np.int32(0)),
        lambda: (cupy.zeros(64, "float32"), 0.0),
        lambda: (cupy.zeros(64, "float32"),),
    ],
)
def test_arguments_must_fit_the_signature(make_args):
    with pytest.raises(TypeError, match="argument"):
        run(*make_args())


@pytest.mark.parametrize("grid", [(0,), (1, 65536)])
def test_a_grid_has_limits(grid):
    with pytest.raises(LaunchError, match="grid"):
        run(cupy.zeros(64, "float32"), 0, grid=grid)


@pytest.mark.parametrize(
    "call",
    [
        lambda x: np.asarray(x),
        lambda x: x + np.ones(3),
        lambda x: range(x[0]),
        lambda x: x.flags.writeable,
        lambda x: cupy.lexsort((x, x)),
        lambda x: cupy.maximum.accumulate(x),
        lambda x: cupy.sum(x, where=x > 0),
        lambda x: cupy.insert(x, 0, 0),
    ],
)
def test_what_cupy_lacks_is_refused(call):
    with pytest.raises((TypeError, AttributeError)):
        call(cupy.arange(3))


@pytest.mark.parametrize("call", [lambda x: int(x[0]), lambda x: x[x > 0], cupy.flatnonzero])
def test_nothing_synchronises_during_capture(call):
    x = cupy.arange(3)
    with cupy.cuda.Stream() as stream:
        stream.begin_capture()
        with pytest.raises(RuntimeError, match="synchronises"):
            call(x)
