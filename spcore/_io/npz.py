"""SciPy's ``.npz`` format, with more members where SciPy lacks the layout, batch or dtype."""

from __future__ import annotations

import math
import zipfile
import zlib
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from tokenize import TokenError
from typing import Any, BinaryIO

import numpy as np
from numpy.lib import format as npy

from spcore._array import SparseArray
from spcore._config import get_num_threads
from spcore._dense import BFLOAT16, as_dense
from spcore._ops.exchange import asarray, by_matrix
from spcore._ops.layouts import kinds_of
from spcore._pattern import Form, build_pattern
from spcore._pattern.checks import as_indices
from spcore._pattern.form import as_sizes

VERSION = 1
SHARED = -1  # in the member "batch"
HALF_TYPES = {"float16": np.dtype(np.float16), "bfloat16": BFLOAT16}
THREADED_BYTES = 1 << 20
# zipfile and NumPy report damage in all these ways.
DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, OSError, SyntaxError, TokenError)

Members = dict[str, np.ndarray]


def write(file: BinaryIO, A: SparseArray, *, compressed: bool) -> None:
    pattern = A.pattern
    members: dict[str, Any] = {
        "spcore_version": VERSION,
        "format": A.layout.encode(),
        "shape": A.shape,
        "_is_array": True,
        "data": A.values.astype(A.dtype.newbyteorder("="), copy=False),
    }
    if A.dtype.name in HALF_TYPES:
        members |= {"data": A.values.astype(np.float32), "dtype": A.dtype.name.encode()}
    if A.ndim > 2:
        members["batch"] = [SHARED if size is None else size for size in kinds_of(A)]
    if pattern.form.compressed:
        members |= {
            "indptr": pattern._indptr.astype(pattern._indices.dtype),
            "indices": pattern._indices,
        }
    elif pattern.batch:
        matrix = np.repeat(np.arange(pattern.form.matrices), np.diff(pattern.offsets))
        coords = *np.unravel_index(matrix, pattern.form.own), pattern._row, pattern._col
        members["coords"] = np.stack(coords, dtype=pattern._row.dtype)
    else:
        members |= {"row": pattern._row, "col": pattern._col}

    # The default level, which numpy.savez_compressed uses, takes far longer to save a little more.
    method = zipfile.ZIP_DEFLATED if compressed else zipfile.ZIP_STORED
    with zipfile.ZipFile(file, "w", method, compresslevel=1) as archive:
        for name, array in members.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                npy.write_array(member, np.asarray(array), allow_pickle=False)


def read(file: BinaryIO) -> SparseArray:
    try:
        return _array_of(_read_members(file))
    except KeyError as error:
        raise ValueError(f"a sparse array needs the member {error}, which is missing") from None
    except (TypeError, OverflowError) as error:
        raise ValueError(error) from None


def _read_members(file: BinaryIO) -> Members:
    try:
        with zipfile.ZipFile(file) as archive, ThreadPoolExecutor(get_num_threads()) as pool:
            entries = archive.infolist()
            is_large = sum(entry.file_size for entry in entries) > THREADED_BYTES
            arrays = (pool.map if is_large else map)(partial(_read_member, archive), entries)
            return {
                e.filename.removesuffix(".npy"): x for e, x in zip(entries, arrays, strict=True)
            }
    except DAMAGE as error:
        raise ValueError(f"the file is truncated, damaged or no zip archive ({error})") from None


def _read_member(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> np.ndarray:
    with archive.open(entry) as member:
        try:
            array = npy.read_array(member, allow_pickle=False)
        except (ValueError, MemoryError):
            member.seek(0)
            is_first = npy.read_magic(member) == (1, 0)
            header = npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0
            shape, _, dtype = header(member)
            if dtype.hasobject:
                raise ValueError(f"{entry.filename} holds pickled objects") from None
            claimed, held = math.prod(shape) * dtype.itemsize, entry.file_size - member.tell()
            if claimed > held:
                raise ValueError(
                    f"{entry.filename} claims {claimed} bytes, but holds {held}"
                ) from None
            raise
        if member.read(1):
            raise ValueError(f"{entry.filename} holds more than its header says")
    return array


def _array_of(members: Members) -> SparseArray:
    version = members.get("spcore_version", np.array(VERSION)).tolist()
    if version != VERSION:
        raise ValueError(f"the format's version is {version}, but this spcore reads {VERSION}")
    layout = _text(members["format"])
    shape, values = as_sizes(members["shape"].tolist(), "shape"), as_dense(members["data"], "data")
    if len(shape) < 2:
        raise ValueError(f"shape is {shape}, but a sparse array has at least two dimensions")
    if values.ndim == 0:
        raise ValueError("data is a single number, but must have an axis of entries")
    if "dtype" in members:
        if (name := _text(members["dtype"])) not in HALF_TYPES:
            raise ValueError(f"dtype is {name!r}, but must be one of {', '.join(HALF_TYPES)}")
        values = values.astype(HALF_TYPES[name])
    if layout == "dia":
        import scipy.sparse

        return asarray(scipy.sparse.dia_array((values, members["offsets"]), shape))

    kinds = as_indices(members["batch"], "batch").tolist() if "batch" in members else shape[:-2]
    blocksize = values.shape[-2:] if layout in ("bsr", "bsc") else (1, 1)
    form = Form(layout, shape[-2:], blocksize)
    form = form.with_batch(tuple(None if size == SHARED else size for size in kinds)).checked()
    if "coords" in members and not form.compressed:
        coords = as_indices(members["coords"], "coords")
        if coords.shape != (expected := (len(form.own) + 2, *values.shape[-1:])):
            raise ValueError(f"coords has shape {coords.shape}, but must have shape {expected}")
        A = by_matrix(form, coords, values)
    else:
        names = ("indptr", "indices") if form.compressed else ("row", "col")
        A = SparseArray(build_pattern(form, "cpu", **{key: members[key] for key in names}), values)
    if A.shape != shape:
        raise ValueError(f"shape is {shape}, but the indices and data make it {A.shape}")
    return A


def _text(member: np.ndarray) -> str:
    return member.astype(str).item()
