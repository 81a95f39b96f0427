"""What every primitive does: check shapes, allocate, and call the kernel of the device."""

from __future__ import annotations

import inspect
from collections.abc import Callable

import numpy as np

from spcore._dense import Array, DType, Shape
from spcore._pattern import Pattern
from spcore._primitives.dispatch import Dispatcher

PRIMITIVES: list[Primitive] = []


class Primitive(Dispatcher):
    """A decorator that turns a shape rule into the primitive of that name.

    The rule takes a structure (such as a pattern or an index map), the operands, and options by
    keyword. It raises unless a kernel can safely run on them, and returns the result's shape. It
    looks at shapes alone, so it also serves the meta device and torch's fake tensors.

    Operands come from ``unify``. One that is optional is passed as None. The result has their
    dtype, unless the primitive has a ``dtype`` of its own, and then no derivative.
    """

    def __init__(self, shape_rule: Callable[..., Shape], dtype: DType = None) -> None:
        self.name = shape_rule.__name__
        self.shape = shape_rule
        self.dtype = None if dtype is None else np.dtype(dtype)
        parameters = inspect.signature(shape_rule).parameters.values()
        self.operands = [p.name for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD][1:]
        self.__doc__ = shape_rule.__doc__
        PRIMITIVES.append(self)


def shared_axes(entry_shape: Shape, values: Array) -> Shape:
    """The leading axes of ``values``, after checking that the rest is ``entry_shape``."""
    shape = values.shape
    # Tuples of any lengths compare their sizes, and that would pin down symbolic ones.
    if len(shape) == len(entry_shape) and shape == entry_shape:
        return ()
    leading = len(shape) - len(entry_shape)
    if leading < 0 or shape[leading:] != entry_shape:
        raise ValueError(
            f"values has shape {tuple(shape)}, but the pattern needs it to end in {entry_shape}"
        )
    return tuple(shape[:leading])


def batch_of(pattern: Pattern, values: Array) -> Shape:
    """The batch shape of the sparse array that ``values`` make with ``pattern``."""
    shared = shared_axes(pattern.entry_shape, values)
    if not pattern.batch:
        return shared
    if len(shared) < pattern.batch.count(None):
        raise ValueError(
            f"values has shape {tuple(values.shape)}, but needs a leading axis for each shared "
            f"axis (None) of the pattern's batch {pattern.batch}"
        )
    return pattern.form.batch_shape(shared)


def values_shape(pattern: Pattern, batch: Shape) -> Shape:
    """The shape of values on ``pattern`` for operands whose batch axes broadcast to ``batch``."""
    if not pattern.batch:
        return (*batch, *pattern.entry_shape)
    batch = (1,) * (len(pattern.batch) - len(batch)) + tuple(batch)
    for own, size in zip(reversed(pattern.batch), reversed(batch), strict=False):
        if own is not None and size != 1 and size != own:
            raise ValueError(f"batch shapes {pattern.batch} and {batch} do not broadcast")
    return (*pattern.form.shared_shape(batch), *pattern.entry_shape)
