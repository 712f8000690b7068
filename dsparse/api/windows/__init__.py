"""Public convolution, pooling and network layers, with PyTorch's arguments."""
