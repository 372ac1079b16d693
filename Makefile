# A version or an interpreter's path. `make PYTHON=3.12 demo` overrides it.
PYTHON := $(shell cat .python-version)
UV := $(or $(shell command -v uv),.uv/bin/uv)
UV_VERSION := 0.14.1
BIN := .venv/bin
READY := .venv/.installed
PRECOMPILED := .venv/.precompiled

# The flags are for the packages that have no wheel. Debug information would slow their builds.
BUILD_FLAGS := -O2 -g0 -DNDEBUG -fno-strict-overflow
PIP_INSTALL := CFLAGS='$(BUILD_FLAGS)' CXXFLAGS='$(BUILD_FLAGS)' \
	$(UV) pip install --python .venv --compile-bytecode --constraints constraints.txt
PRINT_VERSION := -c 'import sys; print(sys.version_info[:2])' 2>/dev/null

.PHONY: demo test lint bench install pins FORCE
.DELETE_ON_ERROR:

demo: install
	$(BIN)/nsc run chase

test: install
	NUMBA_DISABLE_JIT=1 $(BIN)/coverage run -m pytest -q test/filter/test_braking_check.py
	$(BIN)/coverage report
	$(BIN)/python -m pytest --numprocesses auto --maxprocesses 8 --dist loadgroup

lint: $(READY)
	$(BIN)/ruff check . scripts/*
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: install .venv/.bench
	$(BIN)/python -m benchmarks.speed

install: $(PRECOMPILED)

pins: | $(UV)
	$(UV) pip compile --quiet --upgrade --all-extras --universal --python-version 3.12 --no-annotate \
		--custom-compile-command 'make pins' --output-file constraints.txt pyproject.toml

$(PRECOMPILED): $(READY) $(shell find src -name '*.py')
	$(BIN)/python -m compileall -q src
	$(BIN)/nsc precompile --host-only
	@touch $@

$(READY): .venv/pyvenv.cfg pyproject.toml setup.py constraints.txt
	@echo "Installing into .venv. PyBullet has no wheel: the first install builds it on all cores," \
		"in about 4 minutes on two. Later installs reuse that build."
	$(PIP_INSTALL) --editable '.[all,test,lint]' pip
	@touch $@

.venv/.bench: $(READY)
	@echo "Installing the benchmarks' peers. ElastiQP and pyrvo may be built, in about 3 minutes."
	$(PIP_INSTALL) cmeel-eigen
	CMAKE_PREFIX_PATH="$$(echo "$$PWD"/.venv/lib/python*/site-packages/cmeel.prefix)" \
		$(PIP_INSTALL) --editable '.[bench]'
	@touch $@

# Replaces .venv, unless its interpreter runs and has the version of $(PYTHON).
.venv/pyvenv.cfg: FORCE | $(UV)
	@$(UV) python find '$(PYTHON)' >/dev/null 2>&1 \
		|| $(UV) python install --no-bin '$(PYTHON)' >/dev/null 2>&1 \
		|| { echo "Python $(PYTHON) was not found, and could not be downloaded. Install it with" \
			"your package manager or from python.org, or name another, from 3.12 to 3.14:" \
			"make PYTHON=/path/to/python" >&2; exit 2; }
	@python="$$($(UV) python find '$(PYTHON)' 2>/dev/null)"; \
		[ "$$("$$python" $(PRINT_VERSION))" = "$$($(BIN)/python $(PRINT_VERSION))" ] \
		|| $(UV) venv --quiet --clear --python "$$python" .venv

# From /, since pyenv's python3 fails here if it lacks the version in .python-version.
.uv/bin/uv:
	@(cd / && python3 -m venv --clear '$(CURDIR)/.uv') && .uv/bin/python -m pip install --quiet uv==$(UV_VERSION) \
		|| { echo "uv could not be installed with python3's venv and pip. Install uv" \
			"(https://docs.astral.sh/uv/), or on Debian and Ubuntu, python3-venv" >&2; exit 2; }

# The ROS wheels in .venv must not mix with a sourced ROS distribution.
unexport PYTHONPATH AMENT_PREFIX_PATH RMW_IMPLEMENTATION
