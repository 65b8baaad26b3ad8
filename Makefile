PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: demo test test-all check docs bench studio notebooks

demo: .venv/.base
	$(BIN)/som-agents demo

PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest -n auto --maxprocesses 4 --dist loadfile

test: .venv/.dev browser
	$(PYTEST) -m "not slow"

test-all: .venv/.dev browser firefox latex postgres
	$(PYTEST)

check: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/.dev
	$(BIN)/python docs/write_api.py

# Run it on a quiet machine. docs/results.md says what it measures.
bench: .venv/.bench
	$(BIN)/python -m benchmarks.api_calls $(if $(INSPECT),--inspect $(INSPECT))
	$(BIN)/python -m benchmarks.scaling $(if $(BASELINE),--baseline $(BASELINE))
	$(BIN)/python -m benchmarks.negotiation 100 4
	$(BIN)/python -m benchmarks.int8
	$(BIN)/python -m benchmarks.next_token

studio: .venv/.studio
	LANGSMITH_TRACING=false LANGGRAPH_CLI_NO_ANALYTICS=1 LANGGRAPH_NO_VERSION_CHECK=true $(BIN)/langgraph dev $(ARGS)

notebooks: .venv/.notebooks
	$(BIN)/jupyter notebook notebooks

# The report's tests drive the system's Chromium or Chrome, or else one that Playwright downloads.
.PHONY: browser
browser: .venv/.dev
	@command -v chromium || command -v chromium-browser || command -v google-chrome \
		|| { [ "$$(id -u)" = 0 ] && apt-get update -qq && apt-get install -y -qq chromium; } \
		|| $(BIN)/playwright install chromium

# The report is tested in Firefox too, and its tables are compiled. Without these that is skipped.
.PHONY: firefox latex
firefox:
	@command -v firefox-esr || command -v firefox \
		|| { [ "$$(id -u)" = 0 ] && apt-get update -qq && apt-get install -y -qq --no-install-recommends firefox-esr; } \
		|| echo "Install Firefox to test the report in it."

latex:
	@command -v pdflatex \
		|| { [ "$$(id -u)" = 0 ] && apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends texlive-latex-base; } \
		|| echo "Install LaTeX to compile the report's tables."

# The memory tests start a PostgreSQL server of their own. Without one they are skipped.
.PHONY: postgres
postgres:
	@command -v initdb || ls /usr/lib/postgresql/*/bin/initdb 2>/dev/null \
		|| { [ "$$(id -u)" = 0 ] && apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -y -qq postgresql; } \
		|| echo "Install PostgreSQL to test the memory store on it."

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv

EXTRAS_dev := [dev,studio,ray,openspiel,textarena,axelrod]
EXTRAS_bench := [bench,openspiel]
EXTRAS_studio := [studio]
EXTRAS_notebooks := [notebooks]

.venv/.base .venv/.dev .venv/.bench .venv/.studio .venv/.notebooks: .venv/.%: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing into .venv. The first time, this takes a few minutes."
	$(INSTALL) --editable ".$(EXTRAS_$*)"
	@touch $@
