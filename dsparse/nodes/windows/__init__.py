"""Nodes of convolution, pooling and im2col. All work channels-last: (N, *sizes, C)."""
