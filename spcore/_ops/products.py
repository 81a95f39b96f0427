"""Products of sparse and dense arrays."""

from __future__ import annotations

from typing import Any

from spcore._array import SparseArray, unchecked
from spcore._dense import (
    Array,
    Scalar,
    Shape,
    as_dense,
    as_scalar,
    astype,
    broadcast_shapes,
    copy,
    unify,
    zeros,
)
from spcore._operation import operation, order_blind_operation
from spcore._ops.arguments import as_matrix, is_distributed, require_sparse
from spcore._ops.layouts import merge, merged, ready_to_broadcast, stretch
from spcore._ops.output import can_write_directly, check_out
from spcore._ops.plain_product import plain_product
from spcore._ops.sparse_product import sparse_product
from spcore._primitives.products import sddmm, spmm, spmv


@order_blind_operation
def matmul(a: Any, b: Any, *, out: Array = None) -> Any:
    """The matrix product ``a @ b``, with NumPy's broadcasting.

    Parameters
    ----------
    a, b : SparseArray or array-like
        A sparse array on either side, and a sparse or dense array or a vector on the other.
    out : array, optional
        Receives a dense result, whose shape and dtype it must have.

    Returns
    -------
    array or SparseArray
        In the operands' library. It is sparse, in the layout of ``a``, if both operands are.
    """
    if out is None and type(a) is SparseArray:
        result = plain_product(a._pattern, a._values, b)
        if result is not None:
            return result
    if isinstance(b, SparseArray) and isinstance(a, SparseArray):
        if out is not None:
            raise TypeError("out must be None, since the product of two sparse arrays is sparse")
        return sparse_product(a, b)
    A, x, transposed = _sparse_first(a, b)
    if out is not None:
        return _addmm(A, x, transposed, None, 1, 0, out)
    if 1 in A._pattern.batch:
        A = ready_to_broadcast(A, x.shape[:-2])
    values, x = unify(A._values, x, autocast=True)
    if x.ndim == 1:
        return spmv(A._pattern, values, x, transposed=transposed)
    return spmm(A._pattern, values, x, None, transposed=transposed)


@order_blind_operation
def addmm(
    input: Any, a: Any, b: Any, *, beta: Scalar = 1, alpha: Scalar = 1, out: Array = None
) -> Array:
    """``beta * input + alpha * (a @ b)`` in one pass.

    Parameters
    ----------
    input : array-like
        Dense, and broadcast against the product. It is not read if ``beta`` is 0.
    a, b : SparseArray or array-like
        As for ``matmul``. They are not read if ``alpha`` is 0.
    beta, alpha : number
    out : array, optional
        Receives the result. It may be ``input``.
    """
    if isinstance(input, SparseArray):
        raise TypeError("input must be dense; for a sparse one, use sampled_addmm")
    if isinstance(a, SparseArray) and isinstance(b, SparseArray):
        raise TypeError("a or b must be dense; for two sparse factors, write input + a @ b")
    alpha, beta = as_scalar(alpha, "alpha"), as_scalar(beta, "beta")
    return _addmm(*_sparse_first(a, b), as_dense(input, "input"), alpha, beta, out)


@operation
def sampled_addmm(
    input: Any, mat1: Any, mat2: Any, *, beta: Scalar = 1, alpha: Scalar = 1
) -> SparseArray:
    """``beta * input + alpha * (mat1 @ mat2)``, computed only where ``input`` stores an entry.

    Parameters
    ----------
    input : SparseArray
        ``(..., M, N)``. If ``beta`` is 0, only its pattern counts.
    mat1, mat2 : array-like
        ``(..., M, K)`` and ``(..., K, N)``. They are not read if ``alpha`` is 0.
    beta, alpha : number

    Returns
    -------
    SparseArray
        On the pattern of ``input``, with the batch axes of all three.
    """
    if is_distributed(input):
        return input.sampled_addmm(mat1, mat2, beta=beta, alpha=alpha)
    require_sparse(input, "input")
    alpha, beta = as_scalar(alpha, "alpha"), as_scalar(beta, "beta")
    mat1, mat2 = as_matrix(mat1, "mat1"), as_matrix(mat2, "mat2")
    if 1 in input._pattern.batch:
        input = ready_to_broadcast(input, mat1.shape[:-2], mat2.shape[:-2])
    pattern = merged(input._pattern)
    addend = input._values if beta == 0 or pattern is input._pattern else merge(input)._values
    if beta == 0 and addend.ndim > len(pattern.entry_shape):  # its batch axes still count
        batch = broadcast_shapes(input.shape[:-2], mat1.shape[:-2])
        mat1 = stretch(mat1, (*batch, *mat1.shape[-2:]))
    left, right, addend = _unify_terms(mat1, mat2, addend, alpha, beta)
    if alpha == 0:
        shape = sddmm.shape(pattern, mat1, mat2, addend)
        return SparseArray(pattern, _scaled(addend, beta, left, shape))
    return unchecked(pattern, sddmm(pattern, left, right, addend, alpha=alpha, beta=beta))


