"""Fetching the rows of a dense operand that other ranks own, and sending sums back to them."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from mpi4py import MPI
from mpi4py.util import pkl5

from spcore._backends import backend_for
from spcore._dense import Array, device_of, to_device

LARGEST_MESSAGE = 1 << 30
"""In bytes. Longer data goes in pieces, since MPI before version 4 counts in 32 bits."""


class Places:
    """Sorted, distinct places along an axis. If they have no gap, their key makes a view."""

    def __init__(self, places: np.ndarray, device: str) -> None:
        self.count = len(places)
        has_no_gap = self.count and places[-1] - places[0] == self.count - 1
        self.key = slice(places[0], places[-1] + 1) if has_no_gap else to_device(places, device)

    def __len__(self) -> int:
        return self.count

    def of(self, x: Array) -> Array:
        return x[self.key] if isinstance(self.key, slice) else x.take(self.key, axis=0)


class Exchange:
    """Who needs which rows from whom. All ranks build it together, once per pattern.

    Parameters
    ----------
    ghosts
        The sorted global rows that this rank needs and does not own.
    starts
        The first global row of each rank, and then the total.
    """

    def __init__(
        self, comm: MPI.Intracomm, ghosts: np.ndarray, starts: np.ndarray, device: str
    ) -> None:
        self.comm = comm
        cuts = np.searchsorted(ghosts, starts)
        # For each rank that owns some of our ghosts, their place among all of them.
        self.sources = {
            int(rank): slice(cuts[rank], cuts[rank + 1]) for rank in np.flatnonzero(np.diff(cuts))
        }
        counts = np.empty(comm.size, np.int64)
        comm.Alltoall(np.diff(cuts).astype(np.int64), counts)
        wanted = {int(rank): np.empty(counts[rank], np.int64) for rank in np.flatnonzero(counts)}
        asked = {rank: ghosts[part] - starts[rank] for rank, part in self.sources.items()}
        with self._swapping(asked, wanted):
            pass
        # For each rank that needs some of our rows, which ones.
        self.targets = {rank: Places(rows, device) for rank, rows in wanted.items()}

    @contextmanager
    def fetching(self, x: Array, ghosts: Array) -> Iterator[None]:
        """Fill ``ghosts`` from the other ranks' ``x``, while the block does other work."""
        sent = {rank: rows.of(x) for rank, rows in self.targets.items()}
        with self._swapping(sent, {rank: ghosts[part] for rank, part in self.sources.items()}):
            yield

    @contextmanager
    def returning(self, ghosts: Array) -> Iterator[list[tuple[Places, Array]]]:
        """The reverse. Gives, in rank order, local rows and what will have come for them."""
        backend = backend_for(device_of(ghosts))
        received = {
            rank: backend.empty((len(rows), *ghosts.shape[1:]), ghosts.dtype)
            for rank, rows in self.targets.items()
        }
        with self._swapping({rank: ghosts[part] for rank, part in self.sources.items()}, received):
            yield list(zip(self.targets.values(), received.values(), strict=True))

    @contextmanager
    def _swapping(self, sent: dict[int, Array], received: dict[int, Array]) -> Iterator[None]:
        sent = {rank: _sendable(x) for rank, x in sent.items()}
        landing = {
            rank: x if _mpi_can_reach(x) else np.empty(x.shape, x.dtype)
            for rank, x in received.items()
        }
        for device in {device_of(x) for x in (*sent.values(), *landing.values())} - {"cpu"}:
            # MPI knows nothing of streams.
            backend = backend_for(device)
            with backend.current():
                backend.xp.cuda.get_current_stream().synchronize()
        requests = [
            start([piece, MPI.BYTE], rank)
            for start, arrays in ((self.comm.Irecv, landing), (self.comm.Isend, sent))
            for rank, x in arrays.items()
            for piece in _pieces(x)
        ]
        try:
            yield
        finally:
            MPI.Request.Waitall(requests)
        for rank, x in received.items():
            if landing[rank] is not x:
                x[...] = to_device(landing[rank], device_of(x))


def for_objects(comm: MPI.Intracomm) -> pkl5.Intracomm:
    """``comm``, able to send Python objects of any size."""
    return pkl5.Intracomm(comm)


@functools.cache
def is_cuda_aware() -> bool:
    """Open MPI and MPICH both answer through this extension."""
    query = getattr(ctypes.CDLL(MPI.__file__), "MPIX_Query_cuda_support", None)
    return bool(query and query())


def _mpi_can_reach(x: Array) -> bool:
    return isinstance(x, np.ndarray) or is_cuda_aware()


def _sendable(x: Array) -> Array:
    x = x if x.flags.c_contiguous else x.copy()
    return x if _mpi_can_reach(x) else to_device(x, "cpu")


def _pieces(x: Array) -> list[Array]:
    data = x.reshape(-1).view(np.uint8)
    return [data[start : start + LARGEST_MESSAGE] for start in range(0, len(data), LARGEST_MESSAGE)]
