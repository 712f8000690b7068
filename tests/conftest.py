import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def data():
    """The folder of public files."""
    folder = os.environ.get("DSPARSE_DATA")
    if not folder:
        pytest.skip("DSPARSE_DATA is not set, so tests on real files do not run")
    assert Path(folder).is_dir(), f"DSPARSE_DATA={folder} is not a folder"
    return Path(folder).resolve()
