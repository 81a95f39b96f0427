"""The functions of this package, tied to one device."""

import functools
from collections.abc import Callable
from typing import Any

import cupy

from spcore._gpu import merge, moves, reductions, sddmm, selection, spmm, structure


def _on_device(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def method(backend: "CudaBackend", *args: Any, **options: Any) -> Any:
        with backend.current():
            return function(*args, **options)

    return method


class CudaBackend:
    """The ``Backend`` of one GPU. It works on the stream that is current on that GPU."""

    xp = cupy

    def __init__(self, number: int) -> None:
        self.number = number
        capability = int(cupy.cuda.Device(number).compute_capability)
        if capability < 80:
            raise RuntimeError(
                f"cuda:{number} has compute capability {capability / 10}, but spcore needs 8.0"
            )

    def current(self) -> cupy.cuda.Device:
        # A Device remembers the one before it, so threads must not share it.
        return cupy.cuda.Device(self.number)

    empty = _on_device(cupy.empty)

    adopt = _on_device(structure.adopt)
    compress = _on_device(structure.compress)
    expand = _on_device(structure.expand)
    flag_largest = _on_device(selection.flag_largest)
    sift = _on_device(selection.sift)
    merge_segments = _on_device(merge.merge_segments)
    search = _on_device(structure.search)
    sort_segments = _on_device(structure.sort_segments)

    extreme_places = _on_device(reductions.extreme_places)
    extreme_products = _on_device(reductions.extreme_products)
    reduce = _on_device(reductions.reduce)
    softmax = _on_device(reductions.softmax)
    spread = _on_device(moves.gather)  # which reads an axis of size 1 with stride 0
    gather = _on_device(moves.gather)
    scatter = _on_device(moves.scatter)
    sddmm = _on_device(sddmm.sddmm)
    spmm = _on_device(spmm.spmm)
    take = _on_device(moves.take)
