"""An operation that needs indices or values, as one node of a graph that has neither yet."""

from __future__ import annotations

import importlib
import io
import pickle
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch._C import DispatchKey, _functorch, _SetExcludeDispatchKeyGuard
from torch._subclasses.fake_tensor import is_fake, maybe_get_fake_mode
from torch.fx.experimental.symbolic_shapes import (
    GuardOnDataDependentSymNode,
    guard_scalar,
    has_free_unbacked_symbols,
)

from spcore._array import SparseArray
from spcore._operation import OPERATIONS, NeedsData, in_trial
from spcore._ops.output import check_out
from spcore._pattern import Form, Pattern
from spcore._pattern.storage import MetaStorage, Order, TracedStorage
from spcore._torch.handles import TOKEN_BYTES, handle_of
from spcore._torch.library import LIBRARY, is_differentiated, reference_to, referent_of
from spcore._torch.tensors import as_tensor, autocast_dtype, meta_autocast

SYMBOLS = torch.SymInt, torch.SymFloat, torch.SymBool
UNKNOWN = -1  # a size that only the run can tell


def stand_in(
    form: Form, values: Tensor, reference: tuple[Tensor, Any], transposed: Any, order: Order | None
) -> Pattern:
    """The pattern of ``values`` in a trace. ``order`` is None if it is not known."""
    (handle, flipped), slots = reference, values.shape[-1 - len(form.block)]
    own_way = bool(transposed) != bool(flipped)
    storage = TracedStorage(slots, str(values.device), order, handle, transposed=own_way)
    return Pattern(form, storage, bool(transposed))


def traced(name: str, args: Any, kwargs: dict[str, Any]) -> Any:
    """The result of an operation on stand-ins: step by step if it can be, and else as one node."""
    token = in_trial.set(True)
    try:
        return OPERATIONS[name](*args, **kwargs)
    except (NeedsData, GuardOnDataDependentSymNode):
        pass
    finally:
        in_trial.reset(token)
    return as_one_node(name, args, kwargs)


def as_one_node(name: str, args: Any, kwargs: dict[str, Any]) -> Any:
    """The result of the operation ``name``, from an operator that calls it when the graph runs."""
    if (out := kwargs.get("out")) is not None:  # the operator may not write to its operands
        result = as_one_node(name, args, {**kwargs, "out": None})
        check_out(out, result.shape, like=result)
        return out.copy_(result)
    packer = _Packer(args, kwargs)
    tensors, patterns = packer.tensors, packer.patterns
    device = torch.device(patterns[0].device) if patterns else tensors[0].device
    autocast = autocast_dtype(str(device))
    call = packer.written

    on_meta = [_on_meta(P) for P in patterns]
    empties = [torch.empty(x.shape, dtype=x.dtype, device="meta") for x in tensors]

    def planned(values: Tensor, place: int, *_: Any) -> SparseArray:
        P = on_meta[place]
        shape = (*values.shape[: values.ndim - len(P.entry_shape)], *P.entry_shape)
        return SparseArray(P, values.new_empty(shape))

    token = meta_autocast.set(autocast)
    try:
        plan = _call(name, call, empties, planned)
    finally:
        meta_autocast.reset(token)

    is_sparse = isinstance(plan, SparseArray)
    like = plan.values if is_sparse else plan
    shape = list(like.shape)
    same = [P for P, Q in zip(patterns, on_meta, strict=True) if is_sparse and Q is plan.pattern]
    # Fake tensors outside a graph have no symbols, and keep the bound as the meta device does.
    modes = filter(None, map(maybe_get_fake_mode, tensors))
    has_symbols = all(mode.shape_env is not None for mode in modes)
    if is_sparse and (same or (plan.nnz is None and has_symbols)):
        shape[-len(plan.pattern.entry_shape)] = same[0].slots if same else UNKNOWN
    order = _order_of(plan.pattern, patterns) if is_sparse and not same else None

    claims = shape, like.dtype, device, bool(order and order[0])
    arguments = name, call, autocast, *claims
    if any(map(is_fake, tensors)):
        result, handle = Recomputed.apply(_Arguments(arguments), *tensors)
    else:
        result, handle = torch.ops.spcore.operation(tensors, *arguments)
    if not is_sparse:
        return result
    while _functorch.is_functorch_wrapped_tensor(handle):
        handle = _functorch.get_unwrapped(handle)
    P = plan.pattern
    pattern = same[0] if same else stand_in(P.form, result, (handle, False), P.transposed, order)
    if not same and not has_symbols:
        pattern.storage.exact = plan.nnz is not None
    return SparseArray(pattern, result)


