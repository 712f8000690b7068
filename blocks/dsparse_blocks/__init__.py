"""One block at a time, with no knowledge of Dask. Internal: any release may change it."""
