"""A primitive in any of torch's modes, from its one derivative rule."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

import torch
from torch import Tensor
from torch._C._functorch import unwrap_if_dead
from torch.autograd import forward_ad

from spcore._dense import Shape
from spcore._pattern import Pattern
from spcore._primitives.base import Primitive
from spcore._torch.host import is_recorded, is_transformed
from spcore._torch.library import evaluate

Wanted: TypeAlias = Sequence[bool]
Gradients: TypeAlias = Sequence[Tensor | None]
Function = TypeVar("Function", bound=Callable[..., Gradients])


class Rule(NamedTuple):
    """The arguments of ``derivative``, with ``reads`` as places among the operands and result."""

    gradients: Callable[..., Gradients]
    reads: list[list[int]]
    on: Callable[[Any], Sequence[Any]] | None
    is_linear: Callable[..., bool] | None


class Unsaved(NamedTuple):
    """What a rule gets for a tensor that no wanted gradient reads."""

    shape: Shape


class Call:
    """A primitive and all its arguments but the operands. To torch, it is one opaque object."""

    __slots__ = ("options", "primitive", "structure")

    def __init__(self, primitive: Primitive, structure: Any, options: dict[str, Any]) -> None:
        self.primitive, self.structure, self.options = primitive, structure, options

    def __call__(self, *operands: Tensor | None) -> Tensor:
        return apply(self.primitive, self.structure, operands, self.options)

    def gradients(self, grad: Tensor, wanted: Wanted, tensors: Sequence[Any]) -> Gradients:
        rule = RULES[self.primitive]
        return rule.gradients(self.structure, grad, wanted, *tensors, **self.options)


RULES: dict[Primitive, Rule] = {}
VECTOR = object()


def derivative(
    primitive: Primitive,
    *,
    reads: Mapping[str, Sequence[str]] | None = None,
    on: Callable[[Any], Sequence[Any]] | None = None,
    is_linear: Callable[..., bool] | None = None,
) -> Callable[[Function], Function]:
    """Register ``rule(structure, grad, wanted, *operands, result, **options)`` for a primitive.

    The rule returns a gradient for each operand that is ``wanted``, which may still have the axes
    that the operand was broadcast along. Since it is made of primitives and torch's own
    operations, it gives every higher derivative, and forward mode as its transpose.

    Parameters
    ----------
    reads
        For an operand's name, the operands (or ``"result"``) that its gradient reads.
    on
        Given the structure, says for each operand what its values lie on, or None for a dense
        matrix, or ``VECTOR``. With it, ``vmap`` is one call; without it, a loop.
    is_linear
        Given the options, says that with them no gradient reads anything.
    """
    names = [*primitive.operands, "result"]
    places = [[names.index(read) for read in (reads or {}).get(name, ())] for name in names[:-1]]

    def register(gradients: Function) -> Function:
        RULES[primitive] = Rule(gradients, places, on, is_linear)
        return gradients

    return register


def apply(
    primitive: Primitive, structure: Any, operands: tuple[Any, ...], options: dict[str, Any]
) -> Tensor:
    """The result of a primitive on tensors, by the shortest way that the active modes allow."""
    if is_transformed():
        return Transformed.apply(Call(primitive, structure, options), *operands)
    if is_recorded(operands):
        return _differentiate(Call(primitive, structure, options), *map(_alive, operands))
    return evaluate(primitive, structure, operands, options)


class Differentiated(torch.autograd.Function):
    """Reverse mode alone. A ``forward`` that takes ``ctx`` is several times as quick to call."""

    @staticmethod
    def forward(ctx: Any, call: Call, *operands: Tensor) -> Tensor:
        result = evaluate(call.primitive, call.structure, operands, call.options)
        _save(ctx, call, [*operands, result])
        return result

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Gradients:
        return _backward(ctx, grad, list(ctx.saved_tensors))


# What ``Function.apply`` adds in Python is for torch.func, and takes longer than the kernel.
_differentiate = super(torch.autograd.Function, Differentiated).apply


class Transformed(torch.autograd.Function):
    """Reverse mode, forward mode and ``vmap``, in the form that ``torch.func`` needs."""

    @staticmethod
    def forward(call: Call, *operands: Tensor) -> Tensor:
        return evaluate(call.primitive, call.structure, operands, call.options)

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Tensor) -> None:
        call, *operands = inputs
        _save(ctx, call, [*operands, output])
        ctx.save_for_forward(*operands, output)
        ctx.set_materialize_grads(False)

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None) -> Gradients:
        if grad is None:
            return (None,) * len(ctx.needs_input_grad)
        return _backward(ctx, grad, list(map(_alive, ctx.saved_tensors)))

    @staticmethod
    def jvp(ctx: Any, _: None, *tangents: Tensor | None) -> Tensor | None:
        if ctx.call.primitive.dtype is not None:
            return None
        wanted = [tangent is not None for tangent in tangents]
        # Torch turns forward mode off here, which would make the tangents of an outer jvp zero.
        with forward_ad._set_fwd_grad_enabled(True):
            tensors: list[Any] = [
                x if x is None else forward_ad.unpack_dual(x).primal for x in ctx.saved_tensors
            ]

            def pull_back(grad: Tensor) -> list[Tensor]:
                gradients = zip(ctx.call.gradients(grad, wanted, tensors), tangents, strict=True)
                return [g.sum_to_size(t.shape) for g, t in gradients if t is not None]

            # The rule is linear in the gradient, so its own derivative is its transpose.
            push_forward = torch.func.vjp(pull_back, torch.zeros_like(tensors[-1]))[1]
            return push_forward([tangent for tangent in tangents if tangent is not None])[0]

    @staticmethod
    def vmap(info: Any, in_dims: Any, call: Call, *operands: Any) -> tuple[Tensor, int]:
        dims = in_dims[1:]
        operands = tuple(
            x if dim is None else x.movedim(dim, 0) for x, dim in zip(operands, dims, strict=True)
        )
        mapped = [dim is not None for dim in dims]
        rule = RULES.get(call.primitive)
        if rule is not None and rule.on is not None:
            return call(*_aligned(operands, mapped, rule.on(call.structure), call.structure)), 0
        pairs = list(zip(operands, mapped, strict=True))
        samples = (
            [x[i] if is_mapped else x for x, is_mapped in pairs] for i in range(info.batch_size)
        )
        return torch.stack([call(*sample) for sample in samples]), 0


def _alive(x: Tensor | None) -> Tensor | None:
    """``x`` without the wrapper of a transform that has ended, as a pullback's tensors have."""
    return x if x is None else unwrap_if_dead(x)


