"""The values that all layers exchange: `Node`, `Grid`, `Part` and `Machine`."""
