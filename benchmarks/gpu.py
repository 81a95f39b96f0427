"""Time spcore on a GPU beside its peers. A ratio is the fastest peer's time over spcore's."""

import argparse
import statistics
import sys
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import cupy
import cupyx.scipy.sparse
import torch
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

import spcore as sp
from benchmarks.inputs import Generated, Source, blocks, powerlaw, pruned, stencil, structure
from benchmarks.report import markdown

SOURCES = [
    Generated(powerlaw, (1_000_000, 24)),
    Generated(powerlaw, (100_000, 200)),
    Generated(stencil, (160, 7)),
    Generated(stencil, (100, 27)),
    Generated(pruned, (8192, 8192, 90)),
]
BLOCKED_SIZE = 16384
LARGEST_DENSE = 2**28
DEVICE = "cuda"


class Case(NamedTuple):
    group: str
    name: str
    calls: dict[str, Callable[[], Any]]
    """By library; the first is spcore. Calls named "dense" are timed but not compared."""


def random(*shape: int, dtype: torch.dtype = torch.float32) -> torch.Tensor:
    return torch.rand(shape, dtype=dtype, device=DEVICE) - 0.5


def index_tensors(source: Source) -> tuple[torch.Tensor, torch.Tensor, tuple[int, int]]:
    matrix = structure(source)
    indptr, indices = (torch.from_numpy(x).to(DEVICE) for x in (matrix.indptr, matrix.indices))
    return indptr, indices, matrix.shape


def scalar_cases(source: Source) -> Iterator[Case]:
    indptr, indices, shape = index_tensors(source)
    values = random(len(indices))
    A, T = (
        sp.csr(indptr, indices, values, shape),
        torch.sparse_csr_tensor(indptr, indices, values, shape),
    )
    S = cupyx.scipy.sparse.csr_matrix(
        tuple(map(cupy.from_dlpack, (values, indices, indptr))), shape
    )
    dense = T.to_dense() if shape[0] * shape[1] <= LARGEST_DENSE else None

    def product(group: str, name: str, x: torch.Tensor) -> Case:
        same = cupy.from_dlpack(x)
        calls = {"spcore": lambda: A @ x, "torch": lambda: T @ x, "cupyx": lambda: S @ same}
        return Case(group, name, calls if dense is None else calls | {"dense": lambda: dense @ x})

    def sampled(name: str, u: torch.Tensor, w: torch.Tensor) -> Case:
        calls = {
            "spcore": lambda: sp.sampled_addmm(A, u, w, beta=0).values,
            "torch": lambda: torch.sparse.sampled_addmm(T, u, w, beta=0).values(),
        }
        return Case("SDDMM", name, calls if dense is None else calls | {"dense": lambda: u @ w})

    yield product("SpMV", source.stem, random(shape[1]))
    for width in (16, 47, 128, 256):
        name, x = f"{source.stem} k={width}", random(shape[1], width)
        yield product("SpMM", name, x)
        yield sampled(name, random(shape[0], width), x.T)
    yield training_case(f"{source.stem} k=64", A, T, random(shape[1], 64), random(shape[0], 64))


def training_case(name: str, A: Any, T: torch.Tensor, x: torch.Tensor, grad: torch.Tensor) -> Case:
    """``A @ x`` and the gradients of both. The one for ``x`` is compared."""
    values, leaf = (t.detach().clone().requires_grad_() for t in (A.values, T))
    x, learned = x.requires_grad_(), A.with_values(values)
    row, col = T.to_sparse_coo().indices()

    def gathered() -> torch.Tensor:
        return torch.zeros_like(grad).index_add(0, row, values[:, None] * x[col])

    def by_hand() -> torch.Tensor:
        with torch.no_grad():
            _ = T @ x, torch.sparse.sampled_addmm(T, grad, x.T, beta=0)
            return T.t() @ grad

    calls = {
        "spcore": lambda: torch.autograd.grad(learned @ x, (x, values), grad)[0],
        "torch": lambda: torch.autograd.grad(torch.sparse.mm(leaf, x), (x, leaf), grad)[0],
        "torch by hand": by_hand,
        "index_add": lambda: torch.autograd.grad(gathered(), (x, values), grad)[0],
    }
    return Case("forward and backward", name, calls)


