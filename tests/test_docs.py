"""The code in the manual and in docstrings runs."""

import doctest
import re
from pathlib import Path

import pytest

import dsparse as ds

ROOT = Path(__file__).parent.parent


@pytest.mark.parametrize("page", ["README.md", "docs/api.md", "docs/files.md"])
def test_pages(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    examples = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    assert examples
    exec("\n".join(examples), {})


def test_docstrings():
    runner = doctest.DocTestRunner()
    for name in ds.__all__:
        for examples in doctest.DocTestFinder().find(getattr(ds, name), name):
            runner.run(examples)
    assert runner.tries > 20 and not runner.failures
