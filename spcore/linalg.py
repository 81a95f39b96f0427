"""Solvers for ``A @ x = b``, with gradients to the values of ``A`` and to ``b``."""

from __future__ import annotations

import functools
import numbers
from collections.abc import Callable
from typing import Any

from numpy.linalg import LinAlgError

from spcore._array import SparseArray
from spcore._dense import Array, Shape, as_dense, astype, kind_of, summable, unify, untracked
from spcore._operation import operation, untraced
from spcore._ops.arguments import as_count, is_distributed, require_sparse
from spcore._ops.creation import eye
from spcore._ops.exchange import asarray
from spcore._ops.layouts import asformat, coalesce, follow, ready_to_broadcast
from spcore._pattern.triangle import triangle
from spcore._primitives.products import spmm
from spcore._primitives.solves import conjugate_gradients, lu_solve, solution_shape, substitute
from spcore._solvers.cg import Preconditioner
from spcore._solvers.lu import Factors

__all__ = ["LinAlgError", "cg", "solve", "solve_triangular"]


@operation
def solve_triangular(
    A: SparseArray, b: Any, *, lower: bool = True, unit_diagonal: bool = False
) -> Array:
    """Solve ``A @ x = b`` with one triangle of ``A``.

    Parameters
    ----------
    A : SparseArray
        ``(..., N, N)``. Entries outside the triangle are ignored, also inside blocks.
    b : array-like
        ``(N,)`` or ``(..., N, K)``.
    lower : bool
        Whether to read the lower triangle or the upper one.
    unit_diagonal : bool
        Whether to take ones for the diagonal, whatever ``A`` stores there.

    Raises
    ------
    LinAlgError
        If an element of the diagonal is zero or absent.
    """
    system = _System(A, b)
    A, lower, unit_diagonal = system.A, bool(lower), bool(unit_diagonal)
    form = A.pattern.form
    A = asformat(A, form.unblocked.layout) if form.block else coalesce(A)
    step = triangle(A.pattern, lower, unit_diagonal)
    A = A if step is None else follow(A, step)
    x = substitute(A.pattern, A.values, system.b, lower=lower, unit_diagonal=unit_diagonal)
    return system.solution(x)


def cg(
    A: SparseArray, b: Any, *, rtol: float = 1e-5, maxiter: int | None = None, M: Any = None
) -> Array:
    """Solve ``A @ x = b`` by conjugate gradients.

    Parameters
    ----------
    A : SparseArray or DistributedArray
        ``(..., N, N)``, Hermitian and positive definite. If it is distributed, ``b``, the result
        and what ``M`` acts on are this rank's rows.
    b : array-like
        ``(N,)`` or ``(..., N, K)``. Each column converges by itself.
    rtol : float
        A column is done when the norm of its residual is at most ``rtol`` times that of ``b``.
    maxiter : int, optional
        The most iterations; by default ``10 * N``.
    M : matrix or callable, optional
        A Hermitian, positive definite approximation of the inverse of ``A``. A callable takes
        and returns an array like ``x``. The solution does not depend on it, so it gets no gradient.

    Raises
    ------
    LinAlgError
        If the iteration breaks down, or does not converge within ``maxiter``.
    """
    if is_distributed(A):
        return _cg_on_ranks(A, b, rtol, maxiter, M)
    if M is None or isinstance(M, SparseArray):
        return _cg(A, b, rtol, maxiter, M)
    return _cg_with_foreign_preconditioner(A, b, rtol, maxiter, M)


@operation
def solve(A: SparseArray, b: Any) -> Array:
    """Solve ``A @ x = b`` by sparse LU factorisation, which runs on the host whatever the device.

    Parameters
    ----------
    A : SparseArray
        ``(..., N, N)``.
    b : array-like
        ``(N,)`` or ``(..., N, K)``.

    Raises
    ------
    LinAlgError
        If ``A`` is singular.
    """
    system = _System(A, b)
    A = system.A
    x = lu_solve(A.pattern, A.values, system.b, adjoint=False, factors=Factors())
    return system.solution(x)


