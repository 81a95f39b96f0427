import contextlib
import gzip
import io
import os
import zipfile

import ml_dtypes
import numpy as np
import pytest
import scipy.io
import scipy.sparse
from numpy.testing import assert_array_equal

import spcore as sp

LAYOUTS = {"coo": None, "csr": None, "csc": None, "bsr": (2, 3), "bsc": (2, 3)}
DTYPES = [*"?bBiIlLefdFD", ml_dtypes.bfloat16]
REAL = "coordinate real general"


def dense(*shape, dtype=float, seed=0):
    rng = np.random.default_rng(seed)
    values = rng.uniform(1, 100, shape) + 1j * rng.standard_normal(shape)
    values *= rng.random(shape) < 0.3
    return (values if np.dtype(dtype).kind == "c" else values.real).astype(dtype)


def sparse(layout, *shape, **options):
    return sp.asarray(dense(*shape, **options), layout, blocksize=LAYOUTS[layout])


def assert_identical(got, expected):
    assert (got.shape, got.pattern.form) == (expected.shape, expected.pattern.form)
    assert_array_equal(got.values, expected.values, strict=True)
    for name, indices in expected.pattern._arrays().items():
        assert_array_equal(got.pattern._arrays()[name], indices)
    assert got.values.flags.writeable


@pytest.fixture
def load_bytes(tmp_path):
    def load(content, suffix=".mtx"):
        (tmp_path / f"a{suffix}").write_bytes(content)
        return sp.load(tmp_path / f"a{suffix}")

    return load


def mtx(kind, body):
    return f"%%MatrixMarket matrix {kind}|{body}|".replace("|", "\n").encode()


@pytest.mark.parametrize("suffix", [".mtx", ".MTX.GZ"])
@pytest.mark.parametrize(
    ("kind", "body", "expected"),
    [
        (REAL, "2 3 3|2 3 .5|1 1 -1e2|2 3 2", [[-100, 0, 0], [0, 0, 2.5]]),
        (REAL, "1 2 2|1 1 -inf|1 2 NaN", [[-np.inf, np.nan]]),
        (REAL, "1 2 0", [[0.0, 0.0]]),
        ("coordinate double symmetric", "2 2 2|1 1 3|2 1 4", [[3.0, 4], [4, 0]]),
        ("coordinate real symmetric", "2 2 2|1 1 3|1 2 4", [[3.0, 4], [4, 0]]),
        ("coordinate real hermitian", "2 2 1|2 1 4", [[0.0, 4], [4, 0]]),
        ("coordinate integer general", f"1 1 1|1 1 {1 - 2**63}", [[1 - 2**63]]),
        ("coordinate unsigned-integer general", f"1 1 1|1 1 {2**64 - 1}", [[2**64 - 1]]),
        ("coordinate integer skew-symmetric", "2 2 2|2 1 +7|2 2 3", [[0, -7], [7, 3]]),
        ("coordinate complex symmetric", "2 2 1|2 1 1 2", [[0, 1 + 2j], [1 + 2j, 0]]),
        ("coordinate complex hermitian", "2 2 2|2 1 1 2|2 2 5 0", [[0, 1 - 2j], [1 + 2j, 5]]),
        ("coordinate pattern general", "1 2 1|1 2", [[0.0, 1]]),
        ("coordinate pattern symmetric", "2 2 2|2 1|2 2", [[0.0, 1], [1, 1]]),
        ("array real general", "2 3|1|2|0|4|5|6", [[1.0, 0, 5], [2, 4, 6]]),
        ("array real general", "0 3", np.zeros((0, 3))),
        ("array integer symmetric", "3 3|1|2|3|4|5|6", [[1, 2, 3], [2, 4, 5], [3, 5, 6]]),
        ("array integer skew-symmetric", "3 3|1|2|3", [[0, -1, -2], [1, 0, -3], [2, 3, 0]]),
        ("array complex hermitian", "2 2|1 0|2 3|4 0", [[1, 2 - 3j], [2 + 3j, 4]]),
    ],
)
def test_every_field_and_symmetry(load_bytes, suffix, kind, body, expected):
    content = mtx(kind, body)
    A = load_bytes(content if suffix == ".mtx" else gzip.compress(content), suffix)
    assert A.layout == "coo" and A.values.flags.writeable
    assert_array_equal(A.to_dense(), np.array(expected), strict=True)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b"\n", b"\r\n"),
        (b"\n", b"\r"),
        (b"\n", b"  \n\n\t"),
        (b"\n", b"\n\n\n"),
        (b"\n", b"\n% caf\xe9 1 1 1\n"),
        (b" ", b"\t"),
        (b" ", b"   "),
        (b"%%", b"\xef\xbb\xbf%%"),
        (b"%%", b"\n%%"),
        (b"real general", b"Real GENERAL"),
        (b"general\n", b"general\n" + b"%" * 2_000_000 + b"\n"),
        (b"150", b"1.5D+02"),
        (b"150", b"+150."),
        (b"2 2 0.25", b"+2 02 25d-2"),
        (b"0.25\n", b"0.25"),
    ],
    ids=lambda part: repr(part[:20]),
)
def test_other_spellings_of_one_file(load_bytes, old, new):
    A = load_bytes(mtx(REAL, "2 2 2|1 1 150|2 2 0.25").replace(old, new))
    assert_array_equal(A.to_dense(), [[150, 0], [0, 0.25]])


