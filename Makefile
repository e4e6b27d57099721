PYTHON ?= python3
BIN := .venv/bin
# Where torch comes from, if not PyPI. For a small CPU build: https://download.pytorch.org/whl/cpu
TORCH_INDEX ?=

.PHONY: demo test lint

demo: .venv/has-product
	$(BIN)/genrecon demo

test: .venv/has-test
	$(BIN)/python -m pytest $(ARGS)

lint: .venv/has-lint .venv/has-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/has-product: pyproject.toml | $(BIN)/python
	$(if $(TORCH_INDEX),$(BIN)/python -m pip install --quiet --index-url $(TORCH_INDEX) torch)
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

# One target for each extra: test, lint, bench.
.venv/has-%: pyproject.toml | $(BIN)/python
	$(if $(TORCH_INDEX),$(BIN)/python -m pip install --quiet --index-url $(TORCH_INDEX) torch torchvision)
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
