"""Work that makes a new pattern: conversion, indexing and construction."""

from collections.abc import Callable, Iterator
from operator import getitem
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse

from benchmarks.cases import OPERATIONS, Case, Operation, Way, sp, spread, torch
from benchmarks.inputs import Draw, Generated, blocks
from benchmarks.suites.common import (
    DENSE_SIZED,
    GRAPH,
    MESH_27,
    SMALL,
    either_layout,
    small_and_large,
    with_dense,
)

BLOCKED = (Generated(blocks, (256, 4, 90)), Generated(blocks, (3840, 4, 95)))


def triplets(draw: Draw) -> tuple:
    entries = draw.shuffled()
    return entries.row, entries.col, entries.data, entries.shape


def repeated_triplets(draw: Draw) -> tuple:
    """Each entry about twice, as the elements of a mesh contribute them."""
    *arrays, shape = triplets(draw)
    picks = draw.rng.integers(draw.A.nnz, size=2 * draw.A.nnz)
    return *(x[picks] for x in arrays), shape


def assemble(row: Any, col: Any, values: Any, shape: tuple) -> Any:
    return sp.coo(row, col, values, shape).asformat("csr")


def scipy_assemble(row: Any, col: Any, values: Any, shape: tuple) -> Any:
    return scipy.sparse.csr_array((values, (row, col)), shape)


def torch_assemble(row: Any, col: Any, values: Any, shape: tuple) -> Any:
    return torch.sparse_coo_tensor(torch.stack([row, col]), values, shape).to_sparse_csr()


def summed(A: Any) -> Any:
    A.sum_duplicates()
    return A


def convert(name: str, layout: str, block: tuple[int, int] | None = None) -> Operation:
    return Operation(
        name,
        spcore=lambda A: A.asformat(layout, block),
        scipy=lambda A: A.tobsr(block) if block else A.asformat(layout),
        torch=lambda A: A.to_sparse(layout=getattr(torch, f"sparse_{layout}"), blocksize=block),
    )


ASSEMBLE = Operation(
    "assemble CSR", triplets, spcore=assemble, scipy=scipy_assemble, torch=torch_assemble
)
ASSEMBLE_REPEATED = Operation(
    "assemble CSR from repeats",
    repeated_triplets,
    spcore=assemble,
    scipy=scipy_assemble,
    torch=torch_assemble,
)
COALESCE = Operation(
    "coalesce",
    lambda d: (d.shuffled(),),
    spcore=lambda A: A.coalesce(),
    scipy=[summed, lambda A: A.tocsr().tocoo()],
    torch=lambda A: A.coalesce(),
)
# In a list, SciPy's matrix reaches each library unconverted.
UNSEEN = Operation(
    "asarray(S) @ X",
    lambda d: ([d.A], with_dense(d)[1]),
    products=1,
    spcore=lambda S, X: sp.asarray(S[0]) @ X,
    scipy=lambda S, X: S[0] @ X,
)
FROM_DENSE = Operation(
    "from dense",
    lambda d: (d.A.toarray(),),
    spcore=lambda D: sp.asarray(D),
    scipy=scipy.sparse.csr_array,
    torch=lambda D: D.to_sparse_csr(),
)
TO_DENSE = Operation(
    "to dense",
    spcore=lambda A: A.to_dense(),
    scipy=lambda A: A.toarray(),
    torch=lambda A: A.to_dense(),
)
TO_CSC, TO_COO, TO_CSR = (convert(f"to {name.upper()}", name) for name in ("csc", "coo", "csr"))
TO_BSR = convert("to BSR", "bsr", (4, 4))


def new_matrices(files: list[Path]) -> tuple:
    return SMALL, *files[::4], GRAPH, MESH_27


def first_calls(files: list[Path]) -> list[Case]:
    work = {
        "assembly from shuffled COO": ASSEMBLE,
        "CSR to CSC": TO_CSC,
        "add": OPERATIONS["A + B"],
        "row sums": OPERATIONS["A.sum(1)"],
        "taking rows": OPERATIONS["A[indices]"],
    }
    return [
        operation.on(source, first=True, labels=(("part", part),))
        for source in new_matrices(files)
        for part, operation in work.items()
    ]


