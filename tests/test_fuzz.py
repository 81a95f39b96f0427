"""Random chains of operations on awkward arrays, against dense NumPy.

Values are small whole numbers, so sums are exact in any order and most results must be equal.
``SPCORE_FUZZ_CASES`` sets the length of a run, and ``SPCORE_FUZZ_SEED`` its first seed.
"""

import copy
import os
import pickle
import re
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import scipy.sparse
import scipy.special
from spcore._kernels.plan import FORCED_STRATEGIES

import spcore as sp

FIRST_SEED = int(os.environ.get("SPCORE_FUZZ_SEED", 0))
SEEDS = range(FIRST_SEED, FIRST_SEED + int(os.environ.get("SPCORE_FUZZ_CASES", 150)))
DTYPES = ["f4", "f4", "f8", "f8", "c8", "c16", "i4", "i8"]
LAYOUTS = ["coo", "csr", "csc", "bsr", "bsc"]
KERNELS = "".join(
    path.read_text() for path in Path(__file__).parents[1].glob("spcore/*/*.p[xy][ix]")
)
STRATEGIES = sorted(set(re.findall(r'choose\(\s*"([^"]+)"', KERNELS)))

pytestmark = pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")


def pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def awkward(rng, x):
    """The same numbers, laid out in memory in some other way."""
    how = pick(rng, "plain", "plain", "plain", "fortran", "swapped", "unaligned", "back", "spaced")
    if how == "fortran":
        return x.copy(order="F")
    if how == "swapped":
        return x.astype(x.dtype.newbyteorder())
    if how == "back":
        return np.flip(np.flip(x).copy())
    if how == "spaced":
        return np.repeat(x, 2, axis=-1)[..., ::2]
    if how == "unaligned":
        moved = np.empty(x.nbytes + 1, np.uint8)[1:].view(x.dtype).reshape(x.shape)
        moved[...] = x
        return moved
    return x.copy()


def numbers(rng, shape, dtype):
    x = rng.integers(-2, 3, shape).astype(dtype)
    if x.dtype.kind == "c":
        x.imag = rng.integers(-2, 3, shape)
    return awkward(rng, x)


