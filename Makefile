PYTHON ?= python3
BIN := .venv/bin
# SALT=3006 asks for the newest release of that series.
ENV := .venv/installed$(SALT)
AS_ROOT := $(if $(filter 0,$(shell id -u)),,sudo env PYTHONDONTWRITEBYTECODE=1 SALTERN_CACHE="$(SALTERN_CACHE)")
TIERS := test-library test-salt test-lab

MAKEFLAGS += --no-print-directory
.PHONY: help env system-packages demo test lint $(TIERS) faults bench lab-down clean

help:
	@echo 'make demo    boot the lab, bootstrap a cluster and replace a control-plane node; takes ARGS=...'
	@echo 'make test    lint, then every test; or one of: lint $(TIERS)'
	@echo 'make faults  run flows in the lab while breaking things; takes ARGS=...'
	@echo 'make bench   measure speed against baselines; ARGS=... names the benchmarks'
	@echo 'make env     only install system packages and .venv'
	@echo 'make clean   remove .venv and what builds and checks left; see also lab-down'

env: $(ENV)

system-packages:
	@PYTHON=$(PYTHON) tools/install-system-packages

$(ENV): setup.cfg | system-packages
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	test -x $(BIN)/uv || $(BIN)/pip install --quiet --disable-pip-version-check uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --editable '.[lab,dev]' $(SALT:%='salt==%.*')
	rm -f .venv/installed*
	touch $@

demo: $(ENV)
	$(AS_ROOT) $(BIN)/saltern demo $(ARGS)

# The Salt tier mostly waits, so the quick checks run beside it. The lab gets the machine to itself.
test: $(ENV)
	@$(MAKE) --jobs=2 --output-sync=target --keep-going test-salt lint test-library
	@$(MAKE) test-lab

lint: $(ENV)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy _utils cli lab
	$(BIN)/mypy --follow-imports=silent --untyped-calls-exclude=tests.support benchmarks
	$(BIN)/mypy --explicit-package-bases _fileserver _modules _output _pillar _runners _states
	find salt -name '*.sls' -exec $(BIN)/salt-lint {} + </dev/null

$(TIERS): test-%: $(ENV)
	$(BIN)/pytest tests/$* $(ARGS)

faults: $(ENV)
	$(AS_ROOT) $(BIN)/python -m tests.faults $(ARGS)

bench: $(ENV)
	@$(AS_ROOT) $(BIN)/python -m benchmarks $(ARGS)

lab-down: $(ENV)
	$(AS_ROOT) $(BIN)/saltern lab down

clean:
	rm -rf .venv build dist .hypothesis .mypy_cache .pytest_cache .ruff_cache
	find . -name .git -prune -o \( -name __pycache__ -o -name '*.egg-info' \) -prune -exec rm -rf {} +
