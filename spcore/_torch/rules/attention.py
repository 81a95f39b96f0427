"""The derivative of fused attention: a fused kernel too, unless it is itself differentiated."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from spcore._dense import summable
from spcore._pattern import Pattern
from spcore._primitives.attention import (
    attend,
    attend_backward,
    attention_weights,
    split_gradients,
)
from spcore._primitives.products import spmm
from spcore._torch.autograd import Gradients, Wanted, derivative


@derivative(
    attend,
    reads=dict.fromkeys(attend.operands, (*attend.operands, "result")),
    on=lambda P: (None, None, None, P),
)
def attend_gradients(
    P: Pattern, grad: Tensor, wanted: Wanted, *tensors: Tensor, **options: Any
) -> Gradients:
    if torch.is_grad_enabled() or forward_ad._current_level >= 0:
        return _composed_gradients(P, grad, wanted, tensors[:-1], options)
    joined = attend_backward(P, *tensors, grad, to_mask=wanted[3], **options)
    gradients = split_gradients(P, tensors[0], grad, wanted[3], joined)
    return [x if is_wanted else None for x, is_wanted in zip(gradients, wanted, strict=True)]


def _composed_gradients(
    P: Pattern, grad: Tensor, wanted: Wanted, operands: tuple[Tensor, ...], options: dict[str, Any]
) -> Gradients:
    def composed(varying: dict[int, Tensor]) -> Tensor:
        q, k, v, mask = (varying.get(place, x) for place, x in enumerate(operands))
        weights = attention_weights(P, q, k, mask, **options)
        return spmm(P, weights, summable(v), None).to(v.dtype)

    varying = {place: x for place, x in enumerate(operands) if wanted[place]}
    (gradients,) = torch.func.vjp(composed, varying)[1](grad)
    return [gradients.get(place) for place in range(len(operands))]
