"""The terms in which suites are written."""

import importlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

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

    def on(self, source: Source, width: int = 0, layout: str = "csr", **options: bool) -> "Case":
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
    layout: str  # "csr", "csc", "coo", or "bsr" and a block size
    first: bool = False  # every call gets sparse operands that were built anew
    memory: bool = False  # peak memory is measured too

    def __str__(self) -> str:
        parts = [self.operation, self.source.stem]
        parts += [self.layout] * (self.layout != "csr")
        parts += [f"k={self.width}"] * (self.width > 0)
        return " ".join(parts + ["(first)"] * self.first)


def spread(
    sources: Sequence[Source], widths: Sequence[int], each: int
) -> Iterator[tuple[Source, int]]:
    """Give each source a few widths that lie far apart, in turn, in place of all of them."""
    for start, source in enumerate(sources):
        places = {(start + step * len(widths) // each) % len(widths) for step in range(each)}
        yield from ((source, widths[place]) for place in sorted(places))
