"""The call of a primitive, compiled because it is on the path of even the smallest product."""

cimport numpy as cnp

from spcore._kernels.memory cimport snapshot
from spcore._kernels.task_runner cimport prefer_own_threads

from spcore._dense import is_tensor, torch_support

cnp.import_array()


cdef class Dispatcher:
    cdef public object name, shape, dtype

    def __call__(self, *arguments, **options):
        """``(structure, *operands, out=None, **options)``. ``out`` is not for tensors."""
        structure, first, out = arguments[0], arguments[1], options.pop("out", None)
        if type(first) is not cnp.ndarray and is_tensor(first):
            return torch_support().apply(self, structure, arguments[1:], options)
        prefer_own_threads()
        arguments = tuple([snapshot(x) if cnp.PyArray_Check(x) else x for x in arguments])
        shape = self.shape(*arguments, **options)
        backend = structure.backend
        if out is None:
            out = target = backend.empty(shape, first.dtype if self.dtype is None else self.dtype)
        else:
            target = snapshot(out) if cnp.PyArray_Check(out) else out
            if target.shape != shape:
                raise ValueError(f"out has shape {target.shape}, but the result has {shape}")
        if 0 not in shape and structure.device != "meta":
            getattr(backend, self.name)(*(arguments + (target,)), **options)
        return out
