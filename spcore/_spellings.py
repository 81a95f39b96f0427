"""What to write in place of the attributes that SciPy's and torch's sparse arrays have."""

from __future__ import annotations

from typing import Any, NoReturn, TypeVar

Class = TypeVar("Class", bound=type)

_TABLE = {
    "toarray todense": "A.to_dense()",
    "tocoo to_sparse_coo": "A.asformat('coo')",
    "tocsr to_sparse_csr": "A.asformat('csr')",
    "tocsc to_sparse_csc": "A.asformat('csc')",
    "tobsr to_sparse_bsr": "A.asformat('bsr', blocksize)",
    "format": "A.layout",
    "data": "A.values",
    "coords nonzero": "A.row and A.col, after A.eliminate_zeros() to leave out stored zeros",
    "crow_indices ccol_indices": "A.indptr",
    "col_indices": "A.col",
    "row_indices": "A.row",
    "size numel getnnz _nnz": "A.shape, or A.nnz for the stored entries",
    "sum_duplicates sort_indices sorted_indices": "A = A.coalesce()",
    "t": "A.T",
    "conjugate": "A.conj()",
    "H mH": "A.conj().mT",
    "dot mm matmul": "A @ x",
    "multiply mul": "A * x",
    "power pow": "A ** p",
    "trace": "A.diagonal().sum(-1)",
    "clone": "A.copy()",
    "to cpu cuda float double half": "A.to_device(device) or A.astype(dtype)",
    "grad": "A.values.grad",
    "requires_grad requires_grad_": "A.values.requires_grad_(), on tensor values",
}
INSTEAD = {name: instead for names, instead in _TABLE.items() for name in names.split()}


class _Absent:
    """An attribute that is not there. Unlike ``__getattr__``, it slows down no other."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __get__(self, *_: Any) -> NoReturn:
        raise AttributeError(f"a SparseArray has no {self.name}; write {INSTEAD[self.name]}")

    __set__ = __get__


def with_hints(cls: Class) -> Class:
    """Make each of these names raise an ``AttributeError`` that says what to write."""
    for name in INSTEAD:
        setattr(cls, name, _Absent(name))
    return cls
