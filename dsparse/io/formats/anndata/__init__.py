"""AnnData's matrices, in an .h5ad file or a Zarr folder."""

from dsparse.io.anndata.labels import read_labels
from dsparse.io.anndata.read import open_tensor
from dsparse.io.anndata.write import write_tensor

__all__ = ["open_tensor", "read_labels", "write_tensor"]
