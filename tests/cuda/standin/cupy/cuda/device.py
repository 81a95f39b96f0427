"""The one device that the stand-in has."""

from dataclasses import dataclass


@dataclass(init=False, unsafe_hash=True)
class Device:
    id: int
    compute_capability = "90"

    def __init__(self, device=None):
        self.id = int(device or 0)

    def __int__(self):
        return self.id

    def synchronize(self):
        from . import synchronise

        synchronise("Device.synchronize")

    def __enter__(self):
        if self.id != 0:
            raise RuntimeError("cudaErrorInvalidDevice: invalid device ordinal")
        return self

    def __exit__(self, *error):
        pass
