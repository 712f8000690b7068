"""NumPy's array operations on single blocks."""