@functools.cache
def _unread(primitive: Primitive, needs_input_grad: tuple[bool, ...]) -> list[int]:
    """The places, among the operands and the result, that no wanted gradient reads."""
    if primitive not in RULES:
        raise NotImplementedError(f"{primitive.name} has no derivative")
    pairs = zip(needs_input_grad[1:], RULES[primitive].reads, strict=True)
    read = {place for is_wanted, places in pairs if is_wanted for place in places}
    return [place for place in range(len(needs_input_grad)) if place not in read]


def _save(ctx: Any, call: Call, tensors: list[Any]) -> None:
    """Keep, of the operands and the result, only what the wanted gradients read."""
    ctx.call = call
    if call.primitive.dtype is not None:
        ctx.mark_non_differentiable(tensors[-1])
        return
    ctx.shapes = shapes = {}
    unread = _unread(call.primitive, ctx.needs_input_grad)
    is_linear = RULES[call.primitive].is_linear
    for place in range(len(tensors)) if is_linear and is_linear(**call.options) else unread:
        if tensors[place] is not None:
            shapes[place], tensors[place] = tensors[place].shape, None
    ctx.save_for_backward(*tensors)


def _backward(ctx: Any, grad: Tensor, tensors: list[Any]) -> Gradients:
    for place, shape in ctx.shapes.items():
        tensors[place] = Unsaved(shape)
    return None, *ctx.call.gradients(grad, ctx.needs_input_grad[1:], tensors)


def _aligned(
    operands: Sequence[Any], mapped: Sequence[bool], on: Sequence[Any], structure: Any
) -> list[Tensor | None]:
    """The operands with the first axis of each mapped one in front of all batch axes."""

    def batch_rank(x: Tensor, is_mapped: bool, base: Any) -> int:
        if base is None or base is VECTOR:
            return x.ndim - is_mapped - (2 if base is None else 1)
        if isinstance(base, Pattern):
            return x.ndim - is_mapped - len(base.entry_shape) + len(base.form.own)
        return x.ndim - is_mapped - len(base.source)

    triples = list(zip(operands, mapped, on, strict=True))
    rank = max(
        *(len(P.batch) if isinstance(P, Pattern) else 0 for P in (structure, *on)),
        *(batch_rank(*triple) for triple in triples if triple[0] is not None),
    )
    return [
        x[:, *(None,) * (rank - batch_rank(x, True, base))] if is_mapped else x
        for x, is_mapped, base in triples
    ]
