PYTHON ?= python3
BIN := .venv/bin
# A sample language: amh, cym, haw, kal, ukr or yor. (LANGUAGE itself is taken: it is the locale's.)
SAMPLE ?= yor

.PHONY: demo test lint

demo: .venv/.installed
	@$(BIN)/python examples/demo.py $(SAMPLE)

test: .venv/.installed-dev
	$(BIN)/python -m pytest -q --numprocesses 2 --dist loadfile

lint: .venv/.installed-dev node_modules
	npx biome ci --colors=off
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy

.venv/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	@touch $@

.venv/.installed-dev: .venv/.installed
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev,plot,web]"
	@touch $@

node_modules: package-lock.json
	npm ci --silent
	@touch $@

# The real KenLM, for the ARPA tests. Most of it compiles as one translation unit, which saves a minute.
.kenlm/query:
	$(PYTHON) -m pip download --quiet --no-deps --no-binary kenlm --dest .kenlm kenlm
	tar xzf .kenlm/kenlm-*.tar.gz --strip-components 1 --directory .kenlm
	cd .kenlm && ls util/*.cc lm/*.cc | grep -Ev '(test|main|float_to_string).cc' | sed 's/.*/#include "&"/' > all.cc && \
		$(CXX) -w -I. -DKENLM_MAX_ORDER=6 all.cc util/float_to_string.cc lm/query_main.cc util/double-conversion/*.cc -o query
