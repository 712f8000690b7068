"""Linear algebra on tensors."""

from dsparse.ops.norms import norm
from dsparse.ops.solvers import aslinearoperator, svds

__all__ = ["aslinearoperator", "norm", "svds"]
