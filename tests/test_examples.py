"""A small run of each example."""

import importlib
import re

import numpy as np
import pytest
import torch

import spcore as sp


@pytest.fixture
def run(monkeypatch, capsys):
    def run_example(name, *arguments):
        monkeypatch.setattr("sys.argv", [name, *map(str, arguments)])
        importlib.import_module(f"examples.{name}").main()
        return capsys.readouterr().out

    return run_example


def figures(label, output):
    return [float(figure) for figure in re.findall(rf"{label} ([-+.e\d]*\d)", output)]


def test_demo(run, tmp_path):
    assert "Every result agrees" in run("demo", "--nodes", 300)
    sp.save(tmp_path / "wide.mtx", sp.random((31, 77), 0.2, rng=0, dtype=complex))
    assert "Every result agrees" in run("demo", tmp_path / "wide.mtx")


def test_graph_networks(run, data_folder):
    accuracies = figures("accuracy", run("graph_networks", "--epochs", 30, "--seeds", 1))
    assert len(accuracies) == 2
    assert min(accuracies) > 0.8
    if data_folder:
        output = run("graph_networks", "--task", data_folder / "cora-task.npz", "--model", "gcn")
        assert figures("accuracy", output) == [pytest.approx(0.815, abs=0.01)]


def test_matrix_completion(run):
    output = run("matrix_completion", "--size", 200, "--rank", 3, "--steps", 150)
    assert figures("entries", output)[0] < 0.05


def test_hpc(run):
    from examples.hpc import pagerank

    assert figures("residual", run("hpc", "--size", 8))[0] < 1e-7
    links = np.array([[0.0, 1, 1], [0, 0, 1], [0, 0, 0]])
    steps = 0.85 * np.array([[0, 0.5, 0.5], [0, 0, 1], [1 / 3] * 3]) + 0.05
    expected = np.linalg.matrix_power(steps, 200)[0]
    np.testing.assert_allclose(pagerank(sp.asarray(links)), expected, atol=1e-9)


def test_pruning_a_language_model():
    from transformers import GPT2Config, GPT2LMHeadModel

    from examples.prune_language_model import fine_tune, loss, prune

    torch.manual_seed(0)
    sizes = {"vocab_size": 32, "n_positions": 16, "n_embd": 32, "n_layer": 1, "n_head": 2}
    model = GPT2LMHeadModel(GPT2Config(**sizes, bos_token_id=0, eos_token_id=0))
    batches = torch.arange(64).view(1, 4, 16) % 32
    before, dense_loss = model.num_parameters(), loss(model, batches[0])
    prune(model, 0, 4)
    assert loss(model, batches[0]) == pytest.approx(dense_loss, rel=1e-5)

    model = GPT2LMHeadModel(model.config)
    prune(model, 0.9, 4)
    assert before - model.num_parameters() == pytest.approx(0.9 * 12 * 32 * 32, rel=0.01)
    pruned_loss = loss(model, batches[0])
    fine_tune(model, batches, 20)
    assert loss(model, batches[0]) < pruned_loss - 0.05
