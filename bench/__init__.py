"""Benchmarks against other libraries and of the planner. Run `python -m bench --help`."""

import sys
from pathlib import Path

# examples/ is not a package, so it goes on the path: its generators make some of the inputs here.
EXAMPLES = Path(__file__).parents[1] / "examples"
sys.path.append(str(EXAMPLES))
