"""Sparse matrices with a block of rows on each MPI rank. It needs the extra ``mpi``."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from spcore._array import SparseArray
from spcore._dense import to_device
from spcore._mpi.array import DistributedArray, check_local, check_root
from spcore._mpi.exchange import for_objects
from spcore._mpi.plan import Plan
from spcore._mpi.ranks import private, together
from spcore._ops.arguments import require_sparse
from spcore._ops.layouts import merge

__all__ = ["DistributedArray", "from_local_rows", "scatter"]


def from_local_rows(A: SparseArray, comm: Any) -> DistributedArray:
    """The matrix whose rows are those of each rank's ``A``, in rank order.

    Parameters
    ----------
    A : SparseArray
        This rank's rows, perhaps none, with all the columns. Its values are shared, unless it
        has duplicates to merge.
    comm : mpi4py communicator
    """
    comm = private(comm)
    with together(comm) as facts:
        require_sparse(A, "A")
        check_local(A, "A")
        A = merge(A)
        facts.update(columns=A.shape[1], dtype=A.dtype, blocksize=A.blocksize)
    row_starts = np.cumsum([0, *comm.allgather(A.shape[0])])
    cols, width = A.shape[1], A.blocksize[1]
    # A square matrix gives results that can be its next operands.
    even = [cols * rank // comm.size for rank in range(comm.size + 1)]
    col_starts = np.asarray(row_starts if row_starts[-1] == cols else even) // width * width
    return DistributedArray(Plan(comm, A.pattern, row_starts, col_starts), A)


def scatter(A: SparseArray | None, comm: Any, root: int = 0) -> DistributedArray:
    """Spread the rows of one rank's matrix over all ranks, with even shares of its entries.

    Parameters
    ----------
    A : SparseArray
        Read on the rank ``root`` alone.
    comm : mpi4py communicator
    root : int
    """
    ranks, parts = private(comm), None
    with together(ranks) as facts:
        facts["root"] = check_root(root, ranks)
        if ranks.rank == root:
            require_sparse(A, "A")
            parts = _split(A, ranks.size)  # type: ignore[arg-type]
    part, kind = for_objects(ranks).scatter(parts, root)
    with together(ranks):
        part = part.to_device(kind)
    return from_local_rows(part, comm)


def _split(A: SparseArray, count: int) -> list[tuple[SparseArray, str]]:
    """Blocks of rows on the host, each with the kind of device that it is to go back to."""
    check_local(A, "A")
    rows, height = A.shape[0], A.blocksize[0]
    unit = math.lcm(*A.blocksize) if rows == A.shape[1] else height
    units = to_device(A.pattern._row, "cpu") // (unit // height)
    # A row costs about as much as an entry, and this way empty rows are shared out too.
    work = np.cumsum(np.bincount(units, minlength=rows // unit) + 1)
    cuts = np.searchsorted(work, work[-1:].sum() * np.arange(1, count) / count, "right") * unit
    host, kind = A.to_device("cpu"), A.device.partition(":")[0]
    bounds = zip([0, *cuts], [*cuts, rows], strict=True)
    return [(host[start:stop].asformat(A.layout, A.blocksize), kind) for start, stop in bounds]
