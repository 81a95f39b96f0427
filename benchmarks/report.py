"""Rows of results, and the tables made of them."""

import statistics
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np

from benchmarks.cases import SUBJECTS

Cell = dict[str, Any]  # What one library measured, or {"error": why it did not}.
HEADINGS = ("case", "spcore", "in torch", "peer", "peer time", "ratio", "in torch", "of limit", "")
COLUMNS = "{:<58} {:>9} {:>9} {:>9} {:>9} {:>6} {:>8} {:>9}  {}"


def duration(seconds: float) -> str:
    return f"{seconds * 1e6:.1f} us" if seconds < 1e-3 else f"{seconds * 1e3:.2f} ms"


def agree(ours: Cell, theirs: Cell, dtype: str) -> bool:
    """Whether two results are equal but for rounding: to 60% of the type's digits."""
    tolerance = float(ml_dtypes.finfo(getattr(ml_dtypes, dtype, dtype)).eps) ** 0.6
    return all(
        np.linalg.norm(np.subtract(a, b)) <= tolerance * np.linalg.norm(b)
        for a, b in zip(ours["sketches"], theirs["sketches"], strict=True)
    )


@dataclass
class Row:
    group: str
    case: str
    dtype: str
    cells: dict[str, Cell]

    def timed(self, subjects: bool) -> list[str]:
        """Either spcore's ways in or the peers, those that gave a time, the quickest first."""
        names = [name for name, cell in self.cells.items() if "seconds" in cell]
        names = [name for name in names if (name in SUBJECTS) == subjects]
        return sorted(names, key=lambda name: self.cells[name]["seconds"])

    def ratio(self, subject: str) -> float | None:
        peers = self.timed(subjects=False)
        if peers and subject in self.timed(subjects=True):
            return self.cells[peers[0]]["seconds"] / self.cells[subject]["seconds"]
        return None

    def faults(self) -> list[str]:
        """Where spcore gave no result, or not that of every peer."""
        faults = [
            f"{name} FAILED: {cell['error']}"
            for name, cell in self.cells.items()
            if name in SUBJECTS and "error" in cell
        ]
        names = self.timed(subjects=True) + self.timed(subjects=False)
        for name in names[1:]:
            if not agree(self.cells[names[0]], self.cells[name], self.dtype):
                faults.append(f"{names[0]} DIFFERS from {name}")
        return faults

    def share(self, machine: dict[str, float]) -> str:
        """The least time that memory or arithmetic allows, as a share of spcore's."""
        for name in self.timed(subjects=True):
            cell = self.cells[name]
            least, limit = max(
                (cell["bytes"] / machine["bandwidth"], "mem"),
                (cell["flops"] / machine["gemm"], "gemm"),
            )
            return f"{least / cell['seconds']:.0%} {limit}"
        return "-"

    def columns(self, machine: dict[str, float], verbose: bool = False) -> list[str]:
        times = {name: duration(c["seconds"]) for name, c in self.cells.items() if "seconds" in c}
        peer = next(iter(self.timed(subjects=False)), "-")
        ratios = [f"{ratio:.2f}" if ratio else "-" for ratio in map(self.ratio, SUBJECTS)]
        notes = self.faults()
        for name, cell in self.cells.items():
            if "memory" in cell:
                notes.append(f"{name} +{cell['memory'] / 1e6:.1f} MB")
            if verbose and name not in SUBJECTS and (note := times.get(name) or cell["error"]):
                notes.append(f"{name} {note[:80]}")
        ours = [times.get(name, "-") for name in SUBJECTS]
        theirs = [peer, times.get(peer, "-")]
        return [self.case, *ours, *theirs, *ratios, self.share(machine), "; ".join(notes)]


def summary(rows: list[Row]) -> Iterator[list[str]]:
    """A table of the geometric mean and the worst cases of each group of rows."""
    groups = defaultdict(list)
    for row in rows:
        for subject in SUBJECTS:
            if ratio := row.ratio(subject):
                groups[row.group, subject].append((ratio, row.case))
    yield ["suite", "library", "cases", "mean ratio", "worst"]
    for (group, subject), ratios in sorted(groups.items()):
        mean = statistics.geometric_mean(ratio for ratio, _ in ratios)
        worst = "; ".join(f"{ratio:.2f} {case}" for ratio, case in sorted(ratios)[:3])
        yield [group, subject, str(len(ratios)), f"{mean:.2f}", worst]


def markdown(table: list[list[str]]) -> str:
    lines = [table[0], ["---"] * len(table[0]), *table[1:]]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)
