"""The `dsparse` command."""

from dsparse.cli.command import main

__all__ = ["main"]
