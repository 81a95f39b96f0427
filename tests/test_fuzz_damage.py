"""Damaged arguments, files and pickles are refused, or give an array that is safe to use."""

import pickle

import numpy as np
import pytest

import spcore as sp
from tests.test_fuzz import DTYPES, SEEDS, check, matrix, pick, pytestmark, rng  # noqa: F401


def use(A):
    """Whatever was let in must be safe to work with, and agree with itself."""
    if max(A.shape) < 1000:
        with np.errstate(all="ignore"):
            ones = A.with_values(np.ones(A.values.shape))
            check(ones @ np.ones(A.shape[-1]), ones.mT.asformat("csr").to_dense().sum(-2))


@pytest.mark.parametrize("seed", SEEDS)
def test_damaged_arguments(rng):  # noqa: F811
    A, _ = matrix(rng, tuple(rng.integers(1, 13, 2).tolist()), "f8")
    for _ in range(10):
        indices = (A.row, A.col) if A.layout == "coo" else (A.indptr, A.indices)
        arguments = [*(x.astype(np.int64) for x in indices), A.values, np.array(A.shape)]
        x = arguments[which := rng.integers(4)].copy()
        if x.size and rng.random() < 0.6:
            x.flat[rng.integers(x.size)] = pick(
                rng, -1, 0, 1, 12, 2**31, 2**32, 2**63 - 1, -(2**63)
            )
        else:
            cast = x.astype(pick(rng, "u1", "u8", "f4", "?", "O", "U2", "m8[s]", "g"))
            x = pick(rng, x[1:], x[::-1], x[None], x[:, None], x.sum(), None, cast, cast)
        arguments[which] = x
        try:
            B = getattr(sp, A.layout)(*arguments)
        except (ValueError, TypeError):
            continue
        use(B)


@pytest.mark.parametrize("seed", SEEDS)
def test_damaged_files(rng, tmp_path):  # noqa: F811
    A, D = matrix(rng, tuple(rng.integers(1, 13, 2).tolist()), pick(rng, *DTYPES))
    path = tmp_path / pick(rng, "a.mtx", "a.mtx", "a.mtx.gz", "a.npz")
    sp.save(path, A)
    check(sp.load(path), D)
    saved = path.read_bytes()
    for _ in range(5):
        start = rng.integers(len(saved))
        patch = pick(rng, b"", b"-", b"0", b"9" * 20, b" ", b"\n", b"\0", b"e", rng.bytes(1))
        path.write_bytes(saved[:start] + patch + saved[start + pick(rng, 0, 1, 1, 9, 9999) :])
        try:
            B = sp.load(path)
        except ValueError:
            continue
        use(B)


@pytest.mark.parametrize("seed", SEEDS)
def test_damaged_pickles(rng):  # noqa: F811
    """Only the arrays are damaged: pickle itself runs whatever its opcodes say."""
    A = sp.stack([matrix(rng, (6, 8), "f8")[0] for _ in range(2)])
    buffers = []
    stream = pickle.dumps(pick(rng, A, A.mT, A[0]), 5, buffer_callback=buffers.append)
    for _ in range(5):
        damaged = [bytearray(buffer.raw()) for buffer in buffers]
        if data := pick(rng, *damaged):
            data[rng.integers(len(data))] = pick(rng, 0, 1, 7, 128, 255)
        try:
            B = pickle.loads(stream, buffers=damaged)
        except ValueError:
            continue
        for data in damaged:
            data[:] = b"\x7f" * len(data)
        use(B)


@pytest.mark.parametrize("seed", SEEDS)
def test_damaged_state(rng):  # noqa: F811
    """What a pickle says of the form, and which index arrays it holds."""
    A = sp.stack([matrix(rng, (6, 8), "f8")[0] for _ in range(2)])
    A = pick(rng, A, A.mT, A[0])
    wrong = [None, -1, 0, 1, 2, 3, 12, 6.0, True, "csc", "bsr", 2**62, 2**64, np.uint8(200), ()]
    for _ in range(10):
        restore, (fields, arrays) = A.pattern.__reduce__()
        fields, which, name = list(fields), rng.integers(5), pick(rng, *arrays)
        if which == 4:
            arrays[pick(rng, name, "row", "offsets", "device")] = arrays.pop(name)[::-1]
        elif which and rng.random() < 0.8:
            sizes, place = list(fields[which]), rng.integers(3)
            sizes[place : place + pick(rng, 0, 1, 1)] = [pick(rng, *wrong)] * pick(rng, 0, 1, 1)
            fields[which] = pick(rng, tuple, tuple, list, np.array)(np.array(sizes, object))
        else:
            fields[which] = pick(rng, *wrong)
        try:
            B = sp.SparseArray(restore(tuple(fields), arrays), A.values)
        except (ValueError, TypeError):
            continue
        use(B)
