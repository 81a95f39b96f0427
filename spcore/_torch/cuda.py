"""CUDA tensors as CuPy arrays, on torch's device and stream and in torch's memory."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

import cupy
import numpy as np
import torch
from torch import Tensor

from spcore import _gpu
from spcore._dense import Array
from spcore._kernels.dlpack import check_storage


def as_cupy(x: Tensor, dtype: np.dtype) -> Array:
    """A view that keeps ``x`` alive. Unlike ``cupy.from_dlpack``, it waits for no stream."""
    if x.numel() == 0:
        with cupy.cuda.Device(x.device.index):
            return cupy.empty(tuple(x.shape), dtype)
    strides = tuple(stride * dtype.itemsize for stride in x.stride())
    last = sum((size - 1) * stride for size, stride in zip(x.shape, strides, strict=True))
    check_storage(x, last // dtype.itemsize + 1, dtype.itemsize)
    memory = cupy.cuda.UnownedMemory(x.data_ptr(), last + dtype.itemsize, x, x.device.index)
    return cupy.ndarray(tuple(x.shape), dtype, cupy.cuda.MemoryPointer(memory, 0), strides)


def torch_context(device: torch.device) -> AbstractContextManager[None]:
    """A context in which CuPy works as torch would on ``device``."""

    def allocate(size: int) -> tuple[int, Tensor]:
        block = torch.empty(size, dtype=torch.uint8, device=device)
        return block.data_ptr(), block

    stream = torch.cuda.current_stream(device).cuda_stream
    return _gpu.foreign_context(device.index, stream, allocate)


@contextmanager
def between_streams(device: torch.device) -> Iterator[None]:
    """Work on torch's current stream, in order with the default stream, which CuPy is on."""
    current, default = torch.cuda.current_stream(device), torch.cuda.default_stream(device)
    with torch_context(device):
        # A graph cannot wait for the default stream, and only torch's operands are in it.
        ordered = not torch.cuda.is_current_stream_capturing()
        if ordered:
            current.wait_stream(default)
        yield
        if ordered:
            default.wait_stream(current)
