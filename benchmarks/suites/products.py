"""Products of sparse and dense operands, and sampled products."""

from collections.abc import Iterator
from operator import matmul
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse.linalg

from benchmarks import mkl
from benchmarks.cases import Case, Operation, Way, sp, spread, torch
from benchmarks.inputs import Draw, Generated, blocks, powerlaw, stencil
from benchmarks.suites.common import (
    GRAPH,
    LARGE,
    MESH_7,
    MESH_27,
    OUT_OF_CACHE,
    PRUNED,
    TINY,
    WIDTHS,
    with_dense,
)

MKL_WAYS = [Way(mkl.matmul, mkl.optimise), mkl.matmul]
TORCH_WAYS = [matmul, lambda A, X: torch.sparse.mm(A, X, "sum")]

SPMM = Operation(
    "A @ X",
    with_dense,
    products=1,
    spcore=matmul,
    scipy=matmul,
    torch=TORCH_WAYS,
    mkl=MKL_WAYS,
    blas=matmul,
)
SPMV = Operation(
    "A @ x",
    with_dense,
    products=1,
    spcore=matmul,
    scipy=matmul,
    torch=matmul,
    mkl=MKL_WAYS,
    blas=matmul,
)
BLOCK_SPMM = Operation(
    "blocks @ X",
    with_dense,
    products=1,
    spcore=matmul,
    scipy=matmul,
    torch=[matmul, Way(matmul, layout="csr")],
    mkl=[*MKL_WAYS, Way(mkl.matmul, mkl.optimise, "csr")],
    blas=matmul,
)

# Here the layout is the point, so peers take the matrix as it is given.
STORED = Operation("stored @ X", with_dense, products=1, spcore=matmul, scipy=matmul, torch=matmul)
TRANSPOSED = Operation(
    "A.T @ X",
    lambda d: (d.A, d.dense(d.rows, d.width)),
    products=1,
    spcore=lambda A, X: A.T @ X,
    scipy=lambda A, X: A.T @ X,
    torch=[lambda A, X: A.t() @ X, lambda A, X: (X.T @ A).T],
)
DENSE_FIRST = Operation(
    "X @ A",
    lambda d: (d.dense(d.width, d.rows), d.A),
    products=1,
    spcore=matmul,
    scipy=matmul,
    torch=[matmul, lambda X, A: (A.t() @ X.T).T],
)
LINEAR = Operation(
    "X @ A.T",
    lambda d: (d.dense(d.width, d.columns), d.A),
    products=1,
    spcore=lambda X, A: X @ A.T,
    scipy=lambda X, A: X @ A.T,
    torch=[lambda X, A: X @ A.t(), lambda X, A: (A @ X.T.contiguous()).T],
)


ADDMM = Operation(
    "addmm",
    lambda d: (d.dense(d.rows, d.width), *with_dense(d)),
    products=1,
    spcore=lambda C, A, X: sp.addmm(C, A, X, beta=2, alpha=3),
    scipy=lambda C, A, X: 2 * C + 3 * (A @ X),
    torch=lambda C, A, X: torch.addmm(C, A, X, beta=2, alpha=3),
    mkl=Way(mkl.addmm, lambda C, A, X: (C, *mkl.optimise(A, X), 2, 3)),
)
BATCH = 2
BATCHED = Operation(
    "A @ batch",
    lambda d: (d.A, d.dense(BATCH, d.columns, d.width)),
    products=BATCH,
    spcore=lambda A, X: sp.matmul(A, X),
    scipy=lambda A, X: np.stack([A @ each for each in X]),
    torch=lambda A, X: torch.stack([A @ each for each in X]),
    mkl=Way(mkl.batched_matmul, lambda A, X: (mkl.optimise(A, X[0])[0], X)),
)


def factors(draw: Draw) -> tuple:
    return draw.A, draw.dense(draw.rows, draw.width), draw.dense(draw.columns, draw.width)


def block_coordinates(A: Any, U: Any, V: Any) -> tuple:
    rows = torch.repeat_interleave(A.crow_indices().diff())
    return A, rows, A.col_indices(), U, V


def gather_and_bmm(A: Any, rows: Any, columns: Any, U: Any, V: Any) -> Any:
    height, width = A.values().shape[1:]
    left = U.unflatten(0, (-1, height)).index_select(0, rows)
    right = V.unflatten(0, (-1, width)).index_select(0, columns)
    return torch.sparse_bsr_tensor(A.crow_indices(), columns, left @ right.mT, A.shape)


