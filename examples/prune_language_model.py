"""Prune the linear layers of a GPT-2 model by blocks, and fine-tune what is left."""

import argparse
import random
from pathlib import Path

import torch
from torch import nn
from tqdm import trange
from transformers import AutoModelForCausalLM, AutoTokenizer
from transformers.pytorch_utils import Conv1D

import spcore as sp


def prune(model: nn.Module, sparsity: float, blocksize: int) -> None:
    """GPT-2 keeps its linear layers as Conv1D modules, whose weights are transposed."""
    for name, layer in list(model.named_modules()):
        if isinstance(layer, Conv1D):
            linear = nn.Linear(*layer.weight.shape, device="meta")
            linear.weight, linear.bias = nn.Parameter(layer.weight.T), layer.bias
            sparse = sp.nn.SparseLinear.from_dense(linear, sparsity=sparsity, blocksize=blocksize)
            model.set_submodule(name, sparse)


def fine_tune(model: nn.Module, batches: torch.Tensor, steps: int) -> None:
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-4)
    model.train()
    for step in trange(steps, unit="step", delay=1):
        batch = batches[step % len(batches)]
        optimizer.zero_grad()
        model(batch, labels=batch).loss.backward()
        optimizer.step()


@torch.no_grad()
def loss(model: nn.Module, batch: torch.Tensor) -> float:
    return model.eval()(batch, labels=batch).loss.item()


def simple_sentences() -> str:
    rng = random.Random(0)
    parts = [
        ["The cat", "A child", "My neighbour", "The old sailor"],
        ["sees", "paints", "follows", "remembers"],
        ["the river.", "a red door.", "the last train.", "an empty street."],
    ]
    return " ".join(rng.choice(words) for _ in range(2000) for words in parts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a name or a folder")
    parser.add_argument("--text", type=Path, help="to fine-tune on; by default, generated")
    parser.add_argument("--sparsity", type=float, default=0.9)
    parser.add_argument("--blocksize", type=int, default=16)
    parser.add_argument("--steps", type=int, default=20)
    options = parser.parse_args()

    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_pretrained(options.model)
    text = options.text.read_text(encoding="utf-8") if options.text else simple_sentences()
    tokens = torch.tensor(
        AutoTokenizer.from_pretrained(options.model)(text, verbose=False).input_ids
    )
    if len(tokens) < 512:
        parser.error(f"{options.text} has {len(tokens)} tokens, but needs at least 512")
    batches = tokens[: len(tokens) // 256 * 256].view(-1, 4, 64)

    print(f"dense: {model.num_parameters():,} parameters, loss {loss(model, batches[0]):.2f}")
    prune(model, options.sparsity, options.blocksize)
    print(f"pruned: {model.num_parameters():,} parameters, loss {loss(model, batches[0]):.2f}")
    fine_tune(model, batches[1:], options.steps)
    print(f"fine-tuned: loss {loss(model, batches[0]):.2f} on text that was held out")


if __name__ == "__main__":
    main()
