"""Print markdown tables of saved runs, and draw them. Nothing is timed."""

import argparse
import dataclasses
import itertools
import json
import math
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from benchmarks.cases import SUBJECTS
from benchmarks.rows import Row, duration
from benchmarks.suites import GROUPS, SUITES
from benchmarks.suites.sweep import AXES

SLOW = 0.9  # A case under this ratio is counted as a loss.
NAMES = {
    "spcore": "NumPy",
    "spcore_torch": "torch",
    "mkl": "MKL",
    "graphblas": "GraphBLAS",
    "scipy": "SciPy",
    "torch": "torch",
    "blas": "dense BLAS",
    "gradutils": "torchsparsegradutils",
    "gather": "torch's gathers",
}
Line = tuple[str, list[Row]]
Table = list[list[str]]


def save(rows: list[Row], path: Path) -> None:
    path.write_text(json.dumps([dataclasses.asdict(row) for row in rows]))


def load(paths: list[Path]) -> list[Row]:
    """The rows of all files. Of a case that several hold, the last counts."""
    rows = (Row(**saved) for path in paths for saved in json.loads(path.read_text()))
    return list({(row.suite, row.case): row for row in rows}.values())


def grouped(rows: Iterable[Row], key: Callable[[Row], Any]) -> dict[Any, list[Row]]:
    groups = defaultdict(list)
    for row in rows:
        groups[key(row)].append(row)
    return groups


def by_label(rows: list[Row], axis: str) -> dict[str, list[Row]]:
    return grouped((row for row in rows if axis in row.labels), lambda row: row.labels[axis])


def lines(rows: list[Row], suites: Iterable[str]) -> Iterator[Line]:
    """A line for each suite, or two if it has first and later calls, and one for each part."""
    of_suite = grouped(rows, lambda row: row.suite)
    for name in suites:
        calls = grouped(of_suite[name], lambda row: row.first)
        for first, members in sorted(calls.items()):
            yield SUITES[name].title + ", first call" * (first and len(calls) > 1), members
        yield from ((f"- {part}", some) for part, some in by_label(of_suite[name], "part").items())


def ratios(rows: list[Row], subject: str) -> list[float]:
    return [ratio for row in rows if (ratio := row.ratio(subject))]


def worst(row: Row) -> float:
    return min(filter(None, map(row.ratio, SUBJECTS)), default=math.inf)


def summary(heading: str, summed: Iterable[Line], peers: bool = True) -> Table:
    table = [[heading, "Peers", "Cases", "NumPy", "Worst", "torch", "Worst", f"Under {SLOW}"]]
    table[0].append("Of limit")
    for title, rows in summed:
        timed = {name for row in rows for name in row.timed(subjects=False)}
        line = [title, ", ".join(NAMES[name] for name in NAMES if name in timed), str(len(rows))]
        for subject in SUBJECTS:
            found = ratios(rows, subject)
            line += [f"{f(found):.2f}" if found else "" for f in (statistics.geometric_mean, min)]
        shares = [share[0] for row in rows if (share := row.share())]
        line.append(str(sum(worst(row) < SLOW for row in rows)))
        table.append([*line, f"{statistics.median(shares):.0%}" if shares else ""])
    return table if peers else [[line[0], *line[2:]] for line in table]


def sweep_lines(rows: list[Row]) -> Iterator[Line]:
    for axis, values in AXES.items():
        found = by_label(rows, axis)
        yield from ((f"{axis.capitalize()}: {x}", found[x]) for x in values if x in found)


def growth(rows: list[Row], key: str, show: Callable[[float], str]) -> Table:
    """A measure at each size, and how much it grows from each size to the next."""
    sizes = sorted(by_label(rows, "millions"), key=int)
    table = [["Work", *(f"{size} million" for size in sizes), "Growth"]]
    table[0] += ["Peer", f"At {sizes[-1]} million", "Its growth"] if sizes else []
    for part, members in by_label(rows, "part").items():
        cells = {row.labels["millions"]: row.cells for row in members}
        peer = next((name for name in members[0].cells if name not in SUBJECTS), "")
        shown = []
        for name in ("spcore", peer):
            found = [cells.get(size, {}).get(name, {}).get(key) for size in sizes]
            steps = itertools.pairwise(found)
            factors = ", ".join(f"{b / a:.1f}" if a and b else "-" for a, b in steps)
            shown.append([*("" if x is None else show(x) for x in found), factors])
        table.append([part, *shown[0], NAMES.get(peer, ""), *shown[1][-2:]])
    return table


