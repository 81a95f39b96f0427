"""Products and a sampled product in every layout, checked against SciPy and timed beside it."""

import argparse
import timeit
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse

import spcore as sp

WIDTH = 64
BLOCK = 4


def power_law_graph(nodes: int, rng: np.random.Generator) -> sp.SparseArray:
    row, col = (
        rng.permutation(nodes)[(nodes * rng.random(20 * nodes) ** 3).astype(int)] for _ in "rc"
    )
    return sp.coo(row, col, np.ones(len(row)), (nodes, nodes))


def best_time(work: Callable[[], Any]) -> float:
    return min(timeit.repeat(work, number=1, repeat=5))


def compare(title: str, ours: Callable[[], Any], theirs: Callable[[], Any]) -> None:
    result, expected = ours(), theirs()
    np.testing.assert_allclose(result, expected, atol=1e-4 * np.abs(expected).max(initial=0))
    our_time, their_time = best_time(ours), best_time(theirs)
    times = f"{1e3 * our_time:9.3f} ms {1e3 * their_time:9.3f} ms"
    print(f"{title:28} {times} {their_time / our_time:7.1f}x")


def products(A: sp.SparseArray, rng: np.random.Generator) -> None:
    S = A.to_scipy()
    left = rng.standard_normal((A.shape[0], WIDTH), np.float32)
    right = rng.standard_normal((A.shape[1], WIDTH), np.float32)
    vector = right[:, 0].copy()
    compare(f"{A.layout} @ vector", lambda: A @ vector, lambda: S @ vector)
    compare(f"{A.layout} @ {WIDTH} columns", lambda: A @ right, lambda: S @ right)

    # SciPy has no sampled product, so its users gather the rows of both factors.
    height, width = A.blocksize
    left_blocks, right_blocks = left.reshape(-1, height, WIDTH), right.reshape(-1, width, WIDTH)
    compare(
        f"{A.layout} sampled product",
        lambda: sp.sampled_addmm(A, left, right.T, beta=0).values.ravel(),
        lambda: np.einsum("nik,njk->nij", left_blocks[A.row], right_blocks[A.col]).ravel(),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("matrix", nargs="?", help="a .npz, .mtx or .mtx.gz file")
    parser.add_argument("--nodes", type=int, default=20_000, help="of the generated graph")
    arguments = parser.parse_args()
    rng = np.random.default_rng(0)
    try:
        A = sp.load(arguments.matrix) if arguments.matrix else power_law_graph(arguments.nodes, rng)
    except (OSError, ValueError) as error:
        parser.error(str(error))
    A = A.asformat("csr").astype(np.complex64 if A.dtype.kind == "c" else np.float32)

    sp.show_config()
    print(f"\n{A}\n\n{'':28} {'spcore':>12} {'SciPy':>12} {'ratio':>8}")
    for layout in ("csr", "csc", "coo"):
        products(A.asformat(layout), rng)
    # Few matrices come in blocks, so give this one's first entries a block each.
    count = A.nnz // BLOCK**2
    first = scipy.sparse.csr_array((A.values[:count], (A.row[:count], A.col[:count])), A.shape)
    blocks = rng.standard_normal((first.nnz, BLOCK, BLOCK), np.float32)
    products(sp.bsr(first.indptr, first.indices, blocks, np.multiply(A.shape, BLOCK)), rng)
    print("\nEvery result agrees with SciPy's.")


if __name__ == "__main__":
    main()
