# `make demo` and `make test` build the environment first. To use one that you have: make test VENV=/path/to/venv
VENV ?= .venv
PYTHON ?= python3
BIN := $(VENV)/bin
SOURCE := cli hub_configs processing scoring train
SAMPLES = $(shell $(BIN)/python -c "import skimage; print(skimage.__path__[0])")/data

# Only the project's own environment is built and kept up to date: another is used as it is.
READY := $(if $(filter .venv,$(VENV)),.venv/.installed)

.PHONY: demo test lint bench

demo: $(READY)
ifdef IMAGE
	$(BIN)/dhpv describe "$(IMAGE)"
else
	$(BIN)/dhpv describe $(foreach name,astronaut.png coffee.png rocket.jpg chelsea.png motorcycle_left.png camera.png,"$(SAMPLES)/$(name)")
endif

test: $(READY)
	$(BIN)/python -m pytest

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	@# mypy finds a package by its folders, so it gets links laid out as the package is when installed.
	@rm -rf build/mypy && mkdir -p build/mypy/dhpv
	@ln -s "$(CURDIR)"/modeling_dhpv/*.py $(foreach folder,$(SOURCE),"$(CURDIR)/$(folder)") build/mypy/dhpv
	MYPYPATH=build/mypy $(BIN)/mypy -p dhpv --exclude 'hub_configs/(small|starter)'

bench: $(READY)
	$(if $(DATA),,$(error Name the data folder: make bench DATA=folder [PEER=checkout] [GGUF=folder] [TOPICS=...]))
	$(BIN)/python benchmarks/run.py --data "$(DATA)" $(if $(PEER),--peer "$(PEER)") $(if $(GGUF),--gguf "$(GGUF)") $(TOPICS)

.venv/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	.venv/bin/python -m pip install --constraint constraints.txt --editable ".[dev]"
	touch $@
