"""The count matrices of 10x Genomics' Cell Ranger, as cells by genes."""

from dsparse.io.formats.tenx.read import open_tensor, read_labels

__all__ = ["open_tensor", "read_labels"]
