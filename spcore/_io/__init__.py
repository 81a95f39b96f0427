"""Sparse arrays to and from files."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from spcore._array import SparseArray
from spcore._dense import untracked
from spcore._operation import untraced
from spcore._ops.arguments import require_sparse

SUFFIXES = (".mtx", ".mtx.gz", ".npz")


@untraced
def load(path: str | os.PathLike[str]) -> SparseArray:
    """Read a sparse array from a file. Nothing is ever unpickled.

    Parameters
    ----------
    path : path-like
        Ends in ``.mtx`` or ``.mtx.gz`` for Matrix Market, or in ``.npz`` for what ``save`` or
        SciPy's ``save_npz`` wrote.

    Returns
    -------
    SparseArray
        With NumPy values. Matrix Market gives COO, and ``.npz`` the layout that was saved.

    Raises
    ------
    ValueError
        If the file is malformed or cut short. The message names the cause.
    """
    path = Path(path)
    suffix = _suffix(path)
    with path.open("rb") as file:
        try:
            if suffix == ".npz":
                from spcore._io import npz

                return npz.read(file)
            from spcore._io import matrix_market

            return matrix_market.read(file, compressed=suffix == ".mtx.gz")
        except ValueError as error:
            raise ValueError(f"{path}: {error}") from None


@untraced
def save(path: str | os.PathLike[str], A: SparseArray, *, compressed: bool = True) -> None:
    """Write a sparse array to a file, which is replaced atomically if it exists.

    Parameters
    ----------
    path : path-like
        Ends in ``.npz``, which keeps any layout, batch and dtype, or in ``.mtx`` or ``.mtx.gz``,
        which hold the entries of one matrix.
    A : SparseArray
    compressed : bool, optional
        Whether an ``.npz`` file is deflated.
    """
    path = Path(path)
    suffix = _suffix(path)
    require_sparse(A, "A")
    if A.device == "meta":
        raise ValueError("A is on the meta device, so it has no data to save")
    A = A.with_values(untracked(A.values)).to_device("cpu")
    with _replacing(path) as file:
        if suffix == ".npz":
            from spcore._io import npz

            npz.write(file, A, compressed=compressed)
        else:
            from spcore._io import matrix_market

            matrix_market.write(file, A, compressed=suffix == ".mtx.gz")


def _suffix(path: Path) -> str:
    for suffix in SUFFIXES:
        if path.name.lower().endswith(suffix):
            return suffix
    raise ValueError(f"path is {str(path)!r}, but must end in one of {', '.join(SUFFIXES)}")


@contextmanager
def _replacing(path: Path) -> Iterator[BinaryIO]:
    """A new file that takes the place of ``path`` once all of it is on disk."""
    target = path.resolve()  # A link stays a link.
    draft = target.with_name(f".spcore-{os.urandom(8).hex()}.tmp")
    try:
        with draft.open("xb") as file:
            if target.exists():
                target.open("ab").close()  # Renaming alone would overwrite a read-only file.
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        if error.filename == str(draft):
            error.filename = str(path)
        raise
    finally:
        draft.unlink(missing_ok=True)
