"""Public functions that make a tensor."""
