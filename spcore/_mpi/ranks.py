"""The ranks of a job: a communicator of our own, their share of the cores, and shared errors."""

from __future__ import annotations

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, cast

import numpy as np
from mpi4py import MPI

from spcore import _config

_PRIVATE = MPI.Comm.Create_keyval(delete_fn=lambda comm, key, private: private.Free())


def private(comm: Any) -> MPI.Intracomm:
    """A twin of ``comm``, so that our messages never meet the caller's. It is made once."""
    if not isinstance(comm, MPI.Intracomm):
        raise TypeError(f"comm must be an mpi4py intracommunicator, not {type(comm).__name__}")
    if comm.Get_attr(_PRIVATE) is None:
        comm.Set_attr(_PRIVATE, comm.Dup())
        machine = comm.Split_type(MPI.COMM_TYPE_SHARED)
        _config.share_cores(machine.allgather(_config.allowed_cores()))
        machine.Free()
    return cast(MPI.Intracomm, comm.Get_attr(_PRIVATE))


@contextmanager
def together(comm: MPI.Intracomm) -> Iterator[dict[str, Any]]:
    """Local checks, after which all ranks go on or all raise, so that none is left waiting.

    What the block puts in the dictionary must be the same on every rank.
    """
    facts: dict[str, Any] = {}
    failure = None
    try:
        yield facts
    except Exception as error:
        failure = error
    digest = zlib.crc32(repr(facts).encode())
    extremes = np.array([failure is not None, digest, -digest], np.int64)
    comm.Allreduce(MPI.IN_PLACE, extremes, MPI.MAX)
    if extremes[0]:
        reports = comm.allgather(failure and (_standard_type(failure), str(failure)))
        rank, (kind, message) = next(pair for pair in enumerate(reports) if pair[1])
        raise failure or kind(f"on rank {rank}: {message}")
    if extremes[1] != -extremes[2]:
        every = comm.allgather(facts)
        rank, other = next(pair for pair in enumerate(every) if repr(pair[1]) != repr(every[0]))
        raise ValueError(f"the ranks must agree, but rank 0 has {every[0]} and rank {rank} {other}")


def _standard_type(error: Exception) -> type[Exception]:
    """A type that another rank can raise with a message alone."""
    kinds = (np.linalg.LinAlgError, ValueError, TypeError, IndexError, MemoryError, OSError)
    return next((kind for kind in kinds if isinstance(error, kind)), RuntimeError)
