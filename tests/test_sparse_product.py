"""What the table cannot see of sparse @ sparse: large and odd patterns, memory and caches."""

import gc
import tracemalloc
import weakref

import numpy as np
import pytest
import scipy.sparse
from spcore._kernels.plan import FORCED_STRATEGIES

import spcore as sp
from tests.table import Case, Maker, assert_matches, dense, stored

pytestmark = pytest.mark.kernels


def scattered(rng, shape, lengths):
    """Small positive whole numbers, so that sums are exact and none cancels."""
    row = np.repeat(np.arange(shape[0]), lengths)
    values = rng.integers(1, 4, len(row)).astype(float)
    return scipy.sparse.csr_array((values, (row, rng.integers(shape[1], size=len(row)))), shape)


def assert_same(result, expected):
    expected.sort_indices()
    np.testing.assert_array_equal(result.indptr, expected.indptr)
    np.testing.assert_array_equal(result.indices, expected.indices)
    np.testing.assert_array_equal(result.values, expected.data)


@pytest.mark.parametrize(
    ("inner", "cols", "length"),
    [(300, 70, 40), (300, 5000, 9), (3000, 60_000, 3), (130_000, 1_500_000, 3), (300, 10**7, 9)],
    ids=["full words", "close words", "far words", "sorting", "renumbered"],
)
@pytest.mark.parametrize("drafts_fit", [True, False])
def test_rows_of_every_density_come_out_sorted(
    inner, cols, length, drafts_fit, set_threads, monkeypatch
):
    monkeypatch.setitem(FORCED_STRATEGIES, "draft", drafts_fit)
    rng = np.random.default_rng(0)
    S = scattered(rng, (900, inner), np.minimum(rng.zipf(1.5, 900) - 1, 200))
    T = scattered(rng, (inner, cols), rng.integers(2 * length + 1, size=inner))
    for threads in (1, 3):
        set_threads(threads)
        assert_same(sp.asarray(S) @ sp.asarray(T), S @ T)


@pytest.mark.parametrize("drafts_fit", [True, False])
@pytest.mark.parametrize("unknowns", [1, 3])
def test_meshes_whose_rows_repeat_or_shift(unknowns, drafts_fit, set_threads, monkeypatch):
    monkeypatch.setitem(FORCED_STRATEGIES, "draft", drafts_fit)
    line = scipy.sparse.diags_array([1.0, 2.0, 1.0], offsets=[-1, 0, 1], shape=(40, 40))
    mesh = scipy.sparse.kron(scipy.sparse.kronsum(line, line), np.ones((unknowns,) * 2), "csr")
    flawed = mesh + scattered(
        np.random.default_rng(0), mesh.shape, 1 * (np.arange(mesh.shape[0]) % 50 == 7)
    )
    set_threads(3)
    for S, T in [(mesh, mesh), (mesh, flawed), (flawed, mesh)]:
        assert_same(sp.asarray(S) @ sp.asarray(T), S @ T)


def test_wide_indices(monkeypatch):
    rng = np.random.default_rng(0)
    S = scattered(rng, (200, 200), rng.integers(9, size=200))
    monkeypatch.setattr(sp._pattern.storage, "index_dtype", lambda *sizes: np.dtype("int64"))
    A = sp.asarray(S)
    assert (A @ A).indices.dtype == np.int64
    assert_same(A @ A, S @ S)


def test_bits_do_not_depend_on_the_thread_count(set_threads):
    A = sp.asarray(scipy.sparse.random_array((700, 700), density=0.03, rng=0))
    results = []
    for threads in (1, 2, 5):
        set_threads(threads)
        results.append((A @ A.T).values.tobytes())
    assert len(set(results)) == 1


@pytest.mark.parametrize("layout", ["bsr", "bsc"])
@pytest.mark.parametrize("dtype", ["float32", "complex128", "int16"])
def test_large_blocks_keep_their_outer_sizes(layout, dtype):
    make = Maker(Case(layout, np.dtype(dtype)))
    A, B = make.sparse((33, 20), blocksize=(11, 4)), make.sparse((20, 57), blocksize=(10, 19))
    C = A @ B
    assert (C.layout, C.blocksize) == (layout, (11, 19))
    assert_matches(C, dense(A) @ dense(B))
    np.testing.assert_array_equal(stored(C), stored(A) @ stored(B))


def test_entries_that_cancel_stay():
    C = sp.asarray([[1.0, 1.0]]) @ sp.asarray([[1.0], [-1.0]])
    assert (C.nnz, C.values[0]) == (1, 0)


def test_hypersparse_coo_takes_no_memory_for_its_shape():
    n = 2**60
    A = sp.coo([n - 1, 5, 5], [7, n - 2, 7], [2.0, 3.0, 4.0], (n, n))
    B = sp.coo([7, n - 2, 9], [n - 3, n - 3, 0], [10.0, 100.0, 1.0], (n, n))
    C = A @ B
    assert (C.layout, C.shape) == ("coo", (n, n))
    assert (C.row.tolist(), C.col.tolist()) == ([5, n - 1], [n - 3, n - 3])
    assert C.values.tolist() == [340, 20]
    assert (A @ sp.coo([], [], np.zeros(0), (n, n))).nnz == 0


def test_gradients_of_a_renumbered_batch():
    torch = pytest.importorskip("torch")
    n = 2**40
    A = sp.stack([sp.coo([1, 1, n - 1], [0, k, k], [1.0, 2.0, 3.0], (n, n)) for k in (4, n - 1)])

    def square(values):
        B = A.with_values(values)
        return (B @ B.mT).values

    assert square(A.values).tolist() == [5, 6, 6, 9] * 2
    assert torch.autograd.gradcheck(square, torch.tensor(A.values, requires_grad=True))


def test_memory_follows_the_result_and_not_the_products():
    A = sp.asarray(np.ones((300, 300), "float32"))  # 27 million products
    tracemalloc.start()
    C = A @ A
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (C.values == 300).all()
    assert peak < 4 * C.nbytes


@pytest.mark.parametrize("layout", ["coo", "csr", "csc", "bsr"])
@pytest.mark.parametrize("dying", [0, 1])
def test_the_pattern_is_reused_and_dies_with_either_factor(layout, dying):
    make = Maker(Case(layout))
    factors = [make.sparse((12, 12), blocksize=(2, 2)) for _ in range(2)]
    gc.disable()
    try:
        result = weakref.ref((factors[0] @ factors[1]).pattern)
        assert (factors[0].copy() @ factors[1].copy()).pattern is result()
        storage = weakref.ref(factors.pop(dying).pattern.storage)
        assert (storage(), result()) == (None, None)
    finally:
        gc.enable()


def test_bad_operands():
    A = sp.asarray(np.ones((2, 3)))
    with pytest.raises(ValueError, match="a has 3 columns, but b has 2 rows"):
        A @ A
    with pytest.raises(ValueError, match="do not broadcast"):
        sp.stack([A, A]) @ sp.stack([A.T] * 3)
    with pytest.raises(ValueError, match="cpu and meta"):
        A @ A.T.to_device("meta")
    with pytest.raises(TypeError, match="a or b must be dense"):
        sp.addmm(np.ones((2, 2)), A, A.T)
    with pytest.raises(TypeError, match="out must be None"):
        sp.matmul(A, A.T, out=np.empty((2, 2)))
