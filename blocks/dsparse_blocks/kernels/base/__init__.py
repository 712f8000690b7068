"""What kernels are built from: the decorators, their disk cache, and vector primitives."""
