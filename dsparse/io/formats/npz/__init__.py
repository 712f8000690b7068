"""SciPy's and NumPy's .npz files."""

from dsparse.io.formats.npz.read import open_tensor
from dsparse.io.formats.npz.write import write_tensor

__all__ = ["open_tensor", "write_tensor"]