@pytest.mark.parametrize(
    ("kind", "body", "message"),
    [
        (REAL, "2 2 2|1 1 1||% c|2 2 0,25", "line 6 .* '0,25' is not a real number.*comma"),
        (REAL, "2 2 2|1 1 1D0|2 2 1.5x", "line 4 .* '1.5x' is not a real"),
        (REAL, "2 2 2|1 1 1 7|2 2 1 8", "line 3 .* has 3 numbers"),
        (REAL, "2 2 2|1 1 1|2 2 ", "line 4 .* has 3 numbers"),
        (REAL, "2 2 1|1.5 1 1", "line 3 .* '1.5' is not an integer"),
        (REAL, f"2 2 1|{2**32 + 1} 1 1", "line 3 .* fits int32"),
        (REAL, "2 3 2|1 1 1||0 1 1", "line 5 .* rows are numbered from 1 to 2"),
        (REAL, "2 3 1|1 4 1", "line 3 .* columns are numbered from 1 to 3"),
        (REAL, "2 2 1|1 1 1|2 2 1", "line 4 .* claims only 1"),
        (REAL, "2 2 3|1 1 1|2", "truncated.* claims 3 entries, but it holds 2"),
        (REAL, f"2 2 {10**18}|1 1 1", "truncated.* holds 1"),
        (REAL, "% no sizes", "truncated"),
        (REAL, "2 2", "line 2 .* rows, columns, entries"),
        (REAL, "2 -2 0", "line 2 .* rows, columns, entries"),
        (REAL, f"2 {2**63} 0", "line 2 .* 63 bits"),
        ("array real general", f"{10**9} {10**9}|1", "truncated.* holds 1"),
        ("coordinate integer general", "2 2 2|1 1 1|2 2 0.25", "line 4 .* not an integer"),
        ("coordinate integer general", f"1 1 1|1 1 {2**63}", "line 3 .* fits int64"),
        ("coordinate integer general", "1 1 1|1 1 0x" + "F" * 16, "line 3 .* not an integer"),
        (REAL, "2 2 2|1 1 1|0X2 1 1", "line 4 .* '0X2' is not an integer"),
        ("coordinate pattern general", "2 2 1|1 1 5", "line 3 .* has 2 numbers"),
        ("coordinate real symmetric", "2 3 0", "line 2 .* square"),
        ("coordinate real symmetric", "2 2 2|2 1 4|1 2 4", "line 4 .* one triangle"),
        ("coordinate quaternion general", "1 1 0", "line 1 .* the field must be"),
        ("array pattern general", "1 1", "line 1 .* no matrix"),
        ("coordinate real", "1 1 0", "line 1 .* must be like"),
    ],
)
def test_a_faulty_matrix_market_file_is_explained(load_bytes, kind, body, message):
    with pytest.raises(ValueError, match=rf"a\.mtx: .*{message}"):
        load_bytes(mtx(kind, body))


def test_matrix_market_keeps_order_duplicates_zeros_and_large_indices(load_bytes):
    A = load_bytes(mtx(REAL, f"{2**40} 2 3|{2**40} 2 0|1 1 5|1 1 6"))
    assert_identical(A, sp.coo([2**40 - 1, 0, 0], [1, 0, 0], [0.0, 5, 6], (2**40, 2)))


