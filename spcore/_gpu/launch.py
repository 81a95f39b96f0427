"""Declaring, compiling and launching kernels."""

import functools
import re
import struct
from collections.abc import Iterable
from pathlib import Path
from typing import Any, ClassVar

import cupy
import numpy as np

THREADS = 128
"""Threads in a block, unless the launch says otherwise. ``operands.cuh`` has the same."""

OPTIONS = ("--std=c++17",)
_MAX_BLOCKS = 2**31 - 1
_MAX_GRID_Y = 65535


class Kernel:
    """A kernel template in a ``.cu`` file beside this one, and the variants that it may run in.

    Each variant is compiled on its first launch. The tests compile all that are declared.

    Parameters
    ----------
    file, name
        The source file, and the ``__global__`` function in it.
    variants
        The template arguments of each variant as C++ text, such as ``"float, 4"``.
    """

    declared: ClassVar[list["Kernel"]] = []

    def __init__(self, file: str, name: str, variants: Iterable[str] = ("",)) -> None:
        self.file = file
        self.expressions = {v: f"{name}<{v}>" if v else name for v in variants}
        self._compiled: dict[str, cupy.RawKernel] = {}
        Kernel.declared.append(self)

    def launch(
        self, variant: str, threads: int, *args: Any, layers: int = 1, block: int = THREADS
    ) -> None:
        """Run at least ``threads`` threads in each of ``layers`` layers, on the current stream.

        Threads find their place with ``thread_number()`` and ``layer_number()``, and both may be
        past the end. A CuPy array or None is passed as a pointer, an int as ``i64``, a NumPy
        scalar as itself, an `Index` as ``Index``, and a tuple of ints as a struct of ``i64``.
        """
        if threads == 0 or layers == 0:
            return
        blocks = ceil_div(threads, block)
        depth = ceil_div(layers, _MAX_GRID_Y)
        if blocks > _MAX_BLOCKS or depth > _MAX_GRID_Y:
            raise ValueError(
                f"{layers} batches of {threads} threads are more than a CUDA grid holds"
            )
        grid = (blocks, ceil_div(layers, depth), depth)
        self._function(variant)(grid, (block,), tuple(map(_argument, args)))

    def _function(self, variant: str) -> cupy.RawKernel:
        if variant not in self._compiled:
            expression = self.expressions[variant]
            module = cupy.RawModule(
                code=read_source(self.file), options=OPTIONS, name_expressions=[expression]
            )
            self._compiled[variant] = module.get_function(expression)
        return self._compiled[variant]


class Index:
    """An int32 or int64 vector, or None, as the argument of a kernel that takes either."""

    __slots__ = ("array",)

    def __init__(self, array: cupy.ndarray | None) -> None:
        if array is not None and array.dtype not in (np.int32, np.int64):
            raise TypeError(f"an index array must be int32 or int64, not {array.dtype}")
        self.array = None if array is None else cupy.ascontiguousarray(array)

    @staticmethod
    def fit_int(*arrays: cupy.ndarray | None) -> bool:
        """Whether the arrays are int32, and a position a block past their end is one too."""
        return all(a is None or (a.itemsize == 4 and a.size < 2**31 - 4096) for a in arrays)


@functools.cache
def read_source(file: str) -> str:
    """A file with its headers pasted in, once each, so that CuPy's cache sees them change."""
    included = set()

    def paste(name: str) -> str:
        if name in included:
            return ""
        included.add(name)
        text = Path(__file__).with_name(name).read_text(encoding="utf-8")
        return re.sub(r'^#include "(.+)"$', lambda match: paste(match[1]), text, flags=re.M)

    return paste(file)


def ceil_div(numerator: int, denominator: int) -> int:
    return -(-numerator // denominator)


def bits_for(count: int, most: int = 5) -> int:
    """The least ``bits``, up to ``most``, for which ``2**bits`` lanes cover ``count``."""
    return min(max(count - 1, 0).bit_length(), most)


def _argument(value: Any) -> Any:
    if isinstance(value, Index):
        array = value.array
        value = (0, 0) if array is None else (array.data.ptr, array.itemsize == 8)
    return _struct(value) if isinstance(value, tuple) else value


@functools.lru_cache(maxsize=4096)
def _struct(fields: tuple[int, ...]) -> np.ndarray:
    # CuPy passes a NumPy array of one element by value.
    return np.frombuffer(struct.pack(f"{len(fields)}q", *fields), f"V{8 * len(fields)}")