def coordinates(rng, rows, cols):
    """Entries in one of the shapes for which a kernel has a strategy."""
    if not rows * cols:
        return np.zeros((2, 0), int)
    kind = pick(rng, "scattered", "few", "band", "stencil", "long rows")
    if kind in ("band", "stencil"):
        reach = rng.integers(1, min(40, 2 + 100_000 // rows))
        steps = np.arange(-reach, reach) if kind == "band" else rng.integers(-cols, cols, 9) // 8
        row = np.repeat(np.arange(rows), len(steps))
        col = row + np.tile(np.sort(steps), rows)
        return np.stack([row, col])[:, (col >= 0) & (col < cols)]
    count = rng.integers(6 if kind == "few" else min(rows * cols + 2, pick(rng, 5000, 200_000)))
    row = rng.integers(rows, size=count)
    if kind == "long rows":
        row[: count // 2] = rng.choice(rng.integers(rows, size=2), count // 2)
    return np.stack([row, rng.integers(cols, size=count)])


def matrix(rng, shape, dtype, layout=None, block=None):
    """An array straight from a constructor, perhaps unsorted and repeating, and its dense form."""
    layout = layout or pick(rng, *LAYOUTS)
    height, width = block or blocksize(rng, layout, shape) or (1, 1)
    grid = shape[0] // height, shape[1] // width
    entries = coordinates(rng, *grid)
    if rng.random() < 0.3:
        entries = rng.permutation(entries, axis=1)
    elif rng.random() < 0.6:
        entries = np.stack(np.divmod(np.unique(entries[0] * grid[1] + entries[1]), max(grid[1], 1)))
    axis = int(layout.endswith("c"))
    if layout != "coo":
        entries = entries[:, np.argsort(entries[axis], kind="stable")]
    values = numbers(rng, (entries.shape[1], *((height, width) if "b" in layout else ())), dtype)
    dense = np.zeros((*grid, *values.shape[1:]), dtype)
    np.add.at(dense, tuple(entries), values.astype(dtype))
    dense = dense.reshape(*grid, height, width).swapaxes(1, 2).reshape(shape)
    if layout != "coo":
        entries = np.searchsorted(entries[axis], np.arange(grid[axis] + 1)), entries[1 - axis]
    indices = [awkward(rng, x.astype(pick(rng, "i4", "i8", "u4", "u8"))) for x in entries]
    A = getattr(sp, layout)(*indices, values, shape)
    for x in indices:
        x[...] = 2**31 - 1  # the array must have its own copy
    return A, dense


def partner(rng, A, shape, dtype):
    """A second operand, often in the layout of ``A``, as the quickest paths want it."""
    is_alike = rng.random() < 0.5 and not any(np.remainder(shape, A.blocksize))
    return matrix(rng, shape, dtype, *(A.layout, A.blocksize) * is_alike)


def again_and_again(rng, B, E):
    """One pattern with other values each time, so that later uses find its analysis."""
    for factor in range(1, pick(rng, 2, 4)):
        yield B.with_values(B.values * factor), E * factor


def blocksize(rng, layout, shape):
    if "b" in layout:
        return tuple(pick(rng, *(d for d in range(1, 34) if n % d == 0)) for n in shape[-2:])


def stored(A):
    return A.with_values(np.ones(A.values.shape)).to_dense() > 0


def check(result, expected, tolerance=0):
    dense = result.to_dense() if isinstance(result, sp.SparseArray) else result
    assert np.shape(dense) == np.shape(expected)
    if not np.array_equal(dense, expected):
        np.testing.assert_allclose(dense, expected, rtol=tolerance, atol=tolerance)


def check_sparse(A, D):
    """Also builds the pattern anew, which checks its indices and what it claims of their order."""
    check(A, D)
    assert not A.pattern.is_canonical or pickle.loads(pickle.dumps(A.pattern)).is_canonical


def product(a, b):
    """``a @ b`` in floating point, for which NumPy is quick."""
    return a.astype(np.result_type(a, float)) @ b.astype(np.result_type(b, float))


def some_width(rng, D):
    widest = max(2, 400_000 // max(*D.shape, 1))
    return min(pick(rng, 1, rng.integers(20), rng.integers(1, 301)), widest)


# Each step takes an array and its dense form. It checks a result, or returns the next pair.


def times_vector(rng, A, D):
    for _ in range(3):  # later calls on a pattern take other strategies
        x = numbers(rng, D.shape[-1], pick(rng, D.dtype, D.dtype, "f4", "i1", "f2"))
        check(A @ x, product(D, x))


def vector_times(rng, A, D):
    x, out = numbers(rng, D.shape[-2], D.dtype), np.empty(D.mT.shape[:-1], D.dtype)
    check(x @ A, product(x, D))
    assert sp.matmul(A.mT, x, out=out) is out
    check(out, product(x, D))


def times_matrix(rng, A, D):
    width = some_width(rng, D)
    x, y = numbers(rng, (D.shape[-1], width), D.dtype), numbers(rng, (width, D.shape[-2]), D.dtype)
    check(A @ x, product(D, x))
    check(y @ A, product(y, D))


def times_broadcast(rng, A, D):
    shape = (pick(rng, 1, 2), D.shape[-1], some_width(rng, D))
    x = np.broadcast_to(numbers(rng, [pick(rng, 1, size) for size in shape], D.dtype), shape)
    if D.ndim == 2 or len(D) in (1, 2):
        check(A @ x, product(D, x))


def times_nan(rng, A, D):
    """A NaN reaches the rows that store its column and no others, whatever a register loads."""
    if D.dtype.kind != "i":
        for width in (1, 1, some_width(rng, D)):
            x = numbers(rng, (D.shape[-1], width), D.dtype)
            spoilt = rng.random(x.shape) < 2 / max(len(x), 1)
            expected = np.where(product(stored(A), spoilt), np.nan, product(D, x))
            x[spoilt] = np.nan
            check(A @ x, expected)


def narrow_types(rng, A, D):
    """Sums are rounded or wrapped once, at the end."""
    dtype = np.dtype(pick(rng, "f2", ml_dtypes.bfloat16, "i1", "u1", "i2", "u8", "?"))
    values = rng.integers(2, size=A.values.shape)
    x = rng.integers(2, size=(D.shape[-1], some_width(rng, D)))
    expected = product(A.with_values(values).to_dense(), x).astype(int)
    if np.all(expected < 60_000):
        if dtype.kind == "b":  # any byte but 0 is true
            values, x = ((128 * y).astype("u1").view(bool) for y in (values, x))
        result = A.with_values(values.astype(dtype)) @ x.astype(dtype)
        check(result.astype(float), expected.astype(dtype).astype(float))


def into_out(rng, A, D):
    x = numbers(rng, (D.shape[-1], some_width(rng, D)), D.dtype)
    addend = numbers(rng, (*D.shape[:-1], x.shape[1]), D.dtype)
    alpha, beta = pick(rng, 1, 0, -2), pick(rng, 1, 0, 3)
    expected = beta * addend + alpha * product(D, x)
    outs = [addend, np.flip(addend), awkward(rng, addend), *[x] * (x.shape == addend.shape)]
    out = pick(rng, np.empty(addend.shape, D.dtype), *(y for y in outs if y.dtype.isnative))
    assert sp.addmm(addend, A, x, alpha=alpha, beta=beta, out=out) is out
    check(out, expected)


def times_sparse(rng, A, D):
    for B, E in again_and_again(rng, *partner(rng, A, (D.shape[-1], some_width(rng, D)), D.dtype)):
        check_sparse(A @ B, product(D, E))


def sampled(rng, A, D):
    depth = some_width(rng, D)
    x, y = numbers(rng, (D.shape[-2], depth), D.dtype), numbers(rng, (depth, D.shape[-1]), D.dtype)
    alpha, beta = pick(rng, 1, 1, 0, -2), pick(rng, 1, 0, 3)
    expected = beta * D + alpha * stored(A) * product(x, y)
    check_sparse(sp.sampled_addmm(A, x, y, alpha=alpha, beta=beta), expected)


def reduce(rng, A, D):
    axis = pick(rng, None, -1, -2, 0)
    check(A.sum(axis), D.sum(axis))
    check(A.diagonal(offset := rng.integers(-9, 9)), D.diagonal(offset, -2, -1))
    if D.size and D.dtype.kind != "c":
        check(A.max(axis), D.max(axis))
        check(A.min(axis), D.min(axis))


def aggregate(rng, A, D):
    if D.dtype.kind != "c":
        x, mask = numbers(rng, (D.shape[-1], rng.integers(1, 4)), D.dtype), stored(A)[..., None]
        largest = np.max(D[..., None] * x, axis=-2, where=mask, initial=-(2**30))
        check(sp.aggregate(A, x, "max"), largest * mask.any(-2))


def masked_softmax(scores, mask, axis=-1):
    return mask * scipy.special.softmax(np.where(mask, scores.astype(float), -1e30), axis)


def softmax(rng, A, D):
    if D.size and D.dtype.kind == "f":
        check(sp.softmax(A, axis := pick(rng, -1, -2)), masked_softmax(D, stored(A), axis), 1e-5)


def attention(rng, A, D):
    if D.size and D.dtype.kind == "f":
        depth, causal = max(some_width(rng, D), 1), pick(rng, False, True)
        q, k, v = (numbers(rng, (D.shape[axis], depth), D.dtype) for axis in (-2, -1, -1))
        mask = np.tril(stored(A)) if causal else stored(A)
        expected = masked_softmax(product(q, k.T) / 8 + D, mask) @ v
        check(sp.attention(q, k, v, A, scale=1 / 8, is_causal=causal), expected, 1e-4)


def topk(rng, A, D):
    k = int(rng.integers(5))
    kept, expected = (np.sort(abs(x)) for x in (sp.topk(A, k, axis=-1).to_dense(), D))
    expected[..., : max(D.shape[-1] - k, 0)] = 0
    check(kept, expected, 1e-6)


def solve_triangular(rng, A, D):
    if D.shape[-1] == D.shape[-2] and D.dtype.kind != "i":
        lower, x = pick(rng, False, True), numbers(rng, (len(D.T), some_width(rng, D)), D.dtype)
        b = x + product(np.tril(D, -1) if lower else np.triu(D, 1), x)
        b = awkward(rng, b.astype(D.dtype))
        solution = sp.linalg.solve_triangular(A, b, lower=lower, unit_diagonal=True)
        check(solution, np.broadcast_to(x, b.shape))


def convert(rng, A, D):
    layout = pick(rng, *LAYOUTS)
    return pick(rng, A.asformat, lambda *to, **block: sp.asarray(awkward(rng, D), *to, **block))(
        layout, blocksize=blocksize(rng, layout, D.shape)
    ), D


def tidy(rng, A, D):
    again = lambda: pickle.loads(pickle.dumps(A, pick(rng, 2, 5)))  # noqa: E731
    through_scipy = lambda: sp.asarray(A.to_scipy()) if D.ndim == 2 else A  # noqa: E731
    return pick(rng, A.coalesce, A.eliminate_zeros, A.copy, again, through_scipy)(), D


def bands(rng, A, D):
    rows, cols = shape = D.shape[-2:]
    offsets = np.unique(rng.integers(-rows - 1, cols + 2, 4) // pick(rng, 1, 50)).tolist()
    weights, layout = rng.integers(1, 4, len(offsets)).tolist(), pick(rng, "coo", "csr", "csc")
    B = sp.diags(weights, offsets, shape=shape, layout=layout)
    E = sum(w * np.eye(rows, cols, k, int) for w, k in zip(weights, offsets, strict=True))
    check_sparse(B, E)
    check_sparse(A * B, D * E)


def transpose(rng, A, D):
    return A.mT, D.mT


def combine(rng, A, D):
    for B, E in again_and_again(rng, *partner(rng, A, D.shape[-2:], D.dtype)):
        check_sparse(A * B, D * E)
        check_sparse(A + B, D + E)
        check_sparse(sp.sparse_mask(pick(rng, A, D), B), D * stored(B))
    check(2 * A - A * A, 2 * D - D * D)
    check(A * (x := numbers(rng, pick(rng, D.shape[-1:], (D.shape[-2], 1)), D.dtype)), D * x)
    return pick(rng, (A + B, D + E), (B - A, E - D))


def triangle(rng, A, D):
    name, offset = pick(rng, "tril", "triu"), int(rng.integers(-9, 9))
    return getattr(sp, name)(A, offset), getattr(np, name)(D, offset)


def join(rng, A, D):
    if D.size > 300_000 or D.ndim > 2:
        return None
    B, E = partner(rng, A, D.shape, D.dtype)
    how = pick(rng, "stack", "share", "diagonal", -1, -2)
    if how == "diagonal":
        return sp.block_diag([A, B]), np.block([[D, 0 * D], [0 * E, E]])
    if how == "stack":
        return sp.stack([A, B]), np.stack([D, E])
    if how == "share":
        return A.with_values(awkward(rng, np.stack([A.values, -A.values]))), np.stack([D, -D])
    shape = list(D.shape)
    shape[how] = pick(rng, 0, 1, shape[how] // 2)
    C, F = partner(rng, A, tuple(shape), D.dtype)
    return sp.concat([A, C, B], how), np.concatenate([D, F, E], how)


def some_key(rng, size):
    end = lambda: pick(rng, None, int(rng.integers(-size - 2, size + 2)), 2**70, -(2**63))  # noqa: E731
    return pick(
        rng,
        slice(None),
        slice(end(), end(), pick(rng, None, 2, -1, -3, 2**62)),
        pick(rng, int(rng.integers(-size - 1, size + 1)), 2**32),
        awkward(rng, rng.integers(-size, max(size, 1), pick(rng, 0, 1, 9, 60) * bool(size))),
        rng.random(size) < 0.5,
    )


def index(rng, A, D):
    key = tuple(some_key(rng, size) for size in D.shape)
    key = pick(rng, key, key[0], (..., key[-1]), (..., *key[-2:]))
    try:
        expected = D[key]
    except IndexError:
        with pytest.raises(IndexError):
            A[key]
        return None
    result = A[key]
    check(result, expected)
    return (result, expected) if isinstance(result, sp.SparseArray) else None


STEPS = [
    *(times_broadcast, times_nan, narrow_types, vector_times, bands),
    *(times_vector, times_matrix, into_out, times_sparse, sampled, reduce, aggregate, softmax),
    *(attention, topk, solve_triangular, convert, tidy, transpose, combine, triangle, join, index),
]


def force_strategies(rng):
    """Some would otherwise need far larger arrays."""
    names = rng.choice(STRATEGIES, pick(rng, 0, 3, len(STRATEGIES)))
    FORCED_STRATEGIES.clear()
    FORCED_STRATEGIES.update({name: pick(rng, False, True) for name in names})


@pytest.fixture
def rng(seed, set_threads):
    """Also draws the threads and the strategies."""
    rng = np.random.default_rng(seed)
    set_threads(pick(rng, 1, 2, 5))
    force_strategies(rng)
    yield rng
    FORCED_STRATEGIES.clear()


@pytest.mark.parametrize("seed", SEEDS)
def test_chain(rng):
    limits = pick(rng, (4, 4), (40, 40), (40, 40), (200, 200), (900, 900), (6, 90_000), (90_000, 6))
    shape = tuple(rng.integers(limits).tolist())
    if limits[0] == limits[1] and rng.random() < 0.5:
        shape = shape[0], shape[0]
    A, D = matrix(rng, shape, pick(rng, *DTYPES))
    for step in [times_vector, *rng.choice(STEPS, 6)]:
        # The same call again finds the analysis of the last, but other values and strategies.
        for _ in range(pick(rng, 0, 0, 0, 2)):
            check_sparse(*step(copy.deepcopy(rng), A, D) or (A, D))
            A.values[...], D = -A.values, -D
            force_strategies(rng.spawn(1)[0])
        A, D = step(rng, A, D) or (A, D)
        check_sparse(A, D)


@pytest.mark.kernels
@pytest.mark.parametrize("seed", SEEDS[::5])
def test_product_too_large_to_make_dense(rng):
    size, dtype = int(rng.integers(1, pick(rng, 5000, 150_000))), pick(rng, *DTYPES, "i1", "u2")
    row, col = coordinates(rng, size, size)
    values = numbers(rng, len(row), dtype)
    A = sp.coo(row, col, values, (size, size)).asformat(pick(rng, "coo", "csr", "csc"))
    S = scipy.sparse.csr_array((values.astype(dtype), (row, col)), (size, size))
    for columns in [(), (), (), (min(rng.integers(1, 301), 2_000_000 // size),)]:
        x = numbers(rng, (size, *columns), dtype)
        check(A @ x, S @ x.astype(dtype))
        check(A.T @ x, S.T @ x.astype(dtype))
