"""Running parts: the Dask graph, schedulers and progress."""
