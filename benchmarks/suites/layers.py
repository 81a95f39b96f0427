"""``SparseLinear`` beside ``torch.nn.Linear`` with the same weights, zeros included."""

from pathlib import Path
from typing import Any

from benchmarks.cases import Case, Operation, Way, sp, torch
from benchmarks.inputs import Draw, Generated, blocks, pruned


def operands(draw: Draw) -> tuple:
    """The weight, the bias, a row of input for each token, and the gradient of the output."""
    tokens = draw.width
    x, grad = draw.dense(tokens, draw.columns), draw.dense(tokens, draw.rows)
    return draw.A, draw.dense(draw.rows), x, grad


def sparse_layer(W: Any, bias: Any, x: Any, grad: Any) -> tuple:
    return sp.nn.SparseLinear.from_sparse(W, bias), x.requires_grad_(), grad


def dense_layer(W: Any, bias: Any, x: Any, grad: Any) -> tuple:
    return dense_linear(W, bias), x.requires_grad_(), grad


def dense_linear(W: Any, bias: Any) -> Any:
    layer = torch.nn.Linear(*W.shape[::-1], device="meta")
    layer.load_state_dict({"weight": W.to_dense(), "bias": bias}, assign=True)
    return layer


def infer(layer: Any, x: Any, grad: Any) -> Any:
    with torch.no_grad():
        return layer(x)


def step(layer: Any, x: Any, grad: Any) -> tuple:
    """All three gradients are computed. The weight's is not compared, since one is masked."""
    y = layer(x)
    to_x, to_bias, *_ = torch.autograd.grad(y, (x, layer.bias, weight_of(layer)), grad)
    return y, to_x, to_bias


def weight_of(layer: Any) -> Any:
    return layer.weight if isinstance(layer, torch.nn.Linear) else layer.weight.values


LAYER = [
    Operation(
        name,
        operands,
        products=products,
        spcore_torch=Way(call, sparse_layer),
        torch=Way(call, dense_layer, "csr"),
    )
    for name, call, products in [("linear", infer, 1), ("linear, backward too", step, 3)]
]


def prune_in_torch(layer: Any) -> Any:
    weight = layer.weight.detach()
    least = weight.abs().flatten().kthvalue(round(0.95 * weight.numel())).values
    return torch.nn.Parameter(weight.where(weight.abs() > least, 0).to_sparse_csr())


def one_layer(W: Any, bias: Any) -> tuple:
    return (dense_linear(W, bias),)


PRUNE = Operation(
    "SparseLinear.from_dense",
    lambda d: (d.A, d.dense(d.rows)),
    repeatable=False,  # Libraries break ties differently.
    spcore_torch=Way(lambda layer: sp.nn.SparseLinear.from_dense(layer, sparsity=0.95), one_layer),
    torch=Way(prune_in_torch, one_layer),
)
PARAMETER = Operation(
    "SparseParameter",
    spcore_torch=lambda A: sp.nn.SparseParameter(A)(),
    torch=lambda A: torch.nn.Parameter(A.clone()),
)
WEIGHTS = [
    *((Generated(pruned, (*shape, 90)), "csr") for shape in [(3072, 768), (2048, 2048)]),
    *((Generated(blocks, (2048, block, 90)), f"bsr{block}") for block in (16, 32)),
]


def linear(files: list[Path]) -> list[Case]:
    return [
        operation.on(source, tokens, layout)
        for source, layout in WEIGHTS
        for tokens in (64, 1024)
        for operation in LAYER
    ]
