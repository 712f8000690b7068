"""Matrix Market files."""

from dsparse.io.formats.matrix_market.read import open_tensor
from dsparse.io.formats.matrix_market.write import write_tensor

__all__ = ["open_tensor", "write_tensor"]
