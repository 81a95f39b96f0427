"""Solutions of ``A @ x = b``. Their kernels take single and double precision, real or complex."""

from __future__ import annotations

from spcore._dense import Array, Shape, broadcast_shapes
from spcore._pattern import Pattern
from spcore._primitives.base import Primitive, batch_of
from spcore._solvers.cg import Preconditioner
from spcore._solvers.lu import Factors


@Primitive
def substitute(
    pattern: Pattern, values: Array, b: Array, *, lower: bool, unit_diagonal: bool
) -> Shape:
    """By substitution, on a pattern from ``triangle`` or the transpose of one."""
    return solution_shape(pattern, values, b)


@Primitive
def conjugate_gradients(
    pattern: Pattern,
    values: Array,
    b: Array,
    *,
    rtol: float,
    maxiter: int | None,
    precondition: Preconditioner | None,
) -> Shape:
    """By iteration, for a Hermitian positive definite matrix."""
    return solution_shape(pattern, values, b)


@Primitive
def lu_solve(
    pattern: Pattern, values: Array, b: Array, *, adjoint: bool, factors: Factors | None
) -> Shape:
    """By factoring ``A``. With ``adjoint``, the system is that of its conjugate transpose."""
    return solution_shape(pattern, values, b)


def solution_shape(pattern: Pattern, values: Array, b: Array) -> Shape:
    rows, cols = pattern.shape
    if rows != cols:
        raise ValueError(f"A has {rows} rows and {cols} columns, but must be square")
    if b.shape[-2] != rows:
        raise ValueError(f"A has {rows} rows, but b has {b.shape[-2]}")
    return (*broadcast_shapes(batch_of(pattern, values), b.shape[:-2]), rows, b.shape[-1])
