PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
WEED := .tools/seaweedfs/bin/weed

.PHONY: install demo test test-all lint pins seaweedfs deploy-tools cluster

install: $(INSTALLED)

$(INSTALLED): pyproject.toml infra/constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint infra/constraints.txt --editable ".[demo,dev,serve]"
	$(BIN)/python -m compileall -q platform
	touch $@

# Read from the environment, so that a folder's name is never taken for shell syntax.
demo: export DEMO_VIDEOS := $(value VIDEOS)
demo: install
	$(BIN)/frameloom demo $${DEMO_VIDEOS:+--videos "$$DEMO_VIDEOS"}

test: install seaweedfs
	$(BIN)/python -m pytest

test-all: install seaweedfs deploy-tools
	$(BIN)/python -m pip install --quiet --constraint infra/constraints.txt --editable ".[dev-notebook]"
	$(BIN)/python -m pytest -m "slow or not slow"

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

seaweedfs:
	@if [ -x $(WEED) ] || command -v weed >/dev/null; then :; \
	elif command -v micromamba >/dev/null; then micromamba create --yes --quiet --prefix "$(CURDIR)/.tools/seaweedfs" --channel conda-forge seaweedfs; \
	else echo "Neither SeaweedFS nor micromamba is installed, so the S3 tests will be skipped."; fi

deploy-tools:
	@if [ ! -d .tools/deploy ] && command -v micromamba >/dev/null; then micromamba create --yes --quiet --prefix "$(CURDIR)/.tools/deploy" \
	--channel conda-forge docker-compose etcd kubernetes-client kubernetes-server; fi

cluster: install seaweedfs
	$(BIN)/python infra/local_cluster.py

# Records the versions in .venv as the tested ones.
pins:
	$(BIN)/python -m pip freeze --exclude-editable | sed 's/+cpu$$//' > infra/constraints.txt
