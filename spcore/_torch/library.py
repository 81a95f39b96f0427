"""Primitives as operators of torch, for whatever watches or replaces its dispatcher."""

from __future__ import annotations

import functools
import pickle
from collections.abc import Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch._C import _has_storage
from torch._guards import active_fake_mode
from torch._subclasses.fake_tensor import is_fake

from spcore._dense import Shape
from spcore._pattern.storage import TracedStorage
from spcore._primitives.base import Primitive
from spcore._torch.handles import handle_of, structure_of
from spcore._torch.host import PLAIN_TYPES, if_plain, is_intercepted
from spcore._torch.tensors import empty_result, run_kernel

LIBRARY = torch.library.Library("spcore", "DEF")


def evaluate(
    primitive: Primitive, structure: Any, operands: tuple[Any, ...], options: dict[str, Any]
) -> Tensor:
    """The result of a primitive, below autograd. Plain tensors skip the dispatcher."""
    if structure.device != "meta" and not is_intercepted():
        if structure.device == "cpu":
            result = if_plain(primitive, structure, operands, options)
            if result is not None:
                return result
        if all(x is None or _is_plain(x) for x in operands):
            return run_kernel(primitive, structure, operands, options)
    shape = primitive.shape(structure, *operands, **options)
    if structure.device == "meta":
        return empty_result(primitive, shape, operands[0])
    written = pickle.dumps(options).hex()
    return operator_for(primitive)(*reference_to(structure), written, shape, *operands)


def reference_to(structure: Any) -> tuple[Tensor, bool]:
    """A handle for the present graph, and whether ``structure`` is the transpose of its own."""
    storage = getattr(structure, "storage", None)
    if isinstance(storage, TracedStorage):
        return storage.handle, structure.transposed != storage.transposed
    handle, mode = handle_of(structure), active_fake_mode()
    if mode is not None and not mode.allow_non_fake_inputs:
        handle = torch.ops.aten.lift_fresh(handle)
    return handle, False


def referent_of(handle: Tensor, flipped: bool) -> Any:
    """The inverse of ``reference_to``, once the graph runs."""
    structure = structure_of(handle)
    return structure.T if flipped else structure


@functools.cache
def operator_for(primitive: Primitive) -> Any:
    """The operator ``spcore::<name>``, which is defined on first use."""
    from spcore._torch.autograd import apply

    def kernel(handle: Tensor, flipped: bool, written: str, _: Shape, *operands: Any) -> Tensor:
        structure, options = referent_of(handle, flipped), parse(written)
        _check_agreement(structure, operands)
        return run_kernel(primitive, structure, operands, options)

    def fake(handle: Tensor, flipped: bool, written: str, shape: Shape, *operands: Any) -> Tensor:
        return empty_result(primitive, shape, operands[0])

    def autograd(handle: Tensor, flipped: bool, written: str, shape: Shape, *operands: Any) -> Any:
        # Eager calls arrive with autograd already seen to. Those of an exported program do not.
        arguments = handle, flipped, written, shape, *operands
        if not is_differentiated(operands):
            with torch._C._AutoDispatchBelowAutograd():
                return operator(*arguments)
        if is_fake(handle):
            return Retraced.apply(operator, *arguments)
        return apply(primitive, referent_of(handle, flipped), operands, parse(written))

    name = primitive.name
    listed = ", ".join(f"Tensor? operand{i}" for i in range(len(primitive.operands)))
    LIBRARY.define(
        f"{name}(Tensor structure, bool flipped, str options, SymInt[] shape, {listed}) -> Tensor",
        tags=[torch.Tag.cudagraph_unsafe],
    )
    operator = getattr(torch.ops.spcore, name).default
    LIBRARY.impl(name, kernel, "CompositeExplicitAutograd")
    LIBRARY.impl(name, autograd, "Autograd")
    torch.library.register_fake(operator, fake, lib=LIBRARY)
    return operator


class Retraced(torch.autograd.Function):
    """An operator of an exported program that is traced again, and so has lost its structure."""

    @staticmethod
    def forward(ctx: Any, operator: Any, *arguments: Any) -> Tensor:
        return operator(*arguments)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> NoReturn:
        raise NotImplementedError(
            "an exported program with sparse operations can be trained or compiled, but not both; "
            "compile the original module, or run this one under torch.no_grad()"
        )


def is_differentiated(tensors: Sequence[Tensor | None]) -> bool:
    """Whether reverse or forward mode follows any of the ``tensors``."""
    forward_ad = torch.autograd.forward_ad
    has_tangents = forward_ad._current_level >= 0 and forward_ad._is_fwd_grad_enabled()
    return any(
        (x.requires_grad and torch.is_grad_enabled())
        or (has_tangents and forward_ad.unpack_dual(x).tangent is not None)
        for x in tensors
        if x is not None
    )


@functools.lru_cache(maxsize=1024)
def parse(written: str) -> Any:
    """The options that an operator carries as a string."""
    return pickle.loads(bytes.fromhex(written))


def _is_plain(x: Tensor) -> bool:
    return type(x) in PLAIN_TYPES and _has_storage(x) and not x._is_zerotensor()


def _check_agreement(structure: Any, operands: Sequence[Any]) -> None:
    """A saved graph can be given other tensors than the ones that it was traced with."""
    for x in operands:
        if x is not None and str(x.device) != structure.device:
            raise ValueError(f"an operand is on {x.device}, but its pattern on {structure.device}")
        if x is not None and x.is_floating_point() and x.dtype != operands[0].dtype:
            raise TypeError(f"the operands have dtypes {operands[0].dtype} and {x.dtype}")