def losses(rows: list[Row], count: int) -> Table:
    table = [["Case", "Suite", "Peer", "Its time", "NumPy", "torch"]]
    for row in sorted(rows, key=worst)[:count]:
        if worst(row) < SLOW:
            _, _, _, peer, time, *both = row.columns()[:7]
            table.append([f"`{row.case}`", row.suite, NAMES[peer], time, *both])
    return table


def page(rows: list[Row], most_losses: int = 20) -> str:
    of_suite = grouped(rows, lambda row: row.suite)
    sweep, scaling = of_suite["sweep"], of_suite["scaling"]
    tables = {
        "Headline figures": summary("Work", lines(rows, GROUPS["headline"])),
        SUITES["fresh"].title: summary("Work", by_label(of_suite["fresh"], "part").items()),
        SUITES["sweep"].title: summary("Work", by_label(sweep, "family").items(), peers=False),
        "The same, by axis": summary("Cases with", sweep_lines(sweep), peers=False),
        "Time by entries": growth(scaling, "seconds", duration),
        "Peak memory by entries": growth(scaling, "memory", lambda size: f"{size / 1e6:.1f} MB"),
        "Programs": summary("Work", lines(rows, GROUPS["programs"])),
        "Other operations": summary("Work", lines(rows, GROUPS["other"])),
        f"The worst cases under {SLOW}": losses(rows, most_losses),
    }
    parts = [
        f"This machine reads {row.limits['bandwidth'] / 1e9:.0f} GB/s, "
        f"and its GEMM does {row.limits['gemm'] / 1e9:.0f} GFLOP/s.\n"
        for row in sorted(rows, key=lambda row: "threads=" in row.case)[:1]
    ]
    parts += [f"## {title}\n\n{markdown(table)}" for title, table in tables.items() if table[1:]]
    return "\n".join(parts)


def markdown(table: Table) -> str:
    rows = [table[0], ["---"] * len(table[0]), *table[1:]]
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def plot(rows: list[Row], path: Path) -> None:
    """A dot for each case, on a line for each headline figure and for the two wide suites."""
    from matplotlib.figure import Figure

    of_suite = grouped(rows, lambda row: row.suite)
    names = [*GROUPS["headline"], "fresh", "sweep"]
    drawn = [(SUITES[name].title, of_suite[name]) for name in names if name in of_suite]
    figure = Figure((8, 1.3 + 0.36 * len(drawn)), layout="constrained")
    axes = figure.subplots()
    for subject, colour, shift in zip(SUBJECTS, ("#0072b2", "#d55e00"), (-0.17, 0.17), strict=True):
        found = {y + shift: ratios(members, subject) for y, (_, members) in enumerate(drawn)}
        found = {y: values for y, values in found.items() if values}
        heights = [y for y, values in found.items() for _ in values]
        dots = [ratio for values in found.values() for ratio in values]
        means = [statistics.geometric_mean(values) for values in found.values()]
        axes.scatter(dots, heights, 12, colour, alpha=0.4, linewidths=0)
        label = f"Through {NAMES[subject]}: geometric mean"
        axes.scatter(
            means, list(found), 36, colour, marker="D", edgecolors="black", label=label, zorder=3
        )
    for y in range(0, len(drawn), 2):
        axes.axhspan(y - 0.5, y + 0.5, color="0.95", zorder=0)
    axes.axvline(1, color="black", linewidth=1)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter(
        lambda ratio, _: f"{ratio:g}x" if ratio >= 1 else f"1/{1 / ratio:g}"
    )
    axes.set_xlabel("Speed over the fastest peer (a dot is a case)")
    axes.set_yticks(range(len(drawn)), [title.replace("`", "") for title, _ in drawn])
    axes.set_ylim(len(drawn) - 0.5, -0.5)
    axes.tick_params(left=False)
    axes.grid(axis="x", color="0.85")
    axes.set_axisbelow(True)
    axes.spines[["top", "right", "left"]].set_visible(False)
    figure.legend(loc="outside upper right", ncols=2, frameon=False)
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.report", description=__doc__)
    add = parser.add_argument
    add(
        "files", type=Path, nargs="+", help="from --json; a later file's cases replace earlier ones"
    )
    add("--plot", type=Path, metavar="FILE", help="save the plot, as .png or .svg")
    add("--worst", type=int, default=20, metavar="COUNT", help=f"most cases under {SLOW} to list")
    options = parser.parse_args()
    rows = load(options.files)
    print(page(rows, options.worst))
    if options.plot:
        plot(rows, options.plot)


if __name__ == "__main__":
    main()
