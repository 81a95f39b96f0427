"""Every operation, with layout, type, size, threads and direction in rotation.

The full cross would take hours. Instead each operation gets a few cases, each of which takes the
values, and then the pairs of values, that its family has had least.
"""

import itertools
import random
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from benchmarks.cases import Case, Operation
from benchmarks.inputs import Generated, blockgraph, blocks, elements, powerlaw, pruned, stencil
from benchmarks.suites import algebra, attention, files, layers, objects, products, structure
from benchmarks.suites.common import GRAPH, TINY
from benchmarks.suites.gradients import BACKWARD

AXES = {
    "layout": ("csr", "csc", "coo", "bsr", "bsc"),
    "dtype": ("float32", "float64", "bfloat16", "complex64"),
    "size": ("tiny", "in cache", "out of cache"),
    "threads": ("all", "one"),
    "direction": ("forward", "backward"),
}
BLOCK = 4
LARGE_WEIGHT = 4  # A case out of cache takes most of the time, so it counts as several.
REAL = ("float32", "float64", "bfloat16")
FULL_PRECISION = ("float32", "float64", "complex64")
WITH_BACKWARD = BACKWARD | {
    attention.BESIDE_DENSE.name: attention.STEP,
    layers.LAYER[0].name: layers.LAYER[1],
}


def inputs(scalar: Iterable[Generated], blocked: Iterable[Generated]) -> dict[str, tuple]:
    """For each size, the input for the scalar layouts and that for the layouts of blocks."""
    return dict(zip(AXES["size"], zip(scalar, blocked, strict=True), strict=True))


def sized(family: object, sizes: Iterable[int], *rest: int) -> list[Generated]:
    return [Generated(family, (size, *rest)) for size in sizes]


TINY_BLOCKS = Generated(blocks, (64, BLOCK, 90))
GRAPHS = inputs(
    [TINY, Generated(powerlaw, (4096, 16)), GRAPH],
    [TINY_BLOCKS, *sized(blockgraph, (1024, 65_536), 4, BLOCK)],
)
# These are smaller, as the work has a dense matrix, a product, factors or text that are larger.
SQUARES = inputs(
    [TINY, *(Generated(pruned, (size, size, 90)) for size in (512, 3072))],
    sized(blocks, (64, 512, 3072), BLOCK, 90),
)
MESHES = inputs(sized(stencil, (4, 16, 56), 7), sized(elements, (2, 6, 14), BLOCK))
FACTORED = inputs(sized(stencil, (4, 8, 18), 7), sized(elements, (2, 4, 9), BLOCK))
SCORES = inputs(*[sized(blocks, (64, 256, 1536), 16, 70)] * 2)


@dataclass(frozen=True)
class Part:
    """Operations that take the same inputs, types and layouts."""

    operations: list[Operation]
    inputs: dict[str, tuple]
    dtypes: tuple[str, ...] = AXES["dtype"]
    layouts: tuple[str, ...] = AXES["layout"]
    widths: tuple[int, ...] = (0,)
    each: int = 2  # cases for each operation
    first: bool = False
    block: int = BLOCK

    def points(self, operation: Operation) -> list[tuple[str, ...]]:
        directions = AXES["direction"][: 1 + (operation.name in WITH_BACKWARD)]
        axes = self.layouts, self.dtypes, AXES["size"], AXES["threads"], directions
        return list(itertools.product(*axes))

    def case(self, operation: Operation, point: tuple[str, ...], width: int, family: str) -> Case:
        layout, dtype, size, threads, direction = point
        blocked = layout in ("bsr", "bsc")
        return (WITH_BACKWARD[operation.name] if direction == "backward" else operation).on(
            self.inputs[size][blocked],
            width,
            f"{layout}{self.block}" if blocked else layout,
            first=self.first,
            dtype=dtype,
            threads=int(threads == "one"),
            labels=(("family", family), *zip(AXES, point, strict=True)),
        )


def named(operations: list[Operation], *texts: str, without: bool = False) -> list[Operation]:
    return [each for each in operations if any(text in each.name for text in texts) != without]


