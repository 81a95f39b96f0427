"""Indexing against NumPy, and what the table cannot see of it."""

import gc
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst

import spcore as sp
from tests.table import LAYOUTS, Case, Maker, dense, stored
from tests.table.cases import BATCHES, ORDERS

HUGE = 2**62


@st.composite
def keys(draw, shape):
    """Any mix of NumPy's kinds of index, with arrays that broadcast."""
    group = draw(npst.array_shapes(min_dims=1, max_dims=2, min_side=0, max_side=3))
    items = []
    for size in shape:
        kind = draw(st.sampled_from(["all", "all", "slice", "slice", "integer", "array", "array"]))
        places = st.integers(-size, size - 1)
        if kind == "array":
            sizes = [draw(st.sampled_from([n, n, 1])) for n in group]
            items.append(draw(npst.arrays(np.int16, sizes, elements=places, fill=st.nothing())))
        else:
            kinds = {"all": st.just(slice(None)), "slice": st.slices(size), "integer": places}
            items.append(draw(kinds[kind]))
    if draw(st.booleans()) and not any(isinstance(item, np.ndarray) for item in items):
        first = draw(st.integers(0, len(shape) - 1))
        last = first + draw(st.integers(1, 2))
        items[first:last] = [draw(npst.arrays(bool, shape[first:last]))]
    elif draw(st.booleans()):
        first = draw(st.integers(0, len(shape)))
        items[first : draw(st.integers(first, len(shape)))] = [...]
    for _ in range(draw(st.sampled_from([0, 0, 0, 1, 2]))):
        items.insert(draw(st.integers(0, len(items))), None)
    return tuple(items)


def is_canonical(A):
    """Worked out afresh, since an operation only claims it."""
    return sp._pattern.build_pattern(A.pattern.form, **A.pattern._arrays()).is_canonical


@pytest.mark.parametrize("layout", LAYOUTS)
@settings(max_examples=80)
@given(st.sampled_from(list(BATCHES)), st.sampled_from(ORDERS), st.booleans(), st.data())
def test_any_key_means_what_it_does_to_numpy(layout, batch, order, is_thin, data):
    make = Maker(Case(layout, np.dtype("int64"), batch, order))
    A = make.sparse(density=0.01 if is_thin and layout == "coo" else None)
    key = data.draw(keys(A.shape))
    result, expected = A[key], dense(A)[key]
    np.testing.assert_array_equal(dense(result), expected, strict=True)
    assert isinstance(result, sp.SparseArray) == (expected.ndim >= 2)
    planned = A.to_device("meta")[key]
    assert planned.shape == result.shape
    if expected.ndim >= 2:
        np.testing.assert_array_equal(stored(result), stored(A)[key])
        assert result.pattern.storage is A.pattern.storage or is_canonical(result)
        assert planned.pattern.form == result.pattern.form
        assert planned.nbytes >= result.nbytes


@pytest.mark.parametrize("layout", ["coo", "csr", "csc"])
@pytest.mark.parametrize("ordered", [False, True])
def test_large_selections_with_long_rows(layout, ordered):
    rng = np.random.default_rng(0)
    x = rng.integers(1, 99, (300, 700)) * (rng.random((300, 700)) < rng.random((300, 1)) ** 3)
    A = sp.asarray(x, layout)
    if not ordered:
        A = sp.asarray(A.to_scipy())
    rows, cols = rng.integers(300, size=900), rng.integers(700, size=900)
    for key in (
        np.s_[rows],
        np.s_[:, cols],
        np.s_[:, cols % 3],  # some columns more often than a byte counts
        np.s_[::-7, 650:20:-12],
        np.s_[10:200, 33:400],
        np.s_[rows[:3, None], cols[:2]],
        np.s_[rows, cols],
        np.s_[x > 90],
    ):
        np.testing.assert_array_equal(dense(A[key]), x[key])


@pytest.mark.parametrize("layout", ["bsr", "bsc"])
def test_blocks_stay_unless_the_key_could_cut_them(layout):
    A, scalar = Maker(Case(layout, batch="own")).sparse(), layout.replace("b", "c")
    for key in np.s_[0], np.s_[::-1, 2:8], np.s_[..., 3:9], np.s_[:, None, 4:, :6]:
        assert (A[key].layout, A[key].blocksize) == (layout, (2, 3))
    for key in np.s_[:, 1:8], np.s_[:, ::2], np.s_[..., [0, 1, 2]], np.s_[:, 0]:
        assert A[key].layout == scalar


@pytest.mark.parametrize("batch", ["none", "mixed"])
def test_a_sparse_mask_picks_in_row_major_order(batch):
    A = Maker(Case("csc", batch=batch)).sparse()
    mask = Maker(Case("bsc", np.dtype(bool), batch, "duplicated")).sparse()
    np.testing.assert_array_equal(A[mask], dense(A)[dense(mask)])


