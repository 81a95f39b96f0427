"""Time a case in every library that takes part."""

import math
import pickle
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.cases import OPERATIONS, SUBJECTS, Case
from benchmarks.libraries import LIBRARIES
from benchmarks.measure import SLOW_SECONDS
from benchmarks.rows import Cell, Row
from benchmarks.workers import NoAnswer, Worker

FAR_SLOWER = 2.5  # A peer that trails the best by this factor when probed is not timed further.
CASE_SECONDS = 1.0  # Slow cases get fewer rounds, to keep near this.


class Runner:
    """Owns a process for each library and thread count, and what each count can do at most."""

    def __init__(self, rounds: int, seconds: float) -> None:
        self.rounds, self.seconds = rounds, seconds
        self.workers: dict[tuple[type, int], Worker] = {}
        self.machine: dict[int, dict[str, float]] = {}

    def worker(self, name: str, threads: int) -> Worker:
        # The peers that are built on torch share its process, which is slow to start.
        return self.workers.setdefault((LIBRARIES[name], threads), Worker(threads))

    def close(self) -> None:
        for worker in self.workers.values():
            worker.close()

    def row(self, suite: str, case: Case, names: set[str], known: dict[str, Cell]) -> Row:
        """Measure the libraries in ``names``, and put them beside the cells already known."""
        workers = {name: self.worker(name, case.threads) for name in LIBRARIES if name in names}
        if case.threads not in self.machine:
            self.machine[case.threads] = self.worker("blas", case.threads).ask("machine")
        with tempfile.TemporaryDirectory() as folder:
            drawn = Path(folder, "operands")
            flops = draw_operands(case, drawn)
            cells = probe(case, drawn, workers)
        self.take_turns(case, cells, workers)
        for worker in set(workers.values()):
            if worker.process:
                worker.ask("release")
        limits = {"flops": flops, **self.machine[case.threads]}
        labels = {"operation": case.operation, **dict(case.labels)}
        return Row(suite, str(case), case.dtype, known | cells, case.first, labels, limits)

    def take_turns(self, case: Case, cells: dict[str, Cell], workers: dict[str, Worker]) -> None:
        """Those in the running alternate, so that all meet like noise."""
        probed = {name: cell["seconds"] for name, cell in cells.items() if "seconds" in cell}
        cutoff = min(max(hopeless(cells), self.seconds / 5), SLOW_SECONDS)
        turns: dict[str, list[float]] = {
            name: [] for name in probed if name in SUBJECTS or probed[name] <= cutoff
        }
        affordable = int(CASE_SECONDS / (sum(probed[name] for name in turns) or 1))
        for name in list(turns) * min(self.rounds, max(affordable, not case.first)):
            if "error" not in cells[name]:
                try:
                    turns[name].append(workers[name].ask("time", name, self.seconds))
                    cells[name]["seconds"] = min(turns[name])
                except NoAnswer as error:
                    cells[name] = {"error": str(error)}


def draw_operands(case: Case, path: Path) -> int:
    """Save the operands, once for all libraries, and give the arithmetic in float32 operations."""
    operation, draw = OPERATIONS[case.operation], case.draw()
    with path.open("wb") as file:
        pickle.dump(operation.operands(draw), file, pickle.HIGHEST_PROTOCOL)
    cost = np.finfo(draw.dtype).bits // 32 * (4 if draw.dtype.kind == "c" else 1)
    return 2 * int(draw.A.nnz) * max(case.width, 1) * operation.products * cost


def hopeless(cells: dict[str, Cell]) -> float:
    times = [cell.get("seconds", math.inf) for name, cell in cells.items() if name not in SUBJECTS]
    return FAR_SLOWER * min(times, default=math.inf)


def probe(case: Case, drawn: Path, workers: dict[str, Worker]) -> dict[str, Cell]:
    cells: dict[str, Cell] = {}
    for name, worker in workers.items():
        try:
            cells[name] = worker.ask("prepare", name, case, drawn, hopeless(cells))
        except NoAnswer as error:
            cells[name] = {"error": str(error)}
    return cells
