"""Building, converting and storing arrays, and refusing malformed ones."""

import contextlib
import copy
import gc
import itertools
import pickle
import weakref

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st

import spcore as sp
from tests.table import LAYOUTS, Case, Maker, assert_matches, cases, dense

MATRIX = np.array([[0.0, 1, 0, 0], [2, 0, 0, 3]])
BUILT = {
    "coo": lambda: sp.coo([1, 0, 1, 1], [3, 1, 0, 3], [1.0, 1, 2, 2], (2, 4)),
    "csr": lambda: sp.csr([0, 1, 3], [1, 3, 0], [1.0, 3, 2], (2, 4)),
    "csc": lambda: sp.csc([0, 1, 2, 2, 3], [1, 0, 1], [2.0, 1, 3], (2, 4)),
    "bsr": lambda: sp.bsr([0, 1, 3], [0, 0, 1], [[[0.0, 1]], [[2, 0]], [[0, 3]]], (2, 4)),
    "bsc": lambda: sp.bsc([0, 1, 2], [0, 0], [[[0.0, 1], [2, 0]], [[0, 0], [0, 3]]], (2, 4)),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_constructors(layout):
    A = BUILT[layout]()
    assert (A.layout, A.shape, A.ndim, A.device) == (layout, (2, 4), 2, "cpu")
    assert A.nnz == len(A.values) == len(A.row) == len(A.col)
    assert A.row.dtype == np.int32
    for result in (A.to_dense(), dense(A), A.to_scipy().toarray()):
        np.testing.assert_array_equal(result, MATRIX)


def test_batches_may_be_spelled_as_torch_does_or_end_to_end():
    expected = np.array([[[0, 1], [2, 0]], [[3, 4], [0, 0]]])
    indptr, indices, values = [[0, 1, 2], [0, 2, 2]], [[1, 0], [0, 1]], [[1, 2], [3, 4]]
    A = sp.csr(indptr, indices, values, (2, 2, 2))
    assert (A.nnz, A.values.shape) == (4, (4,))
    rebuilt = sp.csr(A.indptr, A.indices, A.values, A.shape)
    for B in (A, rebuilt, sp.coo([[0, 1], [0, 0]], indices, values, (2, 2, 2))):
        np.testing.assert_array_equal(B.to_dense(), expected)
    heads = A.with_values(np.stack([A.values, -A.values, A.values]))
    np.testing.assert_array_equal(heads.to_dense(), [expected, -expected, expected])


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (
            lambda: sp.csr([0, 2], [0, 40], [1, 1], (1, 32)),
            ValueError,
            r"indices\[1\] is 40, but the array has 32 columns",
        ),
        (
            lambda: sp.csc([0, 1], [-1], [1], (3, 1)),
            ValueError,
            r"indices\[0\] is -1, but the array has 3 rows",
        ),
        (lambda: sp.bsr([0, 1], [2], np.ones((1, 2, 2)), (2, 4)), ValueError, "2 block columns"),
        (lambda: sp.coo([2**32], [0], [1], (2, 2)), ValueError, r"row\[0\] is 4294967296"),
        (
            lambda: sp.coo([0], np.array([2**63], "u8"), [1], (2, 2)),
            ValueError,
            "is 9223372036854775808",
        ),
        (lambda: sp.coo([0], [0], [1], (0, 2)), ValueError, "has 0 rows"),
        (lambda: sp.coo([0, 1], [0], [1], (2, 2)), ValueError, "but col has shape"),
        (lambda: sp.coo([0.0], [0], [1], (2, 2)), TypeError, "row has dtype float64"),
        (lambda: sp.coo(0, 0, 1, (2, 2)), ValueError, "must be an array"),
        (lambda: sp.coo([0], [0], [1, 2], (2, 2)), ValueError, "values has shape"),
        (lambda: sp.coo([0], [0], ["a"], (2, 2)), TypeError, "values has dtype"),
        (lambda: sp.coo([0], [0], [1], (2,)), ValueError, "at least two dimensions"),
        (lambda: sp.coo([0], [0], [1], (2, -2)), ValueError, "cannot be negative"),
        (lambda: sp.coo([0], [0], [1], (2, 2.0)), TypeError, "sequence of integers"),
        (lambda: sp.coo([0], [0], [1], (2, 2**64)), ValueError, "63 bits"),
        (lambda: sp.coo([0], [0], [1], (3, 2, 2)), ValueError, r"make it \(2, 2\)"),
        (lambda: sp.csr([1, 1], [0], [1], (1, 2)), ValueError, r"indptr\[0\] is 1.*start at 0"),
        (
            lambda: sp.csr([0, 2, 1], [0], [1], (2, 2)),
            ValueError,
            r"indptr\[2\] is 1.*never decrease",
        ),
        (lambda: sp.csr([0, -1, 1], [0], [1], (2, 2)), ValueError, r"indptr\[1\] is -1"),
        (
            lambda: sp.csr([0, 1, 5], [0], [1], (2, 2)),
            ValueError,
            "indptr ends at 5, but indices has 1",
        ),
        (lambda: sp.csr([0, 1], [0], [1], (2, 2)), ValueError, r"must have shape \(3,\)"),
        (
            lambda: sp.csr([[0, 2], [0, 0]], [[0], [0]], [[1], [1]], (2, 1, 2)),
            ValueError,
            "indptr ends",
        ),
        (
            lambda: sp.csr([[0, 1], [0, 1]], [[0], [2]], [[1], [1]], (2, 1, 2)),
            ValueError,
            r"indices\[1, 0\] is 2",
        ),
        (lambda: sp.bsr([0, 1], [0], np.ones((1, 2, 2)), (2, 3)), ValueError, "does not divide"),
        (lambda: sp.bsr([0, 1], [0], np.ones((1, 0, 2)), (2, 2)), ValueError, "positive"),
        (lambda: sp.bsr([0, 1], [0], [1.0], (1, 1)), ValueError, r"\(..., nnz, R, C\)"),
        (lambda: sp.asarray(MATRIX, "dia"), ValueError, "layout is 'dia'"),
        (lambda: sp.asarray(MATRIX, "csr", blocksize=2), ValueError, "csr has no blocks"),
        (lambda: sp.asarray(MATRIX, device="tpu"), ValueError, "device is 'tpu'"),
        (lambda: sp.asarray([1, 2]), ValueError, "at least two dimensions"),
        (lambda: np.asarray(sp.asarray(MATRIX)), TypeError, "to_dense"),
        (lambda: sp.asarray(np.ones((2, 2, 2))).T, ValueError, "use mT"),
    ],
)
def test_malformed_input_is_refused(build, error, message):
    with pytest.raises(error, match=message):
        build()


