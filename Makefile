PYTHON ?= python3
BASE ?= HEAD~1
DEVICE ?= cuda
WHEELS ?= dist/wheels
BARE ?= .venv-bare
BIN := .venv/bin
INSTALL := -m pip install --quiet --constraint constraints.txt
NEW_ENOUGH = $(PYTHON) -c 'import sys; sys.version_info < (3, 11) and sys.exit(\
	"rlzoo needs Python 3.11 or later, but $(PYTHON) is %d.%d. Name another, as in: make bench PYTHON=python3.12" \
	% sys.version_info[:2])'

.PHONY: bench test test-models test-trainers test-verl-job test-cluster wheels bare test-bare-gpu test-gpu lint verify docs findings speed speed-real speed-gpu memory-gpu scaling memory roofline

bench: .venv/ready
	$(BIN)/rlzoo bench grpo tis --tracks routing --seeds 0 --out runs/first

test: .venv/ready
	env -u PYTHONDONTWRITEBYTECODE $(BIN)/pytest -n 2 --dist worksteal

test-models: .venv/ready
	$(BIN)/pytest -m download

test-trainers: .venv-trainers/ready
	.venv-trainers/bin/pytest tests/trainers/test_*.py

test-verl-job: .venv-trainers/ready
	tests/cluster/on_loopback env -u PYTHONPATH .venv-trainers/bin/pytest tests/trainers/whole_verl_job.py

test-cluster: .venv-cluster/ready
	tests/cluster/on_loopback .venv-cluster/bin/pytest tests/cluster/test_*.py

# For a machine that has torch and no network: run this on one that has a network, and take $(WHEELS) along.
wheels:
	$(PYTHON) -m pip download --quiet --only-binary :all: $(FOR) --dest $(WHEELS) -r tests/gpu/requirements.txt
	$(PYTHON) -m pip download --quiet --only-binary :all: $(FOR) --dest $(WHEELS) --no-deps megatron-core==0.16.1

# Installs into a folder of its own, so the machine's Python stays as it is.
bare:
	rm -rf $(BARE)
	$(PYTHON) -m pip install --quiet --no-index --find-links $(WHEELS) --no-deps --target $(BARE) . \
		$$(ls $(WHEELS)/*.whl | grep -v /numpy-)
	$(PYTHON) -c 'import numpy' 2> /dev/null || $(PYTHON) -m pip install --quiet --no-index --target $(BARE) $(WHEELS)/numpy-*

test-bare-gpu: bare
	PYTHONPATH=$(BARE) $(PYTHON) -P -m pytest -m 'gpu or not gpu' -k '$(DEVICE)' tests/gpu

test-gpu: .venv-gpu/ready
	.venv-gpu/bin/pytest --override-ini addopts=--strict-markers -m gpu

lint: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

verify: .venv/ready
	.ci/verify $(BASE)

findings: docs

docs: .venv/ready
	$(BIN)/python -m experiments.refresh

speed: .venv/ready .venv-trainers/ready
	@$(BIN)/python benchmark/speed/against_trl.py .venv-trainers/bin/python

speed-real: .venv/ready .venv-trainers/ready
	@for work in short long moe; do $(BIN)/python benchmark/speed/against_trl.py .venv-trainers/bin/python $$work || exit; done

speed-gpu: bare
	@PYTHONPATH=$(BARE) $(PYTHON) benchmark/speed/one_gpu.py $(DEVICE)

memory-gpu: bare
	@PYTHONPATH=$(BARE) $(PYTHON) benchmark/speed/real_size_gpu.py

scaling memory roofline: .venv/ready
	@$(BIN)/python benchmark/speed/$@.py

.venv/ready: pyproject.toml constraints.txt
	@$(NEW_ENOUGH)
	$(PYTHON) -m venv --clear .venv
	$(BIN)/python $(INSTALL) --editable '.[dev]'
	touch $@

.venv-cluster/ready: pyproject.toml constraints.txt tests/cluster/install.py
	@$(NEW_ENOUGH)
	$(PYTHON) -m venv --clear .venv-cluster
	.venv-cluster/bin/python tests/cluster/install.py
	touch $@

.venv-trainers/ready: pyproject.toml constraints.txt tests/trainers/install.py
	@$(NEW_ENOUGH)
	$(PYTHON) -m venv --clear .venv-trainers
	.venv-trainers/bin/python tests/trainers/install.py
	touch $@

# Without the constraints, since vLLM pins the torch that its kernels were built for.
.venv-gpu/ready: pyproject.toml
	@$(NEW_ENOUGH)
	$(PYTHON) -m venv --clear .venv-gpu
	.venv-gpu/bin/python -m pip install --quiet --editable '.[dev,cluster]'
	touch $@
