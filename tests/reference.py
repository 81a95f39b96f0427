"""Prints docs/reference.md."""

import inspect
import re

import spcore as sp

HEAD = """# Reference

Made from the docstrings by `python -m tests.reference > docs/reference.md`.
"""
MODULES = sp, sp.linalg, sp.masks, sp.nn, sp.torch_bridge, sp.mpi
# Their members serve spcore's own layers, or mean what they do in NumPy.
OPAQUE = sp.Pattern, sp.MetaArray
HIDDEN = "self", "unset", "axes"  # the last two take the None that NumPy's functions pass
NOT_CALLED = sp.Pattern, sp.mpi.DistributedArray  # users get them from functions


def public(module):
    named = {name: getattr(module, name) for name in sorted(module.__all__)}
    return {name: x for name, x in named.items() if not inspect.ismodule(x)}


def members(cls):
    if not inspect.isclass(cls) or cls in OPAQUE:
        return {}
    names = (name for name in vars(cls) if re.match("(?!_|extra_repr)", name))
    return {name: getattr(cls, name) for name in names if hasattr(cls, name)}


def call(name, x):
    """The name with any parameters. Their types are in the docstring."""
    if not callable(x) or x in NOT_CALLED:
        return name
    given = inspect.signature(x).parameters.values()
    bare = [p.replace(annotation=p.empty) for p in given if p.name not in HIDDEN]
    return f"{name}{inspect.Signature(bare)}"


def text(x):
    """A numpydoc docstring as Markdown, less the parameters that it has no words for."""
    prose, *sections = re.split(r"\n\n(\w+)\n-+\n", inspect.getdoc(x).replace("``", "`"))
    lines = []
    for title, body in zip(sections[::2], sections[1::2], strict=True):
        for head, *rest in map(str.splitlines, re.split(r"\n(?=\S)", body)):
            name, _, kind = head.partition(" : ")
            label = f"{title} {name}" if title in ("Returns", "Raises") else f"`{name}`"
            label = f"Attribute {label}" if title == "Attributes" else label
            label += f" ({kind})" if kind else ""
            if rest:
                lines.append(f"{label}: {' '.join(map(str.strip, rest))}")
            elif title != "Parameters":
                lines.append(label)
    return " ".join(prose.split()), lines


def entry(name, x):
    if not x.__module__.startswith("spcore"):
        return f"### `{name}`\n\nThe same as `{x.__module__}.{name}`."
    prose, lines = text(x)
    parts = [f"### `{call(name, x)}`", prose, "\n".join(f"- {line}" for line in lines)]
    if members(x):
        rows = ["| Member | Meaning |", "| --- | --- |"]
        for label, member in members(x).items():
            prose, lines = text(member)
            rows.append(f"| `{call(label, member)}` | {'<br>'.join([prose, *lines])} |")
        parts.append("\n".join(rows))
    return "\n\n".join(filter(None, parts))


def page():
    links = (f"[{m.__name__}](#{m.__name__.replace('.', '')})" for m in MODULES)
    parts = [HEAD + "\n" + " · ".join(links)]
    for module in MODULES:
        parts += f"## {module.__name__}", text(module)[0]
        parts += (entry(name, x) for name, x in public(module).items())
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    print(page(), end="")