@pytest.mark.parametrize("dtype", ["i4", "i8", "u2", ">i4"])
def test_the_first_bad_index_is_named_in_a_long_array(dtype):
    col = np.zeros(100_000, dtype)
    col[[40_001, 90_000]] = 9
    with pytest.raises(ValueError, match=r"col\[40001\] is 9, but the array has 9 columns"):
        sp.coo(np.zeros_like(col), col, np.ones(len(col)), (1, 9))


def test_indices_are_owned_and_values_are_shared():
    indptr, indices, values = np.array([0, 1, 2]), np.array([0, 1], "i4"), np.ones(2)
    A = sp.csr(indptr, indices, values, (2, 2))
    indptr[:], indices[:], values[:] = 10**6, 10**6, 5
    np.testing.assert_array_equal(A.T @ np.ones(2), [5, 5])
    for exposed in (A.indptr, A.indices, A.row, A.col):
        with pytest.raises(ValueError, match="WRITEABLE"):
            exposed.flags.writeable = True


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_write_that_ignores_the_read_only_flag_leaves_the_matrix_alone(layout, tmp_path):
    A = BUILT[layout]()
    for name in ["row", "col"] + ["indptr", "indices"] * (layout != "coo"):
        with contextlib.suppress(ValueError):  # in case NumPy comes to refuse
            np.add.at(getattr(A, name), 0, 2**30)
    sp.save(tmp_path / "a.npz", A)
    for B in (A, sp.load(tmp_path / "a.npz"), A.to_scipy(), pickle.loads(pickle.dumps(A))):
        np.testing.assert_array_equal(B @ np.eye(4), MATRIX)


def test_values_resized_in_place_are_noticed():
    A = sp.asarray(MATRIX).copy()
    A.values.resize(1, refcheck=False)
    for use in (lambda: A @ np.ones(4), A.to_dense, A.sum, lambda: A.asformat("csc")):
        with pytest.raises(ValueError, match=r"values has shape \(1,\)"):
            use()


