"""How each library takes SciPy's and NumPy's arrays, and gives its own back."""

from typing import Any

import ml_dtypes
import numpy as np
import scipy.sparse

from benchmarks import mkl
from benchmarks.cases import Edges, graphblas, sp, torch


class SciPy:
    """SciPy, and what other libraries have in common with it."""

    def __init__(self, dtype: str, layout: str) -> None:
        self.dtype = np.dtype(getattr(ml_dtypes, dtype, dtype))
        self.wants_bsc = layout.startswith("bsc")

    def dense(self, array: np.ndarray) -> Any:
        """A copy in the type under test, in the same order, aligned alike for every library."""
        if not array.flags.c_contiguous and array.flags.f_contiguous:
            return self.dense(array.T).T
        copy = mkl.aligned_empty(
            array.shape, self.dtype if array.dtype.kind in "fc" else array.dtype
        )
        copy[...] = array
        return copy

    def sparse(self, matrix: Any) -> Any:
        if self.dtype.itemsize == 2:
            raise TypeError(f"no sparse {self.dtype}")
        copy = matrix.copy()
        # Every library may know from the start that its indices are sorted.
        copy.has_canonical_format = matrix.has_canonical_format
        return copy

    def cast(self, operand: Any) -> Any:
        """A dense array of floats in this type, and anything else as it is."""
        if isinstance(operand, np.ndarray) and operand.dtype.kind not in "biu":
            return operand.astype(self.dtype, copy=False)
        return operand

    def export(self, result: Any) -> Any:
        return result


class Blas(SciPy):
    """NumPy's BLAS on the matrix made dense."""

    def sparse(self, matrix: Any) -> Any:
        if matrix.nnz < 0.01 * matrix.shape[0] * matrix.shape[1] or self.dtype.itemsize == 2:
            raise NotImplementedError
        return self.dense(matrix.toarray())


class Mkl(SciPy):
    def sparse(self, matrix: Any) -> Any:
        return mkl.Matrix.from_scipy(super().sparse(matrix))

    def export(self, result: Any) -> Any:
        return result.to_scipy() if isinstance(result, mkl.Matrix) else result


class GraphBlas(SciPy):
    def sparse(self, matrix: Any) -> Any:
        return graphblas.io.from_scipy_sparse(super().sparse(matrix)).wait()

    def export(self, result: Any) -> Any:
        return graphblas.io.to_scipy_sparse(result)


class Torch(SciPy):
    def dense(self, array: np.ndarray) -> Any:
        dtype = getattr(torch, self.dtype.name) if array.dtype.kind in "fc" else None
        return torch.from_numpy(array).to(dtype=dtype, copy=True)

    def sparse(self, matrix: Any) -> Any:
        values = self.dense(matrix.data)
        if matrix.format == "coo":
            indices, merged = self.dense(np.stack(matrix.coords)), matrix.has_canonical_format
            return torch.sparse_coo_tensor(indices, values, matrix.shape, is_coalesced=merged)
        # The indices stay int32, which torch hands to MKL with no conversion.
        indices = self.dense(matrix.indptr), self.dense(matrix.indices)
        layout = getattr(torch, f"sparse_{matrix.format}")
        tensor = torch.sparse_compressed_tensor(*indices, values, matrix.shape, layout=layout)
        if self.wants_bsc and matrix.format == "bsr":
            return tensor.to_sparse_bsc(matrix.blocksize)
        return tensor

    def cast(self, operand: Any) -> Any:
        if getattr(operand, "layout", None) is torch.strided and operand.is_floating_point():
            return operand.to(getattr(torch, self.dtype.name))
        return operand

    def export(self, result: Any) -> Any:
        if isinstance(result, Edges):
            row, col, values = map(self.export, result[:3])
            return scipy.sparse.coo_array((values, (row, col)), result.shape)
        if not isinstance(result, torch.Tensor):
            return result
        result = result.detach().resolve_conj()
        if result.layout == torch.strided:
            return (result.float() if result.element_size() == 2 else result).numpy()
        if result.ndim == 1:
            return self.export(result.to_dense())
        if result.ndim == 3:
            return scipy.sparse.vstack([self.export(matrix) for matrix in result])
        return _torch_to_scipy(result, self.export)


def _torch_to_scipy(tensor: Any, export: Any) -> Any:
    if tensor.layout == torch.sparse_coo:
        arrays = export(tensor._values()), tuple(tensor._indices().numpy())
        return scipy.sparse.coo_array(arrays, tensor.shape)
    if tensor.layout in (torch.sparse_csc, torch.sparse_bsc):
        return _torch_to_scipy(tensor.t(), export).T
    kind = scipy.sparse.csr_array if tensor.layout == torch.sparse_csr else scipy.sparse.bsr_array
    arrays = tensor.values(), tensor.col_indices(), tensor.crow_indices()
    return kind(tuple(map(export, arrays)), tensor.shape)


class Spcore(SciPy):
    def sparse(self, matrix: Any) -> Any:
        array = sp.asarray(matrix, "bsc" if self.wants_bsc and matrix.format == "bsr" else None)
        return array.with_values(self.dense(array.values))

    def export(self, result: Any) -> Any:
        if not isinstance(result, sp.SparseArray):
            return super().export(result)
        if result.ndim > 2:
            return scipy.sparse.vstack([self.export(matrix) for matrix in result])
        values = self.export(result.values)
        return result.with_values(values.astype(np.result_type(values, np.float32))).to_scipy()


class SpcoreTorch(Spcore, Torch):
    pass


# Peers that are often the quickest come early, so that slow ones can be dropped after one call.
LIBRARIES = {
    "spcore": Spcore,
    "spcore_torch": SpcoreTorch,
    "mkl": Mkl,
    "graphblas": GraphBlas,
    "scipy": SciPy,
    "torch": Torch,
    "blas": Blas,
    "gradutils": Torch,
    "gather": Torch,
}