def _sparse_first(a: Any, b: Any) -> tuple[SparseArray, Array, bool]:
    """``A``, ``x`` and whether the product is ``x @ A.mT`` rather than ``A @ x``."""
    if isinstance(a, SparseArray):
        A, x, transposed = a, as_dense(b, "b"), False
    else:
        x = as_dense(a, "a")
        require_sparse(b, "a or b")
        A, x, transposed = b.mT, x, True
    if x.ndim == 0:
        raise ValueError("a matrix product cannot take a single number; use *")
    return A, x, transposed


def _widen(x: Array, axis: int) -> Array:
    """A vector as a column (-1) for the right of a sparse operand, or a row (-2) for its left."""
    return x[..., None] if axis == -1 else x[..., None, :]


def _addmm(
    A: SparseArray,
    x: Array,
    transposed: bool,
    input: Array | None,
    alpha: Scalar,
    beta: Scalar,
    out: Array | None,
) -> Array:
    is_vector = x.ndim == 1
    axis = -2 if transposed else -1
    if is_vector:
        x = _widen(x, axis)
        input = input if input is None or input.ndim == 0 else _widen(input, axis)
    shape = spmm.shape(A.pattern, A.values, x, input, transposed=transposed)
    A = ready_to_broadcast(A, shape[:-2])
    if beta == 0 and input is not None:
        x = stretch(x, (*shape[:-2], *x.shape[-2:]))
    values, x, addend = _unify_terms(A.values, x, input, alpha, beta)

    target = None
    if out is not None:
        check_out(out, (*shape[:-2], A.pattern.shape[0]) if is_vector else shape, like=values)
        target = _widen(out, axis) if is_vector else out
    direct = alpha != 0 and target is not None and can_write_directly(target, addend, values, x)
    if alpha == 0:
        result = _scaled(addend, beta, values, shape)
    else:
        options = {"alpha": alpha, "beta": beta, "transposed": transposed}
        result = spmm(A.pattern, values, x, addend, out=target if direct else None, **options)
    if target is None:
        return result.squeeze(axis) if is_vector else result
    if not direct:
        target[...] = result
    return out


def _unify_terms(
    left: Array, right: Array, addend: Array | None, alpha: Scalar, beta: Scalar
) -> tuple[Array, Array, Array | None]:
    """The operands of ``alpha * left @ right + beta * addend`` in the result's type.

    An addend that is not read becomes None. Factors that are not read give way to the addend.
    """
    scalars = [scalar for scalar in (alpha, beta) if scalar not in (0, 1)]
    if beta == 0:
        unread = [] if addend is None else [addend]
        left, right = unify(left, right, scalars=scalars, unread=unread, autocast=True)
        return left, right, None
    if alpha == 0:
        (addend,) = unify(addend, scalars=scalars, unread=[left, right], autocast=True)
        return addend, addend, addend
    left, right, addend = unify(left, right, addend, scalars=scalars, autocast=True)
    return left, right, addend


def _scaled(addend: Array | None, beta: Scalar, like: Array, shape: Shape) -> Array:
    """``beta * addend`` as a new array of ``shape`` and of the type of ``like``."""
    if addend is None:
        return zeros(shape, like)
    addend = stretch(addend, shape)
    return copy(addend) if beta == 1 else astype(addend * beta, like.dtype)