@pytest.mark.parametrize("suffix", [".mtx", ".mtx.gz", ".npz"])
def test_a_file_of_many_chunks_keeps_every_bit(tmp_path, suffix):
    A = sp.asarray(scipy.sparse.random_array((9000, 7000), density=0.002, rng=0))
    sp.save(tmp_path / f"a{suffix}", A)
    assert_identical(sp.load(tmp_path / f"a{suffix}"), A)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_round_trips(tmp_path, layout, dtype):
    for A in (sparse(layout, 6, 9, dtype=dtype), sparse(layout, 0, 3, dtype=dtype)):
        sp.save(tmp_path / "a.npz", A)
        assert_identical(sp.load(tmp_path / "a.npz"), A)

        sp.save(tmp_path / "a.mtx", A)
        B = sp.load(tmp_path / "a.mtx")
        assert B.nnz == A.values.size
        assert np.can_cast(A.dtype, B.dtype) and (B.dtype.kind in "iu") == (A.dtype.kind in "biu")
        assert_array_equal(B.to_dense().astype(dtype), A.to_dense())
        assert_array_equal(scipy.io.mmread(tmp_path / "a.mtx").toarray(), B.to_dense())


def test_duplicate_bools_stay_true_in_matrix_market(tmp_path):
    sp.save(tmp_path / "a.mtx", sp.coo([0, 0], [0, 0], [True, True], (1, 1)))
    assert sp.load(tmp_path / "a.mtx").to_dense().tolist() == [[1]]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_npz_keeps_batches_and_scipy_never_misreads_them(tmp_path, layout):
    def with_heads(A):
        return A.with_values(np.stack([A.values, 2 * A.values]))

    own, shared = sparse(layout, 2, 3, 6, 6), with_heads(sparse(layout, 6, 6))
    shared_last = sp.stack([shared, with_heads(sparse(layout, 6, 6, seed=1))])
    for A in (own, own.mT, shared, with_heads(own), shared_last, sparse(layout, 0, 6, 6)):
        sp.save(tmp_path / "a.npz", A, compressed=False)
        assert_identical(sp.load(tmp_path / "a.npz"), A)
        if layout == "coo" and A.values.ndim == 1:
            assert_array_equal(scipy.sparse.load_npz(tmp_path / "a.npz").toarray(), A.to_dense())
        else:
            with pytest.raises((ValueError, TypeError, NotImplementedError)):
                scipy.sparse.load_npz(tmp_path / "a.npz")


def test_npz_keeps_unsorted_and_repeated_indices(tmp_path):
    A = sp.csr([0, 3, 3], [2, 0, 2], [1.0, 0.0, 3.0], (2, 3))
    sp.save(tmp_path / "a.npz", A)
    assert_identical(sp.load(tmp_path / "a.npz"), A)


@pytest.mark.parametrize("layout", ["coo", "csr", "csc", "bsr", "dia"])
def test_npz_is_interchangeable_with_scipy(tmp_path, layout):
    path, x = tmp_path / "a.npz", dense(6, 9)
    scipy.sparse.save_npz(path, scipy.sparse.bsr_matrix(x, blocksize=(2, 3)).asformat(layout))
    A = sp.load(path)
    assert A.layout == layout.replace("dia", "csr")
    assert_array_equal(A.to_dense(), x)

    sp.save(path, A.astype(ml_dtypes.bfloat16))
    S = scipy.sparse.load_npz(path)
    assert isinstance(S, scipy.sparse.sparray) and S.format == A.layout
    assert_array_equal(S.toarray(), x.astype(ml_dtypes.bfloat16).astype(np.float32), strict=True)


def test_scipy_coo_of_three_dimensions_in_any_order(tmp_path):
    S = scipy.sparse.coo_array(dense(4, 5, 3)).transpose((2, 0, 1))
    scipy.sparse.save_npz(tmp_path / "a.npz", S)
    assert_array_equal(sp.load(tmp_path / "a.npz").to_dense(), S.toarray())


def npy(array, claimed_shape=None):
    buffer = io.BytesIO()
    if claimed_shape is None:
        np.save(buffer, array)
    else:
        header = {"descr": array.dtype.str, "fortran_order": False, "shape": claimed_shape}
        np.lib.format.write_array_header_1_0(buffer, header)
        buffer.write(array.tobytes())
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("spcore_version", npy(2), "version is 2"),
        ("format", None, "'format', which is missing"),
        ("indptr", None, "'indptr', which is missing"),
        ("format", npy("ell"), "layout is 'ell'"),
        ("dtype", npy("int4"), "dtype is 'int4'"),
        ("shape", npy([3]), "at least two dimensions"),
        ("indices", npy([0, 40]), r"indices\[1\] is 40, but the array has 3 columns"),
        ("indices", npy([0.0, 1.0]), "must hold integers"),
        ("data", npy(1.0), "data is a single number"),
        ("data", npy([1.0]), "values has shape"),
        ("data", npy(np.ones((4, 2))), r"make it \(4, 1, 3\)"),
        ("data", npy(np.array([1, None])), "data.npy holds pickled objects"),
        ("data", npy(np.ones(2), (3,)), "data.npy claims 24 bytes, but holds 16"),
        ("data", npy(np.ones(2), (10**17,)), "data.npy claims 8000.*, but holds 16"),
        ("data", npy(np.ones(3), (2,)), "data.npy holds more"),
    ],
    ids=lambda part: part if isinstance(part, str) else "",
)
def test_a_faulty_npz_file_is_explained(load_bytes, name, content, message):
    arrays = {"format": "csr", "shape": (1, 3), "indptr": [0, 2], "indices": [0, 1], "data": [1, 2]}
    members = {key: npy(array) for key, array in arrays.items()} | {name: content}
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for key in filter(members.get, members):
            archive.writestr(f"{key}.npy", members[key])
    with pytest.raises(ValueError, match=rf"a\.npz: .*{message}"):
        load_bytes(buffer.getvalue(), ".npz")


