"""Edge lists and tables: on each row, the coordinates of an entry and perhaps its value."""

from dsparse.io.formats.tables.read import open_tensor, read_labels
from dsparse.io.formats.tables.write import write_tensor

__all__ = ["open_tensor", "read_labels", "write_tensor"]
