"""Products of single blocks. `with_fill.matmul` and `pruned.pruned_matmul` are the entry points."""
