# Each target installs what it needs into .venv. To change Python, remove that folder and run,
# for example, `make test PYTHON=python3.13`.
PYTHON ?= python3

VENV := .venv
BIN := $(VENV)/bin
OLDEST := .venv-oldest

.PHONY: demo test test-oldest quick lint bench
# Two pips in one environment would undo each other's work.
.NOTPARALLEL:

demo: $(VENV)/installed
	$(BIN)/dsparse demo

# DSPARSE_DATA names the folder of real files, from here or absolutely. Tests that need it
# are skipped without it.
test: $(VENV)/installed-test
	$(BIN)/python -m pytest -n 2 --dist loadfile

# The suite on the lower bounds of pyproject.toml, in an environment of its own. Those releases
# have wheels for Python 3.11 to 3.13.
test-oldest: $(OLDEST)/installed
	$(OLDEST)/bin/python -m pytest -n 2 --dist loadfile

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
$(VENV)/created $(OLDEST)/created:
	@"$(PYTHON)" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null || { \
	    echo "dsparse needs Python 3.11 or newer, but $(PYTHON) is" \
	        "$$("$(PYTHON)" --version 2>&1 | grep '^Python' || echo 'not found')." \
	        "Name another, as in: make $(MAKECMDGOALS) PYTHON=python3.12" >&2; \
	    exit 1; }
	"$(PYTHON)" -m venv $(@D)
	@touch $@

$(VENV)/installed: pyproject.toml $(VENV)/created
	@rm -f $@
	$(BIN)/python -m pip install --quiet --editable .
	@touch $@

$(VENV)/installed-%: pyproject.toml $(VENV)/created
	@rm -f $@
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	@touch $@

# aiobotocore's extra names the boto3 that suits an old s3fs, or pip would try hundreds of them.
$(OLDEST)/installed: pyproject.toml .ci/oldest.py $(OLDEST)/created
	@rm -f $@
	$(@D)/bin/python .ci/oldest.py > $(@D)/oldest.txt
	$(@D)/bin/python -m pip install --quiet --requirement $(@D)/oldest.txt \
	    'aiobotocore[boto3]' --editable '.[test]'
	@touch $@
