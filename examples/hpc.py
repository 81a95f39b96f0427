"""PageRank and conjugate gradients, with no torch. Under mpiexec, cg runs on every rank."""

import argparse
import time

import numpy as np
from tqdm import tqdm

import spcore as sp


def pagerank(links: sp.SparseArray, damping: float = 0.85, tolerance: float = 1e-10) -> np.ndarray:
    """The score of each page, where row i of ``links`` holds the pages that page i links to."""
    pages = links.shape[0]
    degree = links.sum(axis=1)
    share = np.divide(damping, degree, out=np.zeros(pages), where=degree > 0)
    arrivals = links.T.asformat("csr")
    scores = np.full(pages, 1 / pages)
    for _ in tqdm(range(200), "PageRank", delay=1):
        followed = arrivals @ (scores * share)
        previous, scores = scores, followed + (1 - followed.sum()) / pages
        if np.abs(scores - previous).sum() < tolerance:
            break
    return scores


def stencil_rows(side: int, start: int, stop: int) -> sp.SparseArray:
    """Some rows of the seven-point Laplacian on a cube."""
    points = np.arange(start, stop)
    rows, cols = [points], [points]
    for stride in (1, side, side**2):
        for step in (-1, 1):
            place = points // stride % side + step
            rows.append(points[(place >= 0) & (place < side)])
            cols.append(rows[-1] + step * stride)
    row, col = np.concatenate(rows), np.concatenate(cols)
    values = np.where(row == col, 6.0, -1.0)
    return sp.coo(row - start, col, values, (stop - start, side**3)).asformat("csr")


def solve(A, diagonal: np.ndarray, quiet: bool = False) -> np.ndarray:
    """Solve A @ x = 1 with Jacobi's preconditioner, and return the residual."""
    b = np.ones(len(diagonal))
    with tqdm(desc="cg", unit=" iterations", delay=1, disable=quiet) as progress:

        def precondition(residual: np.ndarray) -> np.ndarray:
            progress.update()
            return residual / diagonal

        x = sp.linalg.cg(A, b, rtol=1e-8, M=precondition)
    return b - A @ x


def on_ranks(side: int) -> None:
    from mpi4py import MPI

    comm, began = MPI.COMM_WORLD, time.perf_counter()
    start, stop = (side**3 * rank // comm.size for rank in (comm.rank, comm.rank + 1))
    A = sp.mpi.from_local_rows(stencil_rows(side, start, stop), comm)
    residual = solve(A, np.full(stop - start, 6.0), quiet=comm.rank > 0)
    error = np.sqrt(comm.allreduce((residual**2).sum()) / side**3)
    if comm.rank == 0:
        where, seconds = f"{side**3} unknowns and {comm.size} ranks", time.perf_counter() - began
        print(f"cg on {where}: relative residual {error:.1e} in {seconds:.2f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--graph", help="a .npz or .mtx file of links (default: generated)")
    parser.add_argument("--stiffness", help="a positive definite matrix file (default: generated)")
    parser.add_argument("--size", type=int, default=40, help="the side of the generated cube")
    parser.add_argument("--stencil", type=int, metavar="SIDE", help="solve on a cube, with MPI")
    arguments = parser.parse_args()
    if arguments.stencil:
        return on_ranks(arguments.stencil)

    size = arguments.size**3
    if arguments.graph:
        links = abs(sp.load(arguments.graph)).astype(float)
    else:
        skewed = np.random.default_rng(0).random((2, 10 * size)) ** [[1], [3]]
        source, target = (size * skewed).astype(int)
        links = sp.coo(source, target, np.ones(10 * size), (size, size))
    scores = pagerank(links)
    print("top pages:", ", ".join(f"{i} ({scores[i]:.4f})" for i in np.argsort(-scores)[:5]))

    path = arguments.stiffness
    A = sp.load(path) if path else stencil_rows(arguments.size, 0, size)
    residual = solve(A, A.diagonal())
    print(f"cg on {A.shape[0]} unknowns: relative residual {np.sqrt((residual**2).mean()):.1e}")


if __name__ == "__main__":
    main()
