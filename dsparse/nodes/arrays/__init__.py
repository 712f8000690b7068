"""Nodes of NumPy's array operations."""
