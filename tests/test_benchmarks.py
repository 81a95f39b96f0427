import dataclasses
import functools
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse

import spcore as sp
from benchmarks import cases, report, run
from benchmarks.measure import Session, sketch
from benchmarks.rows import Row
from benchmarks.suites import SUITES, files, sweep

# These compute nothing on the CPU, are for debugging, or are other names of `@` and `T`.
NOT_TIMED = {
    *("MetaArray", "Pattern", "SparseArray", "LinAlgError", "to_device", "detach", "spy"),
    *("get_num_threads", "set_num_threads", "show_config", "gradcheck", "gradgradcheck"),
    *("matvec", "rmatvec", "matmat", "rmatmat", "transpose"),
}
OPERATORS = "matmul rmatmul add sub mul truediv pow neg abs getitem reduce"


def public_operations():
    for module in (sp, sp.linalg, sp.masks, sp.torch_bridge):
        yield from ((module, name) for name in module.__all__ if callable(getattr(module, name)))
    methods = [name for name, x in vars(sp.SparseArray).items() if callable(x) and name[0] != "_"]
    for name in [*methods, "T", "mT", *(f"__{name}__" for name in OPERATORS.split())]:
        yield sp.SparseArray, name
    yield from ((getattr(sp.nn, name), "forward") for name in sp.nn.__all__)


@pytest.mark.filterwarnings("ignore:Sparse .* tensor support is in beta")
def test_the_sweep_calls_every_public_operation(monkeypatch, tmp_path):
    missing = {(owner, name) for owner, name in public_operations() if name not in NOT_TIMED}

    def watch(owner, name):
        original = getattr(owner, name)
        function = getattr(original, "fget", original)

        @functools.wraps(function)
        def watched(*arguments, **options):
            caller = sys._getframe(1).f_globals["__name__"]
            if not caller.startswith(("spcore", "benchmarks.libraries")):
                missing.discard((owner, name))
            return function(*arguments, **options)

        monkeypatch.setattr(owner, name, watched if function is original else property(watched))
        if owner is sp:
            monkeypatch.setattr(cases.sp, name, watched)

    for owner, name in list(missing):
        watch(owner, name)
    monkeypatch.setattr(files, "CACHE", tmp_path)
    monkeypatch.setattr("benchmarks.measure.PROBE_SECONDS", 0)
    for family, parts in sweep.FAMILIES.items():
        small = [
            dataclasses.replace(part, inputs=dict.fromkeys(part.inputs, part.inputs["tiny"]))
            for part in parts
        ]
        monkeypatch.setitem(sweep.FAMILIES, family, small)

    for case in {case.operation + case.layout: case for case in sweep.sweep([])}.values():
        run.draw_operands(case, tmp_path / "operands")
        subject = min(case.spelled().intersection(cases.SUBJECTS))
        Session().prepare(subject, case, tmp_path / "operands", 0)
    assert not missing


@pytest.mark.parametrize("family", sweep.FAMILIES)
def test_a_family_of_the_sweep_has_every_value_that_it_allows(family):
    allowed = {
        label
        for part in sweep.FAMILIES[family]
        for operation in part.operations
        for point in part.points(operation)
        for label in zip(sweep.AXES, point, strict=True)
    }
    assert allowed <= {label for case in sweep.family_cases(family) for label in case.labels}


def test_a_run_times_a_folder_and_the_report_reads_what_it_saved(tmp_path):
    matrix = scipy.sparse.random_array((50, 40), density=0.2, rng=0)
    scipy.sparse.save_npz(tmp_path / "smoke.npz", matrix)
    options = (
        "--suite layouts first-calls --match smoke --skip spcore_torch torch --rounds 1 --seconds 0"
    )
    paths = ["--data", tmp_path, "--json", tmp_path / "out.json"]
    command = [sys.executable, "-m", "benchmarks", *options.split(), *paths]
    subprocess.run(command, cwd=Path(__file__).parent.parent, check=True)

    rows = report.load([tmp_path / "out.json"] * 2)
    assert [row.suite for row in rows] == ["layouts"] * 2 + ["first-calls"] * 5
    assert all(row.ratio("spcore") > 0 for row in rows)
    assert "| - row sums | SciPy | 1 |" in report.page(rows)
    report.plot(rows, tmp_path / "plot.svg")
    assert "CSC, COO" in (tmp_path / "plot.svg").read_text()


def made_up_row(suite, labels=None, **seconds):
    sizes = {"sketches": [], "operand_bytes": 3, "result_bytes": 1}
    cells = {
        name: {"seconds": time, "memory": 1e6 * time, **sizes} for name, time in seconds.items()
    }
    limits = {"flops": 1, "bandwidth": 8, "gemm": 8}
    return Row(suite, str(seconds), "float32", cells, False, labels or {}, limits)


def test_a_line_of_the_report_is_over_the_fastest_peer_of_each_case():
    page = report.page(
        [
            made_up_row("spmm", spcore=1, spcore_torch=2, mkl=8, torch=9),
            made_up_row("spmm", spcore=2, spcore_torch=4, mkl=3, torch=1),
            made_up_row("scaling", {"part": "Add", "millions": "1"}, spcore=1, scipy=2),
            made_up_row("scaling", {"part": "Add", "millions": "10"}, spcore=9, scipy=30),
        ]
    )
    title = SUITES["spmm"].title
    assert f"| {title} | MKL, torch | 2 | 2.00 | 0.50 | 1.00 | 0.25 | 1 | 38% |" in page
    assert "| Add | 1.00 s | 9.00 s | 9.0 | SciPy | 30.00 s | 15.0 |" in page
    assert "| Add | 1.0 MB | 9.0 MB | 9.0 | SciPy | 30.0 MB | 15.0 |" in page


def test_one_wrong_element_is_a_fault_and_rounding_is_not():
    right = np.random.default_rng(0).standard_normal((300, 200))
    wrong = right.copy()
    wrong[123, 45] += 1

    def faults(ours):
        results = {"spcore": ours, "scipy": scipy.sparse.csr_array(right)}
        cells = {name: {"seconds": 1, "sketches": [sketch(x)]} for name, x in results.items()}
        return Row("suite", "case", "float32", cells).faults()

    assert faults(right.astype(np.float32)) == []
    assert faults(wrong) == ["spcore DIFFERS from scipy"]
