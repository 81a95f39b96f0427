"""Operations as Dynamo sees them: one call from tensors and numbers to tensors and numbers.

Dynamo reads every function here but ``_run``, which it leaves to the tracers behind it.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import guard_scalar
from torch.utils import _pytree

from spcore._array import SparseArray, unchecked
from spcore._operation import untraced
from spcore._pattern import Form, Pattern
from spcore._pattern.form import LAYOUTS
from spcore._torch.library import reference_to, referent_of
from spcore._torch.tensors import with_precision
from spcore._torch.tracing import SYMBOLS, stand_in, traced


class Deferred(Pattern):
    """A pattern that was made inside a graph. Used outside, it turns into the real one."""

    __setattr__ = object.__setattr__  # type: ignore[assignment]

    def __init__(
        self, form: Form, values: Any, device: str, reference: Any, transposed: Any, order: Any
    ) -> None:
        self.form, self.device, self.transposed = form, device, bool(transposed)
        self.layout, self.shape, self.blocksize, self.batch = form
        self.slots = values.shape[-1 - len(form.block)]
        self.entry_shape = (self.slots, *form.block)
        self._reference, self._flipped = reference
        self._order_or_origin = order

    @property
    def nnz(self) -> int:
        return self.slots

    @property
    def _handle(self) -> Tensor:
        return self._reference

    @property
    def _order(self) -> Any:
        order = self._order_or_origin
        return order._order if isinstance(order, Pattern) else order

    @untraced
    def __getattr__(self, name: str) -> Any:
        self.__dict__ = referent_of(self._reference, self._flipped).__dict__
        self.__class__ = Pattern  # type: ignore[assignment]
        return getattr(self, name)


def add_to_graph(name: str, reads_order: bool, args: Any, kwargs: dict[str, Any]) -> Any:
    """Call the operation ``name`` as one step of Dynamo's graph."""
    patterns: list[Pattern] = []
    packed = _pack(args, patterns), {key: _pack(x, patterns) for key, x in kwargs.items()}
    described = [
        (P._handle, P._flipped, P.layout, P.shape, P.blocksize, P.batch, P.transposed)
        for P in patterns
    ]
    orders = [P._order if reads_order else None for P in patterns]
    result, is_numpy, *sparse = _run(name, described, orders, *packed)
    device = str(result.device)
    if is_numpy:
        result = result.numpy()
    if not sparse:
        return result
    same, origin, layout, shape, blocksize, batch, reference, transposed, order = sparse
    if same is not None:
        return unchecked(patterns[same], result)
    form = Form(LAYOUTS[layout], shape, blocksize, batch)
    order = order if origin is None else patterns[origin]
    return unchecked(Deferred(form, result, device, reference, transposed, order), result)


def break_graph(name: str) -> None:
    torch._dynamo.graph_break(f"spcore's {name} works on indices; call it outside compiled code")


def _pack(x: Any, patterns: list[Pattern]) -> Any:
    """``x`` as the argument of a graph's node, with its patterns moved to the list."""
    if isinstance(x, SparseArray):
        places = [i for i, pattern in enumerate(patterns) if pattern is x._pattern]
        if not places:
            places.append(len(patterns))
            patterns.append(x._pattern)
        return {"pattern": places[0], "values": _pack(x._values, patterns)}
    if isinstance(x, np.ndarray):
        return {"numpy": torch.from_numpy(x)}
    if isinstance(x, tuple):
        return tuple(_pack(item, patterns) for item in x)
    if isinstance(x, list):
        return [_pack(item, patterns) for item in x]
    return x


@torch.compiler.allow_in_graph
def _run(name: str, described: Any, orders: Any, args: Any, kwargs: Any) -> tuple[Any, ...]:
    # Dynamo hands NumPy arrays over as tensors, which must not count as such for the result's type.
    leaves = _pytree.tree_leaves((args, kwargs), lambda x: isinstance(x, dict) and "numpy" in x)
    tensors = [x for x in leaves if isinstance(x, Tensor)]
    patterns: dict[int, Pattern] = {}

    def unpack(x: Any) -> Any:
        if isinstance(x, tuple | list):
            return (tuple if isinstance(x, tuple) else list)(map(unpack, x))
        if isinstance(x, slice):
            return slice(*unpack((x.start, x.stop, x.step)))
        if not isinstance(x, dict):
            return guard_scalar(x) if isinstance(x, SYMBOLS) else x
        if "numpy" in x:
            return with_precision(x["numpy"], tensors)
        values, place = unpack(x["values"]), int(x["pattern"])
        if place not in patterns:
            handle, flipped, layout, shape, blocksize, batch, transposed = described[place]
            form = Form(layout, tuple(shape), (int(blocksize[0]), int(blocksize[1])), tuple(batch))
            patterns[place] = stand_in(form, values, (handle, flipped), transposed, orders[place])
        return SparseArray(patterns[place], values)

    result = traced(name, unpack(args), {key: unpack(x) for key, x in kwargs.items()})
    if not isinstance(result, SparseArray):
        return result, not tensors
    P = result.pattern
    same = next((place for place, Q in patterns.items() if Q is P), None)
    origin = next((place for place, Q in patterns.items() if Q.storage is P.storage), None)
    facts = LAYOUTS.index(P.layout), P.shape, P.blocksize, P.batch
    order = P.storage.order  # type: ignore[union-attr]
    return result.values, not tensors, same, origin, *facts, reference_to(P), P.transposed, order
