"""The callbacks that run before a kernel compiles, for layers that may not import kernels."""

from dsparse_blocks.kernels.base.cache import compile_listeners

__all__ = ["compile_listeners"]
