"""AnnData's matrices, in an .h5ad file or a Zarr folder."""

from dsparse.io.formats.anndata.labels import read_labels
from dsparse.io.formats.anndata.read import open_tensor
from dsparse.io.formats.anndata.write import write_tensor

__all__ = ["open_tensor", "read_labels", "write_tensor"]
