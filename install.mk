# Installs in clean environments, and tests what was installed. See docs/install.md.
CHECKS ?= $(CURDIR)/build/install
CHECK_PYTHON ?= python3
CHECK_TESTS ?= tests/test_docs.py tests/test_table.py tests/test_products.py
EXTRAS = [mpi,plot,torch]
TEST_TOOLS = expecttest hypothesis pytest tqdm
UV = $(CHECKS)/tools/bin/uv
# Copies all but spcore itself to a folder, and enters it.
enter_copy = git ls-files ':!spcore' | tar -c -T - | tar -x -C $(1) && cd $(1)

.PHONY: check-wheel check-oldest check-aarch64

# Builds the sdist, and a wheel from that. Installs it with the newest dependencies.
check-wheel: $(UV)
	rm -rf $(CHECKS)/wheel
	$(UV) venv -q --python $(CHECK_PYTHON) $(CHECKS)/wheel/venv
	$(UV) build -q --python $(CHECK_PYTHON) --out-dir $(CHECKS)/wheel
	$(UV) pip install -q --python $(CHECKS)/wheel/venv "$$(ls $(CHECKS)/wheel/*.whl)$(EXTRAS)" \
		$(TEST_TOOLS) mpich
	cd $(CHECKS)/wheel/venv/lib/*/site-packages && find spcore -type f ! -name '*.so' | sort > $(CHECKS)/wheel/files
	git ls-files spcore | grep -vE '\.(pyx|pxd|pxi|h)$$' | sort | diff - $(CHECKS)/wheel/files
	cd $(CHECKS)/wheel && tar -xf *.tar.gz --strip-components=1 && rm -r spcore spcore.egg-info && \
		venv/bin/python -m pytest -q $(CHECK_TESTS)

# Installs the last commit by its git URL, with every requirement at its lower bound.
check-oldest: $(UV)
	rm -rf $(CHECKS)/oldest
	$(UV) venv -q --python $(CHECK_PYTHON) $(CHECKS)/oldest/venv
	grep -oE '[A-Za-z][^" ]*>=[0-9.]+' pyproject.toml | sed 's/>=/==/' > $(CHECKS)/oldest/pins.txt
	cd $(CHECKS)/oldest && $(UV) pip install -q --python venv -c pins.txt --build-constraints pins.txt \
		"spcore$(EXTRAS) @ git+file://$(CURDIR)@$$(git -C $(CURDIR) rev-parse HEAD)" $(TEST_TOOLS) mpich
	$(call enter_copy,$(CHECKS)/oldest) && venv/bin/python -m pytest -q $(CHECK_TESTS)

# Cross-builds, and tests under qemu-user. AARCH64_PREFIX holds a Python for aarch64, of the same
# minor version as CHECK_PYTHON.
AARCH64_PREFIX ?= $(error Set AARCH64_PREFIX to the folder of a Python for aarch64)
AARCH64_CC ?= aarch64-linux-gnu-gcc
AARCH64_CXX ?= aarch64-linux-gnu-g++
AARCH64_TESTS ?= -m kernels tests/test_table.py tests/test_products.py -k "csr or half or strategy"
QEMU ?= qemu-aarch64 -cpu neoverse-n1 -L /usr/aarch64-linux-gnu
check-aarch64: $(UV)
	$(UV) pip install -q --python $(CHECKS)/tools --python-platform aarch64-manylinux_2_28 \
		--target $(CHECKS)/aarch64/site -r pyproject.toml $(TEST_TOOLS)
	CC="$(AARCH64_CC)" CXX="$(AARCH64_CXX)" CPPFLAGS="-I$$(ls -d $(AARCH64_PREFIX)/include/python3*)" \
		_PYTHON_HOST_PLATFORM=linux-aarch64 SETUPTOOLS_EXT_SUFFIX=.so \
		$(CHECKS)/tools/bin/python setup.py -q build --build-lib $(CHECKS)/aarch64/site
	$(call enter_copy,$(CHECKS)/aarch64) && \
		OPENBLAS_NUM_THREADS=1 PYTHONPATH=site $(QEMU) $(AARCH64_PREFIX)/bin/python3 -m pytest -q $(AARCH64_TESTS)

$(UV):
	$(CHECK_PYTHON) -m venv $(CHECKS)/tools
	$(CHECKS)/tools/bin/pip install -q --upgrade uv setuptools Cython numpy
