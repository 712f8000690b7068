"""Kernels that walk a graph. Row u of `indptr` and `indices` lists the ends of its edges."""
