"""Sparse times sparse, on known patterns."""

from __future__ import annotations

from spcore._dense import Array, Shape, broadcast_shapes
from spcore._pattern.product import Product
from spcore._primitives.base import Primitive, shared_axes


@Primitive
def spgemm(product: Product, left: Array, right: Array) -> Shape:
    """The values on ``product.out`` of the product of the values ``left`` and ``right``."""
    shared = broadcast_shapes(
        shared_axes(product.left.entry_shape, left), shared_axes(product.right.entry_shape, right)
    )
    return (*shared, *product.out.entry_shape)
