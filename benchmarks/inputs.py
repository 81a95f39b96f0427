"""Seeded matrices and dense operands, the same in every process."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import ml_dtypes
import numpy as np
import scipy.sparse

CACHE = Path(__file__).parent.parent / "build" / "benchmarks"


def powerlaw(nodes: int, degree: int, seed: int = 0) -> scipy.sparse.sparray:
    """An undirected graph whose degrees have a tail of exponent 2.5, numbered at random."""
    rng = np.random.default_rng(seed)
    weights = (np.arange(nodes) + 10.0) ** (-2 / 3)
    counts = rng.multinomial(nodes * degree, weights / weights.sum())
    source, target = rng.permutation(np.repeat(rng.permutation(nodes), counts)).reshape(2, -1)
    edges = _at(source, target, (nodes, nodes))
    return edges + edges.T


def stencil(side: int, points: int) -> scipy.sparse.sparray:
    """The 7-point or 27-point stencil on a cube."""
    line = scipy.sparse.diags_array([1.0, 1.0, 1.0], offsets=[-1, 0, 1], shape=(side, side))
    product = {7: scipy.sparse.kronsum, 27: scipy.sparse.kron}[points]
    return product(product(line, line, format="csr"), line, format="csr")


def pruned(rows: int, columns: int, percent_zeros: int) -> scipy.sparse.sparray:
    """Weights pruned by magnitude. Rows and columns differ in scale, and so in length."""
    rng = np.random.default_rng(0)
    scale = rng.lognormal(0, 0.3, (rows, 1)) * rng.lognormal(0, 0.15, columns)
    magnitude = np.abs(rng.standard_normal((rows, columns))) * scale
    return scipy.sparse.csr_array(magnitude > np.percentile(magnitude, percent_zeros))


def blocks(size: int, block: int, percent_zeros: int) -> scipy.sparse.sparray:
    """Square blocks at random places."""
    stored = np.random.default_rng(0).random((size // block,) * 2) * 100 >= percent_zeros
    return _in_blocks(scipy.sparse.csr_array(stored), block)


def uniform(size: int, entries: int) -> scipy.sparse.sparray:
    """Entries at random places."""
    return _at(*np.random.default_rng(0).integers(size, size=(2, entries)), (size, size))


def scattered(rows: int, degree: int) -> scipy.sparse.sparray:
    """Each row has a random entry in each of some equal ranges. It needs no sort, so is quick."""
    stride = rows // degree
    col = np.random.default_rng(0).integers(stride, size=(rows, degree), dtype=np.int32)
    col += stride * np.arange(degree, dtype=np.int32)
    indptr = np.arange(0, col.size + 1, degree, dtype=np.int32)
    return scipy.sparse.csr_array((np.ones(col.size, bool), col.ravel(), indptr), (rows, rows))


def smallworld(nodes: int, degree: int, percent_moved: int) -> scipy.sparse.sparray:
    """Watts and Strogatz's ring of near neighbours, with some edges moved anywhere."""
    rng = np.random.default_rng(0)
    row, step = np.divmod(np.arange(nodes * (degree // 2)), degree // 2)
    moved = rng.random(len(row)) * 100 < percent_moved
    col = np.where(moved, rng.integers(nodes, size=len(row)), (row + step + 1) % nodes)
    edges = _at(row, col, (nodes, nodes))
    return edges + edges.T


def bipartite(rows: int, columns: int, entries: int) -> scipy.sparse.sparray:
    """Users and items, whose activity and popularity are log-normal."""
    rng = np.random.default_rng(0)
    places = [_choose(rng, rng.lognormal(0, 1, size), entries) for size in (rows, columns)]
    return _at(*places, (rows, columns))


def banded(size: int, reach: int, percent_holes: int) -> scipy.sparse.sparray:
    """A band about the diagonal, with holes at random."""
    kept = np.random.default_rng(0).random((size, 2 * reach + 1)) * 100 >= percent_holes
    row, step = kept.nonzero()
    return _at(row, np.clip(row + step - reach, 0, size - 1), (size, size))


def elements(side: int, unknowns: int) -> scipy.sparse.sparray:
    """Brick elements with several unknowns a node, on a cube that lacks a tenth of its nodes."""
    kept = np.random.default_rng(0).random(side**3) >= 0.1
    return _in_blocks(stencil(side, 27)[kept][:, kept], unknowns)


def n_of_m(rows: int, columns: int, n: int, m: int) -> scipy.sparse.sparray:
    """Weights that keep ``n`` of every ``m`` in a row."""
    groups = np.tile(np.arange(m) < n, (rows, columns // m, 1))
    kept = np.random.default_rng(0).permuted(groups, axis=2)
    return scipy.sparse.csr_array(kept.reshape(rows, columns))


def zipf(rows: int, columns: int, entries: int) -> scipy.sparse.sparray:
    """Documents and words: even rows, and columns whose lengths fall as 1 / rank."""
    rng = np.random.default_rng(0)
    col = _choose(rng, 1 / np.arange(1, columns + 1), entries)
    return _at(rng.integers(rows, size=entries), col, (rows, columns))


def hollow(size: int, entries: int, percent_empty: int) -> scipy.sparse.sparray:
    """Most rows are empty."""
    rng = np.random.default_rng(0)
    row = _choose(rng, rng.random(size) * 100 >= percent_empty, entries)
    return _at(row, rng.integers(size, size=entries), (size, size))


def blockgraph(nodes: int, degree: int, block: int) -> scipy.sparse.sparray:
    """A power-law graph with a block for each edge."""
    return _in_blocks(powerlaw(nodes, degree), block)


def _at(row: np.ndarray, col: np.ndarray, shape: tuple[int, int]) -> scipy.sparse.sparray:
    return scipy.sparse.csr_array((np.ones(len(row), bool), (row, col)), shape)


def _in_blocks(grid: scipy.sparse.csr_array, block: int) -> scipy.sparse.sparray:
    arrays = np.ones((grid.nnz, block, block), bool), grid.indices, grid.indptr
    return scipy.sparse.bsr_array(arrays, [block * size for size in grid.shape]).tocsr()


def _choose(rng: np.random.Generator, weights: np.ndarray, count: int) -> np.ndarray:
    counts = rng.multinomial(count, weights / weights.sum())
    return rng.permutation(np.repeat(np.arange(len(weights)), counts))


@dataclass(frozen=True)
class Generated:
    """A member of one of the families above."""

    family: Callable[..., scipy.sparse.sparray]
    arguments: tuple[int, ...]

    @property
    def stem(self) -> str:
        return "-".join([self.family.__name__, *map(str, self.arguments)])


Source = Generated | Path


@cache
def structure(source: Source) -> scipy.sparse.csr_array:
    """Where a source has entries, as sorted CSR. A generated one is kept on disk."""
    if isinstance(source, Generated):
        path = CACHE / f"{source.stem}.npz"
        if not path.exists():
            CACHE.mkdir(parents=True, exist_ok=True)
            partial = path.with_suffix(".partial.npz")
            scipy.sparse.save_npz(partial, source.family(*source.arguments) != 0, compressed=False)
            partial.replace(path)
        source = path
    matrix = scipy.sparse.csr_array(scipy.sparse.load_npz(source))
    matrix.sum_duplicates()
    matrix.indices, matrix.indptr = scipy.sparse.safely_cast_index_arrays(matrix, np.int32)
    return matrix


class Draw:
    """What an operation makes its operands from: the matrix ``A``, its sizes, and random data.

    SciPy holds neither half types nor BSC. Those are drawn as float32 and BSR, and each library
    that has them converts.
    """

    def __init__(self, source: Source, width: int, layout: str, dtype: str) -> None:
        self.rng = np.random.default_rng(0)
        self.asked = np.dtype(getattr(ml_dtypes, dtype, dtype))
        self.dtype = np.result_type(self.asked, np.float32)
        self.name, self.width = source.stem, width
        self.layout, self.block = layout[:3], int(layout[3:] or 0)
        self.A = self.in_layout(self.like(structure(source)))
        self.rows, self.columns = self.A.shape

    def dense(self, *shape: int) -> np.ndarray:
        real = np.finfo(self.dtype).dtype
        parts = self.dtype.itemsize // real.itemsize
        values = self.rng.random((*shape, parts), real)
        values -= 0.5
        values = values.view(self.dtype).reshape(shape)
        return values.astype(self.asked, copy=False).astype(self.dtype, copy=False)

    def in_layout(self, matrix: scipy.sparse.sparray) -> scipy.sparse.sparray:
        if self.block:
            return matrix.tobsr((self.block, self.block)).sorted_indices()
        return matrix.asformat(self.layout)

    def like(self, matrix: scipy.sparse.sparray) -> scipy.sparse.sparray:
        """New values on the pattern of a matrix."""
        twin = copy.copy(matrix)
        twin.data = self.dense(*matrix.data.shape)
        return twin

    def other(self) -> scipy.sparse.sparray:
        """A matrix that shares about half of its places, or of its blocks, with ``A``."""
        block = self.block or 1
        grid = (self.A.tocsr()[::block, ::block] if self.block else self.A).tocoo()
        col = (grid.col + self.rng.integers(2, size=grid.nnz, dtype=np.int32)) % grid.shape[1]
        grid = _at(grid.row, col, grid.shape)
        return self.like(self.in_layout(_in_blocks(grid, block) if self.block else grid))

    def shuffled(self) -> scipy.sparse.coo_array:
        """``A`` with its entries in random order."""
        entries, order = self.A.tocoo(), self.rng.permutation(self.A.nnz)
        places = entries.row[order], entries.col[order]
        return scipy.sparse.coo_array((entries.data[order], places), entries.shape)

    def dominant(self) -> scipy.sparse.sparray:
        """A Hermitian matrix like ``A`` whose diagonal dominates, for solvers."""
        hermitian = (self.A + self.A.conj().T).tocsr()
        diagonal = scipy.sparse.diags_array(abs(hermitian).sum(axis=1) + 1)
        return self.in_layout(hermitian + diagonal)
