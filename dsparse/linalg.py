"""Linear algebra on tensors."""

from dsparse.ops.norms import norm

__all__ = ["norm"]
