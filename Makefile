PYTHON ?= python3
BIN := .venv/bin
GPUS := $(shell nvidia-smi --list-gpus 2> /dev/null | grep -c '^GPU')
CUDA ?= $(if $(filter 0,$(GPUS)),cuda,$(shell $(PYTHON) -m hpcnas.cluster.nvidia))
CORES = $(shell $(PYTHON) -c "import os; print(min(len(os.sched_getaffinity(0)), 7))")
# Rank 0 sleeps, so there is a worker for each GPU or, without any, for each core up to seven.
RANKS ?= $(shell expr 1 + $(if $(filter 0,$(GPUS)),$(CORES),$(GPUS)))

.PHONY: run test test-offline lint gpu-check

run: .venv/installed $(if $(filter 0,$(GPUS)),,.venv/installed-$(CUDA))
	$(BIN)/mpirun -n $(RANKS) $(BIN)/python -m hpcnas $(ARGS)

test: .venv/installed-dev
	$(BIN)/python -m pytest -q --numprocesses $(CORES) --dist loadfile

test-offline: .venv/installed-dev .venv/installed-offline
	HPCNAS_TEST_OFFLINE=1 $(BIN)/python -m pytest -q tests/training/test_absent_gpu.py tests/training/test_gpu.py

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

gpu-check: $(if $(filter 0,$(GPUS)),,.venv/installed-$(CUDA)) .venv/installed-peers
	$(BIN)/python -m benchmarks.gpu_check $(ARGS)

.venv/installed: setup.cfg
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable '.[mpich,onnx]'
	touch $@

.venv/installed-%: .venv/installed
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	touch $@
