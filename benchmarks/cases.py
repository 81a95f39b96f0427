"""The terms in which suites are written."""

import importlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.inputs import Draw, Source

SUBJECTS = ("spcore", "spcore_torch")


class LazyModule:
    """A module that is imported on first use, so that a process loads its own library only."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> Any:
        value = getattr(importlib.import_module(self._name), attribute)
        setattr(self, attribute, value)
        return value


sp, torch, graphblas, gradutils = map(
    LazyModule, ["spcore", "torch", "graphblas", "torchsparsegradutils"]
)


class Edges(NamedTuple):
    """A matrix as those keep it who work around torch's sparse tensors."""

    row: Any
    col: Any
    values: Any
    shape: tuple[int, int]


@dataclass(frozen=True)
class Way:
    """One spelling of an operation. Only ``call`` is timed."""

    call: Callable[..., Any]
    prepare: Callable[..., tuple] = lambda *operands: operands
    layout: str | None = None  # of the sparse operands, if not the case's own


Spellings = Callable[..., Any] | Way | list[Callable[..., Any] | Way] | None
OPERATIONS: dict[str, "Operation"] = {}


class Operation:
    """A piece of work, and how each library spells it.

    Parameters
    ----------
    name
        Unique among operations.
    operands
        Gives SciPy and NumPy arrays, which each library converts to its own outside the clock.
    products
        How many products of ``2 * nnz * width`` operations the work amounts to.
    repeatable
        Whether libraries should agree on the result.
    **spellings
        By library. The quickest of a list counts. ``spcore_torch`` defaults to ``spcore``.
    """

    def __init__(
        self,
        name: str,
        operands: Callable[[Draw], tuple] = lambda draw: (draw.A,),
        *,
        products: int = 0,
        repeatable: bool = True,
        **spellings: Spellings,
    ) -> None:
        if name in OPERATIONS:
            raise ValueError(f"two operations are called {name!r}")
        OPERATIONS[name] = self
        self.name, self.operands = name, operands
        self.products, self.repeatable = products, repeatable
        spellings.setdefault("spcore_torch", spellings.get("spcore"))
        self.ways = {library: _as_ways(given) for library, given in spellings.items() if given}

    def on(self, source: Source, width: int = 0, layout: str = "csr", **options: Any) -> "Case":
        return Case(self.name, source, width, layout, **options)


def _as_ways(spellings: Any) -> list[Way]:
    listed = spellings if isinstance(spellings, list) else [spellings]
    return [way if isinstance(way, Way) else Way(way) for way in listed]


@dataclass(frozen=True)
class Case:
    """An operation on an input: a row of the report."""

    operation: str
    source: Source
    width: int
    layout: str  # "csr", "csc", "coo", or "bsr" or "bsc" and a block size
    first: bool = False  # every call gets sparse operands that were built anew
    memory: bool = False  # peak memory is measured too
    dtype: str = "float32"
    threads: int = 0  # 0 leaves each library its own choice
    libraries: tuple[str, ...] = ()  # those that take part, if not all that spell the operation
    labels: tuple[tuple[str, str], ...] = ()  # what the report sorts it by, as (axis, value)

    def __str__(self) -> str:
        parts = [self.operation, self.source.stem]
        parts += [self.layout] * (self.layout != "csr")
        parts += [f"k={self.width}"] * (self.width > 0)
        parts += [self.dtype] * (self.dtype != "float32")
        parts += [f"threads={self.threads}"] * (self.threads > 0)
        return " ".join(parts + ["(first)"] * self.first)

    def spelled(self) -> set[str]:
        """The libraries that take part."""
        spelled = set(OPERATIONS[self.operation].ways)
        return spelled.intersection(self.libraries or spelled)

    def draw(self) -> Draw:
        return Draw(self.source, self.width, self.layout, self.dtype)


@dataclass(frozen=True)
class Suite:
    """Cases that the report sums up in a line."""

    title: str
    build: Callable[[list[Path]], Iterable[Case]]  # from the data folder's files
    peers: tuple[str, ...] = ()  # if not all that spell an operation

    def cases(self, files: list[Path]) -> list[Case]:
        only = {"libraries": SUBJECTS + self.peers} if self.peers else {}
        return [replace(case, **only) for case in self.build(files)]


def spread(
    sources: Sequence[Source], widths: Sequence[int], each: int
) -> Iterator[tuple[Source, int]]:
    """Give each source a few widths that lie far apart, in turn, in place of all of them."""
    for start, source in enumerate(sources):
        places = {(start + step * len(widths) // each) % len(widths) for step in range(each)}
        yield from ((source, widths[place]) for place in sorted(places))
