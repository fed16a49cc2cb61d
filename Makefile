PYTHON ?= python3
BIN := .venv/bin
SERVERS := .tools/servers
STUDIO := .tools/label-studio
INTEROP := .tools/interop
CONDA := $(firstword $(foreach tool,micromamba mamba conda,$(shell command -v $(tool))))
export PATH := $(CURDIR)/$(BIN):$(CURDIR)/$(SERVERS)/bin:$(PATH)
# The tests start hundreds of processes, and each would compile the source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: test test-all test-browser test-interop lint demo bench bench-gpu bench-operator generate servers constraints

test: ONLY := -m "not slow"
test test-all: .venv/installed .venv/sam2 demo/imagery servers
	$(BIN)/python scripts/fetch_models.py facebook/detr-resnet-50 microsoft/resnet-50
	OPENBLAS_NUM_THREADS=1 scripts/loopback_only.sh $(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder $(ONLY) $(ARGS)

test-browser: .venv/installed demo/imagery $(STUDIO)/installed
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[browser]'
	$(BIN)/python scripts/fetch_models.py
	CI=true PATH="$$PATH:$(CURDIR)/$(STUDIO)/bin" scripts/loopback_only.sh $(BIN)/pytest tests/browser/test_*.py $(ARGS)

test-interop: .venv/installed $(INTEROP)/installed
	ALROUND_INTEROP_PYTHON=$(abspath $(INTEROP))/bin/python scripts/loopback_only.sh $(BIN)/pytest tests/interop/test_*.py $(ARGS)

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

demo: .venv/installed demo/imagery
	$(BIN)/alround run specs/examples/demo-1.yaml
	$(BIN)/python scripts/demo.py label demo-1
	$(BIN)/alround run specs/examples/demo-2.yaml
	@echo "Open demo/project/rounds/demo-2/report.html"

bench: .venv/installed .venv/sam2 servers
	for each in $(foreach name,speed baseline feeding throughput recall scale ocds nodes commands detectors,"$(name) $(DATA)/nwpu-vhr10") \
		"strategies $(DATA)" "search $(DATA)" "rotated $(DATA)/dota-sample" planning labels shapes; \
		do $(BIN)/python -m benchmarks.$$each || missed=1; done; exit $$missed

# `make bench-gpu GPU_PYTHON=python3` installs nothing, for a machine that has PyTorch already.
GPU_PYTHON ?= $(BIN)/python
bench-gpu: export PYTHONPATH := $(CURDIR)/jobs:$(CURDIR)/specs$(PYTHONPATH:%=:%)
bench-gpu: $(if $(filter $(BIN)/python,$(GPU_PYTHON)),.venv/installed)
	$(GPU_PYTHON) -m pytest --noconftest -m gpu tests/gpu
	$(GPU_PYTHON) -m benchmarks.gpu $(DATA:%=%/nwpu-vhr10)

bench-operator: .venv/installed servers
	scripts/loopback_only.sh $(BIN)/python -m benchmarks.operator_load $(DATA)/kuberay

generate: .venv/installed
	$(BIN)/python scripts/generate.py

constraints:
	$(BIN)/pip freeze --exclude-editable > constraints.txt

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

# An independent check of our masks. Built in isolation, it would download PyTorch again.
.venv/sam2: .venv/installed
	SAM2_BUILD_CUDA=0 $(BIN)/pip install --quiet --no-deps --no-build-isolation sam2==1.1.0
	touch $@

$(STUDIO)/installed:
	$(PYTHON) -m venv $(STUDIO)
	$(STUDIO)/bin/pip install --quiet label-studio==1.23.2
	touch $@

$(INTEROP)/installed: tests/interop/requirements.txt
	$(PYTHON) -m venv $(INTEROP)
	$(INTEROP)/bin/pip install --quiet --requirement $<
	touch $@

demo/imagery: | .venv/installed
	$(BIN)/python scripts/demo.py fetch

ifeq ($(CONDA),)
servers:
	@echo "No micromamba, mamba or conda: tests whose server is not on PATH will be skipped."
else
servers: $(SERVERS)/azurite
endif

$(SERVERS)/installed: tests/servers.txt
	$(CONDA) create --yes --quiet --prefix $(CURDIR)/$(SERVERS) --override-channels \
		--channel conda-forge --file $<
	touch $@

# Azure's storage emulator, on the Node.js that the rule above installs.
$(SERVERS)/azurite: $(SERVERS)/installed
	$(SERVERS)/bin/npm install --global --prefix $(CURDIR)/$(SERVERS) --ignore-scripts --no-audit \
		--no-fund --loglevel error azurite@3.37.0
	touch $@
