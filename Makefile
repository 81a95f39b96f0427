VENV ?= .venv
PYTHON = $(VENV)/bin/python
KERNELS := $(shell find spcore -name '*.px[di]' -o -name '*.pyx' -o -name '*.h')
# A folder with matrices/, mtx/ and mtx-hard/ adds real files to the tests and benchmarks.
DATA ?=
OTHER_INSTRUCTION_SETS = $(shell $(PYTHON) -c 'from spcore import _cpu; print(*_cpu.INSTRUCTION_SETS[:-1])')

.PHONY: demo test test-cpu lint bench build dev clean

demo: build
	$(PYTHON) examples/demo.py $(MATRIX)

test: dev
	$(MAKE) -j2 test-cpu test-cuda

# Test processes share the cores, so idle OpenMP threads must not spin.
test-cpu test-cuda: export OMP_WAIT_POLICY = passive
test-cpu: dev
	$(PYTHON) -m pytest -q -n auto --dist worksteal --ignore tests/cuda $(if $(DATA),--data $(DATA))
	for isa in $(OTHER_INSTRUCTION_SETS); do \
		SPCORE_ISA=$$isa $(PYTHON) -m pytest -q -n auto --ignore tests/cuda -m kernels || exit; \
	done

lint: dev
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	PATH="$(VENV)/bin:$$PATH" cython-lint $(filter-out %.h,$(KERNELS))
	$(VENV)/bin/mypy

bench: dev
	$(PYTHON) -m pip install -q -r benchmarks/requirements.txt
	$(PYTHON) -m benchmarks $(if $(DATA),--data $(DATA)/matrices) $(ARGS)

build: $(VENV)/built
dev: $(VENV)/built $(VENV)/dev

$(PYTHON):
	python3 -m venv $(VENV)

$(VENV)/built: pyproject.toml setup.py $(KERNELS) | $(PYTHON)
	$(PYTHON) -m pip install -q -e .
	touch $@

$(VENV)/dev: requirements-dev.txt tests/cuda/requirements.txt | $(PYTHON)
	$(PYTHON) -m pip install -q --no-compile -r requirements-dev.txt
	touch $@

clean:
	rm -rf build $(VENV) *.egg-info
	find spcore -name '*.so' -delete

include cuda.mk
include install.mk
include sanitize.mk
