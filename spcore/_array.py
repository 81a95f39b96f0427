"""The sparse array: a pattern and its values. The work is done in ``_ops``."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NoReturn

from spcore import _dense
from spcore._dense import Array, DType, Shape
from spcore._operation import order_blind_operation
from spcore._pattern import Pattern
from spcore._primitives.base import batch_of
from spcore._spellings import INSTEAD, with_hints


def _operator(name: str, *, reflected: bool = False) -> Callable[[SparseArray, Any], Any]:
    """The method for the operator that is NumPy's ufunc ``name``."""
    if reflected:
        return lambda self, other: arithmetic.binary(name, other, self)
    return lambda self, other: arithmetic.binary(name, self, other)


@with_hints
class SparseArray:
    """A sparse matrix, or a batch of them, in any layout and on any device.

    Build one with ``asarray``, ``coo``, ``csr``, ``csc``, ``bsr`` or ``bsc``. It has NumPy's
    operators, ufuncs and indexing, wherever they keep an absent entry at 0.

    Parameters
    ----------
    pattern : Pattern
        It follows the values to their device.
    values : array-like
        ``(*shared, nnz)``, or ``(*shared, nnz, R, C)`` for blocks. An array is not copied.
    """

    __slots__ = ("__weakref__", "_pattern", "_values")

    def __init__(self, pattern: Pattern, values: Any) -> None:
        if not isinstance(pattern, Pattern):
            raise TypeError(f"pattern must be a Pattern, not {type(pattern).__name__}")
        self._values = values = _dense.as_dense(values, "values")
        batch_of(pattern, values)
        self._pattern = pattern.to(_dense.device_of(values))

    @property
    def pattern(self) -> Pattern:
        """Where the entries stand."""
        return self._pattern

    @property
    def values(self) -> Array:
        """The stored values, which may be changed in place."""
        return self._values

    @values.setter
    def values(self, values: Array) -> None:
        if values is not self._values:  # ``A.values *= 2`` ends by assigning them to themselves
            raise AttributeError("values cannot be replaced; write A.values[...] or A.with_values")

    @property
    def shape(self) -> Shape:
        """``(*batch, rows, columns)``."""
        return batch_of(self._pattern, self._values) + self._pattern.shape

    @property
    def ndim(self) -> int:
        """The number of dimensions, at least 2."""
        return len(self.shape)

    @property
    def dtype(self) -> DType:
        """The dtype of the values."""
        return self._values.dtype

    @property
    def device(self) -> str:
        """``"cpu"``, ``"cuda:N"`` or ``"meta"``."""
        return self._pattern.device

    @property
    def layout(self) -> str:
        """``"coo"``, ``"csr"``, ``"csc"``, ``"bsr"`` or ``"bsc"``."""
        return self._pattern.layout

    @property
    def blocksize(self) -> tuple[int, int]:
        """The shape of a block; ``(1, 1)`` in the scalar layouts."""
        return self._pattern.blocksize

    @property
    def nnz(self) -> int | None:
        """The stored blocks of all the pattern's matrices, or None if only data could tell."""
        return self._pattern.nnz

    @property
    def nbytes(self) -> int:
        """The bytes of the values and indices; an upper bound where ``nnz`` is None."""
        return self._values.nbytes + self._pattern.nbytes

    @property
    def indptr(self) -> Array:
        """The offsets of the rows or columns of a compressed layout."""
        return self._pattern.for_users("indptr")

    @property
    def indices(self) -> Array:
        """The column or row of each entry of a compressed layout."""
        return self._pattern.for_users("indices")

    @property
    def row(self) -> Array:
        """The row (or block row) of each entry, in the order of the values."""
        return self._pattern.for_users("row")

    @property
    def col(self) -> Array:
        """The column (or block column) of each entry, in the order of the values."""
        return self._pattern.for_users("col")

    @property
    @order_blind_operation
    def mT(self) -> SparseArray:
        """The transpose of each matrix. No data moves."""
        values = self._values.mT if len(self._pattern.entry_shape) > 1 else self._values
        return unchecked(self._pattern.T, values)

    @property
    def T(self) -> SparseArray:
        """The transpose of a single matrix. No data moves."""
        if self.ndim != 2:
            raise ValueError(f"T needs two dimensions, but the shape is {self.shape}; use mT")
        return self.mT

    @property
    def real(self) -> SparseArray:
        """The real part, on the same pattern."""
        return self.with_values(_dense.real(self._values))

    @property
    def imag(self) -> SparseArray:
        """The imaginary part, on the same pattern. That of a real array stores zeros."""
        return self.with_values(_dense.imag(self._values))

    def transpose(self, *axes: None) -> SparseArray:
        """``A.T``. It takes no axes."""
        if any(axis is not None for axis in axes):  # ``np.transpose`` passes None
            raise ValueError(
                "transpose takes no axes, which NumPy and torch read differently; "
                "A.mT swaps the last two"
            )
        return self.T

    def with_values(self, values: Any) -> SparseArray:
        """The same pattern with other values. Extra leading axes become shared batch axes."""
        return SparseArray(self._pattern, values)

    def astype(self, dtype: DType) -> SparseArray:
        """The array in another dtype, sharing values that have it. One of torch's gives tensors."""
        return self.with_values(_dense.astype(self._values, dtype))

    def copy(self) -> SparseArray:
        """The same pattern with a copy of the values."""
        return self.with_values(_dense.copy(self._values))

    def detach(self) -> SparseArray:
        """The array on the same values, through which no gradient flows."""
        return self.with_values(self._values.detach()) if _dense.is_tensor(self._values) else self

    def conj(self) -> SparseArray:
        """The complex conjugate."""
        return self.with_values(_dense.conj(self._values))

    def to_device(self, device: Any) -> SparseArray:
        """The array on ``"cpu"``, ``"cuda"``, ``"cuda:N"`` or ``"meta"``. Tensors stay tensors."""
        return self.with_values(_dense.to_device(self._values, _dense.as_device(device)))

    def asformat(self, layout: str, blocksize: Any = None) -> SparseArray:
        """The array in another layout or block size, sorted and merged.

        If it has both already and no duplicates, it keeps its order; ``coalesce`` sorts it.
        Blocks are padded with zeros, which are then stored entries like any other.
        """
        return layouts.asformat(self, layout, blocksize)

    def coalesce(self) -> SparseArray:
        """The array with its entries sorted and its duplicates added up."""
        return layouts.coalesce(self)

    def eliminate_zeros(self) -> SparseArray:
        """The array without the entries, or whole blocks, that are zero.

        Each matrix of a batch gets a pattern of its own.
        """
        return selection.eliminate_zeros(self)

    def diagonal(self, offset: int = 0) -> Array:
        """A diagonal of each matrix, as a dense array. Positive offsets lie above the main one."""
        return selection.diagonal(self, offset)

    def to_dense(self) -> Array:
        """The dense array, in the library of the values."""
        return layouts.to_dense(self)

    def to_scipy(self) -> Any:
        """A copy as a SciPy sparse array. SciPy gets BSR for BSC, and float32 for half types."""
        return exchange.to_scipy(self)

    def matvec(self, x: Any) -> Array:
        """``A @ x``, by the name that SciPy's solvers look for."""
        return products.matmul(self, x)

    def rmatvec(self, x: Any) -> Array:
        """``A.conj().mT @ x``, by the name that SciPy's solvers look for."""
        return products.matmul(self.mT, x.conj()).conj()

    matmat, rmatmat = matvec, rmatvec

    def __getitem__(self, key: Any) -> Any:
        """NumPy's indexing. A result with fewer than two dimensions is dense."""
        return indexing.getitem(self, key)

    def __setitem__(self, key: Any, value: Any) -> NoReturn:
        raise TypeError("a SparseArray takes no assignment by index; write to its values, or add")

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return (self[i] for i in range(self.shape[0]))

    def sum(self, axis: Any = None, *, keepdims: bool = False, **unset: None) -> Any:
        """The sum along an axis, several or all. It is sparse if they are all batch axes."""
        return reductions.reduction(self, "sum", axis, keepdims, **unset)

    def mean(self, axis: Any = None, *, keepdims: bool = False, **unset: None) -> Any:
        """The mean along axes as for ``sum``, with absent entries as 0."""
        return reductions.reduction(self, "mean", axis, keepdims, **unset)

    def max(self, axis: Any = None, *, keepdims: bool = False, **unset: None) -> Any:
        """The largest value along axes as for ``sum``, with absent entries as 0."""
        return reductions.reduction(self, "max", axis, keepdims, **unset)

    def min(self, axis: Any = None, *, keepdims: bool = False, **unset: None) -> Any:
        """The smallest value along axes as for ``sum``, with absent entries as 0."""
        return reductions.reduction(self, "min", axis, keepdims, **unset)

    __add__, __radd__ = _operator("add"), _operator("add", reflected=True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", reflected=True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", reflected=True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", reflected=True)
    __floordiv__, __mod__ = _operator("floor_divide"), _operator("remainder")
    __pow__, __rpow__ = _operator("power"), _operator("power", reflected=True)
    __and__, __rand__ = _operator("bitwise_and"), _operator("bitwise_and", reflected=True)
    __or__, __ror__ = _operator("bitwise_or"), _operator("bitwise_or", reflected=True)
    __xor__, __rxor__ = _operator("bitwise_xor"), _operator("bitwise_xor", reflected=True)
    __lt__, __le__ = _operator("less"), _operator("less_equal")
    __gt__, __ge__ = _operator("greater"), _operator("greater_equal")

    def __eq__(self, other: Any) -> Any:
        return arithmetic.compare("equal", self, other)

    def __ne__(self, other: Any) -> Any:
        return arithmetic.compare("not_equal", self, other)

    __hash__ = object.__hash__

    def __neg__(self) -> SparseArray:
        return arithmetic.unary("negative", self)

    def __pos__(self) -> SparseArray:
        return self.copy()

    def __abs__(self) -> SparseArray:
        return arithmetic.unary("absolute", self)

    def __bool__(self) -> NoReturn:
        raise ValueError("a SparseArray is neither true nor false; test A.nnz or A.values.any()")

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        return arithmetic.dispatch_ufunc(ufunc, method, inputs, options)

    def __matmul__(self, other: Any) -> Any:
        return products.matmul(self, other)

    def __rmatmul__(self, other: Any) -> Any:
        return products.matmul(other, self)

    def __array__(self, *args: Any, **options: Any) -> NoReturn:
        raise TypeError(
            "a SparseArray does not turn dense by itself; call to_dense() or to_scipy()"
        )

    # Without these, ``torch.tensor`` would read it as a sequence of dense rows.
    __dlpack__ = __dlpack_device__ = __array__

    def __dir__(self) -> list[str]:
        return [name for name in super().__dir__() if name not in INSTEAD]

    def __reduce__(self) -> tuple[Any, ...]:
        return SparseArray, (self._pattern, self._values)

    def __repr__(self) -> str:
        blocks = f", blocksize={self.blocksize}" if self._pattern.form.block else ""
        return (
            f"SparseArray({self.layout}, shape={self.shape}{blocks}, nnz={self.nnz}, "
            f"dtype={self.dtype}, device={self.device})"
        )


def unchecked(pattern: Pattern, values: Any) -> SparseArray:
    """An array whose values are known to suit the pattern, as those from a primitive do."""
    A = object.__new__(SparseArray)
    A._pattern, A._values = pattern, values
    return A


# The operations build SparseArrays, so they can only be imported once the class exists.
from spcore._ops import arithmetic, exchange, indexing, layouts, products, reductions, selection  # noqa: E402
