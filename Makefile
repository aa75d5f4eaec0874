PYTHON ?= python3
BACKEND ?= embedded
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: run test lint engines families bench

run: .venv/for-run ## Serve the built-in model, or BACKEND=http://localhost:8000
	$(BIN)/gateway serve --backend $(BACKEND) $(ARGS)

test: .venv/for-development ## Tests that need a real engine or a model's files are skipped until `make engines families`
	$(BIN)/pytest --numprocesses 2 --dist loadscope $(ARGS)

lint: .venv/for-development
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy --strict gateway
	$(BIN)/lint-imports

engines: .venv/for-development ## llama.cpp and Ollama; needs micromamba
	.ci/install-engines

families: .venv/for-development ## Stand-ins for the folders of real model families; needs npm
	HF_HUB_DISABLE_TELEMETRY=1 $(BIN)/python -m tests.families.build

bench: .venv/for-development
	$(BIN)/python -m tests.bench $(ARGS)

.venv/created:
	$(PYTHON) -m venv .venv
	touch $@

.venv/for-run: .venv/created pyproject.toml constraints.txt
	@echo "Installing Token Gateway into .venv ..."
	$(PIP) --editable '.[embedded,harmony,mistral]'
	touch $@

.venv/for-development: .venv/created pyproject.toml constraints.txt Makefile
	$(PIP) --editable '.[dev]'
	@# Only for its chat templates, which the tests render.
	$(PIP) --no-deps trl==1.20.0
	@# Cohere's client pins an older tokenizers, which its rerank call does not use.
	$(PIP) --no-deps cohere==7.4.0
	@# Only for its example files, which the tests import.
	$(PIP) --no-deps litellm==1.108.22
	touch $@
