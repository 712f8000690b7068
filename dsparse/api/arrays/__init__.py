"""NumPy's array operations, as public functions."""
