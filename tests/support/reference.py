"""Dense NumPy references, random inputs, and the one comparison that tests use."""

import itertools
import tracemalloc

import dask.array as da
import numpy as np

import dsparse as ds
from dsparse.engine.planning import plan_node
from dsparse.model.grid import cell_box
from dsparse.run.execute import evaluate
from dsparse_blocks.core.block import Block, box_slices

FORMATS = ("dense", "csr", "hypersparse", "rowsparse")
DTYPES = [np.dtype(code) for code in "? i1 i2 i4 i8 u1 u2 u4 u8 f4 f8 c8 c16".split()]


def random_dense(rng, shape, dtype=np.float64, density=None, non_finite=False):
    """Small whole numbers, so that every order of summing is exact and sums often cancel.

    Narrow integers span their whole range, so that products wrap.
    `non_finite` adds NaN and infinities.
    """
    dtype = np.dtype(dtype)
    density = rng.choice([0.03, 0.2, 0.6, 1.0]) if density is None else density
    values = np.asarray(rng.integers(-3, 4, shape))
    if dtype.kind in "iu":
        values = values * int(rng.choice([1, 64, 2**31 + 1]))
    if dtype.kind == "c":
        values = values + 1j * rng.integers(-3, 4, shape)
    values = np.array(values).astype(dtype)
    if non_finite and dtype.kind in "fc":
        odd = rng.random(shape) < 0.08
        values[odd] = rng.choice([np.nan, np.inf, -np.inf], np.count_nonzero(odd))
    values[rng.random(shape) >= density] = 0
    for axis, size in enumerate(shape):
        if rng.random() < 0.3:  # slabs of zeros lead to the hypersparse and rowsparse formats
            np.moveaxis(values, axis, 0)[rng.random(size) < 0.6] = 0
    return values


def block_of(dense, form, order=None):
    """A block in a given format and order, made without the code under test."""
    order = tuple(range(dense.ndim)) if order is None else tuple(map(int, order))
    if not dense.size:
        return Block.empty(dense.shape, dense.dtype)
    stored = dense.transpose(order)
    matrix = stored.reshape(-1, stored.shape[-1] if order else 1)
    row_ids = None
    if form in ("hypersparse", "rowsparse"):
        row_ids = np.flatnonzero((matrix != 0).any(axis=1))
        matrix = matrix[row_ids]
    if form in ("dense", "rowsparse"):
        return Block(dense.shape, order, matrix, row_ids=row_ids)
    rows, columns = np.nonzero(matrix)
    indptr = np.searchsorted(rows, np.arange(len(matrix) + 1))
    return Block(dense.shape, order, matrix[rows, columns], indptr, columns, row_ids)


def any_block(rng, dense, form=None):
    return block_of(dense, form or rng.choice(FORMATS), rng.permutation(dense.ndim))


def dense_of(block):
    """A block's values, read without the code under test, after checking its canonical form."""
    stored_shape = [block.shape[axis] for axis in block.order]
    fill = 0 if block.fill is None else block.fill
    matrix = np.full(block.shape, fill, block.dtype).transpose(block.order)
    matrix = matrix.reshape(block.rows, block.columns).copy()
    fill_matrix = matrix.copy()
    row_ids = np.arange(block.rows) if block.row_ids is None else block.row_ids
    assert (np.diff(row_ids) > 0).all() and (row_ids >= 0).all()
    assert not block.values.flags.writeable
    if block.indptr is None:
        assert block.values.shape == (len(row_ids), block.columns)
        matrix[row_ids] = block.values
    else:
        assert block.indptr[0] == 0 and block.indptr[-1] == len(block.indices) == len(block.values)
        assert block.indptr.dtype == block.indices.dtype == np.int32
        for row, (start, stop) in zip(row_ids, itertools.pairwise(block.indptr), strict=True):
            columns = block.indices[start:stop]
            assert (np.diff(columns) > 0).all() and (columns >= 0).all()
            matrix[row, columns] = block.values[start:stop]
    pairs = ((part(matrix), part(fill_matrix)) for part in (np.real, np.imag))
    same = np.all([(x == y) | ((x != x) & (y != y)) for x, y in pairs], axis=0)
    assert block.entries == np.count_nonzero(~same)
    return matrix.reshape(stored_shape).transpose(np.argsort(block.order))


def assert_same(actual, expected):
    """Equal in shape, dtype and every value. `actual` is a block, a tensor or an array."""
    if isinstance(actual, Block):
        actual = dense_of(actual)
    elif hasattr(actual, "to_numpy"):
        assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
        actual = actual.to_numpy()
    if expected.dtype.kind == "c":  # a NaN in one part must not hide the other
        np.testing.assert_array_equal(actual.imag, expected.imag)
        np.testing.assert_array_equal(actual.real, expected.real)
    np.testing.assert_array_equal(actual, expected, strict=True)


def _sum_of_products(left, right, axis):
    with np.errstate(all="ignore"):
        products = np.where((left != 0) & (right != 0), left * right, left.dtype.type(0))
        return np.asarray(products.sum(axis=axis, dtype=products.dtype))


def matmul(a, b):
    """np.matmul, except that a zero factor contributes nothing."""
    left, right = (a[None] if a.ndim == 1 else a), (b[:, None] if b.ndim == 1 else b)
    product = _sum_of_products(left[..., None], right[..., None, :, :], -2)
    return product.reshape(np.matmul(np.zeros(a.shape), np.zeros(b.shape)).shape)


