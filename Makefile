# Each target creates .venv when it is missing. With BIN= they use the active environment.
PYTHON ?= python3
BIN ?= .venv/bin/
TORCH_INDEX ?= https://download.pytorch.org/whl/cpu
PIP_INSTALL := .venv/bin/python -m pip install -c constraints.txt
READY := $(if $(filter .venv/bin/,$(BIN)),.venv/.installed)

# Chapters run in their own directories, in kernels that must find this environment's commands.
export PATH := $(if $(BIN),$(abspath $(BIN)):)$(PATH)
ifdef FAIRACIC_DATA
export FAIRACIC_DATA := $(abspath $(FAIRACIC_DATA))
endif

.PHONY: book test mutate browse lint lab results invalidate-outputs clean

book: $(READY) invalidate-outputs
	$(BIN)jupyter-book build . --all --warningiserror --keep-going

test: $(READY) invalidate-outputs
	$(BIN)pytest -n 2 --dist loadfile

# Checks that an error in a theorem's formula makes its chapter fail.
mutate: $(READY)
	$(BIN)pytest -n 2 tests/book/mutations.py

# Opens every page of the built book in Chromium.
browse: $(READY)
	$(BIN)pytest -n 2 tests/book/browser.py

lint: $(READY)
	$(BIN)ruff check .
	$(BIN)ruff format --check .
	$(BIN)mypy
	$(BIN)lint-imports

lab: $(READY)
	$(BIN)python -m pip install -c constraints.txt -e '.[lab]'
	JUPYTERLAB_SETTINGS_DIR=$(CURDIR)/book/.lab $(BIN)jupyter lab book

# Regenerates the stored studies and real-data tables. An interrupted study resumes from results/.
results: $(READY)
	$(BIN)fairacic reproduce neural-schedule --store
	$(BIN)fairacic reproduce --store
	$(BIN)python -m fairacic.studies.sachs
	$(BIN)python -m fairacic.studies.tunnel_fits

# Chapters' outputs are kept between runs, until the library or the data directory changes.
invalidate-outputs:
	@mkdir -p _build
	@{ find fairacic -type f ! -path '*__pycache__*' | sort | xargs cksum; \
	   echo "$$FAIRACIC_DATA"; } > _build/sources.new
	@cmp -s _build/sources.new _build/sources || rm -rf _build/.jupyter_cache
	@mv _build/sources.new _build/sources

# An environment that has no pip, or that another version of Python made, is created again.
# PyTorch's own index has a build without CUDA; if it cannot be reached, the default index serves.
# An empty TORCH_INDEX skips that step.
.venv/.installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || { \
	   echo "fairacic needs Python 3.11 or later, but $(PYTHON) is $$($(PYTHON) -V 2>&1)."; \
	   echo "Name another one, as in: make $(MAKECMDGOALS) PYTHON=python3.12"; exit 1; } >&2
	@echo "[1/3] Preparing .venv"
	@{ [ "$$(.venv/bin/python -V)" = "$$($(PYTHON) -V)" ] && .venv/bin/python -m pip -V; } \
	   >/dev/null 2>&1 || $(PYTHON) -m venv --clear .venv
ifneq ($(TORCH_INDEX),)
	@echo "[2/3] Installing the CPU build of PyTorch"
	@$(PIP_INSTALL) --no-deps --retries 0 --timeout 15 --index-url $(TORCH_INDEX) torch \
	   || echo "No CPU build was found at $(TORCH_INDEX); the default build will be installed."
endif
	@echo "[3/3] Installing fairacic and the tools for the book and the tests"
	$(PIP_INSTALL) -e '.[book,test]'
	@touch $@

clean:
	rm -rf _build