class _Arguments:
    """The operator's arguments after the tensors, hidden from ``torch.func``'s flattening."""

    def __init__(self, arguments: tuple[Any, ...]) -> None:
        self.all, self.of_call = arguments, arguments[:3]


class Recomputed(torch.autograd.Function):
    """The operator in reverse mode. Its backward repeats the call, whose index work is cached."""

    @staticmethod
    def forward(arguments: _Arguments, *tensors: Tensor) -> Any:
        return torch.ops.spcore.operation(tensors, *arguments.all)

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        ctx.arguments, *tensors = inputs
        ctx.save_for_backward(*tensors)

    @staticmethod
    def backward(ctx: Any, grad: Tensor, _: Any) -> tuple[Tensor | None, ...]:
        wanted = ctx.needs_input_grad[1:]
        arguments = _Arguments((*ctx.arguments.of_call, wanted))
        gradients = iter(RecomputedBackward.apply(arguments, grad, *ctx.saved_tensors))
        return None, *(next(gradients) if is_wanted else None for is_wanted in wanted)

    @staticmethod
    def vmap(info: Any, in_dims: Any, arguments: _Arguments, *tensors: Tensor) -> NoReturn:
        # This kind of error lets Dynamo fall back to eager mode, where vmap works.
        raise NotImplementedError(f"{arguments.all[0]} makes a pattern, so its vmap cannot compile")


class RecomputedBackward(torch.autograd.Function):
    """Has no derivative. ``once_differentiable`` would let ``torch.func`` take that for zero."""

    @staticmethod
    def forward(arguments: _Arguments, grad: Tensor, *tensors: Tensor) -> Any:
        wanted = arguments.all[-1]
        return tuple(torch.ops.spcore.operation_backward(tensors, *arguments.of_call, grad, wanted))

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        ctx.operation = inputs[0].of_call[0]

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> NoReturn:
        raise NotImplementedError(f"{ctx.operation} has no second derivative inside a graph")


class _Packer(pickle.Pickler):
    """Writes a call's arguments as text, and lists apart what a graph must see of them."""

    def __init__(self, args: Any, kwargs: dict[str, Any]) -> None:
        self.tensors: list[Tensor] = []  # the operands, and the handles of the patterns
        self.patterns: list[Pattern] = []
        file = io.BytesIO()
        super().__init__(file)
        self.dump((args, kwargs))
        self.written = file.getvalue().hex()

    def persistent_id(self, obj: Any) -> Any:
        if isinstance(obj, SYMBOLS):
            return "number", guard_scalar(obj)
        if isinstance(obj, Tensor):
            self.tensors.append(obj)
            return "tensor", len(self.tensors) - 1
        if isinstance(obj, SparseArray):
            if obj.pattern not in self.patterns:
                self.patterns.append(obj.pattern)
            place = self.patterns.index(obj.pattern)
            return "sparse", as_tensor(obj.values), place, *reference_to(obj.pattern)
        return None


def _real(values: Tensor, place: int, handle: Tensor, flipped: bool) -> SparseArray:
    return SparseArray(referent_of(handle, flipped), values)


def _call(
    name: str, call: str, tensors: Sequence[Tensor], sparse: Callable[..., SparseArray] = _real
) -> Any:
    """Run the operation on the arguments that ``_Packer`` wrote."""

    class Unpacker(pickle.Unpickler):
        def persistent_load(self, key: Any) -> Any:
            kind, *parts = key
            if kind == "sparse":
                return sparse(*parts)
            return tensors[parts[0]] if kind == "tensor" else parts[0]

    args, kwargs = Unpacker(io.BytesIO(bytes.fromhex(call))).load()
    importlib.import_module(name.partition(":")[0])
    return OPERATIONS[name](*args, **kwargs)


def _on_meta(pattern: Pattern) -> Pattern:
    storage, form = pattern.storage, pattern.form
    if not isinstance(storage, TracedStorage):
        return pattern.to("meta")
    canonical, duplicates = storage.order or (False, True)
    # Nothing can be compared with a size that depends on data, and any count serves as a bound.
    is_known = not has_free_unbacked_symbols(storage.slots)
    slots, exact = (storage.slots, storage.exact) if is_known else (2, False)
    extent = form.extent[::-1] if pattern.transposed else form.extent
    meta = MetaStorage(extent, slots, exact=exact, canonical=canonical, duplicates=duplicates)
    return Pattern(form, meta, pattern.transposed)


