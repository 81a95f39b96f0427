"""Time spcore beside its peers. A ratio is the fastest peer's time over spcore's."""

import argparse
import dataclasses
import json
import signal
import sys
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from time import perf_counter

from benchmarks import report
from benchmarks.cases import SUBJECTS
from benchmarks.inputs import CACHE
from benchmarks.libraries import LIBRARIES
from benchmarks.rows import COLUMNS, HEADINGS, Row
from benchmarks.run import Runner
from benchmarks.suites import GROUPS, SUITES

DTYPES = ("float32", "float64", "complex64", "complex128", "bfloat16", "float16")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    add, several = parser.add_argument, {"nargs": "+", "action": "extend"}
    add("--data", type=Path, metavar="FOLDER", help="also time the .npz matrices in this folder")
    names = [*GROUPS, *SUITES]
    add("--suite", choices=names, metavar="NAME", help=", ".join(names), **several)
    add("--match", metavar="TEXT", help="only cases whose name holds each of these", **several)
    add("--skip", choices=LIBRARIES, metavar="LIBRARY", help=", ".join(LIBRARIES), **several)
    add("--dtype", choices=DTYPES, help="for every case, in place of its own")
    add("--threads", type=int, help="for every case, in place of its own")
    add("--rounds", type=int, default=3, help="turns that each library gets; its best counts")
    add("--seconds", type=float, default=0.02, help="the length of a turn; its median counts")
    add("--reuse-peers", action="store_true", help="take peers' times from the last run of a case")
    add("--verbose", action="store_true", help="show every peer's time or refusal")
    add("--json", type=Path, metavar="FILE", help="save every measurement, for benchmarks.report")
    options = parser.parse_args()
    options.files = sorted(options.data.glob("*.npz")) if options.data else []
    if options.data and not options.files:
        parser.error(f"{options.data} holds no .npz file")
    suites = [suite for name in options.suite or ["headline"] for suite in GROUPS.get(name, [name])]
    forced = {name: value for name in ("dtype", "threads") if (value := getattr(options, name))}
    options.cases = [
        (suite, dataclasses.replace(case, **forced))
        for suite in dict.fromkeys(suites)
        for case in SUITES[suite].cases(options.files)
        if all(text in str(case) for text in options.match or [])
    ]
    if not options.cases:
        parser.error(f"no case matches {options.match}")
    return options


def run(options: argparse.Namespace, runner: Runner) -> Iterator[Row]:
    store = CACHE / "peers.json"
    saved = json.loads(store.read_text()) if store.exists() else {}
    try:
        for suite, case in options.cases:
            names = case.spelled().difference(options.skip or [])
            peers = saved.setdefault(str(case), {})
            known = {name: peers[name] for name in peers if name in names and options.reuse_peers}
            row = runner.row(suite, case, names - known.keys(), known)
            peers |= {name: cell for name, cell in row.cells.items() if name not in SUBJECTS}
            yield row
    finally:
        CACHE.mkdir(parents=True, exist_ok=True)
        store.write_text(json.dumps(saved))


def main() -> int:
    options, start = parse_arguments(), perf_counter()
    # A stopped worker would outlive a parent that ended without cleaning up.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    rows: list[Row] = []
    print(COLUMNS.format(*HEADINGS))
    try:
        with closing(Runner(options.rounds, options.seconds)) as runner:
            for row in run(options, runner):
                rows.append(row)
                print(COLUMNS.format(*row.columns(options.verbose)).rstrip(), flush=True)
    finally:  # An interrupted run keeps what it has.
        if options.json:
            report.save(rows, options.json)

    print("", report.page(rows), f"{len(rows)} cases in {perf_counter() - start:.0f} s", sep="\n")
    faults = [f"{row.case}: {fault}" for row in rows for fault in row.faults()]
    for fault in faults:
        print(fault, file=sys.stderr)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
