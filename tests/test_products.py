"""What the table's small operands do not reach: tiles, strides, threads, long rows and out=."""

import itertools
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from ml_dtypes import bfloat16
from spcore._kernels.plan import FORCED_STRATEGIES

import spcore as sp
from tests.table import LAYOUTS, Case, Maker, assert_matches, dense, stored
from tests.table.cases import BATCHES, DTYPES, HALVES, ORDERS

pytestmark = pytest.mark.kernels

STRATEGIES = (
    *("narrow", "own panels", "pack", "prefetch", "reorder", "row by row"),
    *("scatter", "short rows", "shorthand", "slabs", "stream", "tiles"),
)
COMPUTED = tuple(map(np.dtype, ["float32", "float64", "complex64", "complex128", "int64"]))


def unaligned(x):
    result = np.empty(x.nbytes + 1, np.uint8)[1:].view(x.dtype).reshape(x.shape)
    result[...] = x
    return result


def read_only(x):
    x = x.copy()
    x.flags.writeable = False
    return x


def in_a_record(x):
    records = np.zeros(x.shape, [("x", x.dtype), ("other", "f4")])
    records["x"] = x
    return records["x"]


# Each gives the same numbers in another arrangement of memory.
ARRANGEMENTS = {
    "plain": lambda x: x,
    "fortran": np.asfortranarray,
    "every other": lambda x: np.repeat(x, 2, axis=-1)[..., ::2],
    "inside a wider array": lambda x: np.concatenate([x, x], axis=-1)[..., : x.shape[-1]],
    "reversed": lambda x: np.flip(np.flip(x).copy()),
    "unaligned": unaligned,
    "read-only": read_only,
    "in a record": in_a_record,
    "byte-swapped": lambda x: x if x.dtype == bfloat16 else x.astype(x.dtype.newbyteorder()),
}
arrangements = st.sampled_from(list(ARRANGEMENTS)).map(ARRANGEMENTS.get)
makers = st.builds(Case, *map(st.sampled_from, (LAYOUTS, DTYPES, list(BATCHES), ORDERS))).map(Maker)
blocksizes = st.tuples(st.integers(1, 9), st.integers(1, 20))


def sparse(make, blocksize, grid=(5, 4), **traits):
    shape = (grid[0] * blocksize[0], grid[1] * blocksize[1])
    return make.sparse(shape, blocksize=blocksize, **traits)


def sampled_product(A, left, right):
    return (dense(left) @ dense(right)) * stored(A)


@given(makers, blocksizes, st.integers(1, 70), arrangements, arrangements)
def test_products_take_any_strides(make, blocksize, width, arrange, arrange_values):
    A = sparse(make, blocksize)
    A = A.with_values(arrange_values(A.values))
    x, y = make.dense(*make.batch, A.shape[-1], width), make.dense(width, A.shape[-2])
    assert_matches(A @ arrange(x), dense(A) @ dense(x))
    assert_matches(arrange(y) @ A, dense(y) @ dense(A))


@given(makers, blocksizes, st.integers(0, 70), arrangements, arrangements)
def test_sampled_products_take_any_strides(make, blocksize, depth, arrange, arrange_right):
    A = sparse(make, blocksize).coalesce()
    left, right = make.dense(*make.batch, A.shape[-2], depth), make.dense(depth, A.shape[-1])
    result = sp.sampled_addmm(A.with_values(arrange(A.values)), arrange(left), arrange_right(right))
    assert_matches(result, sampled_product(A, left, right) + dense(A))


@pytest.mark.parametrize("dtype", COMPUTED, ids=str)
@pytest.mark.parametrize(
    "blocksize", [(1, 1), (2, 2), (4, 4), (7, 5), (12, 12), (16, 16), (3, 33)], ids=str
)
def test_every_width(dtype, blocksize, each_register_width):
    make = Maker(Case("bsr", dtype))
    A = sparse(make, blocksize, grid=(7, 30))
    for width in [*range(1, 36), 47, 48, 63, 64, 65, 100, 128, 129, 257]:
        left, right = make.dense(A.shape[0], width), make.dense(A.shape[1], width)
        assert_matches(A @ right, dense(A) @ dense(right))
        assert_matches(A.T @ left, dense(A).T @ dense(left))
        result = sp.sampled_addmm(A, left, right.T, beta=0)
        assert_matches(result, sampled_product(A, left, right.T))


