"""Arithmetic, reductions, sparse products and solvers."""

from collections.abc import Iterator
from operator import add, matmul, mul, neg, sub
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse.linalg

from benchmarks import mkl
from benchmarks.cases import Case, Operation, Way, sp, torch
from benchmarks.inputs import Draw, Generated, powerlaw, stencil, structure
from benchmarks.suites.common import (
    DENSE_SIZED,
    LARGE,
    SMALL,
    alike,
    either_layout,
    small_and_large,
    with_dense,
)


def pairwise(call: Any) -> dict[str, Any]:
    """On two large matrices in CSC, torch 2.13 can crash or take minutes."""
    return alike(call) | {"torch": [Way(call, layout=layout) for layout in ("csr", "coo")]}


def on_one_pattern(name: str, call: Any) -> Operation:
    spellings = pairwise(call) | {"spcore": Way(call, lambda A, B: (A, A.with_values(B.values)))}
    return Operation(name, lambda d: (d.A, d.like(d.A)), **spellings)


def with_full(draw: Draw) -> tuple:
    return draw.A, draw.dense(draw.rows, draw.columns)


ON_VALUES = [
    Operation("-A", **alike(neg)),
    Operation("abs(A)", **alike(abs)),
    Operation("A * 3", **alike(lambda A: A * 3)),
    Operation("A / 3", **alike(lambda A: A / 3)),
    Operation("A ** 2", **alike(lambda A: A**2)),
    Operation("A > 0.25", spcore=lambda A: A > 0.25, scipy=lambda A: A > 0.25),
    Operation("tanh(A)", spcore=np.tanh, scipy=np.tanh, torch=lambda A: A.tanh()),
    on_one_pattern("A + A2, one pattern", add),
    on_one_pattern("A * A2, one pattern", mul),
]
ON_PATTERNS = [
    Operation("A + B", lambda d: (d.A, d.other()), **pairwise(add)),
    Operation("A - B", lambda d: (d.A, d.other()), **pairwise(sub)),
    Operation("A * B", lambda d: (d.A, d.other()), **pairwise(mul)),
    Operation(
        "A + B in CSC",
        lambda d: (d.A, d.other().tocsc()),
        spcore=lambda A, B: sp.add(A, B),
        scipy=add,
    ),
    Operation("A * column", lambda d: (d.A, d.dense(d.rows, 1)), **alike(mul)),
    Operation(
        "A * row",
        lambda d: (d.A, d.dense(1, d.columns)),
        **alike(mul) | {"spcore": lambda A, row: sp.multiply(A, row)},
    ),
    Operation(
        "sparse_mask(B, A)",
        lambda d: (d.other(), d.A),
        spcore=lambda B, A: sp.sparse_mask(B, A),
        torch=Way(lambda B, A: B.sparse_mask(A), layout="coo"),
    ),
]
WITH_FULL = [
    Operation("A * D", with_full, **alike(mul)),
    Operation("D + A", with_full, **alike(lambda A, D: D + A)),
    Operation(
        "D - A",
        with_full,
        **alike(lambda A, D: D - A) | {"spcore": lambda A, D: sp.subtract(D, A)},
    ),
    Operation(
        "sparse_mask(D, A)",
        with_full,
        spcore=lambda A, D: sp.sparse_mask(D, A),
        torch=either_layout(lambda A, D: D.sparse_mask(A)),
    ),
]


def arithmetic(files: list[Path]) -> Iterator[Case]:
    yield from small_and_large(ON_VALUES)
    yield from small_and_large(ON_PATTERNS, cached=True)
    yield from small_and_large(WITH_FULL, cached=True, sources=DENSE_SIZED)


def reduction(name: str, axis: int | None) -> Operation:
    def call(A: Any) -> Any:
        return getattr(A, name)(axis=axis)

    def in_torch(A: Any) -> Any:
        # CSR sums only with keepdim, and the result is sparse.
        return A.sum() if axis is None else A.sum(axis, keepdim=True).to_dense().ravel()

    def in_scipy(A: Any) -> Any:
        return call(A).toarray() if name in ("max", "min") and axis is not None else call(A)

    spellings = {"spcore": call, "scipy": in_scipy}
    spellings["torch"] = either_layout(in_torch) * (name == "sum")
    # Terms of one sign, as a total that cancels is mostly rounding.
    operands = (lambda d: (abs(d.A),)) if axis is None else (lambda d: (d.A,))
    return Operation(f"A.{name}({'' if axis is None else axis})", operands, **spellings)


def softmax(name: str, axis: int) -> Operation:
    return Operation(
        f"{name}(A, {axis})",
        spcore=lambda A: getattr(sp, name)(A, axis),
        torch=Way(lambda A: getattr(torch.sparse, name)(A, axis), layout="coo"),
    )


