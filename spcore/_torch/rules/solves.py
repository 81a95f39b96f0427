"""Implicit derivatives: for ``A X = B``, ``dB = A⁻ᴴ dX`` and ``dA = -dB Xᴴ`` at the entries."""

from __future__ import annotations

from typing import Any

from torch import Tensor

from spcore._pattern import Pattern
from spcore._primitives.solves import conjugate_gradients, lu_solve, substitute
from spcore._torch.autograd import Gradients, Wanted, derivative
from spcore._torch.rules.products import adjoint_values, masked_outer

_READS = {"values": ["values", "result"], "b": ["values"]}


@derivative(substitute, reads=_READS, on=lambda P: (P, None))
def substitute_gradients(
    P: Pattern,
    grad: Tensor,
    wanted: Wanted,
    values: Tensor,
    b: Tensor,
    x: Tensor,
    *,
    lower: bool,
    unit_diagonal: bool,
) -> Gradients:
    to_b = substitute(P.T, values.conj(), grad, lower=not lower, unit_diagonal=unit_diagonal)
    return masked_outer(P, to_b, x, values.shape, -1) if wanted[0] else None, to_b


# vmap loops, since a preconditioner expects the batch that it was given with.
@derivative(conjugate_gradients, reads=_READS)
def conjugate_gradients_gradients(
    P: Pattern, grad: Tensor, wanted: Wanted, values: Tensor, b: Tensor, x: Tensor, **options: Any
) -> Gradients:
    # A is its own adjoint, but a change to A need not be, and second derivatives see that.
    to_b = conjugate_gradients(P.T, adjoint_values(P, values), grad, **options)
    return masked_outer(P, to_b, x, values.shape, -1) if wanted[0] else None, to_b


@derivative(lu_solve, reads=_READS, on=lambda P: (P, None))
def lu_solve_gradients(
    P: Pattern,
    grad: Tensor,
    wanted: Wanted,
    values: Tensor,
    b: Tensor,
    x: Tensor,
    *,
    adjoint: bool,
    factors: Any,
) -> Gradients:
    to_b = lu_solve(P, values, grad, adjoint=not adjoint, factors=factors)
    left, right = (x, to_b) if adjoint else (to_b, x)
    return masked_outer(P, left, right, values.shape, -1) if wanted[0] else None, to_b
