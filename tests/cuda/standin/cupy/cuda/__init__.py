"""Streams and allocators. Work runs at once, so a stream only knows whether it is captured."""

import contextlib
import ctypes
from types import SimpleNamespace

from . import runtime
from .device import Device

__all__ = ["Device", "runtime"]


class Stream:
    def __init__(self, null=False, non_blocking=False):
        self.ptr = 0 if null else id(self)
        self._capturing = False

    @classmethod
    def from_external(cls, obj):
        stream = cls()
        _, stream.ptr = obj.__cuda_stream__()
        return stream

    def __cuda_stream__(self):
        return 0, self.ptr

    def __enter__(self):
        _streams.append(self)
        return self

    def __exit__(self, *error):
        _streams.pop()

    def begin_capture(self):
        self._capturing = True

    def end_capture(self):
        self._capturing = False
        return SimpleNamespace(launch=lambda: None)  # The captured work has already run.

    def is_capturing(self):
        return self._capturing

    def synchronize(self):
        synchronise("Stream.synchronize")


_streams = [Stream(null=True)]


def get_current_stream(device_id=-1):
    return _streams[-1]


def synchronise(cause):
    """Called wherever CuPy would wait for the device."""
    if get_current_stream().is_capturing():
        raise runtime.CUDARuntimeError(f"cudaErrorStreamCaptureUnsupported: {cause} synchronises")


class UnownedMemory:
    def __init__(self, ptr, size, owner, device_id=-1):
        self.buffer = (ctypes.c_char * size).from_address(ptr)
        self.buffer.owner = owner


class MemoryPointer:
    def __init__(self, mem, offset):
        self.buffer = memoryview(mem.buffer)[offset:]


allocators = []


@contextlib.contextmanager
def using_allocator(allocator):
    """Only ``empty`` calls the allocator here."""
    allocators.append(allocator)
    try:
        yield
    finally:
        allocators.pop()