def unseen(files: list[Path]) -> list[Case]:
    cases = spread(new_matrices(files), (32, 128, 64, 47, 32, 64), 1)
    return [UNSEEN.on(*case, first=True) for case in cases]


def conversion(files: list[Path]) -> Iterator[Case]:
    yield from (TO_COO.on(source, first=True) for source in new_matrices(files))
    yield from (ASSEMBLE_REPEATED.on(source, first=True) for source in new_matrices(files))
    yield from (COALESCE.on(source, first=True) for source in (SMALL, DENSE_SIZED[1]))
    for source in DENSE_SIZED:
        yield from (each.on(source, first=True) for each in (FROM_DENSE, TO_DENSE))
    for source in BLOCKED:
        yield TO_BSR.on(source, first=True)
        yield TO_CSR.on(source, layout="bsr4", first=True)


def select(name: str, axis: int, choose: Callable[[Draw], Any]) -> Operation:
    """Rows or columns, by a slice, an index array or a mask."""

    def call(A: Any, key: Any) -> Any:
        return A[:, key] if axis else A[key]

    def as_indices(A: Any, key: Any) -> tuple:
        return A, torch.arange(A.shape[axis])[key]

    return Operation(
        name,
        lambda d: (d.A, choose(d)),
        spcore=call,
        scipy=call,
        torch=Way(lambda A, indices: A.index_select(axis, indices), as_indices, "coo"),
    )


def scipy_kept(A: Any, kept: np.ndarray) -> Any:
    arrays = A.data[kept], A.indices[kept], np.searchsorted(kept, A.indptr)
    return scipy.sparse.csr_array(arrays, A.shape)


def scipy_topk(A: Any, k: int) -> Any:
    return scipy_kept(A, np.sort(np.argpartition(np.abs(A.data), -k)[-k:]))


def scipy_row_topk(A: Any, k: int) -> Any:
    row = np.repeat(np.arange(A.shape[0]), np.diff(A.indptr))
    ranked = np.lexsort((-np.abs(A.data), row))
    kept = np.sort(ranked[np.arange(A.nnz) - A.indptr[row] < k])
    return scipy_kept(A, kept)


def without_ties(draw: Draw) -> tuple:
    """Libraries may break ties between equal magnitudes differently."""
    draw.A.data.flat = draw.rng.permutation(draw.A.nnz) + 1
    return draw.A, draw.A.nnz // 10


def with_zeros(draw: Draw) -> tuple:
    draw.A.data[draw.rng.random(len(draw.A.data)) < 0.3] = 0
    return (draw.A,)


def scipy_without_zeros(A: Any) -> Any:
    copy = A.copy()
    copy.eliminate_zeros()
    return copy