class _System:
    """``A`` and a matrix ``b``, checked and in the one type that a solver computes in."""

    def __init__(self, A: SparseArray, b: Any) -> None:
        require_sparse(A, "A")
        if isinstance(b, SparseArray):
            raise TypeError("b must be dense; call b.to_dense()")
        b = as_dense(b, "b")
        if b.ndim == 0:
            raise ValueError("b is a single number, but must be a vector or a matrix")
        self.is_vector = b.ndim == 1
        b = b[:, None] if self.is_vector else b
        self.shape = solution_shape(A.pattern, A.values, b)
        A = ready_to_broadcast(A, self.shape[:-2])
        values, b = unify(A.values, b)
        self.half_dtype = None
        if kind_of(b) not in "fc":
            values, b = unify(values, b, scalars=[1.0])
        elif b.dtype.itemsize == 2:
            self.half_dtype = b.dtype
            values, b = summable(values), summable(b)
        self.A, self.b = A if values is A.values else A.with_values(values), b

    def solution(self, x: Array) -> Array:
        """A solver's result as the caller expects it."""
        x = x[..., 0] if self.is_vector else x
        return x if self.half_dtype is None else astype(x, self.half_dtype)


def _stopping_rule(rtol: float, maxiter: int | None) -> dict[str, Any]:
    if not isinstance(rtol, numbers.Real):
        raise TypeError(f"rtol must be a real number, not {type(rtol).__name__}")
    if not 0 <= rtol < 1:
        raise ValueError(f"rtol is {rtol}, but must lie in [0, 1)")
    if maxiter is not None:
        maxiter = as_count(maxiter, "maxiter")
    return {"rtol": float(rtol), "maxiter": maxiter}


@operation
def _cg(A: SparseArray, b: Any, rtol: float, maxiter: int | None, M: Any) -> Array:
    options, system = _stopping_rule(rtol, maxiter), _System(A, b)
    options["precondition"] = None if M is None else _preconditioner(M, system)
    x = conjugate_gradients(system.A.pattern, system.A.values, system.b, **options)
    return system.solution(x)


def _cg_on_ranks(A: Any, b: Any, rtol: float, maxiter: int | None, M: Any) -> Array:
    from spcore._mpi.solver import DistributedOperator

    operator = DistributedOperator(A)
    with operator.checking(b) as facts:
        options = _stopping_rule(rtol, maxiter)
        # To these checks, a rank's part looks like any square system of its size and type.
        system = _System(eye(operator.rows, dtype=A.dtype, device=A.local.device), b)
        if is_distributed(M):
            M, facts["M"] = M.__matmul__, "distributed"
        elif M is not None and not callable(M):
            M = asarray(M)
        precondition = None if M is None else _preconditioner(M, system)
        facts.update(options, dtype=system.b.dtype, columns=system.shape[1:], plain=M is None)
    return system.solution(operator.solve(system.b, precondition, options))


@untraced
def _cg_with_foreign_preconditioner(
    A: SparseArray, b: Any, rtol: float, maxiter: int | None, M: Any
) -> Array:
    return _cg(A, b, rtol, maxiter, M if callable(M) else asarray(M))


def _preconditioner(M: Any, system: _System) -> Preconditioner:
    b, shape = system.b, system.shape
    if not isinstance(M, SparseArray):
        return functools.partial(_apply_function, M, b, shape[:-1] if system.is_vector else shape)
    batches = zip(M.shape[-3::-1], shape[-3::-1], strict=False)
    fits = M.ndim <= len(shape) and all(ours in (1, theirs) for ours, theirs in batches)
    if not fits or M.shape[-2:] != system.A.pattern.shape:
        raise ValueError(f"M has shape {M.shape}, but A has {(*shape[:-1], shape[-2])}")
    M = ready_to_broadcast(M, shape[:-2])
    return functools.partial(_apply_matrix, M.with_values(untracked(_like(M.values, b))))


def _like(x: Array, b: Array) -> Array:
    """What ``M`` holds or gives, in the library and dtype of ``b``."""
    if kind_of(x) == "c" and kind_of(b) != "c":
        raise TypeError(f"M is complex, but A and b have dtype {b.dtype}")
    return astype(unify(x, unread=[b])[0], b.dtype)


def _apply_matrix(M: SparseArray, residual: Array, out: Array) -> None:
    spmm(M.pattern, M.values, residual, None, out=out)


def _apply_function(
    M: Callable[[Array], Any], b: Array, shape: Shape, residual: Array, out: Array
) -> None:
    out[...] = residual  # M may write to its argument
    result = as_dense(M(*unify(out.reshape(shape), unread=[b])), "the result of M")
    if result.shape != shape:
        raise ValueError(f"M returned shape {tuple(result.shape)}, but was given {shape}")
    out[...] = _like(untracked(result), out).reshape(out.shape)