@pytest.mark.parametrize("dtype", [*HALVES, *COMPUTED], ids=str)
@pytest.mark.parametrize("blocksize", [(1, 1), (4, 4), (2, 20)], ids=str)
def test_tall_factors_in_either_order(dtype, blocksize):
    rng = np.random.default_rng(0)
    D = rng.integers(-1, 2, (600, 540)) * (rng.random((600, 540)) < 0.02)
    A = sp.asarray(D.astype(dtype), "bsr", blocksize=blocksize)
    for width, order in itertools.product((3, 8, 13, 17, 47), "CF"):
        x, y = (rng.integers(-1, 2, (size, width)) for size in (540, 600))
        given_x, given_y = x.astype(dtype, order), y.astype(dtype, order)
        np.testing.assert_array_equal(A @ given_x, (D @ x).astype(dtype))
        np.testing.assert_array_equal(given_y.T @ A, (y.T @ D).astype(dtype))
        sampled = sp.sampled_addmm(A, given_y, given_x.T).to_dense()
        np.testing.assert_array_equal(sampled, (D + (y @ x.T) * stored(A)).astype(dtype))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("axis", [0, 1])
def test_broadcast_operands(layout, axis):
    make = Maker(Case(layout))
    A = make.sparse()
    x = np.broadcast_to(make.dense(*((1, 9), (A.shape[1], 1))[axis]), (A.shape[1], 9))
    assert_matches(A @ x, dense(A) @ x)
    assert_matches(A @ x[:, 0], dense(A) @ x[:, 0])
    ones = A.with_values(np.broadcast_to(1.0, A.values.shape))
    assert_matches(ones @ x, stored(A) @ x)


def uneven(make, shape=(600, 18000)):
    """Many short rows, some empty ones, and a few that are split into pieces."""
    rng = make.rng
    lengths = rng.integers(0, 30, shape[0])
    lengths[[0, 77, -1]] = 17000, 9000, 12345
    row = np.repeat(np.arange(shape[0]), lengths)
    return sp.coo(row, rng.integers(0, shape[1], len(row)), make.dense(len(row)), shape)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("width", [1, 5, 70])
def test_threads_change_no_bit(layout, width, set_threads):
    make = Maker(Case(dtype=np.dtype("float32")))
    A = uneven(make).asformat(layout, (2, 3) if layout[0] == "b" else None)
    S = A.to_scipy().astype("float64")
    x, y = make.dense(2, A.shape[1], width), make.dense(A.shape[0], width)

    def results():
        sampled = sp.sampled_addmm(A, y, x[0].T)
        return sp.addmm(y, A, x, alpha=2), A.T @ y, sampled.values

    results()
    set_threads(1)
    serial = results()
    assert_matches(serial[0], y + 2 * np.stack([S @ x[0], S @ x[1]]))
    assert_matches(serial[1], S.T @ y)
    for threads in (2, 3, 7):
        set_threads(threads)
        for result, expected in zip(results(), serial, strict=True):
            np.testing.assert_array_equal(result, expected)


@pytest.mark.parametrize("blocksize", [(1, 1), (4, 4), (8, 8), (3, 20)], ids=str)
@pytest.mark.parametrize("tiles", [True, False])
def test_packing_changes_no_bit_of_a_sampled_product(blocksize, tiles, monkeypatch, set_threads):
    monkeypatch.setitem(FORCED_STRATEGIES, "tiles", tiles)
    set_threads(3)
    make = Maker(Case("bsr", np.dtype("float32")))
    A = sparse(make, blocksize, grid=(40, 30))
    left, right = make.dense(A.shape[0], 100), make.dense(100, A.shape[1])
    results = []
    for is_own in (True, False):
        monkeypatch.setitem(FORCED_STRATEGIES, "own panels", is_own)
        results.append(sp.sampled_addmm(A, left, right))
    assert_matches(results[0], sampled_product(A, left, right) + dense(A))
    np.testing.assert_array_equal(results[0].values, results[1].values)


