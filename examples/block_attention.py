"""Train one layer of block-sparse attention to predict the next byte of a long text.

Each token sees a window before it, and the first tokens of the text. Dense scores for 32,768
tokens would take 4 GB a head; here the whole process stays under 1 GB.
"""

import argparse
import resource
import sys
from pathlib import Path

import torch
from torch import nn
from tqdm import trange

import spcore as sp

HEADS, FEATURES = 2, 64


class Layer(nn.Module):
    def __init__(self, mask: sp.SparseArray) -> None:
        super().__init__()
        self.mask = mask
        self.embed = nn.Embedding(256, HEADS * FEATURES)
        self.to_qkv = nn.Linear(HEADS * FEATURES, 3 * HEADS * FEATURES)
        self.predict = nn.Linear(HEADS * FEATURES, 256)

    def forward(self, text: torch.Tensor) -> torch.Tensor:
        x = self.embed(text)
        q, k, v = self.to_qkv(x).view(-1, 3, HEADS, FEATURES).permute(1, 2, 0, 3)
        mixed = sp.attention(q, k, v, self.mask, is_causal=True)
        return self.predict(x + mixed.transpose(0, 1).flatten(1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--text", type=Path, help="any file; by default, random runs of bytes")
    parser.add_argument("--tokens", type=int, default=32_768, help="a multiple of 64")
    parser.add_argument("--window", type=int, default=1024)
    parser.add_argument("--steps", type=int, default=10)
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()

    torch.manual_seed(0)
    tokens = options.tokens
    if options.text:
        text = torch.tensor(list(options.text.read_bytes()[: tokens + 1]))
        if len(text) <= tokens:
            parser.error(f"{options.text} has {len(text)} bytes, but needs more than {tokens}")
    else:
        text = torch.randint(256, (tokens // 8 + 1,)).repeat_interleave(8)[: tokens + 1]
    text = text.to(options.device)

    window = sp.masks.sliding_window(tokens, options.window)
    mask = window + sp.masks.global_tokens(tokens, range(4))
    print(f"{tokens} tokens; the mask stores {mask.values.size / tokens**2:.1%} of the scores")
    layer = Layer(mask.to_device(options.device)).to(options.device)
    optimizer = torch.optim.Adam(layer.parameters(), lr=0.005)
    losses = []
    for _ in trange(options.steps, unit="step"):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(layer(text[:-1]), text[1:])
        loss.backward()
        optimizer.step()
        losses.append(loss.item())

    unit = 1 if sys.platform == "darwin" else 1024
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
    print(f"loss {losses[0]:.3f} -> {losses[-1]:.3f}")
    print(f"peak host memory {peak / 1e9:.2f} GB")


if __name__ == "__main__":
    main()
