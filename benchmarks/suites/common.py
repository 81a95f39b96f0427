"""Inputs and spellings that several suites use."""

from collections.abc import Iterable, Iterator
from typing import Any

from benchmarks.cases import Case, Operation, Way
from benchmarks.inputs import Draw, Generated, powerlaw, pruned, stencil, uniform

WIDTHS = (8, 13, 16, 32, 47, 64, 100, 128, 191, 256)

GRAPH = Generated(powerlaw, (262_144, 16))
MESH_7, MESH_27 = Generated(stencil, (84, 7)), Generated(stencil, (56, 27))
OUT_OF_CACHE = (GRAPH, MESH_7, MESH_27)  # 4 million entries each
PRUNED = tuple(
    Generated(pruned, arguments)
    for arguments in [
        (512, 2048, 70),
        (3072, 768, 80),
        (2048, 2048, 90),
        (4096, 1024, 95),
        (4096, 4096, 98),
    ]
)
TINY = Generated(uniform, (64, 256))
SMALL, LARGE = Generated(powerlaw, (1000, 10)), Generated(powerlaw, (131_072, 16))
# For work that has a dense operand or result of the matrix's own shape.
DENSE_SIZED = (Generated(pruned, (256, 256, 90)), PRUNED[2])


def with_dense(draw: Draw) -> tuple:
    """``A`` and a dense matrix to multiply it by, or a vector if the case has no width."""
    return draw.A, draw.dense(*([draw.columns, draw.width] if draw.width else [draw.columns]))


def alike(call: Any) -> dict[str, Any]:
    """A spelling that spcore, SciPy and torch share."""
    return {"spcore": call, "scipy": call, "torch": either_layout(call)}


def either_layout(call: Any) -> list:
    """torch has many operations for COO only, or quicker there."""
    return [call, Way(call, layout="coo")]


def small_and_large(
    operations: Iterable[Operation], width: int = 0, *, cached: bool = False, sources: Any = None
) -> Iterator[Case]:
    """Cases for each operation, with first calls too if spcore may keep work on the pattern."""
    for source in sources or (SMALL, LARGE):
        for operation in operations:
            if cached:
                yield operation.on(source, width, first=True)
            yield operation.on(source, width)
