"""CuPy's sparse matrices, as far as ``asarray`` looks at them: made from SciPy's, and no more."""

import cupy


class spmatrix:
    def __init__(self, source):
        source = source.asformat(self.format)
        self.shape = source.shape
        for name in ("data", *self._indices):
            setattr(self, name, cupy.asarray(getattr(source, name)))


class coo_matrix(spmatrix):
    format, _indices = "coo", ("row", "col")


class csr_matrix(spmatrix):
    format, _indices = "csr", ("indptr", "indices")


class csc_matrix(spmatrix):
    format, _indices = "csc", ("indptr", "indices")


def issparse(x):
    return isinstance(x, spmatrix)
