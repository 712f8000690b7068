"""Every format's file or folder, for the tests of URLs."""

import traceback

import h5py
import numpy as np
import scipy.sparse as sp

import dsparse as ds

_upper = np.triu(np.arange(1.0, 37).reshape(6, 6) * (np.arange(36).reshape(6, 6) % 5 == 0))
DENSE = _upper + np.triu(_upper, 1).T  # symmetric, as a contact map is

FILES = ["x.mtx.gz", "x.csv", "x.tns", "x.npy", "x.npz", "x.parquet", "x.h5ad"]
FOLDERS = ["x.dsparse", "x.zarr", "parts.parquet/"]
WRITTEN = FILES + FOLDERS
ON_THE_WEB = [*FILES, "x.svm", "x.cool", "x.dsparse", "x.zarr"]  # none of which needs a listing


def save_cool(path, upper):
    upper = sp.coo_array(upper)
    with h5py.File(path, "w") as file:
        file.attrs.update({"nbins": upper.shape[0], "nnz": upper.nnz})
        columns = {"bin1_id": upper.row.astype("i8"), "bin2_id": upper.col.astype("i8")}
        for name, column in (columns | {"count": upper.data}).items():
            file.create_dataset(f"pixels/{name}", data=column, compression="gzip", shuffle=True)


def save(folder, name, dense=DENSE):
    if name.endswith(".cool"):
        save_cool(folder / name, np.triu(dense))
    elif name.endswith(".svm"):
        rows = (" ".join(f"{j + 1}:{value}" for j, value in enumerate(row)) for row in dense)
        (folder / name).write_text("".join(f"0 {row}\n" for row in rows))
    else:
        ds.asarray(dense, chunks=(3, -1)).write(f"{folder}/{name}")
    return folder / name


def read(server, name, **options):
    return ds.read(server.url(name), storage_options=server.options, **options)


def write(tensor, server, name, **options):
    tensor.write(server.url(name), storage_options=server.options, **options)


def printed(error):
    """All that Python shows of an uncaught error."""
    return "".join(traceback.format_exception(error)) + repr(error)
