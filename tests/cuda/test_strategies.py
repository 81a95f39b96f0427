"""Shapes that reach each strategy of the kernels, which the table's small cases do not."""

import cupy
import numpy as np
import pytest

import spcore as sp
from spcore._gpu import launch, row_plan, spmm
from spcore._primitives.products import sddmm
from tests.cuda.cuda_cases import (
    FLOATS,
    HALVES,
    assert_rounded,
    at_entries,
    exact,
    numbers,
    random_array,
)

ARRANGEMENTS = {
    "rows": lambda x: cupy.asarray(x),
    "columns": lambda x: cupy.asarray(x.T.copy()).T,
    "offset": lambda x: cupy.asarray(np.concatenate([x[:, :1], x], axis=1))[:, 1:],
    "reversed": lambda x: cupy.asarray(x[::-1].copy())[::-1],
}
TENSOR_CORE_BLOCKS = [(16, 16), (32, 32), (64, 48), (128, 128), (20, 27), (150, 16), (17, 40)]


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def launched(monkeypatch):
    """The variants that have been launched so far."""
    variants, launch_kernel = [], launch.Kernel.launch

    def record(kernel, variant, *args, **options):
        variants.append(variant)
        launch_kernel(kernel, variant, *args, **options)

    monkeypatch.setattr(launch.Kernel, "launch", record)
    return variants


def check_addmm(rng, A, dense, width, arrange=cupy.asarray):
    x = numbers(rng, (A.shape[1], width), A.dtype)
    addend = numbers(rng, (A.shape[0], width), A.dtype)
    result = sp.addmm(arrange(addend), A, arrange(x), alpha=2, beta=3)
    assert_rounded(result, 2 * dense @ exact(x) + 3 * exact(addend), A.dtype)


def check_sddmm(rng, A, depth, arrange=cupy.asarray):
    u, w = numbers(rng, (A.shape[0], depth), A.dtype), numbers(rng, (depth, A.shape[1]), A.dtype)
    result = sddmm(A.pattern, arrange(u), arrange(w), A.values, alpha=2, beta=3)
    assert_rounded(result, 2 * at_entries(A, exact(u) @ exact(w)) + 3 * exact(A.values), A.dtype)


@pytest.mark.parametrize("dtype", [*FLOATS, np.dtype("int8"), np.dtype("int64")], ids=str)
@pytest.mark.parametrize("blocksize", [(1, 1), (5, 3)], ids=str)
def test_short_long_and_split_rows(rng, launched, dtype, blocksize):
    lengths = [0, 1, 700, 3, 90, 0, 257, *rng.integers(6, size=60)]
    A, dense = random_array(rng, lengths, 23, dtype, blocksize)
    for width in (1, 11):
        check_addmm(rng, A, dense, width)
        check_addmm(rng, A.T, dense.T, width)
        check_sddmm(rng, A, width)
    assert any("AddParts" in variant for variant in launched)


@pytest.mark.parametrize("arrangement", ARRANGEMENTS)
@pytest.mark.parametrize("width", [2, 8, 33, 140, 530])
@pytest.mark.parametrize("block_cols", [3, 150])
def test_widths_and_strides(rng, width, arrangement, block_cols):
    """With many columns, the operands are read too seldom to be packed."""
    for blocksize in ((1, 1), (2, 3)):
        A, dense = random_array(rng, [4, 0, 9, 1, 5], block_cols, "float32", blocksize)
        check_addmm(rng, A, dense, width, ARRANGEMENTS[arrangement])
        check_sddmm(rng, A, width, ARRANGEMENTS[arrangement])


@pytest.mark.parametrize("dtype", HALVES, ids=str)
@pytest.mark.parametrize("blocksize", TENSOR_CORE_BLOCKS, ids=str)
def test_tensor_cores(rng, launched, dtype, blocksize):
    A, dense = random_array(rng, [2, 0, 1], 2, dtype, blocksize)
    check_addmm(rng, A, dense, 136)
    check_addmm(rng, A.T, dense.T, 13, ARRANGEMENTS["columns"])
    for depth in (0, 5, 168):
        check_sddmm(rng, A, depth)
    assert sum("TensorCores" in variant for variant in launched) == 5


