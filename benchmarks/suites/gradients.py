"""Operations together with their backward pass, to every operand that has a gradient.

The loss is half the result's squared norm. Its gradient is the result itself, which costs nothing
to make, and is the same in whatever order a library stores the entries.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from operator import matmul
from typing import Any

from benchmarks.cases import OPERATIONS, Edges, Operation, Way, torch
from benchmarks.suites.autograd import GATHER_LIMIT, gradutils_product, leaf, summed


def tensor_of(x: Any) -> Any:
    return x if isinstance(x, torch.Tensor) else getattr(x, "values", None)


def with_tensor(x: Any, tensor: Any) -> Any:
    if isinstance(x, Edges):
        return x._replace(values=tensor)
    return tensor if isinstance(x, torch.Tensor) else x.with_values(tensor)


def is_float(tensor: Any) -> bool:
    return tensor is not None and (tensor.is_floating_point() or tensor.is_complex())


def masked(grad: Any, tensor: Any) -> Any:
    """torch gives some sparse operands a gradient beyond their entries."""
    if tensor.layout == torch.strided:
        return grad
    if grad.layout != torch.strided and grad._nnz() == tensor._nnz():
        return grad
    return grad.sparse_mask(tensor.detach())


def step(call: Callable[..., Any], *operands: Any) -> tuple:
    given, tracked = list(operands), []
    for place, x in enumerate(operands):
        if is_float(tensor := tensor_of(x)):
            tracked.append((x, leaf(tensor)))
            given[place] = with_tensor(*tracked[-1])
    result = call(*given)
    output, leaves = tensor_of(result), [tensor for _, tensor in tracked]
    grads = torch.autograd.grad(output, leaves, output.detach(), allow_unused=True)
    found = zip(tracked, grads, strict=True)
    return result, *(with_tensor(x, masked(g, t)) for (x, t), g in found if g is not None)


def as_edges(*operands: Any) -> tuple:
    if any(x.element_size() == 2 for x in operands):
        raise NotImplementedError("not tried: it would add up in half precision")
    return tuple(
        Edges(*x._indices(), x._values(), x.shape) if getattr(x, "is_sparse", False) else x
        for x in operands
    )


def wide_indices(*operands: Any) -> tuple:
    """With int32 indices and 65,536 rows or more, torch 2.13 gets some gradients wrong."""
    return tuple(
        torch.sparse_csr_tensor(
            x.crow_indices().long(), x.col_indices().long(), x.values(), x.shape
        )
        if getattr(x, "layout", None) is torch.sparse_csr
        else x
        for x in operands
    )


def with_backward(name: str, edges: Any = None, **native: Any) -> Operation:
    """``edges`` spells the operation on an edge list. ``torch`` defaults to its forward ways."""
    forward = OPERATIONS[name]
    ways = {"spcore_torch": forward.ways["spcore_torch"], "torch": forward.ways.get("torch", [])}
    for library, call in native.items():
        way = call if isinstance(call, Way) else Way(call, wide_indices, "csr")
        ways[library] = [way] if call else []
    ways["gather"] = [Way(edges, as_edges, "coo")] if edges else []
    steps = {
        library: [replace(way, call=partial(step, way.call)) for way in listed]
        for library, listed in ways.items()
    }
    return Operation(f"{name}, backward", forward.operands, products=3 * forward.products, **steps)


def gathered(X: Any, index: Any) -> Any:
    if len(index) * X[0].numel() > GATHER_LIMIT:
        raise NotImplementedError("not tried: its temporaries would be too large")
    return X.index_select(0, index)


def into_rows(A: Edges, terms: Any) -> Any:
    return terms.new_zeros(A.shape[0], *terms.shape[1:]).index_add_(0, A.row, terms)


def product(A: Edges, X: Any) -> Any:
    return into_rows(A, (A.values if X.ndim == 1 else A.values[:, None]) * gathered(X, A.col))


def sampled(A: Edges, U: Any, V: Any) -> Edges:
    return A._replace(values=A.values + (gathered(U, A.row) * gathered(V, A.col)).sum(1))


def flipped(A: Edges) -> Edges:
    return Edges(A.col, A.row, A.values, A.shape[::-1])


def kept(A: Edges, keep: Any) -> Edges:
    places = keep.nonzero()[:, 0]
    return Edges(*(part.index_select(0, places) for part in A[:3]), A.shape)


def diagonal(A: Edges) -> Any:
    A = kept(A, A.row == A.col)
    return into_rows(A, A.values)


def scaled(A: Edges, factors: Any) -> Edges:
    return A._replace(values=A.values * factors)


def stacked(A: Edges, B: Edges, down: int, across: int) -> Edges:
    """``B`` below ``A``, beside it, or both. Both have one shape."""
    rows, columns = A.shape
    moved = B.row + down * rows, B.col + across * columns, B.values
    shape = rows + down * rows, columns + across * columns
    return Edges(*map(torch.cat, zip(A[:3], moved, strict=True)), shape)


# Where torch is left out or respelled, its usual spelling makes a dense gradient for the matrix.
BACKWARD = {
    operation.name.removesuffix(", backward"): operation
    for operation in [
        with_backward("A @ X", product, torch=summed, gradutils=gradutils_product),
        with_backward("A @ x", product, torch=lambda A, x: summed(A, x[:, None])[:, 0]),
        with_backward("A.T @ X", lambda A, X: product(flipped(A), X), torch=None),
        with_backward("X @ A", lambda X, A: product(flipped(A), X.T.contiguous()).T, torch=None),
        with_backward(
            "X @ A.T",
            lambda X, A: product(A, X.T.contiguous()).T,
            torch=lambda X, A: summed(A, X.T.contiguous()).T,
        ),
        with_backward(
            "addmm",
            lambda C, A, X: 2 * C + 3 * product(A, X),
            torch=lambda C, A, X: 2 * C + 3 * summed(A, X),
        ),
        with_backward(
            "A @ batch",
            lambda A, X: torch.stack([product(A, each) for each in X]),
            torch=lambda A, X: torch.stack([summed(A, each) for each in X]),
        ),
        with_backward("sampled U @ V.T", sampled),
        with_backward("sampled U @ W", lambda A, U, W: sampled(A, U, W.T.contiguous())),
        # In CSR, torch 2.13 gets these gradients wrong.
        with_backward("A @ B", torch=Way(matmul, layout="coo")),
        with_backward("aggregate sum", product, torch=summed),
        with_backward("aggregate mean", torch=lambda A, X: torch.sparse.mm(A, X, "mean")),
        with_backward("A * column", lambda A, x: scaled(A, x[:, 0][A.row]), torch=None),
        with_backward("A * row", lambda A, x: scaled(A, x[0][A.col]), torch=None),
        with_backward("A * D", lambda A, D: scaled(A, D[A.row, A.col]), torch=None),
        with_backward("A.sum(0)", lambda A: into_rows(flipped(A), A.values), torch=None),
        with_backward("A.sum(1)", lambda A: into_rows(A, A.values), torch=None),
        with_backward("A.sum()", lambda A: A.values.sum(), torch=None),
        with_backward("A.mean(1)", lambda A: into_rows(A, A.values) / A.shape[1]),
        with_backward("tril", lambda A: kept(A, A.col <= A.row)),
        with_backward("triu", lambda A: kept(A, A.col >= A.row)),
        with_backward("diagonal", diagonal),
        with_backward("concat along 0", partial(stacked, down=1, across=0), torch=None),
        with_backward("concat along 1", partial(stacked, down=0, across=1), torch=None),
        with_backward("block_diag", partial(stacked, down=1, across=1)),
        with_backward("torch_bridge.matmul", torch=summed, gradutils=gradutils_product),
        *map(with_backward, ["A + B", "A - B", "A * B", "-A", "A * 3", "A / 3", "D + A"]),
        *map(with_backward, ["softmax(A, 0)", "softmax(A, 1)", "log_softmax(A, 1)"]),
        *map(with_backward, ["sparse_mask(D, A)", "to dense", "from dense", "coalesce", "copy"]),
        *map(with_backward, ["torch_bridge.sampled_addmm", "torch_bridge.softmax"]),
    ]
}
