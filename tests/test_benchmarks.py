import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import scipy.sparse

from benchmarks.measure import sketch
from benchmarks.report import Row


def test_a_run_times_spcore_and_scipy_on_a_folder_and_saves_the_tables(tmp_path):
    matrix = scipy.sparse.random_array((50, 40), density=0.2, rng=0)
    scipy.sparse.save_npz(tmp_path / "smoke.npz", matrix)
    options = "--suite spmm spmv --match smoke --skip spcore_torch torch mkl --rounds 1"
    paths = ["--data", tmp_path, "--json", tmp_path / "out.json", "--markdown", tmp_path / "out.md"]
    command = [sys.executable, "-m", "benchmarks", *options.split(), *paths]
    subprocess.run(command, cwd=Path(__file__).parent.parent, check=True)

    rows = json.loads((tmp_path / "out.json").read_text())["rows"]
    assert {row["group"] for row in rows} == {"spmm", "spmv"}
    assert all(row["cells"][name]["seconds"] > 0 for row in rows for name in ("spcore", "scipy"))
    assert "| A @ x smoke |" in (tmp_path / "out.md").read_text()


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
