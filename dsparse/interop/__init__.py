"""Conversion to and from SciPy, Arrow, torch, pydata/sparse and Dask."""
