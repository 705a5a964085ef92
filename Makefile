PYTHON ?= python3
KILLS ?= 2000
VENV := .venv
BIN := $(VENV)/bin
READY := $(VENV)/.ready

.PHONY: demo test test-slow lint soak test-clients test-windows test-lowest bench generated

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: $(READY)
	$(BIN)/safepark demo

# Tests spend much of their time waiting for processes, so there are two workers for each of two cores.
test: $(READY)
	tests/isolated $(BIN)/pytest -n 4 $(or $(ARGS),-m 'not slow and not clients')

.tools/runners/.ready: tests/proof/runners/package.json tests/proof/runners/managers.txt
	mkdir -p $(@D) && cp $< $(@D)
	npm install --prefix $(@D) --silent --no-audit --no-fund --no-package-lock
	$(PYTHON) -m venv $(@D)/managers
	$(@D)/managers/bin/python -m pip install --quiet --requirement tests/proof/runners/managers.txt
	touch $@

test-slow: $(READY) .tools/runners/.ready
	tests/isolated $(BIN)/pytest -n 4 -m slow $(ARGS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(MAKE) --no-print-directory --jobs 3 mypy-linux mypy-darwin mypy-win32

mypy-%:
	$(BIN)/mypy --platform $* --cache-dir .mypy_cache/$*

soak: $(READY)
	SAFEPARK_TEST_SOAK=$(KILLS) tests/isolated $(BIN)/pytest -n 2 -rP -m slow tests/store/test_crashes.py $(ARGS)
	SAFEPARK_TEST_SOAK=1 tests/isolated $(BIN)/pytest -n 2 tests/store/test_contention.py $(ARGS)

.tools/clients/.ready: tests/clients/package.json tests/clients/install
	tests/clients/install .tools/clients
	touch $@

.tools/frameworks/.ready: tests/clients/frameworks.txt
	$(PYTHON) -m venv .tools/frameworks
	.tools/frameworks/bin/python -m pip install --quiet --requirement tests/clients/frameworks.txt
	touch $@

test-clients: $(READY) .tools/clients/.ready .tools/frameworks/.ready
	tests/isolated --offline $(BIN)/pytest -m clients tests/clients $(ARGS)

.tools/windows/.ready: pyproject.toml constraints.txt | $(READY)
	tests/isolated tests/portable/wine install .tools/windows
	touch $@

test-windows: $(READY) .tools/windows/.ready
	tests/isolated --offline tests/portable/wine test .tools/windows $(ARGS)

# Each dependency at the lowest version that pyproject.toml allows.
test-lowest: $(READY)
	rm -rf .tools/lowest && $(PYTHON) -m venv .tools/lowest
	$(BIN)/python tests/support/lowest.py > .tools/lowest/floors.txt
	.tools/lowest/bin/python -m pip install --quiet --constraint .tools/lowest/floors.txt --editable '.[dev]'
	tests/isolated .tools/lowest/bin/pytest -n 2 $(ARGS)

.tools/peers/.ready: benchmarks/peers.txt
	$(PYTHON) -m venv .tools/peers
	.tools/peers/bin/python -m pip install --quiet --requirement benchmarks/peers.txt
	touch $@

.tools/releases/.ready: benchmarks/releases.txt | $(READY)
	$(BIN)/python -m benchmarks.releases
	touch $@

bench: $(READY) .tools/releases/.ready .tools/runners/.ready .tools/peers/.ready .tools/clients/.ready
	tests/isolated --offline $(BIN)/python -m benchmarks $(ARGS)

# The files that are drawn from the code. A test fails when one is out of date.
generated: $(READY)
	$(BIN)/python -m safepark_server.clients.examples client-configs
	$(BIN)/python tests/support/reference.py
	$(BIN)/python tests/support/argument_types.py
