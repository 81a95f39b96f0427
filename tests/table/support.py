"""Prints docs/support.md."""

from tests.table import LAYOUTS, ROWS
from tests.table.cases import DTYPES, HALVES

HEAD = f"""# Support table

Made from the table of operations by `python -m tests.table.support > docs/support.md`.

Each row is checked against its dense formula in {", ".join(LAYOUTS).upper()}; with no batch, a
shared pattern and a pattern per matrix; on sorted, unsorted and duplicated indices; in NumPy, in
torch, on the meta device and on [emulated CUDA](gpu.md). *Derivatives* are backward, double
backward, forward mode and `torch.func`. *One graph* is `torch.compile(fullgraph=True)`.

| Row | Types | Derivatives | vmap | One graph |
| --- | --- | --- | --- | --- |
"""


def kinds(dtypes):
    if set(dtypes) == set(DTYPES):
        return "all"
    names = {"b": "bool", "i": "integer", "u": "integer", "f": "float", "c": "complex"}
    return ", ".join(dict.fromkeys("half" if d in HALVES else names[d.kind] for d in dtypes))


def page():
    lines = []
    for row in sorted(ROWS, key=str):
        marks = row.differentiable, not row.reads_values, not row.breaks_graph
        cells = [
            row.name.replace("_", " "),
            kinds(row.dtypes),
            *("yes" if m else "no" for m in marks),
        ]
        lines.append(f"| {' | '.join(cells)} |\n")
    return HEAD + "".join(lines)


if __name__ == "__main__":
    print(page(), end="")
