"""A node for each operation, which lowers its inputs' grids to the result's grid."""