def an_entry(draw: Draw) -> tuple:
    return draw.A, tuple(int(axis[draw.A.nnz // 2]) for axis in draw.A.tocoo().coords)


KEYS: dict[str, Callable[[Draw], Any]] = {
    "a:b": lambda d: slice(d.rows // 4, d.rows // 2),
    "::3": lambda d: slice(None, None, 3),
    "indices": lambda d: d.rng.integers(d.rows, size=d.rows // 4),
    "mask": lambda d: d.rng.random(d.rows) < 0.5,
}
SELECTIONS = [
    *(select(f"A[{name}]", 0, choose) for name, choose in KEYS.items()),
    *(select(f"A[:, {name}]", 1, choose) for name, choose in KEYS.items()),
    Operation(
        "A[i]",
        lambda d: (d.A, d.rows // 2),
        spcore=getitem,
        scipy=[lambda A, i: A[i].toarray(), lambda A, i: A[i : i + 1].toarray()[0]],
        torch=lambda A, i: A[i].to_dense(),
    ),
    Operation("A[i, j]", an_entry, spcore=getitem, scipy=getitem, torch=getitem),
    Operation("diagonal", spcore=lambda A: A.diagonal(), scipy=lambda A: A.diagonal()),
    Operation("tril", spcore=lambda A: sp.tril(A), scipy=scipy.sparse.tril),
    Operation("triu", spcore=lambda A: sp.triu(A), scipy=scipy.sparse.triu),
]
BY_VALUE = [
    Operation(
        "topk", without_ties, spcore=lambda A, k: sp.topk(A, k), scipy=Way(scipy_topk, layout="csr")
    ),
    Operation(
        "topk of each row",
        lambda d: (without_ties(d)[0], 4),
        spcore=lambda A, k: sp.topk(A, k, axis=1),
        scipy=Way(scipy_row_topk, layout="csr"),
    ),
    Operation(
        "eliminate_zeros",
        with_zeros,
        spcore=lambda A: A.eliminate_zeros(),
        scipy=scipy_without_zeros,
    ),
]
THROUGH_BLOCKS = Operation(
    "A[a:b] through blocks",
    lambda d: (d.A, slice(d.rows // 4 + 1, d.rows // 2 + 1)),
    spcore=getitem,
    scipy=lambda A, key: A.tocsr()[key],
)
FROM_BATCH = Operation(
    "batch[i]",
    lambda d: (d.A, d.other()),
    spcore=Way(lambda batch: batch[1], lambda *matrices: (sp.stack(matrices),)),
    torch=Way(lambda batch: batch[1], lambda *matrices: (torch.stack(matrices),), "coo"),
)


def indexing(files: list[Path]) -> Iterator[Case]:
    yield from small_and_large([*SELECTIONS, FROM_BATCH], cached=True)
    yield from small_and_large(BY_VALUE)
    yield from (THROUGH_BLOCKS.on(source, layout="bsr4", first=True) for source in BLOCKED)


def concat(axis: int, in_scipy: Callable[..., Any]) -> Operation:
    return Operation(
        f"concat along {axis}",
        lambda d: (d.A, d.other()),
        spcore=lambda *parts: sp.concat(parts, axis=axis),
        scipy=lambda *parts: in_scipy(parts),
        torch=either_layout(lambda *parts: torch.cat(parts, axis)),
    )


JOINS = [
    concat(0, scipy.sparse.vstack),
    concat(1, scipy.sparse.hstack),
    Operation(
        "stack",
        lambda d: (d.A, d.other()),
        spcore=lambda *parts: sp.stack(parts),
        torch=Way(lambda *parts: torch.stack(parts), layout="coo"),
    ),
    Operation(
        "block_diag",
        lambda d: (d.A, d.other()),
        spcore=lambda *parts: sp.block_diag(parts),
        scipy=lambda *parts: scipy.sparse.block_diag(parts, format="csr"),
    ),
]
# These take only their size from the input.
FROM_NOTHING = [
    Operation(
        "eye",
        lambda d: (d.A.nnz, d.dtype),
        spcore=lambda size, dtype: sp.eye(size, dtype=dtype),
        spcore_torch=None,
        scipy=lambda size, dtype: scipy.sparse.eye_array(size, dtype=dtype, format="csr"),
    ),
    Operation(
        "diags",
        lambda d: tuple(d.dense(d.A.nnz // 3 - abs(offset)) for offset in (-1, 0, 1)),
        spcore=lambda *bands: sp.diags(bands, offsets=(-1, 0, 1)),
        scipy=lambda *bands: scipy.sparse.diags_array(bands, offsets=(-1, 0, 1), format="csr"),
    ),
    Operation(
        "random",
        lambda d: (d.A.shape, d.A.nnz / d.rows / d.columns, d.dtype),
        repeatable=False,
        spcore=lambda shape, density, dtype: sp.random(shape, density=density, dtype=dtype, rng=0),
        spcore_torch=None,
        scipy=lambda shape, density, dtype: scipy.sparse.random_array(
            shape, density=density, dtype=dtype, rng=0, format="csr"
        ),
    ),
]


def construction(files: list[Path]) -> Iterator[Case]:
    yield from small_and_large(JOINS, cached=True)
    yield from small_and_large(FROM_NOTHING)