def windows(x, kernel, stride, dilation, padding):
    """(N, C, H, W) to (N, C, P, Q, R, S)."""
    padded = np.pad(x, [(0, 0), (0, 0), *padding])
    extents = [(r - 1) * d + 1 for r, d in zip(kernel, dilation, strict=True)]
    view = np.lib.stride_tricks.sliding_window_view(padded, extents, axis=(2, 3))
    return view[:, :, :: stride[0], :: stride[1], :: dilation[0], :: dilation[1]]


def conv2d(x, w, bias=None, stride=(1, 1), padding=((0, 0), (0, 0)), dilation=(1, 1), groups=1):
    """NCHW cross-correlation, in which a zero factor contributes nothing."""
    patches = windows(x, w.shape[2:], stride, dilation, padding)
    y = np.zeros((len(x), len(w), *patches.shape[2:4]), np.result_type(x, w))
    for k, weights in enumerate(w):
        first = k // (len(w) // groups) * w.shape[1]
        group_patches = patches[:, first : first + w.shape[1]]
        y[:, k] = _sum_of_products(group_patches, weights[:, None, None], (1, 4, 5))
    with np.errstate(all="ignore"):
        return y if bias is None else y + bias[:, None, None]


def im2col(x, kernel, stride, dilation, padding, layout):
    """From NCHW `x`, the patches that either layout should give."""
    patches = windows(x, kernel, stride, dilation, padding)
    n, c, p, q, r, s = patches.shape
    if layout == "NCHW":
        return patches.transpose(0, 1, 4, 5, 2, 3).reshape(n, c * r * s, p * q)
    return patches.transpose(0, 2, 3, 4, 5, 1).reshape(n, p * q, r * s * c)


def random_window(rng, sizes):
    """Keyword arguments for a window that fits an image of these sizes."""
    while True:
        kernel, stride, dilation = (tuple(map(int, rng.integers(1, top, 2))) for top in (5, 4, 4))
        if rng.random() < 0.4:
            stride = dilation = (1, 1)
        padding = tuple(tuple(map(int, rng.choice([0, 0, 1, 2, 7], 2))) for _ in sizes)
        axes = zip(sizes, kernel, dilation, padding, strict=True)
        if all(size + sum(pads) > (r - 1) * d for size, r, d, pads in axes):
            return kernel, {"stride": stride, "dilation": dilation, "padding": padding}


def random_matmul_shapes(rng, sizes=(1, 2, 5, 9, 20)):
    m, k, n = (int(size) for size in rng.choice(sizes, 3))
    batch = [int(size) for size in rng.integers(1, 4, rng.choice([0, 0, 1, 2]))]

    def side(matrix):
        if rng.random() < 0.15:
            return (k,)
        batch_sizes = [size if rng.random() < 0.7 else 1 for size in batch]
        return (
            *batch_sizes[rng.integers(0, len(batch_sizes) + 1) * (rng.random() < 0.3) :],
            *matrix,
        )

    return side((m, k)), side((k, n))


def random_chunks(rng, shape):
    if rng.random() < 0.3:
        return "auto"
    cuts = [sorted({0, n, *rng.integers(0, n + 1, rng.integers(0, 4)).tolist()}) for n in shape]
    return tuple(tuple(np.diff(axis_cuts).tolist()) or (0,) for axis_cuts in cuts)


def any_tensor(rng, dense):
    """A tensor of `dense` in any order and chunks, from any kind of source, lazy or not."""
    order = rng.permutation(dense.ndim)
    stored = np.array(dense.transpose(order), order="C")
    stored.setflags(write=False)
    chunks = random_chunks(rng, stored.shape)
    source = rng.choice(["array", "coordinates", "dask", "rechunked", "persisted"])
    if source == "coordinates" and dense.ndim:
        coords = rng.permutation(np.argwhere(stored)).T
        tensor = ds.from_coo(coords, stored[tuple(coords)], stored.shape, chunks=chunks)
    elif source == "array":
        tensor = ds.asarray(stored, chunks=chunks)
    else:
        tensor = ds.asarray(da.from_array(stored, chunks=chunks if stored.size else -1))
        if source == "rechunked":
            tensor = tensor.rechunk(random_chunks(rng, stored.shape))
        elif source == "persisted":
            tensor = tensor.persist()
    return tensor.transpose(np.argsort(order))


def assert_tensor(tensor, expected):
    """As `assert_same`, and every computed block is canonical and within its promised bounds."""
    grid = plan_node(tensor._node)
    assert tuple(map(sum, tensor.chunks)) == expected.shape
    actual = np.zeros(tensor.shape, tensor.dtype)
    parts = list(grid.parts.values())
    for index, part, block in zip(grid.parts, parts, evaluate(parts, {}), strict=True):
        assert (block.shape, block.dtype) == (part.shape, tensor.dtype)
        dense = dense_of(block)
        assert np.count_nonzero(dense[box_slices(part.occupied())]) == np.count_nonzero(dense)
        actual[box_slices(cell_box(grid.cuts, index))] = dense
    assert_same(actual, expected)


def peak_of(job):
    """A job's result, and the most bytes that it held."""
    job()  # compiles
    tracemalloc.start()
    try:
        return job(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
