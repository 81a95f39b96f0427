"""Torch's checks of gradients, run on strided stand-ins for the sparse inputs and outputs."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeAlias

import torch
from torch import Tensor
from torch.autograd.gradcheck import GradcheckError

from spcore._array import SparseArray
from spcore._pattern import Pattern, nonzero_pattern
from spcore._primitives.moves import gather
from spcore._torch.frames import Frame, pack, read, unpack
from spcore._torch.native import also_through, densified, is_native

StandIn: TypeAlias = tuple[Any, Callable[[Any], Any]]
"""What torch perturbs in place of an input, and the function that makes the input from it."""

_SHARED_OPTIONS = {"eps", "atol", "rtol", "raise_exception", "nondet_tol", "fast_mode"}


def gradcheck(f: Callable[..., Any], inputs: Any, *, masked: bool = True, **options: Any) -> bool:
    """Compare the gradients of ``f`` with finite differences.

    Parameters
    ----------
    f : callable
        Returns a tensor in any layout or a ``SparseArray``, or a tuple of them.
    inputs : object or tuple
        The arguments. Tensors in any layout and sparse arrays are checked if they require
        gradients, and should have double precision.
    masked : bool
        If true, only stored entries are perturbed, and the gradient must be zero elsewhere.
        If false, absent entries are zeros, which are perturbed too.
    **options
        Those of ``torch.autograd.gradcheck``, such as ``fast_mode`` and ``raise_exception``.
    """
    return torch.autograd.gradcheck(*_on_strided(f, inputs, masked), **options)


def gradgradcheck(
    f: Callable[..., Any],
    inputs: Any,
    grad_outputs: Any = None,
    *,
    masked: bool = True,
    **options: Any,
) -> bool:
    """Compare the first and second derivatives of ``f`` with finite differences.

    Parameters
    ----------
    f, inputs, masked
        As for ``gradcheck``.
    grad_outputs : object or tuple, optional
        A gradient for each output, dense or sparse. They are random by default.
    **options
        Those of ``torch.autograd.gradgradcheck``.
    """
    if grad_outputs is not None:
        grad_outputs = tuple(_strided(x, masked) for x in _as_tuple(grad_outputs))
    # Second derivatives alone cannot tell whether the gradient of a linear function is masked.
    shared = {name: options[name] for name in _SHARED_OPTIONS & options.keys()}
    if not gradcheck(f, inputs, masked=masked, check_undefined_grad=False, **shared):
        return False
    return torch.autograd.gradgradcheck(*_on_strided(f, inputs, masked), grad_outputs, **options)


def _on_strided(f: Callable[..., Any], inputs: Any, masked: bool) -> tuple[Any, tuple[Any, ...]]:
    """``f`` and its ``inputs``, with nothing sparse going in or out."""
    stand_ins = [_stand_in(x, masked) for x in _as_tuple(inputs)]

    def run(*arguments: Any) -> tuple[Any, ...]:
        restored = (restore(x) for x, (_, restore) in zip(arguments, stand_ins, strict=True))
        return tuple(_strided(x, masked) for x in _as_tuple(f(*restored)))

    return run, tuple(x for x, _ in stand_ins)


def _stand_in(x: Any, masked: bool) -> StandIn:
    if isinstance(x, SparseArray) and getattr(x.values, "requires_grad", False):
        return (_leaf(x.values), x.with_values) if masked else _whole_array(x)
    if is_native(x):
        if not x.requires_grad:
            return None, lambda _: x
        return _stored_entries(x) if masked else _whole_tensor(x)
    return x, lambda same: same


def _stored_entries(tensor: Tensor) -> StandIn:
    frame, values = unpack(tensor.detach())

    def refuse_strays(grad: Tensor | None) -> None:
        if grad is not None and (strays := _count_off(frame, grad.detach())):
            raise GradcheckError(
                f"the gradient of a {tensor.layout} input is not zero at {strays} places that "
                "it does not store; if that is meant, pass masked=False"
            )

    def restore(values: Tensor) -> Tensor:
        result = pack(frame, values)
        if result.requires_grad:
            result.register_hook(refuse_strays)
        return result

    return _leaf(values), restore


# Gradients are taken on the input's own pattern, or a mask would not show. Only while an absent
# entry is perturbed does the input store everything.


def _whole_tensor(tensor: Tensor) -> StandIn:
    frame, _ = unpack(tensor.detach())
    full = replace(frame, pattern=_full(frame.pattern))

    def restore(x: Tensor) -> Tensor:
        data = x.detach()
        chosen = full if _count_off(frame, data) else frame
        return also_through(pack(chosen, read(data, chosen)), x)

    return _leaf(densified(tensor.detach(), masked=True)), restore


def _whole_array(A: SparseArray) -> StandIn:
    pattern = A.coalesce().pattern
    full = _full(pattern)

    def restore(x: Tensor) -> SparseArray:
        values = gather(pattern, x)
        if values.count_nonzero() == x.count_nonzero():
            return SparseArray(pattern, values)
        return SparseArray(full, gather(full, x))

    return _leaf(A.to_dense()), restore


def _full(pattern: Pattern) -> Pattern:
    """The pattern of the same form that stores every entry."""
    ones = torch.ones((*pattern.form.own, *pattern.shape), dtype=torch.bool, device=pattern.device)
    full = nonzero_pattern(ones, pattern.layout, pattern.blocksize)
    return Pattern(pattern.form, full.storage, full.transposed)


def _count_off(frame: Frame, x: Tensor) -> int:
    """How many elements of ``x`` outside the frame are not zero."""
    everywhere = unpack(x)[1] if is_native(x) else x
    return int(everywhere.count_nonzero() - read(x, frame).count_nonzero())


def _strided(x: Any, masked: bool) -> Any:
    if isinstance(x, SparseArray):
        return x.to_dense()
    return densified(x, masked=masked) if is_native(x) else x


def _leaf(x: Tensor) -> Tensor:
    return x.detach().clone(memory_format=torch.contiguous_format).requires_grad_()


def _as_tuple(x: Any) -> tuple[Any, ...]:
    return tuple(x) if isinstance(x, tuple | list) else (x,)
