"""What the table cannot see of selecting, joining and generating, and of other libraries."""

import numpy as np
import pytest
import scipy.sparse
import scipy.sparse.linalg

import spcore as sp
from tests.table import LAYOUTS, Case, Maker, dense, stored
from tests.table.cases import DTYPES
from tests.test_indexing import is_canonical

each_layout = pytest.mark.parametrize("layout", LAYOUTS)


def form_of(layout):
    return {"layout": layout, "blocksize": (2, 3) if layout[0] == "b" else None}


@each_layout
def test_results_are_sorted_and_keep_stored_zeros(layout):
    A = Maker(Case(layout, batch="mixed", order="duplicated")).sparse()
    A, where = A.with_values(0 * A.values), stored(A)
    for result, expected in (sp.tril(A, 1), np.tril(where, 1)), (sp.triu(A), np.triu(where)):
        assert result.layout == layout.replace("b", "c") and is_canonical(result)
        np.testing.assert_array_equal(stored(result), expected)
    for axis in range(A.ndim):
        result = sp.concat([A, A], axis)
        assert (result.layout, result.blocksize) == (layout, A.blocksize) and is_canonical(result)
        np.testing.assert_array_equal(stored(result), np.concatenate([where, where], axis))
    assert is_canonical(sp.block_diag([A, A]))
    assert sp.tril(A, -(10**30)).nnz == sp.triu(A, 10**30).nnz == A.diagonal(10**30).size == 0


def test_blocks_that_do_not_fit_give_way_to_single_entries():
    result = sp.concat([sp.eye(4, blocksize=2), sp.eye(1, 4)])
    assert (result.layout, result.nnz) == ("csr", 9)


def test_eliminate_zeros_merges_first_and_drops_only_whole_blocks():
    A = sp.coo([0, 1, 0, 1], [0, 1, 0, 0], [1, np.nan, -1, -0.0], (2, 2)).eliminate_zeros()
    assert (A.row.tolist(), A.col.tolist()) == ([1], [1])
    B = sp.bsr([0, 2], [0, 1], [[[0, 0]], [[0, 3]]], (1, 4)).eliminate_zeros()
    assert (B.indices.tolist(), B.values.tolist()) == ([1], [[[0, 3]]])


@each_layout
def test_topk_gives_ties_to_the_lower_index(layout):
    A = sp.asarray(np.array([[1, -1, 1], [-1, 2, 1]]), **form_of(layout))
    assert dense(sp.topk(A, 3)).tolist() == [[1, -1, 0], [0, 2, 0]]
    assert dense(sp.topk(A, 2, axis=1)).tolist() == [[1, -1, 0], [-1, 2, 0]]
    assert dense(sp.topk(A, 1, axis=0)).tolist() == [[1, 0, 1], [0, 2, 0]]
    assert (sp.topk(A, 0).nnz, sp.topk(A, 10**30).nnz) == (0, 6)
    across = sp.topk(sp.stack([A, A.with_values(-A.values)]), 1, axis=0)
    assert dense(across).tolist() == [dense(A).tolist(), [[0, 0, 0], [0, 0, 0]]]


@pytest.mark.parametrize("dtype", ["int8", "float64"])
def test_topk_of_long_rows(dtype):
    x = np.random.default_rng(0).integers(-128, 128, (3, 5000)).astype(dtype)
    ranks = np.argsort(-abs(x.astype(int)), kind="stable").argsort()
    np.testing.assert_array_equal(stored(sp.topk(sp.asarray(x), 100, axis=1)), ranks < 100)


def test_topk_counts_nan_as_largest():
    assert sp.topk(sp.asarray([[1, -np.inf, -np.nan, 2]]), 2).indices.tolist() == [1, 2]


