"""What was measured of one case."""

from dataclasses import dataclass, field
from typing import Any

import ml_dtypes
import numpy as np

from benchmarks.cases import SUBJECTS

Cell = dict[str, Any]  # What one library measured, or {"error": why it did not}.
HEADINGS = ("case", "spcore", "in torch", "peer", "peer time", "ratio", "in torch", "of limit", "")
COLUMNS = "{:<72} {:>9} {:>9} {:>9} {:>9} {:>6} {:>8} {:>9}  {}"


def duration(seconds: float) -> str:
    if seconds >= 1:
        return f"{seconds:.2f} s"
    return f"{seconds * 1e6:.1f} us" if seconds < 1e-3 else f"{seconds * 1e3:.2f} ms"


def agree(ours: Cell, theirs: Cell, dtype: str) -> bool:
    """Whether two results are equal but for rounding: to 60% of the type's digits."""
    tolerance = float(ml_dtypes.finfo(getattr(ml_dtypes, dtype, dtype)).eps) ** 0.6
    return len(ours["sketches"]) == len(theirs["sketches"]) and all(
        np.linalg.norm(np.subtract(a, b)) <= tolerance * np.linalg.norm(b)
        for a, b in zip(ours["sketches"], theirs["sketches"], strict=True)
    )


@dataclass
class Row:
    suite: str
    case: str
    dtype: str
    cells: dict[str, Cell]
    first: bool = False
    labels: dict[str, str] = field(default_factory=dict)
    limits: dict[str, float] = field(default_factory=dict)  # the case's flops, the machine's rates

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

    def share(self) -> tuple[float, str] | None:
        """The least time that memory or arithmetic allows, as a share of spcore's, and which."""
        for name in self.timed(subjects=True):
            cell = self.cells[name]
            least, limit = max(
                ((cell["operand_bytes"] + cell["result_bytes"]) / self.limits["bandwidth"], "mem"),
                (self.limits["flops"] / self.limits["gemm"], "gemm"),
            )
            return least / cell["seconds"], limit
        return None

    def columns(self, verbose: bool = False) -> list[str]:
        times = {name: duration(c["seconds"]) for name, c in self.cells.items() if "seconds" in c}
        peer = next(iter(self.timed(subjects=False)), "-")
        ratios = [f"{ratio:.2f}" if ratio else "-" for ratio in map(self.ratio, SUBJECTS)]
        notes = self.faults()
        for name, cell in self.cells.items():
            if cell.get("memory") is not None:
                beyond_results = max(cell["memory"] - cell["result_bytes"], 0)
                notes.append(f"{name} +{beyond_results / 1e6:.1f} MB")
            if verbose and name not in SUBJECTS and (note := times.get(name) or cell["error"]):
                notes.append(f"{name} {note[:80]}")
        ours = [times.get(name, "-") for name in SUBJECTS]
        theirs = [peer, times.get(peer, "-")]
        share = "{:.0%} {}".format(*share) if (share := self.share()) else "-"
        return [self.case, *ours, *theirs, *ratios, share, "; ".join(notes)]
