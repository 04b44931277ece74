PYTHON ?= python3
BIN := .venv/bin
GPUS := $(shell nvidia-smi --list-gpus 2> /dev/null | grep -c '^GPU')
CUDA ?= $(if $(filter 0,$(GPUS)),cuda,$(shell $(PYTHON) -m hpcnas.cluster.nvidia))
CORES = $(shell $(PYTHON) -c "import os; print(min(len(os.sched_getaffinity(0)), 7))")
# Rank 0 sleeps, so there is a worker for each GPU or, without any, for each core up to seven.
RANKS ?= $(shell expr 1 + $(if $(filter 0,$(GPUS)),$(CORES),$(GPUS)))

.PHONY: run test lint gpu-check

run: .venv/installed $(if $(filter 0,$(GPUS)),,.venv/installed-$(CUDA))
	$(BIN)/mpirun -n $(RANKS) $(BIN)/python -m hpcnas $(ARGS)

test: .venv/installed-dev
	$(BIN)/python -m pytest -q

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

gpu-check: .venv/installed-dev .venv/installed-$(CUDA) .venv/installed-peers
	HPCNAS_TEST_GPU=1 XLA_PYTHON_CLIENT_PREALLOCATE=false $(BIN)/python -m pytest -q tests/training/test_gpu.py
	rm -f build/throughput-gpu.csv
	$(BIN)/python -m benchmarks.throughput --quick --seed 1 --spaces default --out build/throughput-gpu.csv

.venv/installed: setup.cfg
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable '.[mpich,onnx]'
	touch $@

.venv/installed-%: .venv/installed
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	touch $@