SDDMM = Operation(
    "sampled U @ V.T",
    factors,
    products=1,
    spcore=lambda A, U, V: sp.sampled_addmm(A, U, V.T),
    torch=lambda A, U, V: torch.sparse.sampled_addmm(A, U, V.T),
)
SDDMM_BY_ROWS = Operation(
    "sampled U @ W",
    lambda d: (d.A, d.dense(d.rows, d.width), d.dense(d.width, d.columns)),
    products=1,
    spcore=lambda A, U, W: sp.sampled_addmm(A, U, W),
    torch=lambda A, U, W: torch.sparse.sampled_addmm(A, U, W),
)
BLOCK_SDDMM = Operation(
    "sampled blocks",
    factors,
    products=1,
    spcore=lambda A, U, V: sp.sampled_addmm(A, U, V.T, beta=0),
    torch=Way(lambda A, U, V: torch.sparse.sampled_addmm(A, U, V.T, beta=0), layout="csr"),
    gather=Way(gather_and_bmm, block_coordinates),
)


def twenty_cg_steps(A: Any, b: Any) -> Any:
    return scipy.sparse.linalg.cg(A, b, rtol=0, maxiter=20)[0]


def layer(A: Any, X: Any, W: Any) -> Any:
    return A @ (X @ W)


CG = Operation(
    "SciPy's cg",
    lambda d: (d.dominant(), d.dense(d.rows)),
    products=20,
    spcore=twenty_cg_steps,
    spcore_torch=None,
    scipy=twenty_cg_steps,
)
LAYER = Operation(
    "A @ (X @ W)",
    lambda d: (*with_dense(d), d.dense(d.width, d.width)),
    products=1,
    spcore=layer,
    spcore_torch=None,
    scipy=layer,
)


def inputs(files: list[Path], each: int) -> Iterator[tuple]:
    """Sources and widths. The largest inputs stop at a width that keeps a suite short."""
    yield from spread([*files, *PRUNED], WIDTHS, each)
    yield from spread(OUT_OF_CACHE, (32, 8, 13, 64, 16, 47), min(each, 2))


def block_inputs() -> Iterator[tuple]:
    for turn, block in enumerate((4, 8, 12, 16, 32, 64)):
        sources = [
            Generated(blocks, (size, block, zeros)) for size, zeros in [(1536, 80), (3840, 95)]
        ]
        for source, width in spread(sources, WIDTHS[turn:] + WIDTHS[:turn], 2):
            yield source, width, f"bsr{block}"


def spmm(files: list[Path]) -> list[Case]:
    return [SPMM.on(*case) for case in inputs(files, 3)] + [SPMM.on(GRAPH, 128)]


def layouts(files: list[Path]) -> Iterator[Case]:
    kinds = [
        (STORED, "csc"),
        (STORED, "coo"),
        (TRANSPOSED, "csr"),
        (DENSE_FIRST, "csr"),
        (LINEAR, "csr"),
    ]
    for turn, (source, width) in enumerate(inputs(files, 2)):
        operation, layout = kinds[turn % len(kinds)]
        yield operation.on(source, width, layout)


def sddmm(files: list[Path]) -> Iterator[Case]:
    for turn, case in enumerate(inputs(files, 3)):
        yield (SDDMM_BY_ROWS if turn % 4 == 3 else SDDMM).on(*case)


def bsr_spmm(files: list[Path]) -> list[Case]:
    return [BLOCK_SPMM.on(*case) for case in block_inputs()]


def bsr_sddmm(files: list[Path]) -> list[Case]:
    return [BLOCK_SDDMM.on(*case) for case in block_inputs()]


def spmv(files: list[Path]) -> list[Case]:
    return [SPMV.on(source) for source in (*files, *PRUNED, *OUT_OF_CACHE)]


def beside_gemm(files: list[Path]) -> list[Case]:
    return [LAYER.on(source, 64) for source in (Generated(powerlaw, (20_000, 10)), LARGE)]


def scipy_cg(files: list[Path]) -> list[Case]:
    return [CG.on(source) for source in (Generated(stencil, (30, 7)), MESH_7, MESH_27)]


def tiny(files: list[Path]) -> list[Case]:
    return [SPMV.on(TINY)]
