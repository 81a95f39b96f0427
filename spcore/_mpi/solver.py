"""A distributed array as the operator that conjugate gradients iterates over."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from spcore._dense import Array, astype
from spcore._mpi.array import DistributedArray, multiply, own_part
from spcore._mpi.ranks import together
from spcore._solvers.cg import Preconditioner, iterate


class DistributedOperator:
    """Its operands are checked once, before the first product."""

    def __init__(self, A: DistributedArray) -> None:
        self.plan, self.values, self.size = A._plan, A.values, A.shape[0]
        self.rows = A.local.shape[0]

    @contextmanager
    def checking(self, b: Any) -> Iterator[dict[str, Any]]:
        """The checks of a solver's arguments, which pass on all ranks or on none."""
        plan = self.plan
        with together(plan.comm) as facts:
            if plan.shape[0] != plan.shape[1] or plan.rows != plan.cols:
                raise ValueError(
                    f"A has shape {plan.shape} and this rank owns rows {plan.rows} and columns "
                    f"{plan.cols}, but cg needs a square matrix that is cut alike both ways"
                )
            own_part(b, "b", plan.rows, 0)
            yield facts

    def solve(self, b: Array, precondition: Preconditioner | None, options: Any) -> Array:
        def precondition_together(residual: Array, out: Array) -> None:
            with together(self.plan.comm):
                precondition(residual, out)  # type: ignore[misc]

        backend = self.plan.pattern.backend
        self.values, x = astype(self.values, b.dtype), backend.empty(b.shape, b.dtype)
        with backend.current():
            guarded = precondition and precondition_together
            iterate(backend, self, b, x, precondition=guarded, **options)
        return x

    def apply(self, x: Array, out: Array) -> None:
        multiply(self.plan, self.values, x, out)

    def total(self, sums: np.ndarray) -> np.ndarray:
        result = np.empty(sums.shape)
        self.plan.comm.Allreduce(np.ascontiguousarray(sums), result)
        return result
