"""Seeded matrices and dense operands, the same in every process."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
import scipy.sparse

CACHE = Path(__file__).parent.parent / "build" / "benchmarks"


def powerlaw(nodes: int, degree: int, seed: int = 0) -> scipy.sparse.sparray:
    """An undirected graph whose degrees have a tail of exponent 2.5, numbered at random."""
    rng = np.random.default_rng(seed)
    weights = (np.arange(nodes) + 10.0) ** (-2 / 3)
    counts = rng.multinomial(nodes * degree, weights / weights.sum())
    source, target = rng.permutation(np.repeat(rng.permutation(nodes), counts)).reshape(2, -1)
    edges = scipy.sparse.csr_array((np.ones(len(source), bool), (source, target)), (nodes, nodes))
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
    return scipy.sparse.kron(scipy.sparse.csr_array(stored), np.ones((block, block), bool), "csr")


def uniform(size: int, entries: int) -> scipy.sparse.sparray:
    """Entries at random places."""
    row, col = np.random.default_rng(0).integers(size, size=(2, entries))
    return scipy.sparse.csr_array((np.ones(entries, bool), (row, col)), (size, size))


@dataclass(frozen=True)
class Generated:
    """A member of one of the families above."""

    family: Callable[..., scipy.sparse.sparray]
    arguments: tuple[int, ...]

    @property
    def stem(self) -> str:
        return "-".join([self.family.__name__, *map(str, self.arguments)])


Source = Generated | Path


@lru_cache(maxsize=2)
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

    Half types are drawn in float32, as SciPy cannot hold them; each library then casts.
    """

    def __init__(self, source: Source, width: int, layout: str, dtype: str) -> None:
        self.rng = np.random.default_rng(0)
        self.dtype = np.dtype("float32" if dtype.endswith("16") else dtype)
        self.name, self.width = source.stem, width
        self.A = self.like(structure(source))
        self.rows, self.columns = self.A.shape
        if layout.startswith("bsr"):
            self.A = self.A.tobsr((int(layout.removeprefix("bsr")),) * 2).sorted_indices()
        else:
            self.A = self.A.asformat(layout)

    def dense(self, *shape: int) -> np.ndarray:
        real = np.finfo(self.dtype).dtype
        parts = self.dtype.itemsize // real.itemsize
        values = self.rng.random((*shape, parts), real)
        values -= 0.5
        return values.view(self.dtype).reshape(shape)

    def like(self, matrix: scipy.sparse.csr_array) -> scipy.sparse.csr_array:
        """New values on the pattern of a matrix."""
        arrays = self.dense(matrix.nnz), matrix.indices, matrix.indptr
        return scipy.sparse.csr_array(arrays, matrix.shape)

    def other(self) -> scipy.sparse.csr_array:
        """A matrix that shares about half of its places with ``A``."""
        entries = self.A.tocoo()
        col = (entries.col + self.rng.integers(2, size=entries.nnz, dtype=np.int32)) % self.columns
        return self.like(scipy.sparse.csr_array((entries.data, (entries.row, col)), entries.shape))

    def shuffled(self) -> scipy.sparse.coo_array:
        """``A`` with its entries in random order."""
        entries, order = self.A.tocoo(), self.rng.permutation(self.A.nnz)
        places = entries.row[order], entries.col[order]
        return scipy.sparse.coo_array((entries.data[order], places), entries.shape)

    def dominant(self) -> scipy.sparse.csr_array:
        """A Hermitian matrix like ``A`` whose diagonal dominates, for solvers."""
        hermitian = self.A + self.A.conj().T
        diagonal = scipy.sparse.diags_array(abs(hermitian).sum(axis=1) + 1)
        return (hermitian + diagonal).tocsr()