@pytest.mark.parametrize("taken", [True, False])
@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize("dtype", COMPUTED, ids=str)
def test_each_strategy(strategy, taken, dtype, monkeypatch):
    monkeypatch.setitem(FORCED_STRATEGIES, strategy, taken)
    make = Maker(Case("bsr", dtype))
    runs = make.sparse((30, 700), blocksize=(2, 7))
    far_apart = uneven(make, (80, 70_000)).coalesce()
    shifts = sp.diags([1] * 10, [-300, -40, -9, -7, -2, 0, 1, 5, 77, 90], shape=(2000, 2000))
    shifts = shifts.with_values(make.dense(shifts.nnz))
    for A in (runs, runs.asformat("csr"), runs.asformat("csc"), shifts, far_apart):
        # Whole numbers add up exactly in any order, so every strategy must give the same bits.
        A = A.with_values(A.values.round())
        S, equal = A.to_scipy(), np.testing.assert_array_equal
        x, y = (make.dense(size, 5 if A is far_apart else 70).round() for size in A.shape[::-1])
        equal(A @ x, S @ x)
        equal(sp.addmm(y[:, 0], A, x[:, 0], alpha=2), y[:, 0] + 2 * (S @ x[:, 0]))
        equal(y[:, 0] @ A, y[:, 0] @ S)
        sampled = sp.sampled_addmm(A, y, x.T, beta=0).asformat("coo")
        equal(sampled.values, (y[sampled.row] * x[sampled.col]).sum(axis=1))


@pytest.mark.parametrize("strategy", ["own panels", "slabs", "stream"])
@pytest.mark.parametrize("dtype", COMPUTED[:4], ids=str)
def test_strategies_for_the_caches_at_every_width(strategy, dtype, monkeypatch, set_threads):
    monkeypatch.setitem(FORCED_STRATEGIES, strategy, True)
    set_threads(3)
    make = Maker(Case(dtype=dtype, order="duplicated"))
    unsorted = make.sparse((150, 1100), density=0.2)
    unsorted = unsorted.with_values(unsorted.values.round())
    for A in (unsorted, unsorted.coalesce()):
        D = A.to_dense()
        for width in (2, 8, 13, 16, 24, 32, 40, 47, 56, 64, 100, 128):
            x = make.dense(1100, width).round()
            np.testing.assert_array_equal(A @ x, D @ x)
        pair, stretched = sp.stack([A, 2 * A]), np.broadcast_to(x[:, :1], (1100, 77))
        np.testing.assert_array_equal(pair @ np.stack([x, -x]), [D @ x, -2 * D @ x])
        np.testing.assert_array_equal(A @ stretched, D @ stretched)
        y = make.dense(150, 128).round()
        sampled = sp.sampled_addmm(pair, np.stack([y, -y]), x.T)
        expected = [D + (y @ x.T) * stored(A), 2 * D - (y @ x.T) * stored(A)]
        np.testing.assert_array_equal(sampled.to_dense(), expected)


@pytest.mark.parametrize("dtype", COMPUTED, ids=str)
def test_small_blocks_of_every_shape(dtype):
    make = Maker(Case("bsr", dtype))
    for height, width in itertools.product((1, 2, 3, 4, 5, 8, 12), repeat=2):
        A = make.sparse((11 * height, 13 * width), blocksize=(height, width))
        A = A.with_values(A.values.round())
        D, on_pattern = A.to_dense(), A.with_values(np.ones(A.values.shape, int)).to_dense()
        x, y = (make.dense(size, 19).round() for size in D.shape[::-1])
        np.testing.assert_array_equal(A @ x[:, 0].copy(), D @ x[:, 0])
        np.testing.assert_array_equal(A.T @ y[:, 0].copy(), D.T @ y[:, 0])
        sampled = sp.sampled_addmm(A, y, x.T).to_dense()
        np.testing.assert_array_equal(sampled, D + on_pattern * (y @ x.T))