@each_layout
def test_eye_and_diags(layout):
    for k in -7, -2, 0, 1, 9:
        A = sp.eye(6, 9, k, dtype="int8", **form_of(layout))
        assert A.layout == layout and is_canonical(A)
        np.testing.assert_array_equal(dense(A), np.eye(6, 9, k, "int8"), strict=True)
    upper = np.arange(8, dtype="float32").reshape(2, 4)
    bands = [upper, -2, np.float32([1, 0, 1, 1]), []]
    for device in "cpu", "meta":
        given = [
            sp._dense.to_device(np.float32(x), device) if x is not bands[1] else x for x in bands
        ]
        A = sp.diags(given, [5, 0, -2, 20], (6, 9), **form_of(layout))
        assert (A.layout, A.dtype, A.shape, A.device) == (layout, "float32", (2, 6, 9), device)
    A = sp.diags(bands[:3], [5, 0, -2], (6, 9), **form_of(layout))
    assert is_canonical(A) and stored(A)[0, 3, 1]
    for matrix, band in zip(dense(A), upper, strict=True):
        expected = scipy.sparse.diags([band, -2.0, bands[2]], [5, 0, -2], shape=(6, 9))
        np.testing.assert_array_equal(matrix, expected.toarray())


def test_diags_infers_a_square():
    assert dense(sp.diags([1, 2], 1)).tolist() == [[0, 1, 0], [0, 0, 2], [0, 0, 0]]
    assert dense(sp.diags([-1, [2, 3]], [-1, 0])).tolist() == [[2, 0], [-1, 3]]


