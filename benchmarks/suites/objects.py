"""Making and copying arrays, masks for attention, and torch's own sparse tensors."""

import copy
import pickle
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse

from benchmarks.cases import OPERATIONS, Operation, Way, sp, torch
from benchmarks.inputs import Draw
from benchmarks.suites.common import alike


def arrays(draw: Draw) -> tuple:
    """The name of a constructor, and its arguments."""
    A = draw.in_layout(draw.A.T) if draw.layout == "bsc" else draw.A
    indices = A.coords if draw.layout == "coo" else (A.indptr, A.indices)
    return draw.layout, *indices, A.data.mT.copy() if draw.layout == "bsc" else A.data, A.shape


def checked_scipy(layout: str, first: Any, second: Any, values: Any, shape: tuple) -> Any:
    if layout == "coo":
        return scipy.sparse.coo_array((values, (first, second)), shape)
    A = getattr(scipy.sparse, f"{layout}_array")((values, second, first), shape)
    A.check_format()
    return A


def checked_torch(layout: str, first: Any, second: Any, values: Any, shape: tuple) -> Any:
    indices = [torch.stack([first, second])] if layout == "coo" else [first, second]
    return getattr(torch, f"sparse_{layout}_tensor")(*indices, values, shape, check_invariants=True)


def scipy_with_values(A: Any, values: Any) -> Any:
    twin = copy.copy(A)
    twin.data = values
    return twin


def pickled(A: Any) -> Any:
    return pickle.loads(pickle.dumps(A, pickle.HIGHEST_PROTOCOL))


FROM_ARRAYS = Operation(
    "from arrays, checked",
    arrays,
    spcore=lambda layout, *arguments: getattr(sp, layout)(*arguments),
    scipy=checked_scipy,
    torch=checked_torch,
)
COPY = Operation(
    "copy", spcore=lambda A: A.copy(), scipy=lambda A: A.copy(), torch=lambda A: A.clone()
)
COPIES = [
    COPY,
    Operation("deepcopy", **alike(copy.deepcopy)),
    Operation("pickle", **alike(pickled)),
    Operation("to_scipy", spcore=lambda A: A.to_scipy(), scipy=lambda A: A.copy()),
    Operation(
        "astype",
        spcore=lambda A: A.astype("complex128"),
        scipy=lambda A: A.astype("complex128"),
        torch=lambda A: A.to(torch.complex128),
    ),
    Operation(
        "with_values",
        lambda d: (d.A, d.like(d.A)),
        spcore=Way(lambda A, values: A.with_values(values), lambda A, B: (A, B.values)),
        scipy=Way(scipy_with_values, lambda A, B: (A, B.data)),
    ),
    Operation(
        "conjugate transpose",
        spcore=lambda A: A.conj().mT,
        scipy=lambda A: A.conj(copy=False).T,
        torch=lambda A: A.conj_physical().t(),
    ),
]


def mask(name: str, arguments: Callable[[int], tuple], sees: Callable[..., Any]) -> Operation:
    """A mask of blocks, beside the same as a dense array, which is what torch's attention takes."""
    return Operation(
        f"masks.{name}",
        lambda d: (d.rows, [*arguments(d.rows)]),
        spcore=lambda length, given: getattr(sp.masks, name)(*given),
        spcore_torch=None,
        torch=lambda length, given: sees(torch.arange(length)[:, None], torch.arange(length)),
    )


MASKS = [
    mask("causal", lambda n: (n,), lambda i, j: j <= i),
    mask("sliding_window", lambda n: (n, 31), lambda i, j: (j <= i) & (j >= i - 31)),
    mask("documents", lambda n: ([32] * (n // 32),), lambda i, j: i // 32 == j // 32),
    mask("global_tokens", lambda n: (n, range(4)), lambda i, j: (i < 4) | (j < 4)),
    mask("from_blocks", lambda n: (np.eye(n // 16), 16), lambda i, j: i // 16 == j // 16),
]


def as_native(*operands: Any) -> tuple:
    to_torch = sp.torch_bridge.to_torch
    return tuple(to_torch(x) if isinstance(x, sp.SparseArray) else x for x in operands)


def bridged(name: str, like: str, call: Callable[..., Any]) -> Operation:
    """An operation on torch's own sparse tensors, beside torch's spelling of the same."""
    model = OPERATIONS[like]
    return Operation(
        f"torch_bridge.{name}",
        model.operands,
        products=model.products,
        spcore_torch=Way(lambda *given: call(getattr(sp.torch_bridge, name), *given), as_native),
        torch=model.ways["torch"],
    )


BRIDGE = [
    bridged("matmul", "A @ X", lambda f, A, X: f(A, X)),
    bridged("sampled_addmm", "sampled U @ V.T", lambda f, A, U, V: f(A, U, V.T)),
    bridged("softmax", "softmax(A, 1)", lambda f, A: f(A, 1)),
    bridged("sparse_mask", "sparse_mask(D, A)", lambda f, A, D: f(D, A)),
    bridged("to_dense", "to dense", lambda f, A: f(A)),
    bridged("from_torch", "copy", lambda f, A: sp.torch_bridge.to_torch(f(A))),
]
