"""RawModule and RawKernel: CUDA source, compiled for the host and run by the emulator.

A launch is checked against the kernel's signature and the limits of a grid, then runs in both
thread orders, which must write the same bits. Kernels use AddressSanitizer if the process does.
"""

import ctypes
import functools
import hashlib
import itertools
import os
import subprocess
from pathlib import Path

import numpy as np

from ._ndarray import ndarray

EMULATOR = Path(__file__).parents[2] / "emulator"
CACHE = Path(os.environ.get("SPCORE_CUDA_CACHE", EMULATOR.parents[2] / "build" / "cuda"))
SANITIZED = hasattr(ctypes.CDLL(None), "__asan_init")
KERNEL_FLAGS = (
    "-O0",
    "-fsanitize=alignment" + ",address" * SANITIZED,
    "-fno-sanitize-address-use-after-scope",
    "--param=asan-stack=0",
    "-nostdlib",
    "-lgcc",
)


class LaunchError(RuntimeError):
    """A launch that a GPU would refuse, or whose result on a GPU is not defined."""


class Parameter(ctypes.Structure):
    _fields_ = (("passing", ctypes.c_char), ("kind", ctypes.c_char), ("bytes", ctypes.c_short))


@functools.cache
def _emulator_text():
    return "".join(path.read_text() for path in sorted(EMULATOR.iterdir()))


def _build(source, flags, mode=ctypes.RTLD_LOCAL):
    digest = hashlib.sha256(f"{source}{flags}{_emulator_text()}".encode()).hexdigest()
    library = CACHE / f"{digest[:24]}.so"
    if not library.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        partial = library.with_suffix(f".{os.getpid()}")
        command = ["g++", "-std=c++17", "-shared", "-fPIC", "-pipe", "-fno-exceptions"]
        command += ["-fno-strict-aliasing", f"-I{EMULATOR}", "-xc++", "-", "-o", partial, *flags]
        environment = {**os.environ, "LD_PRELOAD": ""}
        subprocess.run(command, input=source, text=True, check=True, env=environment)
        partial.replace(library)
    # PyDLL keeps the GIL, which guards the scheduler's globals.
    return ctypes.PyDLL(str(library), mode)


@functools.cache
def _scheduler():
    flags = ("-O2", "-fcf-protection=none")
    launch = _build('#include "scheduler.cpp"', flags, ctypes.RTLD_GLOBAL).emu_launch
    launch.restype = ctypes.c_char_p
    return launch


def _dimensions(name, sizes, limits):
    if not isinstance(sizes, tuple):
        raise TypeError(f"{name} must be a tuple")
    # CuPy would turn a 0 into a 1 and run a block that nobody asked for.
    if not all(1 <= size <= limit for size, limit in zip(sizes, limits, strict=False)):
        raise LaunchError(f"{name} {sizes} is not within 1 and {limits}")
    return (*sizes, 1, 1)[:3]


def _argument(value, parameter, label):
    """The bytes that the kernel receives for a value, if it fits the parameter."""
    kind = parameter.kind.decode()
    if parameter.passing == b"v":
        if not isinstance(value, np.generic | np.ndarray | int | float | complex):
            raise TypeError(f"{label} is passed by value, but got {type(value).__name__}")
        data = np.array(value).reshape(1)
        dtype, kinds = data.dtype, kind
    elif value is None:
        return np.zeros(1, np.uintp)
    elif isinstance(value, ndarray):
        data = np.array([value.data.ptr], np.uintp)
        dtype, kinds = value.dtype, "iub" if kind in "iu" else kind
    else:
        raise TypeError(f"{label} is a pointer, but got {type(value).__name__}")
    if kind != "*" and (
        dtype.itemsize != parameter.bytes or (kind != "V" and dtype.kind not in kinds)
    ):
        raise TypeError(f"{label} has type {kind}{parameter.bytes}, but got {dtype}")
    return data


class RawKernel:
    def __init__(self, code, name, options=()):
        self.name = name
        # Threads that meet at an atomic may rightly leave different bits in different orders.
        self._repeats = not any(f"atomic{op}(" in code for op in ("Add", "Exch"))
        self._orders = itertools.cycle((False, True))
        _scheduler()
        # AddressSanitizer guards shared memory only where it has internal linkage.
        source = f'#include "device.h"\n#include "entry.h"\nnamespace {{\n{code}\n}}\n'
        defines = tuple(option for option in options if option.startswith("-D"))
        self._library = _build(f"{source}EMU_EXPORT({name})", KERNEL_FLAGS + defines)
        self._library.emu_parameters.restype = ctypes.POINTER(Parameter)
        described = self._library.emu_parameters()
        self._parameters = list(itertools.takewhile(lambda p: p.passing != b"\0", described))

    def __call__(self, grid, block, args):
        grid = _dimensions("grid", grid, (2**31 - 1, 65535, 65535))
        block = _dimensions("block", block, (1024, 1024, 64))
        if np.prod(block) > 1024:
            raise LaunchError(f"block {block} has more than 1024 threads")
        if len(args) != len(self._parameters):
            raise TypeError(f"{self.name} takes {len(self._parameters)} arguments, not {len(args)}")
        pairs = list(zip(args, self._parameters, strict=True))
        data = [_argument(*pair, f"argument {i} of {self.name}") for i, pair in enumerate(pairs)]
        addresses = (ctypes.c_void_p * len(data))(*(item.ctypes.data for item in data))
        sizes = (ctypes.c_uint * 6)(*grid, *block)

        def run(reversed_order):
            if error := _scheduler()(self._library.emu_kernel, addresses, sizes, reversed_order):
                raise LaunchError(f"{self.name}: {error.decode()}")

        if not self._repeats:
            return run(next(self._orders))
        written = [a._host for a, p in pairs if p.passing == b"w" and a is not None]
        before = [array.copy() for array in written]
        run(True)
        results = [array.tobytes() for array in written]
        for array, saved in zip(written, before, strict=True):
            array[...] = saved
        run(False)
        if results != [array.tobytes() for array in written]:
            raise LaunchError(f"{self.name}: the result depends on the order of threads")


class RawModule:
    def __init__(self, *, code, options=(), name_expressions=None):
        if not isinstance(options, tuple):
            raise TypeError("options must be a tuple")
        self._code, self._options, self._names = code, options, name_expressions or ()

    def get_function(self, name):
        if name not in self._names:
            raise LaunchError(f"{name} is not among the module's name_expressions")
        return RawKernel(self._code, name, self._options)
