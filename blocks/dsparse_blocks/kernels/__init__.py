"""Numba kernels: flat arrays in, flat arrays out; serial, without the GIL, and cached on disk.

Python allocates and kernels write. A kernel trusts its indices, so callers check them first.
Compressed rows are always `indptr`, `indices` and `values`, with `indptr[0] == 0`.
Indexing with `at(i)` spares the check for a negative index, and `+ 0` widens a 32-bit one to 64.
"""
