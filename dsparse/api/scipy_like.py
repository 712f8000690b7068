"""The part of `Tensor` that SciPy's users, and its solvers, expect of a sparse array."""

from collections.abc import Callable
from typing import Any

from dsparse_blocks.core.dtypes import Array


class ScipyLike:
    # `linalg` lies above this module, and attaches these.
    matvec: Callable[[Any], Array]
    rmatvec: Callable[[Any], Array]

    def toarray(self: Any) -> Array:
        """Compute now, and return a dense NumPy array, as `to_numpy` does.

        >>> ds.eye(2).toarray()
        array([[1., 0.],
               [0., 1.]])
        """
        return self.to_numpy()  # type: ignore[no-any-return]

    def tocsr(self: Any, copy: bool = False) -> Any:
        """Compute now, and return a SciPy `csr_array`. It is a copy, whatever `copy` is.

        >>> ds.eye(2, 3).tocsr().indptr.tolist()
        [0, 1, 2]
        """
        return self.to_scipy()

    def tocsc(self: Any, copy: bool = False) -> Any:
        """Compute now, and return a SciPy `csc_array`. It is a copy, whatever `copy` is.

        >>> ds.eye(2, 3).tocsc().indptr.tolist()
        [0, 1, 2, 2]
        """
        if self.ndim != 2:
            raise ValueError(f"tocsc() needs a matrix, but the tensor has shape {self.shape}")
        return self.T.to_scipy().T

    def tocoo(self: Any, copy: bool = False) -> Any:
        """Compute now, and return a SciPy `coo_array`. It is a copy, whatever `copy` is.

        >>> ds.eye(10**12, 2, k=-5).tocoo().row.tolist()
        [5, 6]
        """
        import scipy.sparse

        if not self.ndim:
            raise ValueError("tocoo() needs an axis, but the tensor has shape (); use item()")
        coords, values = self.to_coo()
        matrix = scipy.sparse.coo_array((values, tuple(coords)), shape=self.shape)
        matrix.has_canonical_format = True
        return matrix
