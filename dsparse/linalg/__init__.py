"""Linear algebra on tensors: norms, truncated SVD, and an adapter for SciPy's solvers.

>>> ds.linalg.norm(ds.eye(4)).compute()
np.float64(2.0)
"""

from dsparse.api.arrays.norms import norm
from dsparse.linalg import operator_methods as _operator_methods
from dsparse.linalg.solvers import aslinearoperator, svds

__all__ = ["aslinearoperator", "norm", "svds"]

_operator_methods.attach()


def __dir__() -> list[str]:
    return [*__all__, *(name for name in globals() if name.startswith("__"))]
