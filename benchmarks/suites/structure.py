"""Work that makes a new pattern: conversion, indexing and construction."""

from collections.abc import Callable, Iterator
from operator import getitem
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse

from benchmarks.cases import Case, Operation, Way, sp, torch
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
    "assemble CSR",
    triplets,
    spcore=lambda row, col, values, shape: sp.coo(row, col, values, shape).asformat("csr"),
    scipy=lambda row, col, values, shape: scipy.sparse.csr_array((values, (row, col)), shape),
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


def conversion(files: list[Path]) -> Iterator[Case]:
    for source in (SMALL, *files[::4], GRAPH, MESH_27):
        yield from (each.on(source, first=True) for each in (ASSEMBLE, TO_CSC, TO_COO))
        yield UNSEEN.on(source, 32, first=True)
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


def scipy_topk(A: Any, k: int) -> Any:
    kept = np.sort(np.argpartition(np.abs(A.data), -k)[-k:])
    arrays = A.data[kept], A.indices[kept], np.searchsorted(kept, A.indptr)
    return scipy.sparse.csr_array(arrays, A.shape)


def without_ties(draw: Draw) -> tuple:
    """Libraries may break ties between equal magnitudes differently."""
    draw.A.data[:] = draw.rng.permutation(draw.A.nnz) + 1
    return draw.A, draw.A.nnz // 10


def with_zeros(draw: Draw) -> tuple:
    draw.A.data[draw.rng.random(draw.A.nnz) < 0.3] = 0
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
    Operation("A[i]", lambda d: (d.A, d.rows // 2), spcore=getitem, scipy=getitem, torch=getitem),
    Operation("A[i, j]", an_entry, spcore=getitem, scipy=getitem, torch=getitem),
    Operation("diagonal", spcore=lambda A: A.diagonal(), scipy=lambda A: A.diagonal()),
    Operation("tril", spcore=lambda A: sp.tril(A), scipy=scipy.sparse.tril),
    Operation("triu", spcore=lambda A: sp.triu(A), scipy=scipy.sparse.triu),
]
BY_VALUE = [
    Operation("topk", without_ties, spcore=lambda A, k: sp.topk(A, k), scipy=scipy_topk),
    Operation("topk of each row", spcore=lambda A: sp.topk(A, 4, axis=1)),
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
