PYTHON ?= python3
BIN := .venv/bin
INSTALL := -m pip install --quiet --constraint constraints.txt

.PHONY: bench test test-models test-cluster test-gpu lint docs speed scaling memory

bench: .venv/ready
	$(BIN)/rlzoo bench --suite quick --out runs/quick

test: .venv/ready
	$(BIN)/pytest -n 2 --dist worksteal

test-models: .venv/ready
	$(BIN)/pytest -m download

test-cluster: .venv-cluster/ready
	tests/cluster/on_loopback .venv-cluster/bin/pytest tests/cluster/test_*.py

test-gpu: .venv-gpu/ready
	.venv-gpu/bin/pytest --override-ini addopts=--strict-markers -m gpu

lint: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/ready
	$(BIN)/rlzoo list --markdown > docs/algorithms.md
	$(BIN)/python -m rlzoo.report.settings > docs/settings.md

speed: .venv/ready .venv-trl/ready
	@$(BIN)/python benchmark/speed/against_trl.py .venv-trl/bin/python

scaling memory: .venv/ready
	@$(BIN)/python benchmark/speed/$@.py

.venv/ready: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python $(INSTALL) --editable '.[dev]'
	touch $@

.venv-cluster/ready: pyproject.toml constraints.txt tests/cluster/install.py
	$(PYTHON) -m venv .venv-cluster
	.venv-cluster/bin/python tests/cluster/install.py
	touch $@

# Without the constraints, since vLLM pins the torch that its kernels were built for.
.venv-gpu/ready: pyproject.toml
	$(PYTHON) -m venv .venv-gpu
	.venv-gpu/bin/python -m pip install --quiet --editable '.[dev,cluster]'
	touch $@

.venv-trl/ready: constraints.txt
	$(PYTHON) -m venv .venv-trl
	.venv-trl/bin/python $(INSTALL) torch trl==1.20.0
	touch $@
