"""How the layer above hears that a kernel is about to be compiled."""

from dsparse_blocks.kernels.base.cache import compile_listeners

__all__ = ["compile_listeners"]
