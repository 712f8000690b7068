"""Convolution, pooling and im2col of single blocks."""