@pytest.mark.parametrize("name", ["coo", "csr", "csc", "bsr", "dia", "lil", "dok"])
@pytest.mark.parametrize("kind", ["array", "matrix"])
def test_scipy_round_trip_copies(name, kind):
    S = getattr(scipy.sparse, f"{name}_{kind}")(MATRIX)
    A = sp.asarray(S)
    assert A.layout == (name if name in LAYOUTS else "csr")
    back = A.to_scipy()
    S *= 2
    back.data *= 3
    np.testing.assert_array_equal(A.to_dense(), MATRIX)
    np.testing.assert_array_equal(back.toarray(), 3 * MATRIX)


def is_sorted_and_distinct(A):
    major, minor = (A.col, A.row) if A.layout in ("csc", "bsc") else (A.row, A.col)
    matrix = np.repeat(np.arange(A.pattern.form.matrices), np.diff(A.pattern.offsets))
    return all(a < b for a, b in itertools.pairwise(zip(matrix, major, minor, strict=True)))


@given(
    st.builds(Case, st.sampled_from(LAYOUTS), batch=st.sampled_from(["none", "ragged"])),
    st.sampled_from(["sorted", "unsorted", "duplicated"]),
    st.sampled_from(LAYOUTS),
    st.tuples(st.sampled_from([1, 2, 3, 4, 12]), st.sampled_from([1, 2, 3, 6, 9])),
    st.booleans(),
)
def test_any_conversion_is_sorted_and_keeps_the_matrix(case, order, layout, blocksize, transposed):
    make = Maker(Case(case.layout, batch=case.batch, order=order))
    A = make.sparse((18, 12), blocksize=(3, 2)).mT if transposed else make.sparse()
    blocksize = blocksize if layout in ("bsr", "bsc") else (1, 1)
    B = A.asformat(layout, blocksize)
    assert (B.layout, B.blocksize) == (layout, blocksize)
    assert B is A or is_sorted_and_distinct(B)
    assert is_sorted_and_distinct(A.coalesce())
    assert_matches(B, dense(A))


def assert_same_arrays(A, S):
    for ours, theirs in (A.indptr, S.indptr), (A.indices, S.indices), (A.values, S.data):
        np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize("shape", [(3, 50_000), (900, 900), (400_000, 7)], ids=str)
@pytest.mark.parametrize("threads", [1, 3])
def test_assembly_at_a_size_that_takes_threads(shape, threads, set_threads):
    set_threads(threads)
    rng = np.random.default_rng(0)
    row, col = (rng.integers(0, size, 80_000) for size in shape)
    values = rng.integers(1, 9, len(row))
    A, S = sp.coo(row, col, values, shape), scipy.sparse.coo_array((values, (row, col)), shape)
    for ours, theirs in [
        (A.asformat("csr"), S.tocsr()),
        (A.asformat("csr").asformat("csc"), S.tocsc()),
        (A.coalesce().asformat("csr"), S.tocsr()),
    ]:
        assert_same_arrays(ours, theirs)


@pytest.mark.kernels
@pytest.mark.parametrize("cols", [150, 3 << 32], ids=["int32", "int64"])
def test_rows_of_every_length_are_sorted_and_merged(cols):
    rng = np.random.default_rng(0)
    row = rng.permutation(np.repeat(np.arange(260), np.arange(260)))
    col, values = cols - 1 - rng.integers(150, size=len(row)), rng.integers(1, 9, len(row))
    S = scipy.sparse.coo_array((values, (row, col)), (260, cols))
    assert_same_arrays(sp.coo(row, col, values, S.shape).asformat("csr"), S.tocsr())


