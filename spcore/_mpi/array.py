"""The distributed array and its products."""

from __future__ import annotations

from typing import Any

import numpy as np
from mpi4py import MPI

from spcore._array import SparseArray
from spcore._dense import Array, Scalar, as_dense, as_scalar, is_tensor, unify
from spcore._mpi.exchange import for_objects
from spcore._mpi.plan import Plan
from spcore._mpi.ranks import together
from spcore._ops.joins import concat
from spcore._ops.products import matmul, sampled_addmm


class DistributedArray:
    """A sparse matrix with a block of rows on each rank, from ``scatter`` or ``from_local_rows``.

    All ranks must call its methods together. Bad input on one of them raises on all.

    Attributes
    ----------
    local : SparseArray
        This rank's rows, with all the columns. Its values may be changed in place.
    shape : tuple of int
        Of the whole matrix.
    local_rows, local_cols : slice
        The rows of a result, and of a dense operand, that this rank owns.
    """

    __array_ufunc__ = None

    def __init__(self, plan: Plan, local: SparseArray) -> None:
        self._plan, self.local = plan, local
        self.shape, self.local_rows, self.local_cols = plan.shape, plan.rows, plan.cols

    @property
    def values(self) -> Array:
        """The values of this rank's rows, which may be changed in place."""
        return self.local.values

    @values.setter
    def values(self, values: Array) -> None:
        self.local.values = values

    @property
    def dtype(self) -> np.dtype:
        """The dtype of the values."""
        return self.local.dtype

    @property
    def T(self) -> Transposed:
        """The transpose, for ``A.T @ x``. No data moves."""
        return Transposed(self)

    def with_values(self, values: Any) -> DistributedArray:
        """The same pattern and plan, with other values for this rank's rows."""
        with together(self._plan.comm) as facts:
            local = self.local.with_values(values)
            check_local(local, "values")
            if local.device != self.local.device:
                raise ValueError(f"values is on {local.device}, but must be on {self.local.device}")
            facts["dtype"] = local.dtype
        return DistributedArray(self._plan, local)

    def __matmul__(self, x: Any) -> Array:
        """From the rows ``local_cols`` of ``x``, the rows ``local_rows`` of ``A @ x``."""
        return multiply(self._plan, *self._factors(x, self.local_cols, "A @ x"))

    def sampled_addmm(
        self, mat1: Any, mat2: Any, *, beta: Scalar = 1, alpha: Scalar = 1
    ) -> DistributedArray:
        """``beta * A + alpha * (mat1 @ mat2)`` where ``A`` stores an entry.

        Each rank gives ``mat1[local_rows]`` and ``mat2[:, local_cols]``.
        """
        plan = self._plan
        with together(plan.comm) as facts:
            facts["scalars"] = as_scalar(alpha, "alpha"), as_scalar(beta, "beta")
            mat1, mat2 = own_part(mat1, "mat1", plan.rows, 0), own_part(mat2, "mat2", plan.cols, -1)
            if mat1.ndim != 2 or mat2.ndim != 2 or mat1.shape[1] != mat2.shape[0]:
                raise ValueError(f"mat1 has shape {mat1.shape}, but mat2 has {mat2.shape}")
            mat1, mat2 = unify(mat1, mat2, unread=[self.values])
            facts["dtype"], facts["inner size"] = mat2.dtype, len(mat2)
            whole = SparseArray(plan.whole, self.values)
        result = sampled_addmm(whole, mat1, _with_ghosts(plan, mat2.T).T, beta=beta, alpha=alpha)
        return DistributedArray(plan, self.local.with_values(result.values))

    def gather(self, root: int = 0) -> SparseArray | None:
        """The whole matrix on the rank ``root``, and None on the others."""
        with together(self._plan.comm) as facts:
            facts["root"] = check_root(root, self._plan.comm)
        parts = for_objects(self._plan.comm).gather(self.local.to_device("cpu"), root)
        return None if parts is None else concat(parts).to_device(self.local.device)

    def __repr__(self) -> str:
        rows = f"{self.local_rows.start}:{self.local_rows.stop}"
        return f"DistributedArray(shape={self.shape}, local_rows={rows}, local={self.local})"

    def _factors(self, x: Any, part: slice, product: str) -> tuple[Array, Array]:
        with together(self._plan.comm) as facts:
            local = self.local.with_values(self.values)  # they may have been resized in place
            values, x = unify(local.values, own_part(x, "x", part, 0))
            facts.update(product=product, shape=self.shape, dtype=x.dtype, columns=x.shape[1:])
        return values, x


