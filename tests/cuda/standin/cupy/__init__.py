"""A stand-in for CuPy that needs no GPU.

It has only the names and parameters of ``api.txt``, which is recorded from CuPy itself. Like CuPy
it keeps host and device arrays apart, and refuses to synchronise while a stream is captured.
"""

import numpy as np

from . import cuda
from ._ndarray import API, forward, ndarray, to_device, to_host
from ._raw import RawKernel, RawModule

__version__ = "14.2.0+standin"
__all__ = ["RawKernel", "RawModule", "asnumpy", "cuda", "ndarray", "ufunc"]
__all__ += [*API["numpy"], *API["ufunc"], *API["function"]]


class ufunc:
    def __init__(self, name):
        self.__name__ = name
        self._host = getattr(np, name)

    def __call__(self, *args, out=None, dtype=None, casting="same_kind"):
        keywords = {} if out is None else {"out": to_host(out)}
        with np.errstate(all="ignore"):
            return to_device(self._host(*to_host(args), dtype=dtype, casting=casting, **keywords))

    def __getattr__(self, method):
        supported = {
            "at": ("add", "subtract", "maximum", "minimum"),
            "reduce": ("add", "multiply"),
            "accumulate": ("add", "multiply"),
            "reduceat": ("add",),
        }
        if self.__name__ not in supported.get(method, ()):
            raise AttributeError(f"`cupy_{self.__name__}.{method}` is not supported yet")
        return forward(method, getattr(self._host, method), "*args, **kwargs")


def _array(obj, dtype=None, copy=True, order="K", subok=False, ndmin=0, *, blocking=False):
    if not isinstance(obj, ndarray):
        cuda.synchronise("a copy from the host")
        host = np.array(to_host(obj, uploads=True), dtype, order=order or "K", ndmin=ndmin)
        return to_device(host)
    host = np.array(obj._host, dtype, copy=copy, order=order or "K", ndmin=ndmin)
    return obj if host is obj._host else to_device(host)


def _asarray(a, dtype=None, order=None, *, copy=None, blocking=False):
    return _array(a, dtype, copy, order)


def _empty(shape, dtype=float, order="C"):
    return ndarray(shape, dtype, order=order)


def _on_host(function):
    """For functions that look at no data and give no array."""
    return lambda *args, **kwargs: function(*to_host(args, uploads=True), **kwargs)


def asnumpy(a, stream=None, order="C"):
    return a.get(order=order) if isinstance(a, ndarray) else np.asarray(a, order=order)


def _define_names():
    names = {name: getattr(np, name) for name in API["numpy"]}
    names |= {name: ufunc(name) for name in API["ufunc"]}
    for name, parameters in API["function"].items():
        names[name] = forward(name, getattr(np, name, None), parameters)
    for name in ("can_cast", "result_type", "shape", "ndim", "size", "iscomplexobj", "isscalar"):
        names[name] = _on_host(getattr(np, name))
    return names | {"array": _array, "asarray": _asarray, "asanyarray": _asarray, "empty": _empty}


globals().update(_define_names())
