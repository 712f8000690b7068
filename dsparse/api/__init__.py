"""`Tensor` and the public functions. Each checks its arguments and makes a node."""