def block_cases(block: int, dtype: torch.dtype) -> Iterator[Case]:
    from torch.sparse import _triton_ops as triton

    indptr, indices, _ = index_tensors(Generated(blocks, (BLOCKED_SIZE // block, 1, 90)))
    values, shape = random(len(indices), block, block, dtype=dtype), (BLOCKED_SIZE, BLOCKED_SIZE)
    A = sp.bsr(indptr, indices, values, shape)
    T = torch.sparse_bsr_tensor(indptr.long(), indices.long(), values, shape)
    dense = A.to_dense()

    def cases(width: int) -> Iterator[Case]:
        name = f"{block}x{block} blocks {str(dtype).removeprefix('torch.')} k={width}"
        x, u = random(BLOCKED_SIZE, width, dtype=dtype), random(BLOCKED_SIZE, width, dtype=dtype)
        calls = {
            "spcore": lambda: A @ x,
            "torch": lambda: T @ x,
            "triton": lambda: triton.bsr_dense_mm(T, x),
            "dense": lambda: dense @ x,
        }
        yield Case("half BSR SpMM", name, calls)
        calls = {
            "spcore": lambda: sp.sampled_addmm(A, u, x.T, beta=0).values,
            "triton": lambda: triton.sampled_addmm(T, u, x.T, beta=0.0).values(),
            "dense": lambda: u @ x.T,
        }
        yield Case("half BSR sampled_addmm", name, calls)

    for width in (128, 2048):
        yield from cases(width)


def attention_cases(kind: str, features: int, dtype: torch.dtype) -> Iterator[Case]:
    """About a tenth of the scores, in FlexAttention's own block size."""
    tokens, block, before = 8192, 128, 767
    grid = torch.rand(tokens // block, tokens // block, device=DEVICE) < 0.1
    if kind == "window":
        mask = sp.masks.sliding_window(tokens, before, blocksize=block).to_device(DEVICE)
    else:
        mask = sp.masks.from_blocks(grid, block).to_device(DEVICE)
    rule = {
        "window": lambda batch, head, query, key: (key <= query) & (query - key <= before),
        "blocks": lambda batch, head, query, key: grid[query // block, key // block],
    }[kind]
    blocked = create_block_mask(rule, None, None, tokens, tokens, device=DEVICE, BLOCK_SIZE=block)
    flex = torch.compile(flex_attention, dynamic=False)
    *qkv, grad = (4 * random(2, 16, tokens, features, dtype=dtype) for _ in range(4))
    leaves = [x.detach().requires_grad_() for x in qkv]
    ways = {
        "spcore": partial(sp.attention, mask=mask),
        "flex": partial(flex, block_mask=blocked),
        "dense": torch.nn.functional.scaled_dot_product_attention,
    }

    def step(attend: Callable[..., torch.Tensor]) -> torch.Tensor:
        return torch.autograd.grad(attend(*leaves), leaves, grad)[1]

    name = f"{kind} {str(dtype).removeprefix('torch.')} d={features}"
    yield Case("attention", name, {library: partial(way, *qkv) for library, way in ways.items()})
    calls = {library: partial(step, way) for library, way in ways.items()}
    yield Case("attention, forward and backward", name, calls)


def all_cases(files: list[Path]) -> Iterator[Case]:
    for source in [*SOURCES, *files]:
        yield from scalar_cases(source)
    for block in (16, 32, 64, 128):
        yield from block_cases(block, torch.bfloat16 if block in (32, 128) else torch.float16)
    yield from attention_cases("window", 64, torch.float16)
    yield from attention_cases("blocks", 128, torch.bfloat16)


def milliseconds(call: Callable[[], Any]) -> float:
    """The median of five timings by device events. CuPy and torch share the default stream."""

    def timed(repeats: int) -> float:
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        start.record()
        for _ in range(repeats):
            call()
        end.record()
        end.synchronize()
        return start.elapsed_time(end) / repeats

    repeats = min(max(int(10 / timed(1)), 1), 100)
    return statistics.median(timed(repeats) for _ in range(5))


def agree(result: Any, expected: torch.Tensor) -> bool:
    tolerance = 2e-2 if expected.element_size() == 2 else 1e-4
    error = torch.from_dlpack(result).float().reshape(expected.shape) - expected.float()
    return bool(error.abs().max() <= tolerance * expected.abs().max())


def measure(case: Case) -> tuple[dict[str, float], list[str], bool]:
    """The time of each library, what the others refused with, and whether all results agree."""
    expected = case.calls["spcore"]()
    times, notes, agreed = {"spcore": milliseconds(case.calls["spcore"])}, [], True
    for library, call in list(case.calls.items())[1:]:
        try:
            result = call()
        except Exception as error:  # A peer may refuse a case in any way, or run out of memory.
            notes.append(f"{library}: {type(error).__name__}")
            continue
        if library != "dense" and not agree(result, expected):
            notes.append(f"{library} DISAGREES")
            agreed = False
        times[library] = milliseconds(call)
    return times, notes, agreed


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--data", type=Path, help="also time the .npz matrices in this folder")
    parser.add_argument("--markdown", type=Path, metavar="FILE", help="save the tables")
    options = parser.parse_args()
    warnings.filterwarnings("ignore", "Sparse .* beta state")
    torch.manual_seed(0)

    lines = [["Operation", "Input", "spcore, ms", "Ratio", "Peers, ms"]]
    ratios, all_agreed = defaultdict(list), True
    for case in all_cases(sorted(options.data.glob("*.npz")) if options.data else []):
        times, notes, agreed = measure(case)
        ours, ratio = times.pop("spcore"), ""
        if times:
            ratios[case.group].append(min(times.values()) / ours)
            ratio = f"{ratios[case.group][-1]:.2f}"
        peers = [f"{library} {time:.3f}" for library, time in times.items()]
        lines.append([case.group, case.name, f"{ours:.3f}", ratio, ", ".join(peers + notes)])
        print(*lines[-1], sep=" | ", flush=True)
        all_agreed &= agreed
        torch.cuda.empty_cache()
        cupy.get_default_memory_pool().free_all_blocks()

    summary = [["Operation", "Cases", "Geometric mean of ratios"]]
    for group, listed in ratios.items():
        summary.append([group, str(len(listed)), f"{statistics.geometric_mean(listed):.2f}"])
    machine = (
        f"{torch.cuda.get_device_name()}, torch {torch.__version__}, CuPy {cupy.__version__}\n"
    )
    print(machine, markdown(summary), sep="\n")
    if options.markdown:
        options.markdown.write_text("\n".join([machine, markdown(summary), markdown(lines)]))
    return 0 if all_agreed else 1


if __name__ == "__main__":
    sys.exit(main())
