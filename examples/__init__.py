"""Whole jobs, each a script."""
