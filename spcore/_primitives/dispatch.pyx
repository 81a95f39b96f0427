"""The call of a primitive, compiled because it is on the path of even the smallest product."""

from numpy import ndarray

from spcore._dense import is_tensor, torch_support


cdef class Dispatcher:
    cdef public object name, shape, dtype

    def __call__(self, *arguments, **options):
        """``(structure, *operands, out=None, **options)``. ``out`` is not for tensors."""
        structure, first, out = arguments[0], arguments[1], options.pop("out", None)
        if type(first) is not ndarray and is_tensor(first):
            return torch_support().apply(self, structure, arguments[1:], options)
        shape = self.shape(*arguments, **options)
        backend = structure.backend
        if out is None:
            out = backend.empty(shape, first.dtype if self.dtype is None else self.dtype)
        if 0 not in shape and structure.device != "meta":
            getattr(backend, self.name)(*(arguments + (out,)), **options)
        return out
