"""Kernels that sort, search, merge and reduce entries."""
