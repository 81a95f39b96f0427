"""The boundary of the public operations, where ``torch.compile`` is kept out of their Python."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])

OPERATIONS: dict[str, Callable[..., Any]] = {}
"""Every operation by ``module:name``, which is how a graph refers to it."""

in_trial: ContextVar[bool] = ContextVar("in_trial", default=False)
"""Whether an outer operation is waiting to become one node, should anything in it need data."""


class NeedsData(ValueError):
    """Work that is only being traced asked for indices or values, which it does not have yet."""


def operation(function: Function, *, reads_order: bool = True) -> Function:
    """Mark a function that takes sparse arrays and returns one array, sparse or dense.

    In a trace it runs on patterns that have a form but no indices. If it asks for data, the whole
    call becomes one node of the graph. That node gets its shape from the meta device, and runs
    the function again for its gradient, so the function must be deterministic.
    """
    name = f"{function.__module__}:{function.__qualname__}"

    @functools.wraps(function)
    def run(*args: Any, **kwargs: Any) -> Any:
        torch = sys.modules.get("torch")
        if torch is not None and torch.compiler.is_dynamo_compiling():
            from spcore._torch.dynamo import add_to_graph

            return add_to_graph(name, reads_order, args, kwargs)
        try:
            return function(*args, **kwargs)
        except NeedsData:
            if in_trial.get():
                raise
        from spcore._torch.tracing import as_one_node

        return as_one_node(name, args, kwargs)

    OPERATIONS[name] = run
    return cast(Function, run)


def order_blind_operation(function: Function) -> Function:
    """An ``operation`` that cares for neither order nor duplicates, so no graph checks for them."""
    return operation(function, reads_order=False)


def untraced(function: Function) -> Function:
    """Mark a function that cannot be part of a graph, so that ``torch.compile`` breaks there."""

    @functools.wraps(function)
    def run(*args: Any, **kwargs: Any) -> Any:
        torch = sys.modules.get("torch")
        if torch is not None and torch.compiler.is_dynamo_compiling():
            from spcore._torch.dynamo import break_graph

            break_graph(function.__name__)
        return function(*args, **kwargs)

    return cast(Function, run)
