"""Modules and arrays in other processes: DistributedDataParallel and DataLoader workers."""

import datetime
import multiprocessing
import os
import socket

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.testing import assert_close
from torch.utils.data import DataLoader

import spcore as sp
from spcore.nn import SparseLinear
from tests.table import LAYOUTS, Case, Maker, dense

RANKS = 2
# Its children get their arguments pickled, as spawned ones do, but share one import of torch.
multiprocessing.set_forkserver_preload(["torch._dynamo", __name__])


def network(seed):
    torch.manual_seed(seed)
    pruned = SparseLinear.from_dense(nn.Linear(12, 8), 0.5, blocksize=2)
    return nn.Sequential(SparseLinear(6, 12, sparsity=0.5), nn.Tanh(), pruned).double()


def train(model, samples):
    torch.manual_seed(9)
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for x in torch.randn(4, 8, 6, dtype=torch.float64):
        optimizer.zero_grad()
        model(x[samples]).square().mean().backward()
        optimizer.step()


def run_rank(rank, folder):
    os.environ["GLOO_SOCKET_IFNAME"] = next(n for _, n in socket.if_nameindex() if n[:2] == "lo")
    dist.init_process_group(
        "gloo",
        init_method=(folder / "rendezvous").as_uri(),
        rank=rank,
        world_size=RANKS,
        timeout=datetime.timedelta(seconds=60),
    )
    model = network(seed=rank)  # so each rank starts with a pattern of its own
    train(nn.parallel.DistributedDataParallel(model), slice(rank, None, RANKS))
    torch.save(model.state_dict(), folder / f"{rank}.pt")
    dist.destroy_process_group()


def test_ranks_train_to_the_weights_of_one_process(tmp_path):
    torch.multiprocessing.start_processes(run_rank, (tmp_path,), RANKS, start_method="forkserver")
    model = network(seed=0)
    train(model, slice(None))
    for rank in range(RANKS):
        assert_close(torch.load(tmp_path / f"{rank}.pt"), model.state_dict())


class Graphs(torch.utils.data.Dataset):
    """It carries a layer into the worker, and sends back arrays, a result and the layer."""

    def __init__(self):
        self.layer = SparseLinear(18, 4, sparsity=0.5, dtype=torch.float64)

    def __len__(self):
        return len(LAYOUTS)

    def __getitem__(self, index):
        A = Maker(Case(LAYOUTS[index], order="unsorted")).sparse()
        tensors = A.with_values(torch.from_numpy(A.values))
        return A, tensors, self.layer(tensors.to_dense()).detach(), self.layer


def stack_arrays(samples):
    return sp.stack([tensors for _, tensors, *_ in samples])


@pytest.mark.parametrize("start", ["fork", "forkserver"])
def test_data_loader_workers(start):
    graphs = Graphs()
    local = [graphs[index] for index in range(len(graphs))]  # threads have run before the fork
    loader = DataLoader(graphs, None, num_workers=1, multiprocessing_context=start, timeout=120)
    for (A, tensors, y, layer), (original, *_, expected, _) in zip(loader, local, strict=True):
        x = torch.from_numpy(dense(original))
        assert A.layout == tensors.layout == original.layout
        assert_close((torch.from_numpy(dense(A)), tensors.to_dense()), (x, x))
        assert_close((y, layer(x)), (expected, expected))


def test_stack_collates_in_a_worker():
    graphs = Graphs()
    options = {"num_workers": 1, "multiprocessing_context": "fork", "timeout": 120}
    (batch,) = DataLoader(graphs, len(graphs), collate_fn=stack_arrays, **options)
    assert_close(batch.to_dense(), torch.stack([graphs[i][1].to_dense() for i in range(5)]))
