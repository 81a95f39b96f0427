"""Time and peak memory at sizes ten times apart, through NumPy, each beside one peer."""

from collections.abc import Iterator
from pathlib import Path

from benchmarks.cases import OPERATIONS, Case
from benchmarks.inputs import Generated, scattered
from benchmarks.suites.products import SDDMM, SPMM, SPMV
from benchmarks.suites.structure import ASSEMBLE, TO_CSC

DEGREE, WIDTH = 16, 16
# With the width, whether first calls are timed, and the peer.
WORK = {
    "Assembly from shuffled COO": (ASSEMBLE, 0, True, "scipy"),
    "Transpose (CSR to CSC)": (TO_CSC, 0, True, "scipy"),
    "Add": (OPERATIONS["A + B"], 0, True, "scipy"),
    "CSR @ vector": (SPMV, 0, False, "mkl"),
    "CSR @ dense": (SPMM, WIDTH, False, "mkl"),
    "`sampled_addmm`": (SDDMM, WIDTH, False, "torch"),
}


def scaling(files: list[Path]) -> Iterator[Case]:
    for millions in (1, 10, 100):
        source = Generated(scattered, (millions * 10**6 // DEGREE, DEGREE))
        for part, (operation, width, first, peer) in WORK.items():
            labels = ("part", part), ("millions", str(millions))
            options = {"first": first, "libraries": ("spcore", peer), "labels": labels}
            yield operation.on(source, width, memory=True, **options)
