"""Training through torch, and what a call costs when there is next to no work."""

from collections.abc import Callable
from operator import matmul
from pathlib import Path
from typing import Any

from benchmarks.cases import Case, Operation, Way, gradutils, spread, torch
from benchmarks.inputs import Generated, uniform
from benchmarks.suites.common import GRAPH, MESH_27, PRUNED, TINY, WIDTHS, with_dense

GATHER_LIMIT = 1 << 26  # Elements of one nnz by width temporary; past it, gathering is hopeless.


def leaf(tensor: Any) -> Any:
    return tensor.detach().requires_grad_()


def spcore_leaves(A: Any, X: Any, *rest: Any) -> tuple:
    return A.with_values(leaf(A.values)), leaf(X), *rest


def native_leaves(A: Any, X: Any, *rest: Any) -> tuple:
    return leaf(A), leaf(X), *rest


def wide_leaves(A: Any, X: Any, G: Any) -> tuple:
    """With int32 indices and 65,536 rows or more, torch 2.13 gets the gradient of X wrong."""
    arrays = A.crow_indices().long(), A.col_indices().long(), A.values()
    return native_leaves(torch.sparse_csr_tensor(*arrays, A.shape), X, G)


def gathering_leaves(A: Any, X: Any, G: Any) -> tuple:
    if len(A.values()) * X.shape[1] > GATHER_LIMIT:
        raise NotImplementedError("not tried: its temporaries would be too large")
    return native_leaves(A, X, G)


def edge_leaves(A: Any, X: Any, G: Any) -> tuple:
    A, X, G = gathering_leaves(A, X, G)
    return *A.indices(), leaf(A.values()), X, G


def spcore_step(A: Any, X: Any, G: Any) -> tuple:
    Y = A @ X
    return Y, *torch.autograd.grad(Y, (A.values, X), G)


def native_step(product: Callable[[Any, Any], Any], leaves: Callable[..., tuple]) -> Way:
    def step(A: Any, X: Any, G: Any) -> tuple:
        Y = product(A, X)
        grad_A, grad_X = torch.autograd.grad(Y, (A, X), G)
        return Y, grad_A._values() if grad_A.is_sparse else grad_A.values(), grad_X

    return Way(step, leaves, "csr")


def gather_step(row: Any, col: Any, values: Any, X: Any, G: Any) -> tuple:
    Y = torch.zeros_like(G).index_add_(0, row, values[:, None] * X.index_select(0, col))
    return Y, *torch.autograd.grad(Y, (values, X), G)


def summed(A: Any, X: Any) -> Any:
    return torch.sparse.mm(A, X, "sum")


def gradutils_product(A: Any, X: Any) -> Any:
    if X.is_complex():
        raise NotImplementedError("not tried: its complex gradients are not torch's")
    return gradutils.sparse_mm(A, X)


STEP = Operation(
    "A @ X, both gradients",
    lambda d: (*with_dense(d), d.dense(d.rows, d.width)),
    products=3,
    spcore_torch=Way(spcore_step, spcore_leaves),
    torch=native_step(summed, wide_leaves),
    gradutils=native_step(gradutils_product, gathering_leaves),
    gather=Way(gather_step, edge_leaves, "coo"),
)
CALL = Operation("A @ X, untracked", with_dense, spcore=matmul, scipy=matmul, torch=matmul)
RECORDED = Operation(
    "A @ X, recorded",
    with_dense,
    products=1,
    spcore_torch=Way(matmul, spcore_leaves),
    torch=[Way(matmul, native_leaves), Way(summed, native_leaves)],
)


def training(files: list[Path]) -> list[Case]:
    cases = [*spread([*files, *PRUNED], WIDTHS, 1), (GRAPH, 13), (MESH_27, 32)]
    return [STEP.on(*case) for case in cases]


def overhead(files: list[Path]) -> list[Case]:
    nearly_empty = Generated(uniform, (1 << 20, 8))
    return [
        CALL.on(TINY),
        *(operation.on(TINY, 8) for operation in (CALL, RECORDED, STEP)),
        *(STEP.on(nearly_empty, 8, layout, memory=True) for layout in ("coo", "csr")),
    ]