def aggregate(ours: str, theirs: str) -> Operation:
    return Operation(
        f"aggregate {ours}",
        with_dense,
        products=1,
        spcore=lambda A, X: sp.aggregate(A, X, ours),
        torch=lambda A, X: torch.sparse.mm(A, X, theirs),
    )


TOTALS = [reduction(name, None) for name in ("sum", "mean", "max")]
ALONG_AXES = [reduction(name, axis) for name in ("sum", "mean", "max", "min") for axis in (0, 1)]
SOFTMAXES = [softmax("softmax", 1), softmax("softmax", 0), softmax("log_softmax", 1)]
AGGREGATES = [*map(aggregate, ("sum", "mean", "max", "min"), ("sum", "mean", "amax", "amin"))]


def reductions(files: list[Path]) -> Iterator[Case]:
    yield from small_and_large(TOTALS)
    yield from small_and_large(ALONG_AXES + SOFTMAXES, cached=True)
    yield from small_and_large(AGGREGATES, 32)


def sorted_product(A: Any, B: Any) -> Any:
    product = A @ B
    product.sort_indices()
    return product


def with_transpose(draw: Draw) -> tuple:
    return draw.A, draw.like(draw.in_layout(draw.A.T.tocsr()))


# spcore always sorts its result. In the first of these, peers need not.
SPGEMM = Operation(
    "A @ B",
    with_transpose,
    spcore=matmul,
    scipy=matmul,
    torch=matmul,
    mkl=Way(mkl.sparse_matmul, layout="csr"),
    graphblas=lambda A, B: A.mxm(B).new(),
)
SORTED_SPGEMM = Operation(
    "A @ B, sorted",
    with_transpose,
    spcore=matmul,
    scipy=sorted_product,
    mkl=lambda A, B: mkl.sort(mkl.sparse_matmul(A, B)),
    graphblas=lambda A, B: A.mxm(B).new().wait(),
)


def spgemm_sources(files: list[Path]) -> list:
    """Inputs whose product takes at most 60 million multiplications."""
    modest = [file for file in files if (np.bincount(structure(file).indices) ** 2).sum() < 6e7]
    meshes = Generated(stencil, (64, 7)), Generated(stencil, (32, 27))
    return [SMALL, *modest, Generated(powerlaw, (65_536, 6)), *meshes]


def spgemm(files: list[Path]) -> list[Case]:
    return [SPGEMM.on(source, first=True) for source in spgemm_sources(files)]


def spgemm_again(files: list[Path]) -> list[Case]:
    return [SPGEMM.on(source) for source in spgemm_sources(files)]


def spgemm_sorted(files: list[Path]) -> list[Case]:
    return [SORTED_SPGEMM.on(source, first=True) for source in spgemm_sources(files)]


def torch_solve(L: Any, b: Any) -> Any:
    return torch.triangular_solve(b.reshape(len(b), -1), L, upper=False).solution.reshape(b.shape)


SOLVE = Operation(
    "solve_triangular",
    lambda d: (d.in_layout(scipy.sparse.tril(d.dominant(), format="csr")), with_dense(d)[1]),
    spcore=lambda L, b: sp.linalg.solve_triangular(L, b),
    scipy=scipy.sparse.linalg.spsolve_triangular,
    torch=torch_solve,
)


FACTOR_AND_SOLVE = Operation(
    "solve",
    lambda d: (d.dominant(), with_dense(d)[1]),
    spcore=lambda A, b: sp.linalg.solve(A, b),
    scipy=scipy.sparse.linalg.spsolve,
)


def solve(files: list[Path]) -> Iterator[Case]:
    sources = SMALL, LARGE, Generated(stencil, (64, 7))
    for width in (0, 32):
        yield from small_and_large([SOLVE], width, cached=True, sources=sources)


def stiff_system(draw: Draw) -> tuple:
    """A shifted graph Laplacian in double precision, which takes some tens of iterations."""
    weights = abs(draw.A + draw.A.T).astype("float64")
    diagonal = scipy.sparse.diags_array(1.01 * weights.sum(axis=1) + 1e-3)
    return (diagonal - weights).tocsr(), with_dense(draw)[1].astype("float64")


# Both start from zero and stop by the same rule, so the ratio is that of one iteration.
CG = Operation(
    "cg",
    stiff_system,
    spcore=lambda A, b: sp.linalg.cg(A, b, rtol=1e-6),
    scipy=lambda A, b: scipy.sparse.linalg.cg(A, b, rtol=1e-6)[0],
)


EASY_CG = Operation("cg, dominant diagonal", lambda d: (d.dominant(), with_dense(d)[1]), **CG.ways)


def cg(files: list[Path]) -> Iterator[Case]:
    meshes = (Generated(stencil, arguments) for arguments in [(10, 7), (64, 7), (40, 27)])
    return small_and_large([CG], sources=list(meshes))