NARROW = (8, 13, 16, 24)
REDUCTIONS = algebra.TOTALS + algebra.ALONG_AXES
OTHER_PRODUCTS = [products.TRANSPOSED, products.DENSE_FIRST, products.LINEAR, products.ADDMM]
FAMILIES = {
    "sparse @ dense": [
        Part([products.SPMM], GRAPHS, widths=NARROW, each=10),
        Part([*OTHER_PRODUCTS, products.BATCHED], GRAPHS, widths=NARROW[:2], each=3),
    ],
    "sparse @ vector": [Part([products.SPMV], GRAPHS, each=10)],
    "sampled_addmm": [
        Part([products.SDDMM, products.SDDMM_BY_ROWS], GRAPHS, widths=NARROW, each=5)
    ],
    "sparse @ sparse": [Part([algebra.SPGEMM], MESHES, each=6)],
    "arithmetic": [
        Part(named(algebra.ON_VALUES, ">", without=True) + algebra.ON_PATTERNS, GRAPHS),
        Part(named(algebra.ON_VALUES, ">"), GRAPHS, REAL),
        Part(algebra.WITH_FULL, SQUARES),
    ],
    "reductions": [
        Part(named(REDUCTIONS, "max", "min"), GRAPHS, REAL, each=1),
        Part(named(REDUCTIONS, "sum", "mean"), GRAPHS),
    ],
    "softmax and aggregate": [
        Part(algebra.SOFTMAXES, GRAPHS, REAL),
        Part(algebra.AGGREGATES, GRAPHS, REAL, widths=NARROW),
    ],
    "attention": [Part([attention.BESIDE_DENSE], SCORES, REAL, widths=(32, 64), each=6, block=16)],
    "solvers": [
        Part([algebra.SOLVE], MESHES, widths=(0, 8), each=5),
        Part([algebra.EASY_CG], MESHES, FULL_PRECISION, each=3),
        Part([algebra.FACTOR_AND_SOLVE], FACTORED, FULL_PRECISION, each=3),
    ],
    "indexing and selecting": [
        Part([*structure.SELECTIONS, structure.FROM_BATCH], GRAPHS),
        Part(structure.BY_VALUE, GRAPHS, FULL_PRECISION),  # Rounding to half makes ties.
    ],
    "conversion": [
        Part([structure.ASSEMBLE, structure.COALESCE], GRAPHS, layouts=("coo",), first=True),
        Part([structure.TO_CSR], GRAPHS, layouts=("csc", "coo", "bsr", "bsc"), first=True),
        Part([structure.TO_CSC], GRAPHS, layouts=("csr", "coo", "bsr"), first=True),
        Part([structure.TO_COO], GRAPHS, layouts=("csr", "csc", "bsr", "bsc"), first=True),
        Part([structure.TO_BSR], SQUARES, layouts=("csr", "csc", "coo"), first=True),
        Part([structure.FROM_DENSE], SQUARES, layouts=("csr",), first=True),
        Part([structure.TO_DENSE], SQUARES, first=True),
    ],
    "building and copying": [
        Part([objects.FROM_ARRAYS], GRAPHS, each=5),
        Part(structure.JOINS, GRAPHS),
        Part(objects.COPIES, GRAPHS, each=1),
        Part(structure.FROM_NOTHING, GRAPHS, FULL_PRECISION, ("csr",), each=1),
        Part(objects.MASKS, SQUARES, ("float32",), ("bsr",), each=1),
    ],
    "files": [Part(files.FILES, SQUARES, FULL_PRECISION, ("csr", "csc", "coo", "bsr"), each=1)],
    "torch_bridge": [
        Part(named(objects.BRIDGE, "mm", "matmul", "from"), GRAPHS, widths=NARROW),
        Part(named(objects.BRIDGE, "softmax"), GRAPHS, REAL),
        Part(named(objects.BRIDGE, "mask", "dense"), SQUARES),
    ],
    "nn": [
        Part(layers.LAYER[:1], SQUARES, widths=(16, 64), each=6),
        Part([layers.PARAMETER], SQUARES, each=1),
        Part([layers.PRUNE], SQUARES, REAL, ("csr",), each=1),
    ],
}


def traits(operation: Operation, point: tuple[str, ...]) -> list[tuple]:
    """Each value, each value with the operation, and each pair of values."""
    pairs = itertools.combinations((operation.name, *point), 2)
    return [*((value,) for value in point), *pairs]


def family_cases(family: str) -> Iterator[Case]:
    rng, seen = random.Random(family), Counter[tuple]()

    def wear(found: list[tuple]) -> tuple[int, int]:
        unseen = sum(not seen[trait] for trait in found if len(trait) == 1)
        return -unseen, sum(seen[trait] for trait in found)

    for part in FAMILIES[family]:
        for operation in part.operations:
            points = {point: traits(operation, point) for point in part.points(operation)}
            for _ in range(part.each):
                point = min(rng.sample(list(points), len(points)), key=lambda p: wear(points[p]))
                for trait in points.pop(point):
                    seen[trait] += LARGE_WEIGHT if "out of cache" in trait else 1
                yield part.case(operation, point, rng.choice(part.widths), family)


def sweep(data: list[Path]) -> list[Case]:
    return [case for family in FAMILIES for case in family_cases(family)]
