"""Matrix Market files.

Arrow parses the numbers, because SciPy's reader stops at a character that it does not expect and
keeps what it has, and NumPy's is several times slower. SciPy writes them.
"""

from __future__ import annotations

import gzip
import io
import os
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from typing import BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv

from spcore._array import SparseArray
from spcore._config import get_num_threads
from spcore._ops.constructors import coo
from spcore._ops.exchange import asarray
from spcore._pattern.form import LARGEST_INDEX, index_dtype

FIELDS = {
    "real": ["float64"],
    "double": ["float64"],
    "complex": ["float64", "float64"],
    "integer": ["int64"],
    "unsigned-integer": ["uint64"],
    "pattern": [],
}
MIRRORS = {"symmetric": np.positive, "skew-symmetric": np.negative, "hermitian": np.conjugate}
BANNER = {
    "object": ["matrix"],
    "format": ["coordinate", "array"],
    "field": list(FIELDS),
    "symmetry": ["general", *MIRRORS],
}


class Header(NamedTuple):
    is_dense: bool
    field: str
    symmetry: str
    shape: tuple[int, int]
    entries: int
    lines: int  # how many the header takes


def write(file: BinaryIO, A: SparseArray, *, compressed: bool) -> None:
    import scipy.io

    if A.ndim != 2:
        raise ValueError(f"Matrix Market holds one matrix, but the shape is {A.shape}; use .npz")
    if A.dtype.kind in "biu":
        # Duplicates would add up to something else in the wider type that is read back.
        A = A.coalesce() if A.pattern.has_duplicates else A
        A = A.astype(np.uint64 if A.dtype.name == "uint64" else np.int64)
    with gzip.GzipFile("", "wb", 1, file, mtime=0) if compressed else nullcontext(file) as stream:
        if A.nnz:
            scipy.io.mmwrite(stream, A.to_scipy(), symmetry="general")
        else:  # SciPy would call it real, whatever its type.
            field = {"c": "complex", "i": "integer", "u": "unsigned-integer"}.get(
                A.dtype.kind, "real"
            )
            banner = f"%%MatrixMarket matrix coordinate {field} general"
            stream.write(f"{banner}\n{A.shape[0]} {A.shape[1]} 0\n".encode())


def read(file: BinaryIO, *, compressed: bool) -> SparseArray:
    # Arrow's allocator keeps its pages, which makes this quicker than ``file.read()``.
    data = pa.allocate_buffer(os.fstat(file.fileno()).st_size)
    data = data[: file.readinto(data)]  # type: ignore[attr-defined]
    if compressed:
        try:
            data = pa.input_stream(data, compression="gzip").read_buffer()
        except OSError as error:
            raise ValueError(f"the file is truncated, damaged or not gzip ({error})") from None
    header = _header(_text(data))
    indices = [] if header.is_dense else [index_dtype(*header.shape).name] * 2
    columns = _columns(data, header, indices + FIELDS[header.field])
    if header.field == "pattern":
        values: np.ndarray = np.ones(header.entries)
    elif header.field == "complex":
        values = np.stack(columns[-2:], axis=1).view(np.complex128).ravel()
    else:
        values = columns[-1]
    if header.is_dense:
        return asarray(_dense(header, values), "coo")

    row, col = columns[:2]
    for wrong, rule in _violations(header, row, col):
        if wrong.any():
            lines, numbers = _entry_lines(data, header)
            entry = int(wrong.argmax())
            raise _at_line(numbers[entry], lines[entry].as_py(), rule)
    row -= 1
    col -= 1
    if header.symmetry in MIRRORS:
        off = row != col
        row, col = np.concatenate([row, col[off]]), np.concatenate([col, row[off]])
        values = np.concatenate([values, MIRRORS[header.symmetry](values[off])])
    return coo(row, col, values, header.shape)


def _text(data: pa.Buffer) -> io.TextIOWrapper:
    # Comments come in any encoding. In a number, a replaced byte is an error like any other.
    return io.TextIOWrapper(pa.BufferReader(data), "utf-8-sig", errors="replace")


def _at_line(number: int, line: str, rule: str) -> ValueError:
    return ValueError(f"line {number} is {line.strip()[:80]!r}, but {rule}")


def _header(text: io.TextIOWrapper) -> Header:
    lines = ((number, line) for number, line in enumerate(text, 1) if line.strip())
    number, line = next(lines, (1, ""))
    words = line.lower().split()
    if len(words) != 5 or words[0] not in ("%%matrixmarket", "%matrixmarket"):
        raise _at_line(number, line, "must be like '%%MatrixMarket matrix coordinate real general'")
    for word, (name, known) in zip(words[1:], BANNER.items(), strict=True):
        if word not in known:
            raise _at_line(number, line, f"the {name} must be one of {', '.join(known)}")
    is_dense, field, symmetry = words[2] == "array", words[3], words[4]
    if (is_dense and field == "pattern") or words[3:] == ["unsigned-integer", "skew-symmetric"]:
        raise _at_line(number, line, "no matrix can be all of these")

    number, line = next((each for each in lines if each[1].lstrip()[0] != "%"), (0, ""))
    if not line:
        raise ValueError("the file is truncated: it ends before the line of sizes")
    names, words = ["rows", "columns"] + ["entries"] * (not is_dense), line.split()
    sizes = [int(word) for word in words if word.removeprefix("+").isdecimal()]
    if not len(names) == len(words) == len(sizes) or max(sizes) >= LARGEST_INDEX:
        raise _at_line(number, line, f"must count the {', '.join(names)}, each in 63 bits")
    rows, cols = sizes[:2]
    if symmetry != "general" and rows != cols:
        raise _at_line(number, line, f"a {symmetry} matrix is square")
    if not is_dense:
        entries = sizes[2]
    elif symmetry == "general":
        entries = rows * cols
    else:
        entries = rows * (rows - 1 if symmetry == "skew-symmetric" else rows + 1) // 2
    return Header(is_dense, field, symmetry, (rows, cols), entries, number)


