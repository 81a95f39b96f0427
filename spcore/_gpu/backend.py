"""The functions of this package, tied to one device."""

import functools
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import cupy

from spcore._gpu import (
    attention,
    merge,
    moves,
    reductions,
    regular,
    sddmm,
    selection,
    solves,
    spgemm,
    spmm,
    structure,
)
from spcore._solvers import cg, lu


def _on_device(function: Callable[..., Any], *, indices: bool = False) -> Callable[..., Any]:
    """A method that calls ``function`` on the backend's device, and its caller's stream."""

    @functools.wraps(function)
    def method(backend: "CudaBackend", *args: Any, **options: Any) -> Any:
        with backend.current() if indices else cupy.cuda.Device(backend.number):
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

    def current(self) -> AbstractContextManager[Any]:
        torch = sys.modules.get("torch")
        # Indices may come from, and go to, a stream of torch's that CuPy's default ignores.
        if (
            torch is not None
            and torch.cuda.is_initialized()
            and torch.cuda.current_stream(self.number).cuda_stream != 0
            and cupy.cuda.get_current_stream(self.number).ptr == 0
        ):
            from spcore._torch.cuda import between_streams

            return between_streams(torch.device("cuda", self.number))
        # A Device remembers the one before it, so threads must not share it.
        return cupy.cuda.Device(self.number)

    empty = _on_device(cupy.empty)

    adopt = _on_device(structure.adopt, indices=True)
    compress = _on_device(structure.compress, indices=True)
    distinct = _on_device(structure.distinct, indices=True)
    expand = _on_device(structure.expand, indices=True)
    flag_largest = _on_device(selection.flag_largest, indices=True)
    sift = _on_device(selection.sift, indices=True)
    find = _on_device(selection.find, indices=True)
    tile = _on_device(regular.tile, indices=True)
    untile = _on_device(regular.untile, indices=True)
    bands = _on_device(regular.bands, indices=True)
    merge_segments = _on_device(merge.merge_segments, indices=True)
    is_canonical = _on_device(structure.is_canonical)
    search = _on_device(structure.search, indices=True)
    sort_segments = _on_device(structure.sort_segments, indices=True)

    attend = _on_device(attention.attend)
    attend_backward = _on_device(attention.attend_backward)
    extreme_places = _on_device(reductions.extreme_places)
    extreme_products = _on_device(reductions.extreme_products)
    reduce = _on_device(reductions.reduce)
    softmax = _on_device(reductions.softmax)
    spread = _on_device(moves.gather)  # which reads an axis of size 1 with stride 0
    gather = _on_device(moves.gather)
    scatter = _on_device(moves.scatter)
    sddmm = _on_device(sddmm.sddmm)
    spmv = _on_device(spmm.spmv)
    spmm = _on_device(spmm.spmm)
    take = _on_device(moves.take)

    multiply_patterns = _on_device(spgemm.multiply_patterns, indices=True)
    spgemm = _on_device(spgemm.spgemm)
    substitute = _on_device(solves.substitute)
    lu_solve = _on_device(lu.lu_solve)
    conjugate_gradients = _on_device(cg.conjugate_gradients)
    cg_descend = _on_device(solves.cg_descend)
    cg_dots = _on_device(solves.cg_dots)
    cg_turn = _on_device(solves.cg_turn)
