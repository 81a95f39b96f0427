"""The primitives that move values are linear, and each one's transpose is one of them."""

from __future__ import annotations

from torch import Tensor

from spcore._pattern import IndexMap, Pattern
from spcore._primitives.moves import gather, scatter, take
from spcore._torch.autograd import Gradients, derivative


@derivative(gather, on=lambda P: (None,))
def gather_gradients(P: Pattern, grad: Tensor, *_: object) -> Gradients:
    return (scatter(P, grad),)


@derivative(scatter, on=lambda P: (P,))
def scatter_gradients(P: Pattern, grad: Tensor, *_: object) -> Gradients:
    return (gather(P, grad),)


@derivative(take, on=lambda index_map: (index_map,))
def take_gradients(index_map: IndexMap, grad: Tensor, *_: object) -> Gradients:
    return (take(index_map.T, grad),)
