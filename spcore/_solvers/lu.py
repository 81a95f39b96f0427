"""The direct solver: SciPy's sparse LU, on the host."""

from __future__ import annotations

import atexit
import ctypes
import signal
import threading
import weakref
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.linalg import LinAlgError

if TYPE_CHECKING:
    from spcore._dense import Array
    from spcore._pattern import Pattern

# With fewer entries, factoring is over before anyone could press Ctrl-C.
_INTERRUPTIBLE_FROM = 20_000


class Factors:
    """The LU factors of one call, kept so that its derivatives need not factor again."""

    def __init__(self) -> None:
        self._known: dict[Any, tuple[np.ndarray, Any]] = {}

    def of(self, key: Any, matrix: Any) -> Any:
        """The factors of a SciPy matrix. Under ``vmap``, one key meets different values."""
        known = self._known.get(key)
        if known is None or not np.array_equal(known[0], matrix.data):
            factor = _factor if matrix.nnz < _INTERRUPTIBLE_FROM else _FactoredAside
            known = self._known[key] = matrix.data, factor(matrix)
        return known[1]

    def __reduce__(self) -> tuple[Any, ...]:
        # In a graph they would outlive the call, so there each solve factors for itself.
        return type(None), ()


class _FactoredAside:
    """SuperLU is deaf to Ctrl-C, so it works in a thread for which the caller can stop waiting."""

    def __init__(self, matrix: Any) -> None:
        self._keeper = _Keeper(matrix)
        weakref.finalize(self, self._keeper.in_use.release)
        self._keeper.start()
        self._keeper.done.result()

    def solve(self, b: np.ndarray, how: str) -> np.ndarray:
        return self._keeper.factors.solve(b, how)


class _Keeper(threading.Thread):
    """SciPy frees factors only in the thread that made them, so it stays until they are unused."""

    def __init__(self, matrix: Any) -> None:
        super().__init__(name="spcore LU", daemon=True)
        self.matrix = matrix
        self.done: Future[None] = Future()
        self.in_use = threading.Lock()
        self.in_use.acquire()

    def run(self) -> None:
        # SciPy lists its allocations in the thread's state, and leaves a stray TypeError if that
        # is freed before them, as at a fork or at exit. Neither frees this frame.
        state = _thread_state()
        try:
            self.factors = _factor(self.matrix)
        except Exception as error:
            self.done.set_exception(error)
        else:
            self.done.set_result(None)
            with self.in_use:
                del self.factors
        finally:
            del state  # which a traceback would carry to another thread


def _thread_state() -> Any:
    address = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThreadState_GetDict", ctypes.pythonapi))()
    return ctypes.cast(address, ctypes.py_object).value


@atexit.register
def _wait_for_superlu() -> None:
    """It would crash if Python and BLAS shut down under it. Another Ctrl-C kills the process."""
    for thread in threading.enumerate():
        if isinstance(thread, _Keeper) and not thread.done.done():
            handler = signal.signal(signal.SIGINT, signal.SIG_DFL)
            thread.done.exception()
            signal.signal(signal.SIGINT, handler)


def _factor(matrix: Any) -> Any:
    from scipy.sparse.csgraph import structural_rank
    from scipy.sparse.linalg import splu

    if not np.isfinite(matrix.data).all():
        raise LinAlgError("A has values that are not finite")
    # SuperLU may run out of pivots on such a pattern, or take a rounding error for one.
    if not matrix.diagonal().all() and structural_rank(matrix.T) < matrix.shape[0]:
        raise LinAlgError("A is singular: no values on its pattern give it full rank")
    try:
        return splu(matrix)
    except RuntimeError as error:
        cause = str(error).strip().lower()
        if "alloc" in cause:
            raise MemoryError(f"the LU factors of A do not fit in memory: {cause}") from None
        raise LinAlgError(f"A is singular: {cause}") from None


def lu_solve(
    pattern: Pattern,
    values: Array,
    b: Array,
    out: Array,
    *,
    adjoint: bool,
    factors: Factors | None,
) -> None:
    """The kernel of the primitive."""
    from scipy.sparse import csc_array

    from spcore._dense import to_device
    from spcore._pattern import convert
    from spcore._primitives.moves import take

    backend, factors = pattern.backend, factors or Factors()
    form, n = pattern.form.converted("csc"), pattern.shape[0]
    values, b = to_device(values, "cpu"), np.broadcast_to(to_device(b, "cpu"), out.shape)
    shared = values.shape[: -len(pattern.entry_shape)]
    pattern, index_map = convert(pattern.to("cpu"), form)
    values = values if index_map is None else take(index_map, values)
    view = pattern.T.row_view

    # For each place in the batch, which of the values it has, and which of the pattern's matrices.
    batch = out.shape[:-2]
    copies = np.arange(np.prod(shared, dtype=int))
    values = values.reshape(len(copies), pattern.slots)
    copies = np.broadcast_to(copies.reshape(form.copies_shape(shared)), batch)
    matrices = np.arange(form.matrices).reshape([own or 1 for own in form.batch])
    matrices = np.broadcast_to(matrices, batch)

    solution = np.empty(out.shape, out.dtype)
    for place in np.ndindex(batch):
        copy, first = copies[place], int(matrices[place]) * n
        ptr = view.ptr[first : first + n + 1]
        entries = slice(ptr[0], ptr[-1])
        indices = view.idx[entries] - first
        arrays = values[copy, entries].copy(), indices, (ptr - ptr[0]).astype(indices.dtype)
        lu = factors.of((copy, first), csc_array(arrays, (n, n)))
        solution[place] = lu.solve(b[place], "H" if adjoint else "N")
    out[...] = backend.xp.asarray(solution)
