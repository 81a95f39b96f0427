"""Every declared kernel variant compiles with NVRTC, without warnings, spills or local memory."""

import hashlib
import importlib
import os
import pkgutil
import re
from collections import defaultdict
from pathlib import Path

import pytest
from cuda.bindings import nvrtc

from spcore import _gpu
from spcore._gpu.launch import OPTIONS, Kernel, read_source

CACHE = Path(os.environ.get("SPCORE_CUDA_CACHE", Path(__file__).parents[2] / "build" / "cuda"))


def declared_variants():
    for module in pkgutil.iter_modules(_gpu.__path__):
        importlib.import_module(f"spcore._gpu.{module.name}")
    by_file = defaultdict(list)
    for kernel in Kernel.declared:
        by_file[kernel.file] += kernel.expressions.values()
    return by_file


VARIANTS = declared_variants()


def checked(result):
    status, *values = result
    assert status == nvrtc.nvrtcResult.NVRTC_SUCCESS
    return values


def compiler_log(source, expressions, architecture):
    # CuPy adds -ftz=true. NVRTC's own cache would leave out the report of ptxas.
    options = [*OPTIONS, "-ftz=true", f"-arch={architecture}", "--ptxas-options=-v", "--no-cache"]
    options.append("--diag-suppress=177")  # A file need not use all that its headers declare.
    key = repr((source, expressions, options, checked(nvrtc.nvrtcVersion())))
    saved = CACHE / f"{hashlib.sha256(key.encode()).hexdigest()[:24]}.log"
    if not saved.exists():
        (program,) = checked(nvrtc.nvrtcCreateProgram(source.encode(), b"kernel.cu", 0, [], []))
        for expression in expressions:
            checked(nvrtc.nvrtcAddNameExpression(program, expression.encode()))
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [o.encode() for o in options])
        log = bytearray(*checked(nvrtc.nvrtcGetProgramLogSize(program)))
        checked(nvrtc.nvrtcGetProgramLog(program, log))
        checked(nvrtc.nvrtcDestroyProgram(program))
        assert status == nvrtc.nvrtcResult.NVRTC_SUCCESS, log.decode()
        CACHE.mkdir(parents=True, exist_ok=True)
        saved.write_bytes(log)
    return saved.read_text()


def test_every_source_file_is_declared():
    assert {path.name for path in Path(_gpu.__file__).parent.glob("*.cu")} == set(VARIANTS)


@pytest.mark.parametrize("architecture", ["sm_80", "sm_90"])
@pytest.mark.parametrize("file", sorted(VARIANTS))
def test_variants_compile_into_registers(file, architecture):
    log = compiler_log(read_source(file), VARIANTS[file], architecture)
    assert "warning" not in log.lower(), log
    assert log.count("Compiling entry function") == len(VARIANTS[file])
    reports = re.findall(
        r"properties for (\S+)\n.*?(\d+) bytes stack frame, (\d+) bytes spill", log
    )
    assert len(reports) >= len(VARIANTS[file])
    assert [report for report in reports if report[1:] != ("0", "0")] == []
