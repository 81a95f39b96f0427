"""The products on families of patterns that the kernels were not tuned on. Keep it so."""

from collections.abc import Iterator
from pathlib import Path

from benchmarks import inputs
from benchmarks.cases import Case, spread
from benchmarks.inputs import Generated
from benchmarks.suites.products import BLOCK_SDDMM, BLOCK_SPMM, SDDMM, SPMM, SPMV

WIDTHS = (9, 24, 72, 16, 40, 128, 32, 56)
SCALAR = [
    Generated(inputs.smallworld, (12_000, 10, 10)),
    Generated(inputs.smallworld, (150_000, 20, 5)),
    Generated(inputs.bipartite, (120_000, 3000, 1_200_000)),
    Generated(inputs.bipartite, (2500, 90_000, 1_000_000)),
    Generated(inputs.banded, (8000, 60, 70)),
    Generated(inputs.banded, (100_000, 20, 35)),
    Generated(inputs.elements, (12, 3)),
    Generated(inputs.elements, (26, 3)),
    Generated(inputs.n_of_m, (768, 1024, 2, 8)),
    Generated(inputs.n_of_m, (2560, 2560, 1, 16)),
    Generated(inputs.zipf, (5000, 20_000, 200_000)),
    Generated(inputs.zipf, (60_000, 50_000, 2_000_000)),
    Generated(inputs.hollow, (20_000, 60_000, 80)),
    Generated(inputs.hollow, (150_000, 1_000_000, 95)),
]
BLOCKED = [
    (Generated(inputs.elements, (12, 3)), 3),
    (Generated(inputs.elements, (26, 3)), 3),
    (Generated(inputs.elements, (12, 6)), 6),
    (Generated(inputs.blockgraph, (4000, 8, 5)), 5),
    (Generated(inputs.blockgraph, (1500, 10, 8)), 8),
    (Generated(inputs.blockgraph, (300, 8, 24)), 24),
]


def fresh(files: list[Path]) -> Iterator[Case]:
    for part, operation in [("CSR @ dense", SPMM), ("`sampled_addmm`", SDDMM)]:
        for case in spread(SCALAR, WIDTHS, 2):
            yield operation.on(*case, labels=(("part", part),))
    for source in SCALAR:
        yield SPMV.on(source, labels=(("part", "CSR @ vector"),))
    for part, operation in [("BSR @ dense", BLOCK_SPMM), ("`sampled_addmm` on BSR", BLOCK_SDDMM)]:
        for (source, block), width in spread(BLOCKED, WIDTHS, 2):
            yield operation.on(source, width, f"bsr{block}", labels=(("part", part),))
