"""An epoch of a two-layer graph network that learns its edge weights, without the optimiser."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks.cases import Case, LazyModule, Operation, Way, sp, torch
from benchmarks.inputs import Draw, Generated, powerlaw
from benchmarks.suites.autograd import leaf

geometric = LazyModule("torch_geometric.utils")
CLASSES, HEADS = 8, 4


def operands(draw: Draw) -> tuple:
    width = draw.width
    weights = draw.dense(width, width) / width, draw.dense(width, CLASSES) / width
    scorers = draw.dense(width // HEADS, 2), draw.dense(CLASSES, 2)
    return abs(draw.A), draw.dense(draw.rows, width), *weights, *scorers


def gcn(graph: Any, x: Any, *parameters: Any) -> tuple:
    first, second, _, _ = parameters
    logits = graph.multiply(graph.multiply(x @ first).relu() @ second)
    return logits, *torch.autograd.grad(loss(logits), (first, second, graph.weights))[:2]


def gat(graph: Any, x: Any, *parameters: Any) -> tuple:
    first, second, *scorers = parameters
    for weight, scorer, heads in zip((first, second), scorers, (HEADS, 1), strict=True):
        x = (x @ weight).unflatten(1, (heads, -1))
        logits = graph.attend(*(x @ scorer).unbind(-1), x).flatten(1)
        x = logits.relu()
    return logits, *torch.autograd.grad(loss(logits), (*parameters, graph.weights))[:2]


def loss(logits: Any) -> Any:
    return torch.nn.functional.cross_entropy(logits, torch.arange(len(logits)) % CLASSES)


def activate(scores: Any) -> Any:
    return torch.nn.functional.leaky_relu(scores, 0.2)


class SpcoreGraph:
    def __init__(self, A: Any) -> None:
        self.weights = leaf(A.values)
        self.A = A.with_values(self.weights)

    def multiply(self, x: Any) -> Any:
        return self.A @ x

    def attend(self, target: Any, source: Any, x: Any) -> Any:
        ones = torch.ones_like(source.T)
        left, right = torch.stack([target.T, ones], -1), torch.stack([ones, source.T], -2)
        scores = sp.sampled_addmm(self.A, left, right, beta=0)
        scores = scores.with_values(activate(scores.values) + self.weights)
        return (sp.softmax(scores) @ x.transpose(0, 1)).transpose(0, 1)


class TorchGraph:
    """The sparse tensor itself is the leaf, which spares torch the backward of its constructor."""

    def __init__(self, A: Any) -> None:
        arrays = A.crow_indices().long(), A.col_indices().long(), A.values()
        self.weights = leaf(torch.sparse_csr_tensor(*arrays, A.shape))

    def multiply(self, x: Any) -> Any:
        return torch.sparse.mm(self.weights, x, "sum")


class GeometricGraph:
    """What PyTorch Geometric's GCNConv and GATConv do with an edge list."""

    def __init__(self, A: Any) -> None:
        (self.row, self.col), self.weights, self.nodes = A.indices(), leaf(A.values()), A.shape[0]

    def multiply(self, x: Any) -> Any:
        return self.deliver(self.weights[:, None] * x.index_select(0, self.col))

    def attend(self, target: Any, source: Any, x: Any) -> Any:
        scores = activate(target.index_select(0, self.row) + source.index_select(0, self.col))
        shares = geometric.softmax(scores + self.weights[:, None], self.row, num_nodes=self.nodes)
        return self.deliver(shares[..., None] * x.index_select(0, self.col))

    def deliver(self, messages: Any) -> Any:
        return geometric.scatter(messages, self.row, dim_size=self.nodes)


def way(network: Callable[..., tuple], graph: type, layout: str | None = None) -> Way:
    return Way(network, functools.partial(prepare, graph), layout)


def prepare(graph: type, A: Any, x: Any, *parameters: Any) -> tuple:
    return graph(A), x, *map(leaf, parameters)


GCN = Operation(
    "GCN epoch",
    operands,
    spcore_torch=way(gcn, SpcoreGraph),
    torch=way(gcn, TorchGraph),
    gather=way(gcn, GeometricGraph, "coo"),
)
GAT = Operation(
    "GAT epoch",
    operands,
    spcore_torch=way(gat, SpcoreGraph),
    gather=way(gat, GeometricGraph, "coo"),
)


def epochs(files: list[Path]) -> list[Case]:
    graphs = [path for path in files if path.stem.startswith("graph")]
    sources = *graphs, Generated(powerlaw, (20_000, 10))
    return [network.on(source, 64) for source in sources for network in (GCN, GAT)]
