"""Element-wise formulas of several steps, evaluated only where their result can vary."""
