"""Conjugate gradients, over any operator and on any device.

Every column of every matrix is a system of its own. All step sizes are real, so complex vectors
are worked on as real ones of twice the width. A backend supplies three fused passes over
contiguous ``(matrices, rows, width)`` arrays, with numbers per column as ``(matrices, width)``
float64 arrays on the host:

- ``cg_dots(x, y)`` returns the sums of ``x * y``;
- ``cg_descend(residual, image, alpha)`` does ``residual -= alpha * image``, and returns the sums
  of its squares;
- ``cg_turn(x, direction, steepest, alpha, beta)`` does ``x += alpha * direction`` and then
  ``direction = steepest + beta * direction``.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

import numpy as np
from numpy.linalg import LinAlgError

if TYPE_CHECKING:
    from spcore._dense import Array
    from spcore._pattern import Pattern

Preconditioner: TypeAlias = Callable[[Any, Any], object]
"""``precondition(residual, out)`` writes an approximate solution for ``residual`` to ``out``."""


class Operator(Protocol):
    """A square matrix whose rows may be spread over several owners, who all iterate in step.

    Every decision is made on totals, so all owners stop, or raise, at the same iteration.
    """

    size: int
    """The rows of the whole matrix."""

    def apply(self, x: Array, out: Array) -> None:
        """Write this owner's rows of the product to ``out``. ``x`` has its rows of the factor."""

    def total(self, sums: np.ndarray) -> np.ndarray:
        """The sum of each owner's ``sums``, with the same bits for all of them."""


class LocalOperator:
    """A sparse array that has one owner."""

    def __init__(self, pattern: Pattern, values: Array) -> None:
        from spcore._pattern import convert
        from spcore._primitives.moves import take

        if pattern.row_view.perm is not None:  # one reordering, in place of one per product
            pattern, index_map = convert(pattern, pattern.form.by_rows)
            values = values if index_map is None else take(index_map, values)
        self.pattern, self.values, self.size = pattern, values, pattern.shape[0]

    def apply(self, x: Array, out: Array) -> None:
        self.pattern.backend.spmm(self.pattern, self.values, x, None, out)  # type: ignore[attr-defined]

    def total(self, sums: np.ndarray) -> np.ndarray:
        return sums


def conjugate_gradients(
    pattern: Pattern, values: Array, b: Array, out: Array, **options: Any
) -> None:
    """The kernel of the primitive."""
    iterate(pattern.backend, LocalOperator(pattern, values), b, out, **options)


def iterate(
    backend: Any,
    operator: Operator,
    b: Array,
    out: Array,
    *,
    rtol: float,
    maxiter: int | None,
    precondition: Preconditioner | None,
) -> None:
    """Write the solution to the contiguous ``out``, which is ``(..., local rows, columns)``."""
    residual, direction, image = (backend.empty(out.shape, out.dtype) for _ in range(3))
    residual[...] = b
    # The image is dead by the time that the preconditioner needs room.
    steepest = residual if precondition is None else image
    x, r, p, q, z = map(_as_real, (out, residual, direction, image, steepest))
    is_complex = out.dtype.kind == "c"

    def total(sums: np.ndarray) -> np.ndarray:
        sums = operator.total(sums)
        return (sums[:, ::2] + sums[:, 1::2]).repeat(2, 1) if is_complex else sums

    def alignment(squares: np.ndarray) -> np.ndarray:
        if precondition is None:
            return squares
        precondition(residual, steepest)
        return total(backend.cg_dots(r, z))

    with np.errstate(all="ignore"):
        scale = _normalise(backend.xp, r, x, total)
        x.fill(0)
        start = squares = total(backend.cg_dots(r, r))
        goal, limit = rtol**2 * start, 10 * operator.size if maxiter is None else maxiter
        rho = alignment(squares)
        p[...] = z
        for iteration in range(limit + 1):
            active = squares > goal
            running = np.count_nonzero(active)
            if running < active.size and not np.isfinite(squares).all():
                raise LinAlgError(
                    f"cg broke down in iteration {iteration}: A, b and M must be finite, "
                    "and A and M Hermitian and positive definite"
                )
            if not running:
                break
            if iteration == limit:
                reached = math.sqrt((squares / start)[active].max())
                raise LinAlgError(
                    f"cg did not converge in {limit} iterations: the relative residual is "
                    f"{reached:.3g}, but rtol is {rtol:.3g}"
                )
            operator.apply(direction, image)
            # A column that has converged stands still, so it does not depend on the others.
            mask = None if running == active.size else active
            alpha = _ratio(rho, total(backend.cg_dots(p, q)), mask)
            squares = total(backend.cg_descend(r, q, alpha))
            previous, rho = rho, alignment(squares)
            backend.cg_turn(x, p, z, alpha, _ratio(rho, previous, mask))
        x *= scale


def _ratio(top: np.ndarray, bottom: np.ndarray, mask: np.ndarray | None) -> np.ndarray:
    return top / bottom if mask is None else np.where(mask, top / bottom, 0)


def _as_real(x: Array) -> Array:
    *batch, rows, cols = x.shape
    return x.reshape(math.prod(batch), rows, cols).view(np.finfo(x.dtype).dtype)


def _normalise(xp: Any, r: Array, spare: Array, total: Callable[[np.ndarray], np.ndarray]) -> Array:
    """Divide each column by a power of two near its size, so that its squares stay in range."""
    from spcore._dense import to_device

    matrices, rows, width = r.shape
    largest = to_device(xp.abs(r, out=spare).max(1), "cpu") if rows else np.zeros((matrices, width))
    exponent = np.frexp(total(largest.astype(np.float64)))[1] - 1
    exponent = np.minimum(exponent, np.finfo(r.dtype).maxexp - 1)
    scale = xp.asarray(np.ldexp(1.0, exponent).astype(r.dtype))[:, None]
    r /= scale
    return scale
