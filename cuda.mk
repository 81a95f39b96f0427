.PHONY: test-cuda gpu-check

STANDIN = PYTHONPATH=tests/cuda/standin
# AddressSanitizer must be loaded first, and needs the C++ library at hand for exceptions.
UNDER_ASAN = ASAN_OPTIONS=detect_leaks=0 \
	LD_PRELOAD="$$(g++ -print-file-name=libasan.so) $$(g++ -print-file-name=libstdc++.so)"
# These load NVRTC and torch, which the sanitizer would only slow down.
UNSANITIZED_TESTS = tests/cuda/test_compile.py tests/cuda/test_torch.py

# Needs no GPU: compiles every kernel with NVRTC, then runs them on the host emulator.
test-cuda: dev
	$(STANDIN) $(PYTHON) -m pytest -q $(UNSANITIZED_TESTS)
	$(STANDIN) $(UNDER_ASAN) $(PYTHON) -m pytest -q --capture=sys tests/cuda \
		$(addprefix --ignore=,$(UNSANITIZED_TESTS))

# Needs a GPU, and a Python that has CuPy and torch. It installs nothing.
GPU_PYTHON ?= python3
gpu-check:
	$(GPU_PYTHON) tests/cuda/gpu_check.py $(if $(DATA),--data $(DATA)/matrices)
