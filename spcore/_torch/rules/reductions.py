"""A sum along an axis and a broadcast along it are each other's transpose. The rest use them."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from spcore._dense import Shape, summable
from spcore._pattern import Pattern
from spcore._primitives.reductions import extreme_places, extreme_products, reduce, softmax, spread
from spcore._torch.autograd import Gradients, Wanted, derivative


@derivative(spread, on=lambda P: (None,))
def spread_gradients(P: Pattern, grad: Tensor, _: Wanted, x: Tensor, result: Tensor) -> Gradients:
    axis = -1 if x.shape[-2] != 1 else -2 if x.shape[-1] != 1 else None
    return (reduce(P, summable(grad), how="sum", axis=axis).to(grad.dtype),)


@derivative(
    reduce,
    reads={"values": ["values", "result"]},
    on=lambda P: (P,),
    is_linear=lambda how, axis: how == "sum",
)
def reduce_gradients(
    P: Pattern,
    grad: Tensor,
    _: Wanted,
    values: Tensor,
    result: Tensor,
    *,
    how: str,
    axis: int | None,
) -> Gradients:
    """Stored entries that tie for an extreme share its gradient."""
    if how == "sum":
        return (spread(P, grad),)
    wins = (values == spread(P, result.detach())).to(grad.dtype)
    return (wins * spread(P, grad / reduce(P, wins, how="sum", axis=axis).clamp(min=1)),)


@derivative(softmax, reads={"values": ["result"]}, on=lambda P: (P,))
def softmax_gradients(
    P: Pattern, grad: Tensor, _: Wanted, values: Tensor, result: Tensor, *, logarithm: bool
) -> Gradients:
    """``dx = t - p * sum(t)``, where ``t`` is ``p * dy``, or ``dy`` for the logarithm."""
    y, grad = summable(result), summable(grad)
    if logarithm:
        weights, terms = y.exp(), grad.masked_fill(y == -math.inf, 0)
    else:
        weights, terms = y, y * grad
    totals = spread(P, reduce(P, terms, how="sum", axis=-1))
    return ((terms - weights * totals).to(result.dtype),)


@derivative(
    extreme_products,
    reads={"values": ["values", "x"], "x": ["values", "x"]},
    on=lambda P: (P, None),
)
def extreme_products_gradients(
    P: Pattern,
    grad: Tensor,
    wanted: Wanted,
    values: Tensor,
    x: Tensor,
    result: Tensor,
    *,
    largest: bool,
) -> Gradients:
    """Each result is one product, whose two factors get all of its gradient."""
    if 0 in values.shape or 0 in x.shape or 0 in grad.shape:
        return values * 0 * grad.sum(), x * 0 * grad.sum()
    cols = x.shape[-1]
    places = extreme_places(P, values.detach(), x.detach(), largest=largest)
    in_values, in_x = places.clamp(min=0).split(cols, -1)
    is_empty = places[..., :cols] < 0

    batch = P.form.copies_shape(tuple(values.shape[: -len(P.entry_shape)]))
    in_values = in_values + _numbered(batch, grad) * math.prod(P.entry_shape)
    in_x = (in_x + _numbered(x.shape[:-2], grad) * x.shape[-2]) * cols
    in_x = in_x + torch.arange(cols, device=grad.device)

    def gradient(of: Tensor, at: Tensor, factor: Tensor, factor_at: Tensor) -> Tensor:
        terms = (grad * _picked(factor.reshape(-1), factor_at)).masked_fill(is_empty, 0)
        return _added_up(terms.reshape(-1), at.reshape(-1), of.numel()).view(of.shape)

    return (
        gradient(values, in_values, x, in_x) if wanted[0] else None,
        gradient(x, in_x, values, in_values) if wanted[1] else None,
    )


def _added_up(terms: Tensor, at: Tensor, size: int) -> Tensor:
    """Sums in a fixed order: ``index_add`` is atomic on CUDA, and ``index_put`` is on the CPU."""
    total = terms.new_zeros(size)
    if terms.is_cuda:
        return total.index_put((at,), terms, accumulate=True)
    return total.index_add(0, at, terms)


def _picked(x: Tensor, at: Tensor) -> Tensor:
    """``x[at]``, spelled so that its gradient is that device's ``_added_up``."""
    return x[at] if x.is_cuda else x.index_select(0, at.reshape(-1)).view(at.shape)


def _numbered(batch: Shape, like: Tensor) -> Tensor:
    """The flat number of each matrix of a batch."""
    return torch.arange(math.prod(batch), device=like.device).view(*batch, 1, 1)
