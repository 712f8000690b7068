# Each target installs what it needs into .venv. To change Python, remove that folder and run,
# for example, `make test PYTHON=python3.13`.
PYTHON ?= python3

VENV := .venv
BIN := $(VENV)/bin

.PHONY: demo test quick lint bench
# Two pips in one environment would undo each other's work.
.NOTPARALLEL:

demo: $(VENV)/installed
	$(BIN)/dsparse demo

# DSPARSE_DATA names the folder of real files, from here or absolutely. Tests that need it
# are skipped without it.
test: $(VENV)/installed-test
	$(BIN)/python -m pytest -n 2 --dist loadfile

# For use between commits: no cluster, subprocess, example, real file or long random test.
quick: $(VENV)/installed-test
	$(BIN)/python -m pytest -n 2 -q -m "not slow"

lint: $(VENV)/installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/installed-bench
	$(BIN)/python -m bench

# Each stamp is written last, so a step that was interrupted runs again.
$(VENV)/created:
	@"$(PYTHON)" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null || { \
	    echo "dsparse needs Python 3.11 or newer, but $(PYTHON) is" \
	        "$$("$(PYTHON)" --version 2>&1 | grep '^Python' || echo 'not found')." \
	        "Name another, as in: make $(MAKECMDGOALS) PYTHON=python3.12" >&2; \
	    exit 1; }
	"$(PYTHON)" -m venv $(VENV)
	@touch $@

$(VENV)/installed: pyproject.toml $(VENV)/created
	@rm -f $@
	$(BIN)/python -m pip install --quiet --editable .
	@touch $@

$(VENV)/installed-%: pyproject.toml $(VENV)/created
	@rm -f $@
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	@touch $@