@pytest.mark.parametrize("rows", [9, 650])
def test_tensor_cores_with_the_dense_operand_first(rng, monkeypatch, rows):
    monkeypatch.setattr(row_plan, "SHORTEST_PART", 3)
    A, dense = random_array(rng, [5, 1], 2, "float16", (20, 16))
    x, addend = numbers(rng, (rows, 32), A.dtype), numbers(rng, 40, A.dtype)
    result = sp.addmm(cupy.asarray(addend), cupy.asarray(x), A.T)
    assert_rounded(result, exact(x) @ dense.T + exact(addend), A.dtype)


def test_tensor_cores_on_split_rows(rng, monkeypatch):
    monkeypatch.setattr(row_plan, "SHORTEST_PART", 3)
    check_addmm(rng, *random_array(rng, [8, 1, 4], 5, "float16", (24, 16)), 21)


def test_tensor_cores_keep_a_nan_in_its_blocks(rng):
    """A tile that is deeper than a block must not read on into the next block's rows of x."""
    A = sp.bsr(cupy.arange(3), cupy.arange(2), cupy.ones((2, 24, 24), "float16"), (48, 48))
    x = np.ones((48, 8), "float16")
    x[24:] = np.nan
    np.testing.assert_array_equal((A @ cupy.asarray(x)).get(), 24 * x)


def test_a_row_of_170000_entries(rng):
    A, dense = random_array(rng, [2, 170_000, 0, 5], 50, "float32")
    for width in (1, 4):
        check_addmm(rng, A, dense, width)
    assert_rounded(A.to_dense(), dense, A.dtype)


def test_narrow_panels_for_an_x_that_fills_the_cache(rng, monkeypatch):
    monkeypatch.setattr(spmm, "CACHED_BYTES", 128 * 10)
    check_addmm(rng, *random_array(rng, [30, 0, 12], 10, "float32"), 100)


def test_the_variants_for_64_bit_indices(rng, launched, monkeypatch):
    monkeypatch.setattr("spcore._pattern.storage.index_dtype", lambda *sizes: np.dtype("int64"))
    for blocksize in ((1, 1), (2, 2), (16, 16)):
        A, dense = random_array(rng, [3, 0, 5], 4, "float16", blocksize)
        assert A.indices.dtype == np.int64
        check_addmm(rng, A, dense, 8)
        check_addmm(rng, A.T, dense.T, 8)
        check_sddmm(rng, A, 8)
    assert not any("int>" in variant for variant in launched)


def test_batches_that_need_the_third_axis_of_the_grid(rng, monkeypatch):
    monkeypatch.setattr(launch, "_MAX_GRID_Y", 4)
    check_batches(rng, 11)


def check_batches(rng, count):
    A, dense = random_array(rng, [2, 3], 2, "float32")
    weights, x = numbers(rng, (count, 1), "float32"), numbers(rng, (count, 2, 2), "float32")
    A, dense = A.with_values(cupy.asarray(weights) * A.values), weights[..., None] * dense
    assert_rounded(A @ cupy.asarray(x), dense @ x, A.dtype)
    assert_rounded(A.to_dense(), dense, A.dtype)
    mask = A.with_values(cupy.ones(A.nnz, "float32")).to_dense().get() != 0
    sampled = sp.sampled_addmm(A, cupy.asarray(x), cupy.asarray(x), beta=0)
    assert_rounded(sampled.to_dense(), mask * (x @ x), A.dtype)


def test_own_and_shared_axes_that_alternate(rng):
    dense = numbers(rng, (2, 1, 3, 1, 4, 5), "float32") * (rng.random((2, 1, 3, 1, 4, 5)) < 0.5)
    A = sp.asarray(cupy.asarray(dense))
    x = numbers(rng, (2, 2, 2, 1, 3, 5, 4), "float32")
    assert_rounded(A @ cupy.asarray(x), dense @ x, A.dtype)
    u = numbers(rng, (3, 1, 4, 2), "float32")
    w = numbers(rng, (2, 2, 1, 3, 2, 5), "float32")
    sampled = sp.sampled_addmm(A, cupy.asarray(u), cupy.asarray(w))
    assert_rounded(sampled.to_dense(), dense + (dense != 0) * (u @ w), A.dtype)


def test_infinities_in_complex_sums_give_no_nan():
    index = cupy.zeros(2, "int64")
    A = sp.coo(index, index, cupy.asarray([np.inf + 1j, 2j]), (1, 1))
    assert A.coalesce().values.get().tolist() == [complex(np.inf, 3)]