@pytest.mark.parametrize("suffix", [".mtx.gz", ".npz"])
def test_a_cut_or_damaged_archive_never_gives_another_matrix(tmp_path, load_bytes, suffix):
    A = sparse("coo", 4, 5, dtype=np.float16 if suffix == ".npz" else float)
    sp.save(tmp_path / f"whole{suffix}", A)
    whole = (tmp_path / f"whole{suffix}").read_bytes()
    for place in range(1, len(whole), 7):
        with pytest.raises(ValueError, match="truncated"):
            load_bytes(whole[:place], suffix)
        damaged = bytearray(whole)
        damaged[place] ^= 1 << place % 8
        with contextlib.suppress(ValueError):
            assert_identical(load_bytes(damaged, suffix), A)


@pytest.mark.parametrize("suffix", [".mtx", ".mtx.gz", ".npz"])
def test_a_failed_save_leaves_the_old_file_and_nothing_else(tmp_path, monkeypatch, suffix):
    def full_disk(descriptor):
        raise OSError("no space left")

    path = tmp_path / f"a{suffix}"
    path.write_text("old")
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="no space left"):
        sp.save(path, sparse("csr", 4, 5))
    assert list(tmp_path.iterdir()) == [path] and path.read_text() == "old"


def test_save_keeps_links_and_permissions(tmp_path):
    target, link, A = tmp_path / "target.npz", tmp_path / "link.npz", sparse("csr", 4, 5)
    target.touch(0o600)
    link.symlink_to(target)
    sp.save(str(link), A)
    assert link.is_symlink() and target.stat().st_mode & 0o777 == 0o600
    assert_identical(sp.load(target), A)


def test_bad_arguments(tmp_path):
    A = sparse("csr", 4, 5)
    with pytest.raises(ValueError, match=r"must end in one of \.mtx"):
        sp.save(tmp_path / "a.txt", A)
    with pytest.raises(TypeError, match="SparseArray"):
        sp.save(tmp_path / "a.npz", np.eye(2))
    with pytest.raises(ValueError, match="meta"):
        sp.save(tmp_path / "a.npz", A.to_device("meta"))
    with pytest.raises(ValueError, match=r"one matrix.*use \.npz"):
        sp.save(tmp_path / "a.mtx", sp.stack([A, A]))
    with pytest.raises(FileNotFoundError, match=r"absent/a\.npz"):
        sp.save(tmp_path / "absent" / "a.npz", A)
    with pytest.raises(FileNotFoundError):
        sp.load(tmp_path / "a.mtx")
    assert not list(tmp_path.iterdir())


def test_the_data_folder(data_folder):
    if data_folder is None:
        pytest.skip("needs --data")
    paths = sorted((data_folder / "mtx").glob("*.mtx"))
    assert paths
    for path in paths:
        expected = scipy.sparse.coo_array(scipy.io.mmread(path)).toarray()
        assert_array_equal(sp.load(path).to_dense(), expected, err_msg=path.name)
    for path in (data_folder / "matrices").glob("*.npz"):
        assert_identical(sp.load(path), sp.asarray(scipy.sparse.load_npz(path)))

    hard = data_folder / "mtx-hard"
    for name in ("fortran-exponent", "plus-sign", "byte-order-mark"):
        assert_array_equal(sp.load(hard / f"{name}.mtx").to_dense(), [[150, 0], [0, 0.25]])
    for name, message in [
        ("decimal-comma", "line 3 .* for the comma"),
        ("extra-column", "line 3 "),
        ("fraction-in-integer-file", "line 4 "),
    ]:
        with pytest.raises(ValueError, match=message):
            sp.load(hard / f"{name}.mtx")
