.PHONY: test-cuda gpu-check

STANDIN = PYTHONPATH=tests/cuda/standin
# AddressSanitizer must be loaded first, and needs the C++ library at hand for exceptions.
SANITIZED = ASAN_OPTIONS=detect_leaks=0 \
	LD_PRELOAD="$$(g++ -print-file-name=libasan.so) $$(g++ -print-file-name=libstdc++.so)"

# Needs no GPU: compiles every kernel with NVRTC, then runs them on the host emulator.
test-cuda: dev
	$(STANDIN) $(PYTHON) -m pytest -q tests/cuda/test_compile.py
	$(STANDIN) $(SANITIZED) $(PYTHON) -m pytest -q --capture=sys tests/cuda \
		--ignore=tests/cuda/test_compile.py
