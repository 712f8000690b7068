"""Parquet files and folders with a column for each axis and one of values."""

from dsparse.io.formats.parquet.read import open_tensor, read_labels
from dsparse.io.formats.parquet.write import write_tensor

__all__ = ["open_tensor", "read_labels", "write_tensor"]