class Transposed:
    """The transpose of a ``DistributedArray``."""

    def __init__(self, A: DistributedArray) -> None:
        self.T = A
        self.shape, self.local_rows, self.local_cols = A.shape[::-1], A.local_cols, A.local_rows

    def __matmul__(self, x: Any) -> Array:
        """From the rows ``local_cols`` of ``x``, the rows ``local_rows`` of the product."""
        return _multiply_transposed(self.T._plan, *self.T._factors(x, self.local_cols, "A.T @ x"))


def multiply(plan: Plan, values: Array, x: Array, out: Array = None) -> Array:
    """This rank's rows of ``A @ x``, for operands that all ranks have checked."""
    if not plan.overlaps:
        return matmul(SparseArray(plan.whole, values), _with_ghosts(plan, x), out=out)
    near = len(plan.edge_cols)
    edge_x = _rows_like(x, near + plan.ghost_count, plan)
    with plan.exchange.fetching(x, edge_x[near:]):
        out = matmul(SparseArray(plan.interior, values), x, out=out)
        edge_x[:near] = plan.edge_cols.of(x)
        edge = SparseArray(plan.edge, plan.edge_entries.of(values))
    out[plan.edge_rows.key] = edge @ edge_x
    return out


def _multiply_transposed(plan: Plan, values: Array, x: Array) -> Array:
    if plan.overlaps:
        edge = SparseArray(plan.edge, plan.edge_entries.of(values))
        sums, near = edge.T @ plan.edge_rows.of(x), len(plan.edge_cols)
    else:
        sums, near = SparseArray(plan.whole, values).T @ x, plan.own_count
    with plan.exchange.returning(sums[near:]) as received:
        if plan.overlaps:
            out = (SparseArray(plan.interior_for_transpose, values).T @ x)[: plan.own_count]
            out[plan.edge_cols.key] += sums[:near]
        else:
            out = sums[:near]
    for rows, terms in received:
        out[rows.key] += terms
    return out


def _with_ghosts(plan: Plan, x: Array) -> Array:
    result = _rows_like(x, len(x) + plan.ghost_count, plan)
    with plan.exchange.fetching(x, result[len(x) :]):
        result[: len(x)] = x
    return result


def _rows_like(x: Array, rows: int, plan: Plan) -> Array:
    return plan.pattern.backend.empty((rows, *x.shape[1:]), x.dtype)


def own_part(obj: Any, name: str, part: slice, axis: int) -> Array:
    """``obj``, if it is this rank's ``part`` of a dense vector or matrix along ``axis``."""
    x = as_dense(obj, name)
    if is_tensor(x):
        raise TypeError(f"{name} is a tensor, but a DistributedArray takes NumPy or CuPy arrays")
    if x.ndim not in (1, 2) or x.shape[axis] != part.stop - part.start:
        raise ValueError(
            f"{name} has shape {x.shape}, but must be a vector or matrix with this rank's "
            f"{'columns' if axis else 'rows'} {part.start}:{part.stop}"
        )
    return x


def check_local(A: SparseArray, name: str) -> None:
    """Raise unless ``A`` can be a rank's rows."""
    if is_tensor(A.values) or A.device == "meta":
        raise TypeError(f"{name} must hold NumPy or CuPy values")
    if A.ndim != 2:
        raise ValueError(f"{name} has shape {A.shape}, but must be a single matrix")


def check_root(root: Any, comm: MPI.Intracomm) -> int:
    """``root``, if it is a rank."""
    if not isinstance(root, int | np.integer) or not 0 <= root < comm.size:
        raise ValueError(f"root is {root!r}, but must be one of the {comm.size} ranks")
    return int(root)