def _order_of(result: Pattern, patterns: Sequence[Pattern]) -> Order | None:
    """The order of a result that was planned on the meta device, if that is sure to be its own."""
    known = all(not isinstance(P.storage, TracedStorage) or P.storage.order for P in patterns)
    # A constructor keeps the order that it is given. So do two patterns that turn out to be one.
    if patterns and known and (len(patterns) == 1 or all(P.is_canonical for P in patterns)):
        return result._order
    return None


def _values(name: str, call: str, tensors: Any, autocast: Any, device: Any) -> Any:
    """The values and the pattern, or None, of a call on real tensors."""
    with torch.autocast(device.type, autocast, enabled=autocast is not None):
        result = _call(name, call, tensors)
    return (result.values, result.pattern) if isinstance(result, SparseArray) else (result, None)


def _fresh(x: Tensor, inputs: Sequence[Tensor]) -> Tensor:
    """``x`` as an operator must return it: contiguous, in memory of its own, with no flags."""
    is_shared = any(x.untyped_storage() is other.untyped_storage() for other in inputs)
    if is_shared or x.storage_offset() or x.is_conj() or x.is_neg():
        return x.new_empty(x.shape).copy_(x)
    return x.contiguous().view(-1).view(x.shape)


def _forward(tensors: Any, name: str, call: str, autocast: Any, *claims: Any) -> Any:
    shape, dtype, device, is_sorted = claims
    values, pattern = _values(name, call, tensors, autocast, device)
    fits = all(a in (b, UNKNOWN) for a, b in zip(shape, values.shape, strict=True))
    if not fits or values.dtype != dtype or (is_sorted and not pattern.storage.is_canonical):
        raise RuntimeError(f"the result of {name} is not what the meta device made of it")
    handle = _no_handle() if pattern is None else handle_of(pattern)
    return _fresh(values, tensors), handle


def _forward_fake(tensors: Any, *arguments: Any) -> Any:
    shape, dtype, device, _ = arguments[3:]
    shape = [
        torch.library.get_ctx().new_dynamic_size() if type(n) is int and n == UNKNOWN else n
        for n in shape
    ]
    return torch.empty(shape, dtype=dtype, device=device), _no_handle()


def _forward_autograd(tensors: Any, *arguments: Any) -> Any:
    if not is_differentiated(tensors):
        with torch._C._AutoDispatchBelowAutograd():
            return torch.ops.spcore.operation(tensors, *arguments)
    if any(map(is_fake, tensors)):
        return Recomputed.apply(_Arguments(arguments), *tensors)
    return _forward(tensors, *arguments)


def _backward(
    tensors: Any, name: str, call: str, autocast: Any, grad: Tensor, wanted: Any
) -> list[Tensor]:
    with (
        _SetExcludeDispatchKeyGuard(DispatchKey.AutogradFunctionality, False),
        _SetExcludeDispatchKeyGuard(DispatchKey.ADInplaceOrView, False),
        torch.enable_grad(),
    ):
        tensors = [x.detach().requires_grad_(w) for x, w in zip(tensors, wanted, strict=True)]
        leaves = [x for x in tensors if x.requires_grad]
        values, _ = _values(name, call, tensors, autocast, grad.device)
        if not values.requires_grad:
            return [x.new_zeros(x.shape) for x in leaves]
        found = torch.autograd.grad(values, leaves, grad, materialize_grads=True)
    return [_fresh(x.detach(), (grad, *found[:i])) for i, x in enumerate(found)]


def _backward_fake(tensors: Any, *arguments: Any) -> list[Tensor]:
    return [x.new_empty(x.shape) for x, w in zip(tensors, arguments[-1], strict=True) if w]


def _no_handle() -> Tensor:
    return torch.empty(TOKEN_BYTES, dtype=torch.uint8, device="cpu")


_CALL = "Tensor[] tensors, str name, str call, ScalarType? autocast"
_CLAIMS = "SymInt[] shape, ScalarType dtype, Device device, bool is_sorted"
for _name, _rest, _kernel, _fake in (
    ("operation", f"{_CLAIMS}) -> (Tensor, Tensor)", _forward, _forward_fake),
    ("operation_backward", "Tensor grad, bool[] wanted) -> Tensor[]", _backward, _backward_fake),
):
    LIBRARY.define(f"{_name}({_CALL}, {_rest}", tags=[torch.Tag.cudagraph_unsafe])
    LIBRARY.impl(_name, _kernel, "CompositeExplicitAutograd")
    torch.library.register_fake(f"spcore::{_name}", _fake, lib=LIBRARY)
LIBRARY.impl("operation", _forward_autograd, "Autograd")