@pytest.mark.parametrize("cols", [600, 3 << 32], ids=["int32", "int64"])
@pytest.mark.parametrize("threads", [1, 3])
def test_blocks_rows_and_bands_at_a_size_that_takes_threads(cols, threads, set_threads):
    set_threads(threads)
    rng = np.random.default_rng(0)
    row, col = (6000 * rng.random(90_000) ** 3).astype(int), rng.integers(600, size=90_000)
    values, far = rng.integers(1, 9, len(row)), cols - 600
    S = scipy.sparse.csr_array((values, (row, col)), (6000, 600))

    def moved(S, width=1):
        """``S`` at the right end of a matrix of ``cols`` columns."""
        return type(S)((S.data, S.indices + np.int64(far // width), S.indptr), (S.shape[0], cols))

    A, blocks, rows = sp.asarray(moved(S)), S.tobsr((4, 3)), rng.integers(6000, size=9000)
    assert_same_arrays(A.asformat("bsr", (4, 3)), moved(blocks.sorted_indices(), 3))
    assert_same_arrays(A.T.asformat("bsc", (3, 4)).T, moved(blocks.sorted_indices(), 3))
    assert_same_arrays(
        A.asformat("bsr", (4, 3)).asformat("csr"), moved(blocks.tocsr().sorted_indices())
    )
    assert_same_arrays(A[rows], moved(S[rows]))
    assert_same_arrays(sp.concat([A[:, :far], A[:, far:]], axis=1), moved(S))
    np.testing.assert_array_equal(A[row, col + far], S[row, col])
    np.testing.assert_array_equal(A[:, far:].to_dense(), S.toarray())

    bands, offsets = [rng.random(n) for n in (40_000, 39_993, 20_000)], [2, -7, -20_000]
    expected = scipy.sparse.diags_array(bands, offsets=offsets, shape=(40_000, 40_002))
    assert_same_arrays(sp.diags(bands, offsets, (40_000, 40_002 + far)), expected.tocsr())


def test_stored_zeros_stay():
    A = sp.coo([0, 0, 1], [0, 0, 1], [1.0, -1.0, 0.0], (2, 2))
    assert [A.coalesce().nnz, A.asformat("csc").nnz, A.asformat("bsr", 2).asformat("csr").nnz] == [
        2,
        2,
        4,
    ]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_transpose_moves_no_data(layout):
    A = BUILT[layout]()
    assert A.T.layout == {"csr": "csc", "csc": "csr", "bsr": "bsc", "bsc": "bsr"}.get(
        layout, layout
    )
    assert np.shares_memory(A.T.values, A.values)
    assert np.shares_memory(A.T.pattern._row, A.pattern._col)
    assert A.T.T.pattern is A.pattern


def test_coo_takes_no_memory_for_its_shape():
    size = 10**12
    A = sp.coo([size - 1, 5, size - 1], [3, size - 2, 3], [1.0, 2.0, 4.0], (size, size))
    B = pickle.loads(pickle.dumps(A.T.coalesce()))
    assert (list(B.row), list(B.col), list(B.values)) == ([3, size - 2], [size - 1, 5], [5, 2])
    assert list(sp.sparse_mask(A, B.T).values) == [5, 2]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_pickles_and_deep_copies(layout):
    for case in cases(layout):
        A = Maker(case).sparse().mT
        for B in (pickle.loads(pickle.dumps(A)), copy.deepcopy(A)):
            assert (B.pattern.form, B.dtype) == (A.pattern.form, A.dtype)
            assert not np.shares_memory(A.values, B.values)
            for name in ("row", "col", "values"):
                np.testing.assert_array_equal(getattr(B, name), getattr(A, name))
        meta = pickle.loads(pickle.dumps(A.to_device("meta")))
        assert (meta.shape, meta.nnz, meta.nbytes) == (A.shape, A.nnz, A.nbytes)


def test_a_pickle_is_checked_like_any_input():
    data = pickle.dumps(sp.csr([0, 1], [0x1234], [1.0], (1, 0x2000)))
    damaged = data.replace(np.int32(0x1234).tobytes(), np.int32(0x4321).tobytes())
    with pytest.raises(ValueError, match=r"indices\[0\] is 17185"):
        pickle.loads(damaged)


def test_patterns_are_freed_without_the_cycle_collector():
    gc.disable()
    try:
        A = BUILT["coo"]()
        results = [A.T.T, A.coalesce(), A.asformat("bsc", 2), sp.sparse_mask(A, BUILT["csr"]())]
        patterns = [weakref.ref(B.pattern) for B in (A, A.T, *results)]
        del A, results
        assert not any(pattern() for pattern in patterns)
    finally:
        gc.enable()


def test_meta_plans_a_petabyte_and_refuses_to_be_read():
    A = sp.coo([0], [0], np.ones(1, "f4"), (2**30, 2**30)).to_device("meta")
    result = A @ sp.MetaArray((2**30, 2**18), "float32")
    assert (result.nbytes, A.to_dense().nbytes) == (2**50, 2**62)
    assert (A.asformat("csr").nnz, A.asformat("bsr", 2).nnz) == (1, None)
    for read in (lambda: A.row, lambda: A.to_device("cpu"), A.to_scipy, lambda: np.asarray(result)):
        with pytest.raises(ValueError, match="no data"):
            read()
