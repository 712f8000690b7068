"""Benchmarks against other libraries and of the planner. Run `python -m bench --help`."""
