"""A device array: NumPy does the arithmetic, behind the restrictions that CuPy has."""

import functools
import inspect
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from . import cuda

API = {"numpy": {}, "ufunc": {}, "function": {}, "method": {}}
for _line in Path(__file__).with_name("api.txt").read_text().splitlines():
    _kind, _name, *_parameters = _line.split(" ", 2)
    API[_kind][_name] = "".join(_parameters)

# Calls that copy to the host, as the size of their result depends on the data or they check it.
SYNCHRONISING = {
    *("argwhere", "bincount", "compress", "extract", "flatnonzero", "nonzero", "isin", "unique"),
    *("argsort", "lexsort", "sort", "item", "tobytes", "tolist", "unique_values", "unique_inverse"),
}


def to_device(result):
    """Wrap what NumPy returned. CuPy gives 0-d arrays where NumPy gives scalars."""
    if isinstance(result, np.ndarray | np.generic):
        array = object.__new__(ndarray)
        array._host = np.asarray(result)
        if array.dtype.kind in "OSUMm":
            raise ValueError(f"Unsupported dtype {array.dtype}")
        return array
    if isinstance(result, tuple) and hasattr(result, "_make"):
        return result._make(map(to_device, result))
    if isinstance(result, tuple | list):
        return type(result)(map(to_device, result))
    return result


def to_host(argument, uploads=False):
    """Unwrap an argument for NumPy. Only a few calls take an array that is on the host."""
    if isinstance(argument, ndarray):
        return argument._host
    if isinstance(argument, np.ndarray) and argument.ndim:
        if not uploads:
            raise TypeError("Unsupported type <class 'numpy.ndarray'>")
        cuda.synchronise("a copy from the host")
    if isinstance(argument, tuple | list):
        items = [to_host(item, uploads) for item in argument]
        return items if isinstance(argument, list) else tuple(items)
    return argument


@functools.cache
def _first_parameter(parameters, positional, keywords):
    """Raise unless a call of this form fits the parameters."""
    signature = inspect.signature(eval(f"lambda {parameters}: 0"))
    signature.bind(*range(positional), **dict.fromkeys(keywords))
    return next(iter(signature.parameters), None)


def forward(name, function, parameters):
    """``function`` of NumPy, taking only device arrays and the parameters that CuPy's has."""

    def call(*args, **kwargs):
        first = _first_parameter(parameters, len(args), tuple(kwargs))
        if first in ("a", "x", "keys", "condition") and args and isinstance(args[0], list | tuple):
            raise TypeError(f"{name} needs a cupy.ndarray, not a {type(args[0]).__name__}")
        if name in ("sort", "argsort"):
            if kwargs.get("kind") not in (None, "stable"):
                raise ValueError("kind can only be None or 'stable'")
            kwargs["kind"] = "stable"
        if name in SYNCHRONISING or (name == "repeat" and isinstance(args[-1], ndarray)):
            cuda.synchronise(name)
        hosts = to_host(args)
        result = function(*hosts, **{key: to_host(value) for key, value in kwargs.items()})
        if args and result is hosts[0]:
            return args[0]
        return result if name in ("item", "tolist") else to_device(result)

    call.__name__ = name
    return call


def _index(key):
    key = to_host(key, uploads=True)
    masks = [k for k in (key if isinstance(key, tuple) else [key]) if getattr(k, "dtype", 0) == "?"]
    if masks:
        cuda.synchronise("indexing with a mask")
    return key


class ndarray:
    __hash__ = None
    __array_priority__ = 100

    def __init__(self, shape, dtype=float, memptr=None, strides=None, order="C"):
        if memptr is not None:
            self._host = np.ndarray(shape, dtype, memptr.buffer, strides=strides, order=order)
            return
        self._host = np.empty(shape, dtype, order)
        if cuda.allocators:
            self.__init__(shape, dtype, cuda.allocators[-1](self.nbytes), order=order)
        # NaN, or -1, for whoever reads what nothing has written.
        self._host.reshape(-1, order="A").view(np.uint8)[:] = 0xFF

    shape = property(lambda self: self._host.shape)
    strides = property(lambda self: self._host.strides)
    dtype = property(lambda self: self._host.dtype)
    ndim = property(lambda self: self._host.ndim)
    size = property(lambda self: self._host.size)
    itemsize = property(lambda self: self._host.itemsize)
    nbytes = property(lambda self: self._host.nbytes)
    T = property(lambda self: to_device(self._host.T))
    mT = property(lambda self: to_device(self._host.mT))
    real = property(lambda self: to_device(self._host.real))
    imag = property(lambda self: to_device(self._host.imag))
    device = property(lambda self: cuda.Device(0))
    data = property(lambda self: SimpleNamespace(ptr=self._host.ctypes.data))

    @property
    def flags(self):
        return _Flags(self._host.flags)

    def get(self, stream=None, order="C"):
        cuda.synchronise("a copy to the host")
        return self._host.copy(order)

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")

    def __array_ufunc__(self, ufunc, method, *inputs, **kwargs):
        import cupy

        return getattr(getattr(cupy, ufunc.__name__), method)(*inputs, **kwargs)

    def __array_function__(self, function, types, args, kwargs):
        import cupy

        if not hasattr(cupy, function.__name__) or getattr(cupy, function.__name__) is function:
            return NotImplemented
        return getattr(cupy, function.__name__)(*args, **kwargs)

    def __getitem__(self, key):
        return to_device(self._host[_index(key)])

    def __setitem__(self, key, value):
        self._host[_index(key)] = to_host(value)

    def __len__(self):
        return len(self._host)

    def __iter__(self):
        return map(to_device, self._host)

    def __reduce__(self):
        return to_device, (self.get(),)

    def __repr__(self):
        return repr(self._host)

    def __format__(self, spec):
        return format(self.get(), spec)


class _Flags:
    """CuPy's arrays have no ``writeable`` and no ``aligned``."""

    __slots__ = ("c_contiguous", "f_contiguous", "owndata")

    def __init__(self, flags):
        for name in self.__slots__:
            setattr(self, name, getattr(flags, name))


def _operator(name):
    def call(self, *others):
        for other in others:
            if not isinstance(other, ndarray | np.ndarray | np.generic | int | float | complex):
                return NotImplemented
        with np.errstate(all="ignore"):
            result = getattr(self._host, name)(*to_host(others))
        return self if result is self._host else to_device(result)

    return call


_ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul")
_BITWISE = ("and", "or", "xor", "lshift", "rshift")
for _name in (
    *(prefix + name for name in _ARITHMETIC + _BITWISE for prefix in ("", "r", "i")),
    *("lt", "le", "eq", "ne", "gt", "ge", "neg", "pos", "abs", "invert", "divmod"),
):
    setattr(ndarray, f"__{_name}__", _operator(f"__{_name}__"))
for _type in (bool, int, float, complex):
    setattr(ndarray, f"__{_type.__name__}__", lambda self, to=_type: to(self.get()))
for _name, _parameters in API["method"].items():
    setattr(ndarray, _name, forward(_name, getattr(np.ndarray, _name), _parameters))
