"""A GCN and a GAT that classify the nodes of a graph, and learn a weight for each edge."""

import argparse
from typing import NamedTuple

import numpy as np
import torch
from torch import nn
from torch.nn import functional
from tqdm import trange

import spcore as sp


class Task(NamedTuple):
    graph: sp.SparseArray  # with self-loops, normalised by the degrees at both ends
    features: sp.SparseArray
    labels: torch.Tensor
    train: torch.Tensor
    test: torch.Tensor


def dropout(x, rate: float, training: bool):
    if isinstance(x, sp.SparseArray):
        return x.with_values(functional.dropout(x.values, rate, training))
    return functional.dropout(x, rate, training)


def glorot(*shape: int) -> nn.Parameter:
    return nn.Parameter(nn.init.xavier_uniform_(torch.empty(shape)))


class GraphConvolution(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.weight = glorot(inputs, outputs)

    def forward(self, graph: sp.SparseArray, x) -> torch.Tensor:
        return graph @ (x @ self.weight)


class GraphAttention(nn.Module):
    def __init__(self, inputs: int, outputs: int, heads: int = 1) -> None:
        super().__init__()
        self.heads = heads
        self.weight, self.scorer = glorot(inputs, outputs), glorot(outputs // heads, 2)

    def forward(self, graph: sp.SparseArray, x) -> torch.Tensor:
        x = (x @ self.weight).unflatten(1, (self.heads, -1)).transpose(0, 1)
        target, source = (x @ self.scorer).unbind(-1)
        ones = torch.ones_like(source)
        # target[i] + source[j] on each edge, for each head, is a product of inner size 2.
        left, right = torch.stack([target, ones], -1), torch.stack([ones, source], -2)
        scores = sp.sampled_addmm(graph, left, right, beta=0)
        scores = scores.with_values(functional.leaky_relu(scores.values, 0.2) + graph.values.log())
        return (sp.softmax(scores) @ x).transpose(0, 1).flatten(1)


class Network(nn.Module):
    def __init__(self, graph: sp.SparseArray, first: nn.Module, second: nn.Module) -> None:
        super().__init__()
        self.graph, self.first, self.second = graph, first, second
        self.log_gains = nn.Parameter(torch.zeros(graph.nnz))

    def forward(self, x) -> torch.Tensor:
        graph = self.graph.with_values(self.graph.values * self.log_gains.exp())
        x = self.first(graph, dropout(x, 0.5, self.training)).relu()
        return self.second(graph, dropout(x, 0.5, self.training))


def train(task: Task, kind: str, epochs: int) -> float:
    """The accuracy on the test nodes, by Kipf and Welling's recipe."""
    inputs, classes = task.features.shape[1], int(task.labels.max()) + 1
    if kind == "gcn":
        layers = GraphConvolution(inputs, 16), GraphConvolution(16, classes)
    else:
        layers = GraphAttention(inputs, 64, heads=8), GraphAttention(64, classes)
    model = Network(task.graph, *layers)
    groups = [
        {"params": model.first.parameters(), "weight_decay": 5e-4},
        {"params": model.second.parameters()},
        # There are far more edges than labels, so their weights move slowly.
        {"params": [model.log_gains], "lr": 1e-4},
    ]
    optimizer = torch.optim.Adam(groups, lr=0.01)
    for _ in trange(epochs, desc=kind, leave=False, delay=1):
        optimizer.zero_grad()
        logits = model(task.features)
        functional.cross_entropy(logits[task.train], task.labels[task.train]).backward()
        optimizer.step()
    guesses = model.eval()(task.features).argmax(1)
    return (guesses == task.labels)[task.test].float().mean().item()


def make_task(edges, features: sp.SparseArray, labels, train, test) -> Task:
    nodes = len(labels)
    graph = sp.coo(*edges.T, np.ones(len(edges)), (nodes, nodes)).asformat("csr") + sp.eye(nodes)
    scale = graph.sum(axis=1, keepdims=True) ** -0.5
    matrices = graph * scale * scale.T, features / features.sum(axis=1, keepdims=True)
    tensors = (A.astype(torch.float32) for A in matrices)
    return Task(*tensors, *(torch.tensor(x, dtype=torch.long) for x in (labels, train, test)))


def read_task(path: str) -> Task:
    data = np.load(path)
    features = sp.csr(*(data[f"feat_{name}"] for name in ("indptr", "indices", "data", "shape")))
    return make_task(data["edges"], features, data["labels"], data["train_idx"], data["test_idx"])


def communities(nodes: int = 2000, classes: int = 5, words: int = 500) -> Task:
    """Nodes that mostly link within their class, and lean towards its words."""
    rng, labels = np.random.default_rng(0), np.arange(nodes) % classes

    def draw(each: int, among: int, loyalty: float) -> np.ndarray:
        node = np.repeat(np.arange(nodes), each)
        other = rng.integers(among, size=len(node))
        alike = other - other % classes + labels[node]
        return np.stack([node, np.where(rng.random(len(node)) < loyalty, alike, other)])

    links, bags = draw(3, nodes, 0.8), draw(20, words, 0.3)
    features = sp.coo(*bags, np.ones(20 * nodes), (nodes, words)).asformat("csr")
    edges = np.concatenate([links.T, links[::-1].T])
    return make_task(edges, features, labels, np.arange(100), np.arange(100, nodes))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--task", help="a .npz file with the arrays that read_task names")
    parser.add_argument("--model", choices=["gcn", "gat"], nargs="+", default=["gcn", "gat"])
    parser.add_argument("--epochs", type=int, default=200)
    parser.add_argument("--seeds", type=int, default=5)
    options = parser.parse_args()
    task = read_task(options.task) if options.task else communities()
    for kind in options.model:
        scores = []
        for seed in range(options.seeds):
            torch.manual_seed(seed)
            scores.append(train(task, kind, options.epochs))
        print(f"{kind}: test accuracy {np.mean(scores):.3f}, the mean of {options.seeds} seeds")


if __name__ == "__main__":
    main()