def test_generated_tensors():
    torch = pytest.importorskip("torch")
    band = torch.arange(3.0, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(lambda x: sp.diags([x, 1.0, x], [-1, 0, 1]).to_dense(), band)
    assert torch.equal(sp.eye(3, dtype=torch.bfloat16).to_dense(), torch.eye(3).bfloat16())
    assert sp.random((3, 3), 0.5, dtype=torch.float16, device="meta").values.is_meta


@each_layout
@pytest.mark.parametrize("density", [0, 0.05, 0.5, 1])
def test_random_has_exactly_its_density(layout, density):
    A, B = (sp.random((2, 40, 60), density, rng=1, **form_of(layout)) for _ in range(2))
    assert A.layout == layout and is_canonical(A)
    assert stored(A).mean(axis=(1, 2)).tolist() == [density, density]
    np.testing.assert_array_equal(dense(A), dense(B))
    assert sp.random(A.shape, density, device="meta", **form_of(layout)).nbytes == A.nbytes


def test_random_is_uniform():
    for density in 0.05, 0.5:
        shares = stored(sp.random((2000, 4, 10), density, rng=0)).mean(axis=0)
        assert abs(shares - density).max() < 4 * np.sqrt(density * (1 - density) / 2000)
    for dtype in DTYPES:
        values = sp.random((50, 50), 1, rng=0, dtype=dtype).values
        low, high = (1, 101) if dtype.kind in "biu" else (0, 1)
        assert values.dtype == dtype and low <= values.real.min() <= values.real.max() < high


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda A: sp.tril(A.to_dense()), TypeError, "A must be a SparseArray"),
        (lambda A: sp.triu(A, 0.5), TypeError, "k is 0.5"),
        (lambda A: sp.topk(A, -1), ValueError, "k is -1"),
        (lambda A: sp.topk(A, 1, axis=2), IndexError, "axis 2 is out of bounds"),
        (lambda A: sp.concat([]), ValueError, "at least one"),
        (lambda A: sp.concat([A, A[:, 1:]]), ValueError, "only axis 0 may differ"),
        (lambda A: sp.concat([A, A.to_device("meta")]), ValueError, "on cpu and meta"),
        (lambda A: sp.stack([A, A], axis=3), IndexError, "axis 3 is out of bounds"),
        (lambda A: sp.block_diag([A, 1]), TypeError, r"arrays\[1\] must be a SparseArray"),
        (lambda A: sp.eye(-1), ValueError, "negative"),
        (lambda A: sp.eye(2, dtype=object), TypeError, "dtype object"),
        (lambda A: sp.diags([1, 2], [0, 1]), ValueError, "shape is needed"),
        (lambda A: sp.diags([1, 2], [0, 0], (2, 2)), ValueError, "cannot repeat"),
        (lambda A: sp.diags([1, 2], [0], (2, 2)), ValueError, "2 diagonals for 1 offsets"),
        (lambda A: sp.diags([1, 2], 0, (3, 3)), ValueError, "has 2 values, but .* needs 3"),
        (lambda A: sp.random((2, 2), 1.5), ValueError, "density is 1.5"),
        (lambda A: sp.random((2,)), ValueError, "at least two dimensions"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call(sp.eye(3))


@each_layout
@pytest.mark.parametrize("upper", [-1, 1j])
def test_scipy_solvers_take_the_array_as_it_is(layout, upper):
    bands = [np.conj(upper), np.arange(3.0, 21), upper]
    A = sp.diags(bands, [-1, 0, 1], **form_of(layout))
    x, b, linalg = dense(A), np.arange(18.0), scipy.sparse.linalg
    for solver in linalg.cg, linalg.gmres, linalg.bicg:
        np.testing.assert_allclose(x @ solver(A, b, rtol=1e-12)[0], b, atol=1e-8)
    found = linalg.eigsh(A, 2, v0=b, return_eigenvectors=False)
    np.testing.assert_allclose(np.sort(found), np.linalg.eigvalsh(x)[-2:])
    found = linalg.svds(A[:12], 2, v0=b[:12])[1]
    np.testing.assert_allclose(np.sort(found), np.linalg.svdvals(x[:12])[1::-1])


@pytest.mark.parametrize("kind", ["array", "matrix"])
@pytest.mark.parametrize("name", ["coo", "csr", "csc", "bsr", "dia", "dok", "lil"])
def test_asarray_of_every_scipy_format(name, kind):
    x = np.triu(np.arange(24.0).reshape(4, 6))
    A = sp.asarray(getattr(scipy.sparse, f"{name}_{kind}")(x))
    assert A.layout == (name if name in LAYOUTS else "csr")
    np.testing.assert_array_equal(dense(A), x)


def test_asarray_of_a_scipy_batch():
    S = scipy.sparse.coo_array(([1, 2, 3], ([1, 0, 1], [0, 1, 0], [2, 2, 2])), (3, 2, 4))
    np.testing.assert_array_equal(dense(sp.asarray(S)), S.toarray())


def test_asarray_of_pydata_sparse():
    sparse = pytest.importorskip("sparse")
    x = np.triu(np.arange(24).reshape(2, 3, 4))
    S = scipy.sparse.csr_array(x[0])
    for source, layout, expected in (
        (sparse.COO.from_numpy(x), "coo", x),
        (sparse.COO.from_numpy(x[0]), "coo", x[0]),
        (sparse.DOK.from_numpy(x), "csr", x),
        (sparse.GCXS.from_scipy_sparse(S), "csr", x[0]),
        (sparse.GCXS.from_scipy_sparse(S.tocsc()), "csc", x[0]),
    ):
        A = sp.asarray(source)
        assert A.layout == layout
        np.testing.assert_array_equal(dense(A), expected)
    with pytest.raises(ValueError, match="fill value 1"):
        sp.asarray(sparse.COO.from_numpy(x, fill_value=1))


def test_spy_shows_every_entry():
    ax = pytest.importorskip("matplotlib.figure").Figure().subplots()
    A = Maker(Case("bsc")).sparse()
    np.testing.assert_array_equal(~sp.spy(A, ax).get_array().mask, stored(A))
    image = sp.spy(sp.coo([0, 2**40 - 1], [2**40 - 1, 0], [0, 1], (2**40, 2**40)), ax).get_array()
    assert image.count() == 2 and image[0, -1] > 0 and image[-1, 0] > 0
    with pytest.raises(ValueError, match="single matrix"):
        sp.spy(A[None], ax)
