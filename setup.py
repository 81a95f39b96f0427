"""Build the Cython kernels, the vectorised ones once for each instruction set."""

import os
import sys
import sysconfig
from copy import copy
from pathlib import Path

import numpy as np
from Cython.Build import cythonize
from setuptools import Extension, setup

KERNELS = Path("spcore/_kernels")
GENERATED = Path("build/generated", np.__version__)  # The C++ fits only that NumPy's headers.
AVX2 = ["-mavx2", "-mfma", "-mbmi2"]
INSTRUCTION_SETS = {"baseline": []}
TARGET = sysconfig.get_platform()  # which, in a cross build, is not this machine
if TARGET.endswith("x86_64"):
    INSTRUCTION_SETS["avx2"] = AVX2
    INSTRUCTION_SETS["avx512"] = [*AVX2, "-mavx512f", "-mavx512dq", "-mavx512vl", "-mavx512bw"]
SANITIZE = bool(os.environ.get("SPCORE_SANITIZE"))  # See sanitize.mk.
SANITIZERS = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"] if SANITIZE else []


def extension(source):
    return Extension(
        ".".join(source.with_suffix("").parts),
        [str(source)],
        language="c++",
        include_dirs=[np.get_include(), str(KERNELS)],
        define_macros=[("NPY_NO_DEPRECATED_API", "NPY_2_0_API_VERSION")],
        extra_compile_args=[
            "-std=c++17",
            *(["-Og", "-g1"] if SANITIZE else ["-O3", "-g0"]),
            "-fvisibility=hidden",
            "-fno-trapping-math",
            "-fno-wrapv",
            # A kernel that is merged into its caller has fewer registers for its loops.
            "-fno-inline-functions-called-once",
            *SANITIZERS,
        ],
        extra_link_args=SANITIZERS,
    )


def variant(module, name):
    """``module`` for one instruction set. Its own source file gives it its own object file."""
    source = GENERATED / f"vectorized_{name}.cpp"
    include = f'#include "{Path(module.sources[0]).relative_to(GENERATED)}"\n'
    if not source.exists():
        source.write_text(include)
    result = copy(module)
    result.name = f"spcore._kernels.{name}.vectorized"
    result.sources = [str(source)]
    result.depends = [*module.sources, str(KERNELS / "vector.h")]
    result.extra_compile_args = module.extra_compile_args + INSTRUCTION_SETS[name]
    (KERNELS / name).mkdir(exist_ok=True)
    return result


if TARGET.startswith("win"):
    sys.exit("spcore needs POSIX threads, and GCC or Clang. On Windows, use WSL.")
wanted = (os.environ.get("SPCORE_BUILD_ISAS") or ",".join(INSTRUCTION_SETS)).split(",")
if not set(wanted) <= set(INSTRUCTION_SETS):
    sys.exit(f"SPCORE_BUILD_ISAS names {wanted}, but {TARGET} has only {list(INSTRUCTION_SETS)}")

modules = cythonize(
    [extension(source) for source in sorted(Path("spcore").rglob("*.pyx"))],
    build_dir=str(GENERATED),
    compiler_directives={
        "language_level": 3,
        "boundscheck": SANITIZE,
        "wraparound": False,
        "initializedcheck": SANITIZE,
        "cdivision": True,
        "auto_pickle": False,
    },
)
(vectorized,) = (module for module in modules if module.name.endswith(".vectorized"))
modules.remove(vectorized)
setup(
    ext_modules=[variant(vectorized, name) for name in wanted] + modules,
    options={"build_ext": {"parallel": min(os.cpu_count() or 1, 8)}},
)