@pytest.mark.parametrize("blocksize", [(1, 1), (3, 3), (4, 4)])
def test_an_infinity_stays_in_the_rows_that_store_its_column(blocksize):
    A = sp.random((600, 600), density=0.002, rng=0, dtype="float32").asformat("bsr", blocksize)
    A = A.with_values(np.ones_like(A.values))
    D = A.to_dense()
    for column in (0, 299, 599):
        x = np.ones(600, "float32")
        x[column] = np.inf
        for _ in range(2):
            np.testing.assert_array_equal(A @ x, np.where(D[:, column], np.inf, D.sum(1)))


def test_a_dense_factor_larger_than_the_cache():
    make = Maker(Case(dtype=np.dtype("float32")))
    A = uneven(make, (600, 200_000)).coalesce()
    x, y = make.dense(A.shape[1], 24), make.dense(A.shape[0], 24)
    assert_matches(A @ x, A.to_scipy() @ dense(x))
    expected = (dense(y)[A.row] * x[A.col]).sum(axis=1)
    assert_matches(sp.sampled_addmm(A, y, x.T, beta=0).values, expected)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_nearly_all_rows_are_empty(layout):
    make = Maker(Case(layout, order="duplicated", batch="shared"))
    A = make.sparse((100_000, 6), density=0.0005)
    x = make.dense(6, 3)
    assert_matches(A @ x, dense(A) @ x)
    assert_matches(x.T @ A.mT, x.T @ dense(A).mT)
    assert_matches(A @ x[:, 0], dense(A) @ x[:, 0])
    assert not (sp.coo([], [], [], (100_000, 6)) @ x).any()


def test_int64_indices():
    cols = 2**31 + 5
    A = sp.csr([0, 2, 3], [7, cols - 1, 2**31], [1.0, 2.0, 3.0], (2, cols))
    assert A.indices.dtype == np.int64
    x = np.broadcast_to([1.0, 10.0], (cols, 2))
    np.testing.assert_array_equal(A @ x, [[3, 30], [3, 30]])
    sampled = sp.sampled_addmm(A, np.array([[1.0, 1.0], [2.0, 0.0]]), x.T)
    np.testing.assert_array_equal(sampled.values, [12, 13, 5])


@pytest.mark.parametrize("dtype", HALVES, ids=str)
def test_half_types_convert_and_round_as_numpy_does(dtype):
    every = np.arange(2**16, dtype=np.uint16).view(dtype)[None]
    for factor in np.array([1, 0.3333, 1e-3, 1.001, 3], dtype):
        with np.errstate(all="ignore"):
            expected = (np.float32(factor) * every.astype("float32")).astype(dtype)
        result = sp.csr([0, 1], [0], [factor], (1, 1)) @ every
        np.testing.assert_array_equal(result.astype("float32"), expected.astype("float32"))


@pytest.mark.parametrize("dtype", HALVES, ids=str)
def test_half_types_add_up_in_float32(dtype):
    A, ones = sp.asarray(np.ones((1, 8192), dtype)), np.ones((8192, 1), dtype)
    assert A @ ones == 8192
    assert sp.sampled_addmm(sp.asarray([[True]]), ones.T, ones, beta=0).values == 8192


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("f4", "f8"),
        ("i4", "f4"),
        ("?", "f2"),
        ("c8", "f8"),
        ("u1", "i1"),
        ("u8", "u2"),
        ("u4", "u4"),
    ],
)
def test_types_promote_as_in_numpy(ours, theirs):
    make = Maker(Case(dtype=np.dtype(ours)))
    A, x = make.sparse(), make.dense(make.cols, 3, dtype=theirs)
    assert (A @ x).dtype == np.result_type(ours, theirs)
    assert_matches(A @ x, dense(A) @ dense(x))


