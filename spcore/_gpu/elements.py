"""What each dtype is to a kernel. ``numbers.cuh`` defines the C++ types."""

from typing import NamedTuple

import ml_dtypes
import numpy as np

VECTOR_BYTES = 16


class Element(NamedTuple):
    name: str
    """The C++ type. Signed integers use the unsigned one, which wraps to the same bits."""
    sum_dtype: np.dtype
    """The dtype of ``Sum<T>``, in which it adds up."""
    vector: int = 1
    """How many a lane loads at once from an aligned row."""

    @property
    def tuned(self) -> bool:
        """Whether the type has variants built for speed, beside the general ones."""
        return self.sum_dtype.kind != "u"

    @property
    def tensor_core_tiles(self) -> tuple[int, ...]:
        """The sizes of the tiles that tensor cores take of this type."""
        return (16, 32, 64, 128) if self.name in ("Half", "BFloat16") else ()

    def tensor_core_tile(self, blocksize: tuple[int, int], extent: int) -> int:
        """The tile that covers ``extent`` of a block most cheaply, or 0 for no tensor cores."""
        if min(blocksize) < 16:
            return 0
        # Each tile pays for its own size, and for about 16 more in loads that others repeat.
        tiles = self.tensor_core_tiles
        return min(tiles, key=lambda tile: -(-extent // tile) * (tile + 16), default=0)

    def scalar(self, value: complex) -> np.generic:
        """``value`` as an argument of type ``Sum<T>``."""
        if self.name == "bool":
            value = bool(value)
        elif self.sum_dtype.kind == "u":
            value = int(value.real) % 256**self.sum_dtype.itemsize
        return self.sum_dtype.type(value)


FLOATS = {
    np.dtype(np.float16): Element("Half", np.dtype(np.float32), 8),
    np.dtype(ml_dtypes.bfloat16): Element("BFloat16", np.dtype(np.float32), 8),
    np.dtype(np.float32): Element("float", np.dtype(np.float32), 4),
    np.dtype(np.float64): Element("double", np.dtype(np.float64), 2),
}
ELEMENTS = {
    **FLOATS,
    np.dtype(np.complex64): Element("Complex<float>", np.dtype(np.complex64), 2),
    np.dtype(np.complex128): Element("Complex<double>", np.dtype(np.complex128)),
    np.dtype(bool): Element("bool", np.dtype(np.uint32)),
    **{
        np.dtype(f"{kind}{size}"): Element(f"u{8 * size}", np.dtype(f"u{max(size, 4)}"))
        for kind in "iu"
        for size in (1, 2, 4, 8)
    },
}
BITS = {size: f"Bits<{size}>" for size in (1, 2, 4, 8, 16)}
"""By item size, the type for kernels that only move elements."""
