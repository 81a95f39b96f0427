"""Fill in a matrix from a few of its entries, by fitting a product of two thin factors."""

import argparse

import numpy as np
import torch
from tqdm import trange

import spcore as sp


def low_rank_sample(size: int, rank: int) -> sp.SparseArray:
    rng = np.random.default_rng(0)
    left, right = rng.standard_normal((2, size, rank))
    places = sp.random((size, size), min(1, 20 * rank / size), rng=rng)
    return sp.sampled_addmm(places, left, right.T, beta=0)


def split(known: sp.SparseArray, share: float) -> list[sp.SparseArray]:
    """The entries to fit, and a share that is held out, scaled to a mean square of 1."""
    known = known.asformat("coo")
    values = torch.tensor(known.values / np.sqrt((known.values**2).mean()), dtype=torch.float32)
    held_out = np.random.default_rng(1).random(known.nnz) < share
    return [
        sp.coo(known.row[part], known.col[part], values[part], known.shape)
        for part in (~held_out, held_out)
    ]


def error(known: sp.SparseArray, left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
    """The mean square of ``left @ right.T - known`` at the known entries."""
    return sp.sampled_addmm(known, left, right.T, beta=-1).values.square().mean()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--matrix", help="a .npz or .mtx file of known entries")
    parser.add_argument("--size", type=int, default=5000, help="of the generated matrix")
    parser.add_argument("--rank", type=int, default=8)
    parser.add_argument("--steps", type=int, default=300)
    options = parser.parse_args()

    known = (
        sp.load(options.matrix) if options.matrix else low_rank_sample(options.size, options.rank)
    )
    fitted, held_out = split(known, 0.1)
    torch.manual_seed(0)
    factors = [(0.1 * torch.randn(size, options.rank)).requires_grad_() for size in known.shape]
    optimizer = torch.optim.Adam(factors, lr=0.05)
    for _ in trange(options.steps, unit="step", delay=1):
        optimizer.zero_grad()
        error(fitted, *factors).backward()
        optimizer.step()
    print(f"relative error on held-out entries {error(held_out, *factors).sqrt().item():.4f}")


if __name__ == "__main__":
    main()