def test_scalars_raise_the_kind_but_not_the_precision():
    A, x = sp.asarray(np.eye(2, dtype="int32")), np.ones((2, 2), "int32")
    np.testing.assert_array_equal(sp.addmm(x, A, x, alpha=-3, beta=2), -x, strict=True)
    np.testing.assert_array_equal(sp.addmm(x, A, x, alpha=0.5), 1.5 * x, strict=True)
    for dtype, alpha, expected in [
        ("f4", np.float64(2), "f4"),
        ("f4", 2j, "c8"),
        (bfloat16, 0.5, bfloat16),
    ]:
        result = sp.addmm(x.astype(dtype), A.astype(dtype), x.astype(dtype), alpha=alpha)
        np.testing.assert_array_equal(result, np.full((2, 2), 1 + alpha, expected), strict=True)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_zero_factor_skips_its_term(layout):
    make = Maker(Case(layout, np.dtype("float32"), batch="shared"))
    A, x, c = make.sparse(), make.dense(make.cols, 4), make.dense(make.rows, 4)
    poison = np.full((2, 1, *c.shape), np.nan)
    result = sp.addmm(poison, A, x, beta=0)
    np.testing.assert_array_equal(result, np.stack([A @ x] * 2), strict=True)
    result = sp.addmm(c, A, np.full(x.shape, np.nan), alpha=0, beta=2)
    np.testing.assert_array_equal(result, np.stack([2 * c] * 3), strict=True)

    for mask in (A.astype(bool), A.with_values(np.full(A.values.shape, np.nan))):
        result = sp.sampled_addmm(mask, c, x.T, beta=0)
        assert result.dtype == np.float32
        assert_matches(result, sampled_product(A, c, x.T))
    result = sp.sampled_addmm(A, poison[0, 0], x.T, alpha=0)
    np.testing.assert_array_equal(result.values, A.values, strict=True)
    assert not np.shares_memory(result.values, A.values)
    assert not sp.sampled_addmm(A, poison[0, 0], x.T, alpha=0, beta=0).values.any()


@pytest.mark.parametrize("layout", LAYOUTS)
def test_an_absent_entry_times_anything_is_zero(layout):
    A = sp.asarray(np.array([[2.0, 0.0], [0.0, 0.0]]), layout)
    for x in (np.array([1, np.nan]), np.array([[1] * 9, [np.inf] * 9])):
        np.testing.assert_array_equal(A @ x, np.stack([2 * x[0], 0 * x[0]]))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_an_own_axis_of_size_one_becomes_shared(layout):
    make = Maker(Case(layout))
    mask = sp.stack([sp.stack([make.sparse()]) for _ in range(2)])
    left, right = make.dense(2, 3, make.rows, 4), make.dense(3, 4, make.cols)
    result = sp.sampled_addmm(mask, left, right)
    assert result.values.shape == (3, *mask.values.shape)
    assert_matches(result, sampled_product(mask, left, right) + dense(mask))
    assert_matches(mask @ right.mT, dense(mask) @ right.mT)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_sampled_product_lines_up_with_the_input(layout):
    make = Maker(Case(layout, order="unsorted"))
    A = make.sparse()
    assert (
        sp.sampled_addmm(A, make.dense(make.rows, 2), make.dense(2, make.cols)).pattern is A.pattern
    )


def test_values_may_change_in_place():
    for layout in LAYOUTS:
        make = Maker(Case(layout))
        A, x = make.sparse(), make.dense(make.cols, 3)
        for _ in range(3):
            A.values[...] *= 2
            assert_matches(A @ x, dense(A) @ x)


@pytest.mark.parametrize("arrangement", sorted(set(ARRANGEMENTS) - {"read-only", "byte-swapped"}))
@pytest.mark.parametrize("layout", ["csr", "bsc"])
def test_out_may_have_any_strides(layout, arrangement):
    make = Maker(Case(layout, np.dtype("complex64"), "mixed"))
    A = make.sparse()
    for a, b in [
        (A, make.dense(make.cols, 9)),
        (make.dense(9, make.rows), A),
        (A, make.dense(make.cols)),
    ]:
        expected = dense(a) @ dense(b)
        out = ARRANGEMENTS[arrangement](np.ones(expected.shape, "complex64"))
        assert sp.matmul(a, b, out=out) is out
        assert_matches(out, expected)
        assert sp.addmm(out, a, b, beta=2, out=out) is out
        assert_matches(out, 3 * expected)