def test_a_shared_axis_keeps_the_pattern_and_its_order():
    A = Maker(Case("coo", batch="shared", order="unsorted")).sparse()
    for key in 1, np.s_[1:], np.s_[::-1], [2, 2], ..., None:
        assert A[key].pattern is A.pattern
        np.testing.assert_array_equal(A[key].values, A.values[key])


def test_coo_takes_no_memory_for_its_shape():
    last = HUGE - 1
    A = sp.coo([last, 5, 5, 5], [3, last, 7, 7], [1, 2, 3, 4], (HUGE, HUGE))

    def entries(A):
        return list(zip(A.row.tolist(), A.col.tolist(), A.values.tolist(), strict=True))

    assert (A[5, 7], A[-1, 3], A[4, 4]) == (7, 1, 0)
    assert A[[5, 5, 6], [-1, 7, 7]].tolist() == [2, 7, 0]
    assert entries(A[5:, 4:]) == [(0, 3, 7), (0, last - 4, 2)]
    assert entries(A[::-1, 3::4]) == [(0, 0, 1), (last - 5, 1, 7), (last - 5, last // 4, 2)]
    assert entries(A[np.ix_([-1, 5], [last, 3, 3])]) == [(0, 1, 1), (0, 2, 1), (1, 0, 2)]
    assert entries(sp.tril(A)) == [(last, 3, 1)]
    assert entries(sp.triu(A, 3)) == [(5, last, 2)]
    assert entries(sp.topk(A, 1, axis=1)) == [(5, 7, 7), (last, 3, 1)]
    assert entries(sp.topk(A, 1, axis=0)) == entries(A.eliminate_zeros()) == entries(A.coalesce())
    assert entries(sp.concat([A[:6, :8], A[:6, 8:]], axis=1)) == entries(A[:6])
    assert entries(sp.block_diag([A[:6, :8], A]))[-1] == (last + 6, 11, 1)
    assert entries(sp.eye(HUGE, 2, -9, layout="coo")) == [(9, 0, 1), (10, 1, 1)]
    assert sp.random((HUGE, HUGE), 5 / HUGE**2, layout="coo").nnz == 5


def test_a_few_rows_cost_only_those_rows():
    A = sp.asarray(sp.random((2000, 2000), 0.1, rng=0).to_scipy())
    tracemalloc.start()
    A[[7, 1999]], A[40:43, ::2], A[3, 4], A[9]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < A.nnz / 4


def test_a_loop_over_keys_holds_memory_steady():
    A = sp.random((2, 100, 100), 0.1, rng=0)

    def memory_after(steps):
        for i in steps:
            A[0, i], A[:, [i, 1]], A[..., :i], A.diagonal(i), sp.tril(A, i), sp.topk(A, i)
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    before, after = memory_after(range(10)), memory_after(range(10, 60))
    tracemalloc.stop()
    assert after - before < 20_000


def test_length_and_iteration_run_along_the_first_axis():
    x = np.arange(24).reshape(2, 3, 4)
    A = sp.asarray(x)
    assert (len(A), len(A[0])) == (2, 3)
    assert [[row.tolist() for row in matrix] for matrix in A] == x.tolist()
    assert type(A[1, 2, 3]) is type(A[1][2, 3]) is np.int64


@pytest.mark.parametrize(
    ("key", "message"),
    [
        (3, "index 3 is out of bounds for axis 0 with size 3"),
        (np.s_[:, [0, -5]], "index -5 is out of bounds for axis 1 with size 4"),
        (np.array([2**64 - 1], "uint64"), f"index {2**64 - 1} is out of bounds"),
        (2**80, "out of bounds"),
        ((0, 0, 0), "the index has 3 axes"),
        ((..., ...), "one Ellipsis"),
        (1.0, "not 1.0"),
        (True, "not True"),
        ("a", "not str"),
        ([0.5], "not an array of float64"),
        (sp.eye(3, 4), "not SparseArray"),
        (sp.eye(3, dtype=bool), r"sparse mask has shape \(3, 3\)"),
        ([True, False], r"has shape \(2,\), but must have \(3,\)"),
        (([0, 1], [0, 1, 2]), "do not broadcast"),
    ],
)
def test_bad_keys(key, message):
    with pytest.raises(IndexError, match=message):
        sp.eye(3, 4)[key]


def test_what_indexing_cannot_do():
    with pytest.raises(TypeError, match="no assignment"):
        sp.eye(3)[0, 0] = 2
    with pytest.raises(ValueError, match="cannot read a mask"):
        sp.eye(3, device="meta")[sp.MetaArray((3,), bool)]


def test_tensors_index_and_compile():
    torch = pytest.importorskip("torch")
    A = sp.random((6, 5), 0.6, rng=0, dtype=torch.float64)

    def total(A, key):
        return A[None, key, 1:].to_dense()

    mask = torch.arange(6) % 2 == 0
    for key in 2, torch.tensor([4, -1, 4]), mask:
        compiled = torch.compile(
            total, backend="aot_eager", dynamic=True, fullgraph=key is not mask
        )
        for function in total, compiled:
            torch.testing.assert_close(function(A, key), A.to_dense()[None, key, 1:])
