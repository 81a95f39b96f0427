"""Values on their way to or from a dense array, or to another pattern."""

from __future__ import annotations

from spcore._dense import Array, Shape
from spcore._pattern import IndexMap, Pattern
from spcore._primitives.base import Primitive, batch_of, shared_axes, values_shape


@Primitive
def gather(pattern: Pattern, x: Array) -> Shape:
    """The values that the dense ``x`` has at the entries of a pattern with no duplicates."""
    if x.shape[-2:] != pattern.shape:
        raise ValueError(f"x has shape {tuple(x.shape)}, but the mask has {pattern.shape}")
    return values_shape(pattern, x.shape[:-2])


@Primitive
def scatter(pattern: Pattern, values: Array) -> Shape:
    """The dense array with ``values`` at the entries of a pattern with no duplicates."""
    return (*batch_of(pattern, values), *pattern.shape)


@Primitive
def take(index_map: IndexMap, values: Array) -> Shape:
    """``values`` sent through a map, which picks them or sums segments of them."""
    return (*shared_axes(index_map.source, values), *index_map.target)