def test_out_may_overlap_an_operand():
    make = Maker(Case())
    A, x = make.sparse((40, 40)), make.dense(40, 40)
    expected = dense(A) @ x
    assert_matches(sp.matmul(A, x, out=x), expected)
    y = make.dense(40, 40)
    expected = x.T + dense(A) @ y
    assert_matches(sp.addmm(x.T, A, y, out=x), expected)


@pytest.mark.parametrize(
    ("out", "error", "message"),
    [
        (np.zeros((2, 4)), ValueError, r"out has shape \(2, 4\), but the result has \(2, 3\)"),
        (np.zeros((2, 3), "f4"), TypeError, "out has dtype float32"),
        (np.zeros((2, 3), ">f8"), TypeError, "out has dtype >f8"),
        (read_only(np.zeros((2, 3))), ValueError, "read-only"),
        ([[0.0] * 3] * 2, TypeError, "out is a list"),
        (sp.MetaArray((2, 3)), ValueError, "out is on meta"),
    ],
)
def test_a_bad_out_is_refused(out, error, message):
    with pytest.raises(error, match=message):
        sp.matmul(sp.asarray(np.eye(2)), np.ones((2, 3)), out=out)


@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_bad_operands_are_refused(device):
    def ones(*shape):
        return np.ones(shape) if device == "cpu" else sp.MetaArray(shape)

    A = Maker(Case(batch="own")).sparse((4, 6)).to_device(device)
    for call, error, message in [
        (lambda: A @ ones(5, 2), ValueError, "a has 6 columns, but b has 5 rows"),
        (lambda: ones(2, 5) @ A, ValueError, "a has 5 columns, but b has 4 rows"),
        (lambda: ones(5) @ A, ValueError, "a has 5 columns, but b has 4 rows"),
        (lambda: A @ ones(3, 6, 2), ValueError, "do not broadcast"),
        (lambda: A @ 2, ValueError, "single number"),
        (lambda: A @ np.full(6, "a"), TypeError, "b has dtype <U1"),
        (lambda: A @ np.ones(6, np.longdouble), TypeError, "up to double precision"),
        (lambda: sp.matmul(ones(2, 2), ones(2, 2)), TypeError, "must be a SparseArray"),
        (lambda: sp.addmm(ones(4, 2), A, ones(6, 1)), ValueError, "input has shape"),
        (
            lambda: sp.addmm(ones(4, 1), A, ones(6, 1), alpha="1"),
            TypeError,
            "alpha must be a number",
        ),
        (lambda: sp.sampled_addmm(A, ones(4, 2), ones(3, 6)), ValueError, "mat1 has 2 columns"),
        (lambda: sp.sampled_addmm(A, ones(4, 2), ones(2, 5)), ValueError, "but input has"),
        (lambda: sp.sampled_addmm(A, ones(4), ones(1, 6)), ValueError, "two dimensions"),
        (lambda: sp.sampled_addmm(ones(4, 6), ones(4, 1), ones(1, 6)), TypeError, "SparseArray"),
    ]:
        with pytest.raises(error, match=message):
            call()


def test_operands_on_different_devices_are_refused():
    with pytest.raises(ValueError, match="on cpu and meta"):
        sp.asarray(np.eye(2)) @ sp.MetaArray((2, 2))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_memory_does_not_grow_with_entries_times_width(layout):
    make = Maker(Case(layout, order="unsorted"))
    A, x = make.sparse((600, 600), density=0.3), np.asfortranarray(make.dense(600, 256))
    tracemalloc.start()
    A @ x
    sp.sampled_addmm(A, x, x.T)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 3 * x.nbytes + 4 * A.nbytes


def test_blocks_times_a_sliding_window_repeat_on_any_threads(set_threads):
    rng = np.random.default_rng(0)
    A = sp.asarray(rng.random((32, 1024)), layout="bsr", blocksize=(16, 16))
    x = np.lib.stride_tricks.sliding_window_view(rng.random(1024 + 48), 49)
    set_threads(1)
    alone = A @ x
    set_threads(16)
    np.testing.assert_array_equal(A @ x, alone)
