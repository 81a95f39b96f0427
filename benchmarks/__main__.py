"""Time spcore beside its peers. A ratio is the fastest peer's time over spcore's."""

import argparse
import dataclasses
import json
import math
import os
import signal
import sys
from contextlib import ExitStack, closing
from pathlib import Path

from benchmarks import report
from benchmarks.cases import OPERATIONS, SUBJECTS, Case
from benchmarks.inputs import CACHE, structure
from benchmarks.libraries import LIBRARIES
from benchmarks.report import Cell, Row
from benchmarks.suites import ON_REQUEST, SUITES
from benchmarks.workers import NoAnswer, Worker

DTYPES = ("float32", "float64", "complex64", "complex128", "bfloat16", "float16")
FAR_SLOWER = 2.5  # A peer that trails the best by this factor when probed is not timed further.


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    add, several = parser.add_argument, {"nargs": "+", "action": "extend"}
    add("--data", type=Path, metavar="FOLDER", help="also time the .npz matrices in this folder")
    add("--suite", choices=SUITES, metavar="NAME", help=", ".join(SUITES), **several)
    add("--match", metavar="TEXT", help="only cases whose name holds each of these", **several)
    add("--skip", choices=LIBRARIES, metavar="LIBRARY", help=", ".join(LIBRARIES), **several)
    add("--dtype", choices=DTYPES, default="float32")
    add("--threads", type=int, help="for every library (default: each library's own choice)")
    add("--rounds", type=int, default=3, help="turns that each library gets; its best counts")
    add("--seconds", type=float, default=0.03, help="the length of a turn; its median counts")
    add("--reuse-peers", action="store_true", help="take peers' times from the last run of a case")
    add("--verbose", action="store_true", help="show every peer's time or refusal")
    add("--json", type=Path, metavar="FILE", help="save every measurement")
    add("--markdown", type=Path, metavar="FILE", help="save the tables")
    options = parser.parse_args()
    options.files = sorted(options.data.glob("*.npz")) if options.data else []
    if options.data and not options.files:
        parser.error(f"{options.data} holds no .npz file")
    options.cases = [
        (suite, case)
        for suite in options.suite or [name for name in SUITES if name not in ON_REQUEST]
        for case in SUITES[suite](options.files)
        if all(text in str(case) for text in options.match or [])
    ]
    if not options.cases:
        parser.error(f"no case matches {options.match}")
    return options


def measure(case: Case, workers: dict[str, Worker], rounds: int, seconds: float) -> dict[str, Cell]:
    """Probe each library, then let those in the running take turns, so that all meet like noise."""
    structure(case.source)  # Generated here, once, and not under a worker's time limit.
    cells: dict[str, Cell] = {}
    cutoff = math.inf
    for name, worker in workers.items():
        try:
            cells[name] = worker.ask("prepare", case, cutoff)
            if case.memory:
                cells[name]["memory"] = worker.ask("extra_memory")
            if name not in SUBJECTS:
                cutoff = min(cutoff, FAR_SLOWER * cells[name]["seconds"])
        except NoAnswer as error:
            cells[name] = {"error": str(error)}
    turns: dict[str, list[float]] = {
        name: []
        for name, cell in cells.items()
        if "seconds" in cell and (name in SUBJECTS or cell["seconds"] <= max(cutoff, seconds / 5))
    }
    for name in list(turns) * rounds:
        if "error" not in cells[name]:
            try:
                turns[name].append(workers[name].ask("time", seconds))
                cells[name]["seconds"] = min(turns[name])
            except NoAnswer as error:
                cells[name] = {"error": str(error)}
    return cells


def run(options: argparse.Namespace, workers: dict[str, Worker]) -> tuple[dict, list[Row]]:
    store = CACHE / f"peers-{options.dtype}-{options.threads or 'all'}.json"
    saved = json.loads(store.read_text()) if store.exists() else {}
    if not (options.reuse_peers and "machine" in saved):
        saved["machine"] = workers["blas"].ask("machine")
    machine, rows = saved["machine"], []
    print(describe(machine, options.dtype), report.COLUMNS.format(*report.HEADINGS), sep="\n")
    try:
        for suite, case in options.cases:
            spelled = OPERATIONS[case.operation].ways.keys() - (options.skip or [])
            known = saved.setdefault(str(case), {})
            cells = {name: known[name] for name in known if name in spelled and options.reuse_peers}
            needed = {name: workers[name] for name in workers if name in spelled - cells.keys()}
            cells |= measure(case, needed, options.rounds, options.seconds)
            known |= {name: cell for name, cell in cells.items() if name not in SUBJECTS}
            rows.append(Row(suite + " (first)" * case.first, str(case), options.dtype, cells))
            line = report.COLUMNS.format(*rows[-1].columns(machine, options.verbose))
            print(line.rstrip(), flush=True)
    finally:
        CACHE.mkdir(parents=True, exist_ok=True)
        store.write_text(json.dumps(saved))
    return machine, rows


def describe(machine: dict[str, float], dtype: str) -> str:
    return (
        f"{dtype}. This machine reads {machine['bandwidth'] / 1e9:.0f} GB/s, "
        f"and its GEMM does {machine['gemm'] / 1e9:.0f} GFLOP/s."
    )


def main() -> int:
    options = parse_arguments()
    if options.threads:
        for pool in ("OMP", "MKL", "OPENBLAS"):
            os.environ[f"{pool}_NUM_THREADS"] = str(options.threads)
    # A stopped worker would outlive a parent that ended without cleaning up.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with ExitStack() as stack:
        workers = {name: Worker(name, options.dtype) for name in LIBRARIES}
        for worker in workers.values():
            stack.enter_context(closing(worker))
        machine, rows = run(options, workers)

    summary = list(report.summary(rows))
    print("", *("{:<22} {:<12} {:>5} {:>10}  {}".format(*line) for line in summary), sep="\n")
    if options.json:
        measured = {"machine": machine, "rows": [dataclasses.asdict(row) for row in rows]}
        options.json.write_text(json.dumps(measured))
    if options.markdown:
        cases = [list(report.HEADINGS), *(row.columns(machine) for row in rows)]
        parts = describe(machine, options.dtype) + "\n", *map(report.markdown, [summary, cases])
        options.markdown.write_text("\n".join(parts))
    faults = [f"{row.case}: {fault}" for row in rows for fault in row.faults()]
    for fault in faults:
        print(fault, file=sys.stderr)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
