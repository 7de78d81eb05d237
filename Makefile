# Each target sets up what it needs in .venv. Only `lint` needs more than Python: npm.

PYTHON ?= python3
BIN := .venv/bin
PIP ?= $(BIN)/pip

.PHONY: demo test lint format

demo: .venv/with-lab
	$(BIN)/onnxscope demo $(ARGS)

# Files keep their order, so that those which share a browser follow each other.
# Three processes fill two cores, since browser tests wait much. Each computes in one thread.
test: ARGS ?= -m 'not pytorch'
test: .venv/with-dev
	OPENBLAS_NUM_THREADS=1 ORT_INTRA_OP_NUM_THREADS=1 $(BIN)/pytest --nbval --nbval-current-env \
		--numprocesses 3 --dist loadfile --no-loadscope-reorder $(ARGS)

lint: .venv/with-dev extension/node_modules
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	npm --prefix extension run check

format: .venv/with-dev extension/node_modules
	$(BIN)/ruff check --fix
	$(BIN)/ruff format
	npm --prefix extension run format

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/with-%: pyproject.toml | $(BIN)/pip
	$(PIP) install --editable ".[$*]"
	touch $@

extension/node_modules: extension/package.json
	cd extension && npm install
	touch $@
