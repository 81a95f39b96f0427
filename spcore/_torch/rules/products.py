"""The derivatives of the two products, which are made of each other."""

from __future__ import annotations

import math

from torch import Tensor

from spcore._dense import Scalar, Shape
from spcore._pattern import Pattern
from spcore._primitives.products import sddmm, spmm, spmv
from spcore._torch.autograd import VECTOR, Gradients, Wanted, derivative


@derivative(spmm, reads={"values": ["x"], "x": ["values"]}, on=lambda P: (P, None, None))
def spmm_gradients(
    P: Pattern,
    grad: Tensor,
    wanted: Wanted,
    values: Tensor,
    x: Tensor,
    addend: Tensor,
    result: Tensor,
    *,
    alpha: Scalar = 1,
    beta: Scalar = 1,
    transposed: bool = False,
) -> Gradients:
    """For ``Y = A X``: ``dA = dY Xᴴ`` at the entries, and ``dX = Aᴴ dY``."""
    alpha = alpha.conjugate()
    to_values = to_x = None
    if wanted[0]:
        left, right = (grad.mT, x.mT) if transposed else (grad, x)
        to_values = masked_outer(P, left, right, values.shape, alpha)
    if wanted[1]:
        to_x = spmm(P.T, adjoint_values(P, values), grad, None, alpha=alpha, transposed=transposed)
    return to_values, to_x, _scaled(grad, beta) if wanted[2] else None


@derivative(spmv, reads={"values": ["x"], "x": ["values"]}, on=lambda P: (P, VECTOR))
def spmv_gradients(
    P: Pattern,
    grad: Tensor,
    wanted: Wanted,
    values: Tensor,
    x: Tensor,
    result: Tensor,
    *,
    transposed: bool = False,
) -> Gradients:
    """As for ``spmm``, with one column."""
    return (
        masked_outer(P, grad[..., None], x[..., None], values.shape) if wanted[0] else None,
        spmv(P.T, adjoint_values(P, values), grad) if wanted[1] else None,
    )


@derivative(sddmm, reads={"left": ["right"], "right": ["left"]}, on=lambda P: (None, None, P))
def sddmm_gradients(
    P: Pattern,
    grad: Tensor,
    wanted: Wanted,
    left: Tensor,
    right: Tensor,
    addend: Tensor,
    result: Tensor,
    *,
    alpha: Scalar = 1,
    beta: Scalar = 1,
) -> Gradients:
    """For ``S = L R`` at the entries: ``dL = dS Rᴴ`` and ``dR = (dSᵀ conj L)ᵀ``."""
    alpha = alpha.conjugate()
    to_left = to_right = None
    if wanted[0]:
        to_left = spmm(P, grad, right.mH, None, alpha=alpha)
    if wanted[1]:
        to_right = spmm(P.T, transposed_values(P, grad), left.conj(), None, alpha=alpha).mT
    return to_left, to_right, _scaled(grad, beta) if wanted[2] else None


def transposed_values(P: Pattern, values: Tensor) -> Tensor:
    """The values on ``P.T`` of the transpose."""
    return values.mT if P.form.block else values


def adjoint_values(P: Pattern, values: Tensor) -> Tensor:
    """The values on ``P.T`` of the conjugate transpose."""
    return values.mH if P.form.block else values.conj()


def masked_outer(
    P: Pattern, left: Tensor, right: Tensor, values_shape: Shape, alpha: Scalar = 1
) -> Tensor:
    """``alpha * left @ rightᴴ`` at the entries, summed over the axes that the values broadcast on.

    ``left`` has the full batch shape. The axes to sum become part of the inner dimension, so that
    the memory is that of the dense operands, and never batch times nnz.
    """
    if left.ndim > 2:
        batch = left.shape[:-2]
        kept = P.form.batch_shape(tuple(values_shape[: len(values_shape) - len(P.entry_shape)]))
        kept = (1,) * (len(batch) - len(kept)) + kept
        summed = [axis for axis, size in enumerate(batch) if kept[axis] == 1 and size != 1]
        if summed:
            inner = math.prod([left.shape[-1], *(batch[axis] for axis in summed)])
            places = list(range(-1 - len(summed), -1))
            left, right = (
                x.expand(*batch, -1, -1).movedim(summed, places).reshape(*kept, x.shape[-2], inner)
                for x in (left, right)
            )
    return sddmm(P, left, right.mH, None, alpha=alpha)


def _scaled(grad: Tensor, factor: Scalar) -> Tensor:
    return grad if factor == 1 else grad * factor.conjugate()
