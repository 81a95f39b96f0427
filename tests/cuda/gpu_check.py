"""Build, test and time spcore on a machine with a GPU, offline, and write a report.

Arguments are passed on to the benchmark.
"""

import os
import shutil
import signal
import subprocess
import sys
import time
from importlib.util import find_spec
from pathlib import Path

FOLDER = Path("build/gpu-check").resolve()
REPORT = FOLDER / "report.md"
PYTEST = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider"]
SECONDS = 470
SMALL_CASES = "short_long and (float32 or float16) or tensor_cores or alternate"


def steps():
    """Each step's name, command and limit in seconds. The last takes whatever time is left."""
    build = [sys.executable, "setup.py", "-q", "build_ext", "--inplace"]
    yield "Build", build, 100
    # Compiling on first use takes most of the time, and workers share CuPy's cache on disk.
    workers = ["-n", str(min(os.cpu_count(), 12))] if find_spec("xdist") else []
    later = [f"--ignore=tests/cuda/test_{name}.py" for name in ("compile", "large")]
    yield "Tests", [*PYTEST, *workers, "tests/cuda", *later], 180
    yield "Large arrays", [*PYTEST, "tests/cuda/test_large.py"], 45
    small = [*PYTEST, "tests/cuda/test_strategies.py", "-k"]
    for tool, cases in (("memcheck", SMALL_CASES), ("racecheck", "tensor_cores and not bfloat")):
        sanitizer = [
            "env",
            "SPCORE_NO_MEMORY_POOL=1",
            "compute-sanitizer",
            f"--tool={tool}",
            "--error-exitcode=1",
        ]
        yield f"compute-sanitizer {tool}", [*sanitizer, *small, cases], 45
    benchmark = ["-m", "benchmarks.gpu", "--markdown", str(FOLDER / "benchmark.md"), *sys.argv[1:]]
    yield "Benchmark", [sys.executable, *benchmark], SECONDS


def environment():
    """No machine is asked to install anything, so SciPy's copy of array-api-compat may serve."""
    paths = [os.environ.get("PYTHONPATH", ".")]
    if find_spec("array_api_compat") is None:
        (vendored,) = Path(find_spec("scipy").origin).parent.glob("*/array_api_compat")
        shutil.copytree(vendored, FOLDER / "site" / vendored.name, dirs_exist_ok=True)
        paths.append(str(FOLDER / "site"))
    return {**os.environ, "PYTHONPATH": os.pathsep.join(paths), "SPCORE_BUILD_ISAS": "baseline"}


def run(command, limit, variables):
    """The outcome in a word or two, and all that the command printed."""
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "start_new_session": True}
    with subprocess.Popen(command, env=variables, text=True, **options) as process:
        try:
            output, _ = process.communicate(timeout=limit)
            return "failed" if process.returncode else "passed", output
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            return "timed out", process.communicate()[0]


def main():
    deadline = time.monotonic() + SECONDS
    FOLDER.mkdir(parents=True, exist_ok=True)
    probe = [sys.executable, "-c", "import cupy; cupy.zeros(1); cupy.show_config()"]
    variables, sections, passed = environment(), ["# GPU check"], True
    outcome, output = run(probe, 60, variables)
    if outcome != "passed":
        sys.exit(f"{output}\ngpu-check needs CuPy and a GPU. Without them, run make test-cuda.")
    sections.append(f"```\n{output}```")
    for name, command, limit in steps():
        start = time.monotonic()
        outcome, output = run(command, min(limit, deadline - start), variables)
        heading = f"{name}: {outcome} in {time.monotonic() - start:.0f} s"
        print(heading, flush=True)
        sections += [f"## {heading}", f"```\n{output}```"]
        REPORT.write_text("\n\n".join(sections) + "\n")
        passed &= outcome == "passed"
    print(f"The report is in {REPORT}")
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    main()
