"""The CUDA backend: kernels in ``.cu`` files, and the Python that plans their launches.

This module imports without CuPy, so that it can say what is missing. The others need it.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from types import ModuleType, SimpleNamespace
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from spcore._backends import Backend


def backend_for(device: str) -> Backend:
    """The backend of ``"cuda:N"``."""
    number, count = int(device.removeprefix("cuda:")), _cupy().cuda.runtime.getDeviceCount()
    if number >= count:
        raise ValueError(f"device is {device!r}, but the last GPU is 'cuda:{count - 1}'")
    from spcore._gpu.backend import CudaBackend

    return CudaBackend(number)


def current_device() -> str:
    """The full name of the GPU that CuPy and torch work on now."""
    return f"cuda:{_cupy().cuda.runtime.getDevice()}"


@contextlib.contextmanager
def foreign_context(
    device: int, stream: int, allocate: Callable[[int], tuple[int, Any]]
) -> Iterator[None]:
    """Work on another library's device and stream, in memory from its allocator.

    Parameters
    ----------
    device, stream
        The number of the device, and the address of a ``cudaStream_t`` on it.
    allocate
        Given a number of bytes, returns their address and an object that keeps them alive.
    """
    import cupy

    def allocator(size: int) -> cupy.cuda.MemoryPointer:
        address, owner = allocate(size)
        return cupy.cuda.MemoryPointer(cupy.cuda.UnownedMemory(address, size, owner, device), 0)

    external = cupy.cuda.Stream.from_external(SimpleNamespace(__cuda_stream__=lambda: (0, stream)))
    with cupy.cuda.Device(device), external, cupy.cuda.using_allocator(allocator):
        yield


def _cupy() -> ModuleType:
    try:
        import cupy
    except ImportError as error:
        raise ImportError(
            "spcore needs CuPy to work on a GPU: pip install cupy-cuda13x, "
            "or cupy-cuda12x for CUDA 12"
        ) from error
    try:
        cupy.cuda.runtime.getDeviceCount()
    except cupy.cuda.runtime.CUDARuntimeError as error:
        raise RuntimeError(
            f"CuPy finds no GPU ({error}). spcore needs an NVIDIA GPU of compute capability 8.0 "
            "or later; install the NVIDIA driver for CuPy's version of CUDA"
        ) from error
    return cupy