def _columns(data: pa.Buffer, header: Header, types: list[str]) -> list[np.ndarray]:
    """The numbers of all entries. Most files are a table with single spaces, which is quickest."""
    names = [str(place) for place in range(len(types))]
    with suppress(pa.ArrowInvalid):
        table = pyarrow.csv.read_csv(
            data,
            pyarrow.csv.ReadOptions(
                column_names=names, skip_rows=header.lines, use_threads=get_num_threads() > 1
            ),
            pyarrow.csv.ParseOptions(delimiter=" ", quote_char=False),
            pyarrow.csv.ConvertOptions(
                column_types=dict(zip(names, types, strict=True)), null_values=[]
            ),
        )
        if table.num_rows == header.entries and not _may_hold_hexadecimals(data):
            return [np.concatenate([np.from_dlpack(x) for x in c.chunks]) for c in table.columns]
    return list(_free_form_columns(data, header, types))


def _may_hold_hexadecimals(data: pa.Buffer) -> bool:
    """Arrow takes them for integers, and wraps the large ones around."""
    text = _text(data)
    _header(text)  # only to get past it
    return any("x" in piece or "X" in piece for piece in iter(lambda: text.read(1 << 16), ""))


def _free_form_columns(data: pa.Buffer, header: Header, types: list[str]) -> Iterator[np.ndarray]:
    """Allow any spacing, comments, plus signs and Fortran's exponents, or name the faulty line."""
    import pyarrow.compute as pc

    lines, numbers = _entry_lines(data, header)
    if len(lines) < header.entries:
        raise ValueError(
            f"the file is truncated: its header claims {header.entries} entries, "
            f"but it holds {len(lines)}"
        )

    def fault(entry: int, rule: str) -> ValueError:
        return _at_line(numbers[entry], lines[entry].as_py(), rule)

    if len(lines) > header.entries:
        raise fault(header.entries, f"the header claims only {header.entries} entries")
    split = pc.ascii_split_whitespace(lines)
    miscounted = pc.list_value_length(split).to_numpy() != len(types)
    if miscounted.any():
        rule = f"an entry of this {header.field} matrix has {len(types)} numbers"
        raise fault(int(miscounted.argmax()), rule)
    for place, dtype in enumerate(types):
        words = written = pc.list_element(split, place)
        if (column := _parsed(words, dtype)) is None:
            if dtype == "float64":
                words = pc.replace_substring(pc.ascii_lower(words), "d", "e")
            else:
                words = pc.replace_substring_regex(words, r"^\+(\d)", r"\1")
            column = _parsed(words, dtype)
        if column is None:
            entry = bisect_left(
                range(len(words)), True, key=lambda end: _parsed(words[: end + 1], dtype) is None
            )
            word = written[entry].as_py()[:40]
            kind = "a real number" if dtype == "float64" else f"an integer that fits {dtype}"
            hint = "; write a decimal point for the comma" * ("," in word and dtype == "float64")
            raise fault(entry, f"{word!r} is not {kind}{hint}")
        yield column


def _parsed(words: pa.Array, dtype: str) -> np.ndarray | None:
    import pyarrow.compute as pc

    if dtype != "float64" and pc.any(pc.match_substring(pc.ascii_lower(words), "x")).as_py():
        return None
    try:
        return words.cast(dtype).to_numpy(zero_copy_only=False, writable=True)
    except pa.ArrowInvalid:
        return None


def _entry_lines(data: pa.Buffer, header: Header) -> tuple[pa.Array, np.ndarray]:
    """The lines after the header that are neither blank nor comments, and their numbers."""
    import pyarrow.compute as pc

    text = pa.array([_text(data).read()], pa.large_string())
    lines = pc.ascii_trim_whitespace(pc.split_pattern(text, "\n").flatten()[header.lines :])
    kept = pc.and_not(pc.not_equal(lines, ""), pc.starts_with(lines, "%"))
    return lines.filter(kept), np.flatnonzero(kept) + header.lines + 1


def _violations(
    header: Header, row: np.ndarray, col: np.ndarray
) -> Iterator[tuple[np.ndarray, str]]:
    """For each rule, the entries that break it."""
    for index, size, name in zip((row, col), header.shape, ("rows", "columns"), strict=True):
        yield (index < 1) | (index > size), f"{name} are numbered from 1 to {size}"
    if header.symmetry in MIRRORS:
        # Mirroring a file that holds both triangles would double its values.
        above, below = row < col, row > col
        if above.any() and below.any():
            rule = f"a {header.symmetry} file holds one triangle; write 'general' if it has both"
            yield max(above, below, key=lambda side: int(side.argmax())), rule


def _dense(header: Header, values: np.ndarray) -> np.ndarray:
    """An array file lists its columns; if it has a symmetry, only their lower parts."""
    if header.symmetry == "general":
        return values.reshape(header.shape, order="F")
    col, row = np.triu_indices(header.shape[0], int(header.symmetry == "skew-symmetric"))
    dense = np.zeros(header.shape, values.dtype)
    dense[col, row] = MIRRORS[header.symmetry](values)
    dense[row, col] = values
    return dense
