# Tests with bounds checks, AddressSanitizer and UBSan. They run in a copy of the
# source, so that the ordinary build stays as it is.
SANITIZED = build/sanitize
SANITIZE_ISA ?= $(if $(filter x86_64,$(shell uname -m)),avx2,baseline)
SANITIZE_TESTS ?= $(wildcard tests/test_fuzz*.py) tests/test_careless.py
SPCORE_FUZZ_CASES ?= 500
# Python is not instrumented, so the run time is preloaded. It frees little at exit: no leak check.
SANITIZER_ENV = \
	LD_PRELOAD="$(shell $(CXX) -print-file-name=libasan.so) $(shell $(CXX) -print-file-name=libstdc++.so)" \
	ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1:abort_on_error=1 \
	UBSAN_OPTIONS=print_stacktrace=1:abort_on_error=1 PYTHONMALLOC=malloc

.PHONY: sanitize sanitize-build

sanitize: dev sanitize-build
	cd $(SANITIZED) && $(SANITIZER_ENV) SPCORE_FUZZ_CASES=$(SPCORE_FUZZ_CASES) \
		$(abspath $(PYTHON)) -m pytest -q --capture=sys $(SANITIZE_TESTS)

sanitize-build: $(VENV)/dev
	mkdir -p $(SANITIZED)
	tar -c --exclude='*.so' --exclude=__pycache__ spcore tests examples \
		setup.py pyproject.toml README.md $(wildcard LICENSE) \
		| tar -x -C $(SANITIZED)
	cd $(SANITIZED) && SPCORE_SANITIZE=1 SPCORE_BUILD_ISAS=$(SANITIZE_ISA) \
		$(abspath $(PYTHON)) setup.py -q build_ext --inplace
