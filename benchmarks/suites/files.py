"""Reading and writing files. Both libraries read what SciPy wrote."""

import gzip
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import scipy.io
import scipy.sparse

from benchmarks.cases import Case, Operation, sp
from benchmarks.inputs import CACHE, Draw, Generated, powerlaw
from benchmarks.suites.common import SMALL, small_and_large


def scipy_save(A: Any, path: Path, compressed: bool) -> Path:
    if path.suffix == ".npz":
        scipy.sparse.save_npz(path, A, compressed)
    else:
        with gzip.open(path, "wb", compresslevel=1) if compressed else path.open("wb") as file:
            scipy.io.mmwrite(file, A, symmetry="general")
    return path


def spcore_save(A: Any, path: Path, compressed: bool) -> Path:
    sp.save(path, A, **({"compressed": compressed} if path.suffix == ".npz" else {}))
    return path


def load_and_save(suffix: str, compressed: bool) -> list[Operation]:
    def written(draw: Draw) -> tuple:
        kind = "deflated" if compressed else "plain"
        path = CACHE / f"{draw.name}-{draw.A.format}-{draw.dtype}-{kind}{suffix}"
        return (path if path.exists() else scipy_save(draw.A, path, compressed),)

    name = suffix + " compressed" * (compressed and suffix == ".npz")
    load = Operation(
        f"load {name}",
        written,
        spcore=lambda path: sp.load(path),
        spcore_torch=None,
        scipy=scipy.sparse.load_npz if suffix == ".npz" else scipy.io.mmread,
    )
    save = Operation(
        f"save {name}",
        lambda d: (d.A, CACHE / f"saved{suffix}", compressed),
        spcore=spcore_save,
        spcore_torch=None,
        scipy=scipy_save,
    )
    return [load, save]


KINDS = (".mtx", False), (".mtx.gz", True), (".npz", False), (".npz", True)
FILES = [operation for kind in KINDS for operation in load_and_save(*kind)]


def files(files: list[Path]) -> Iterator[Case]:
    return small_and_large(FILES, sources=(SMALL, Generated(powerlaw, (65_536, 16))))
