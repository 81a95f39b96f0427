"""Print the names and parameters that the installed CuPy documents, as ``api.txt`` holds them.

The stand-in offers these and nothing else. Recording them needs CuPy, but no GPU.
"""

import ast
import inspect
import re

import numpy as np


def parameters(name, function):
    """The parameter list of a function, with ``...`` for each default."""
    documented = re.match(rf"\s*(?:\w+\.)?{name}\((.*)\)", function.__doc__ or "")
    if documented and not inspect.isfunction(function):
        # Cython writes the signature into the docstring, with a C type before each name.
        text = re.sub(r"(^|, )(?:[\w.]+ )+(?=\w)", r"\1", documented[1].replace("\\", ""))
    else:
        text = re.sub(r"<[^<>]*>", "...", str(inspect.signature(function)))
        text = text.partition(" -> ")[0][1:-1]
    arguments = ast.parse(f"def f({text}): pass").body[0].args
    arguments.defaults = [ast.Constant(...) for _ in arguments.defaults]
    arguments.kw_defaults = [default and ast.Constant(...) for default in arguments.kw_defaults]
    for argument in ast.walk(arguments):
        if isinstance(argument, ast.arg):
            argument.annotation = None
    return ast.unparse(arguments)


def record(cupy):
    """A line for each public name of ``cupy`` and ``cupy.ndarray`` that NumPy has too."""
    for name in sorted(set(dir(cupy)) & set(dir(np))):
        member = getattr(cupy, name)
        if name.startswith("_") or inspect.ismodule(member):
            continue
        if member is getattr(np, name):
            yield f"numpy {name}"
        elif isinstance(member, cupy.ufunc):
            yield f"ufunc {name}"
        elif inspect.isroutine(member):
            yield f"function {name} {parameters(name, member)}"
        elif isinstance(getattr(np, name), np.ufunc):
            yield f"ufunc {name}"
    for name in sorted(set(dir(cupy.ndarray)) & set(dir(np.ndarray))):
        member = getattr(cupy.ndarray, name)
        if not name.startswith("_") and inspect.isroutine(member):
            yield f"method {name} {parameters(name, member)}"


if __name__ == "__main__":
    import cupy

    print(*(line.strip() for line in record(cupy)), sep="\n")
