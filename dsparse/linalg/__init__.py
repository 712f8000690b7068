"""Linear algebra on tensors: norms, truncated SVD, and a way into SciPy's solvers.

>>> import dsparse as ds
>>> ds.linalg.norm(ds.eye(4)).compute()
np.float64(2.0)
"""

from dsparse.ops.norms import norm
from dsparse.ops.solvers import aslinearoperator, svds

__all__ = ["aslinearoperator", "norm", "svds"]
