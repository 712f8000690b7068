"""Products, patches and convolutions of single blocks, in every format, order and dtype."""

import itertools

import numpy as np
import pytest
import reference
import scipy.sparse as sp
from reference import DTYPES, FORMATS, any_block, assert_same, block_of, random_dense

import dsparse_blocks.products.sparse
import dsparse_blocks.windows.im2col
from dsparse_blocks.core.block import Block
from dsparse_blocks.core.formats import reformat
from dsparse_blocks.core.reorder import columns_as_rows
from dsparse_blocks.core.sorting import sort_entries
from dsparse_blocks.core.threads import IdleThreads
from dsparse_blocks.products.matmul import cast_sides, matmul
from dsparse_blocks.products.sparse import sparse_times_sparse
from dsparse_blocks.windows.conv import convolve
from dsparse_blocks.windows.im2col import im2col
from dsparse_blocks.windows.window import Window

TO_LAST, TO_FIRST = (0, 2, 3, 1), (0, 3, 1, 2)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_matmul_of_every_pair_of_formats(dtype):
    rng = np.random.default_rng(dtype.num)
    widest = 20 if dtype.kind == "f" else 64 // dtype.itemsize  # more SIMD lanes compile slower
    for left, right, _ in itertools.product(FORMATS, FORMATS, range(25)):
        shapes = reference.random_matmul_shapes(rng, (1, 2, 3, min(widest, 9), min(widest, 20)))
        non_finite = rng.random() < 0.3
        a, b = (random_dense(rng, shape, dtype, non_finite=non_finite) for shape in shapes)
        product = matmul(any_block(rng, a, left), any_block(rng, b, right))
        assert_same(product, reference.matmul(a, b))


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_long_rows_go_through_the_accumulator(dtype):
    rng = np.random.default_rng(dtype.num)
    for columns, density in ((70, 0.5), (5000, 0.02), (300_000, 0.0005)):
        a = random_dense(rng, (4, 12), dtype, 0.9)
        b = random_dense(rng, (12, columns), dtype, density)
        assert_same(matmul(block_of(a, "csr"), block_of(b, "csr")), a @ b)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_crowded_rows_among_others(dtype):
    rng = np.random.default_rng(dtype.num)
    a = random_dense(rng, (40, 60), dtype, 0.9, non_finite=dtype.kind == "f")
    a[::7, 3:] = 0
    b = np.zeros((60, 3001), dtype)
    b[:, 1000:1030], b[:, -9:] = (random_dense(rng, (60, n), dtype, 0.8) for n in (30, 9))
    assert_same(matmul(block_of(a, "csr"), block_of(b, "csr")), reference.matmul(a, b))


@pytest.mark.parametrize("dtype", ["f4", "f8", "c8", "i2"])
def test_dense_sides_of_every_width(dtype):
    rng = np.random.default_rng(1)
    a = random_dense(rng, (30, 25), dtype, 0.3)
    for columns, order in itertools.product((2, 15, 16, 17, 33, 64, 65, 150), ((0, 1), (1, 0))):
        b = random_dense(rng, (25, columns), dtype, 1)
        assert_same(matmul(block_of(a, "csr", order), block_of(b, "dense")), a @ b)


@pytest.mark.parametrize("method", ["direct", "im2col", "dense", None])
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_convolve(dtype, method):
    rng = np.random.default_rng(dtype.num)
    for form in FORMATS * 8:
        groups, per_group, filters = (int(n) for n in rng.choice([1, 1, 2, 3], 3))
        if dtype == np.float32:
            filters *= int(rng.choice([1, 9, 30]))
        else:
            filters = min(filters, max(64 // dtype.itemsize // groups, 1))
        sizes = tuple(map(int, rng.integers(1, 10, 2)))
        kernel, options = reference.random_window(rng, sizes)
        non_finite = rng.random() < 0.25
        x = random_dense(
            rng, (rng.integers(1, 4), groups * per_group, *sizes), dtype, non_finite=non_finite
        )
        w = random_dense(rng, (groups * filters, per_group, *kernel), dtype, non_finite=non_finite)
        bias = random_dense(rng, (len(w),), dtype, 0.8, non_finite) if rng.random() < 0.4 else None
        y = convolve(
            any_block(rng, x, form).transpose(TO_LAST),
            any_block(rng, w).transpose((2, 3, 1, 0)),
            None if bias is None else any_block(rng, bias),
            Window(kernel, **options),
            groups,
            method,
        )
        assert_same(y.transpose(TO_FIRST), reference.conv2d(x, w, bias, groups=groups, **options))


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
def test_im2col(layout):
    rng = np.random.default_rng(2)
    for form, dtype in itertools.product(FORMATS * 3, DTYPES):
        sizes = tuple(map(int, rng.integers(1, 10, 2)))
        kernel, options = reference.random_window(rng, sizes)
        x = random_dense(rng, (*rng.choice([1, 2, 9], 2), *sizes), dtype, non_finite=True)
        block = any_block(rng, x, form).transpose(TO_LAST)
        patches = im2col(block, Window(kernel, **options), channel_major=layout == "NCHW")
        patches = patches.transpose((0, 2, 1)) if layout == "NCHW" else patches
        assert_same(patches, reference.im2col(x, kernel, layout=layout, **options))


def test_convolve_across_batches_of_pairs_and_slabs():
    rng = np.random.default_rng(3)
    x = (rng.random((2, 3, 130, 170)) < 0.3).astype("f8")
    w = rng.integers(-3, 4, (4, 3, 3, 3)).astype("f8")
    window = Window((3, 3), (1, 1), (1, 1), ((1, 1), (1, 1)))
    operands = block_of(x, "csr").transpose(TO_LAST), block_of(w, "dense").transpose((2, 3, 1, 0))
    for method in ("direct", "im2col", "dense"):
        y = convolve(*operands, None, window, 1, method)
        assert_same(y.transpose(TO_FIRST), reference.conv2d(x, w, padding=window.padding))


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
def test_patches_by_sorting_agree(layout, monkeypatch):
    monkeypatch.setattr(dsparse_blocks.windows.im2col, "_SORTING_COST", 0)
    test_im2col(layout)
    test_convolve(np.dtype("f8"), "im2col")


@pytest.mark.parametrize("shape", [(70_000, 900), (300, 70_000), (2000, 3000)])
def test_large_sorts_keep_duplicates_in_order(shape):
    rng = np.random.default_rng(0)
    rows, columns = ((rng.random(300_000) ** 2 * size).astype("i4") for size in shape)
    block = sort_entries(shape, (0, 1), rows, columns, np.arange(300_000.0))
    ascending = np.lexsort((columns, rows))
    assert_same(block.values, ascending.astype(float))
    assert_same(block.indices, columns[ascending])
    assert_same(np.diff(block.indptr), np.bincount(rows, minlength=shape[0]).astype("i4"))


@pytest.mark.parametrize("columns", [40, 3000, 200_000, 2**40])
@pytest.mark.parametrize("reach", [6, 300, None])
def test_rows_of_every_length_and_spread_in_one_product(columns, reach):
    rng = np.random.default_rng(columns % 97)
    a = random_dense(rng, (150, 90), "f8", 1) * (rng.random((150, 90)) < rng.random((150, 1)) ** 4)
    ids = np.unique(rng.integers(0, columns, 400))
    b = random_dense(rng, (90, len(ids)), "f8", 0.9)
    b *= rng.random(b.shape) * min(reach or len(ids), len(ids)) < rng.integers(0, 20, (90, 1))
    b[:, reach or len(ids) :] = 0
    right = block_of(b, "csr")
    product = sparse_times_sparse(
        block_of(a, "csr"), right.replace(shape=(90, columns), indices=ids[right.indices])
    )
    assert np.isin(product.indices, ids).all()
    narrow = product.replace(shape=(150, len(ids)), indices=np.searchsorted(ids, product.indices))
    assert_same(reformat(narrow), a @ b)


@pytest.mark.parametrize("channels", [1, 9])
@pytest.mark.slow
def test_many_scattered_sites_at_every_edge(channels):
    rng = np.random.default_rng(channels)
    for _ in range(12):
        x = random_dense(rng, (2, channels, 45, 60), "f4", 1) * (rng.random((2, 1, 45, 60)) < 0.05)
        kernel, options = reference.random_window(rng, x.shape[2:])
        options["stride"] = (1, 1)
        w = random_dense(rng, (int(rng.choice([3, 40])), channels, *kernel), "f4", 1)
        bias = random_dense(rng, (len(w),), "f4", 0.5)
        image = block_of(x.transpose(TO_LAST), "rowsparse")
        filters = block_of(w, "dense").transpose((2, 3, 1, 0))
        y = convolve(
            image, filters, block_of(bias, "dense"), Window(kernel, **options), 1, "direct"
        )
        assert_same(y.transpose(TO_FIRST), reference.conv2d(x, w, bias, **options))


def shortcut_verdicts(name, monkeypatch):
    """A list that gains, for each piece of a product, whether this shortcut made it."""
    find, verdicts = getattr(dsparse_blocks.products.sparse, name), []

    def watched(*arguments):
        shortcut = find(*arguments)
        return shortcut and (lambda *piece: verdicts.append(shortcut(*piece)) or verdicts[-1])

    monkeypatch.setattr(dsparse_blocks.products.sparse, name, watched)
    return verdicts


def banded(rng, shape, offsets, dtype):
    """Small integers on these diagonals, a few of which are zero."""
    data = rng.integers(-9, 10, (len(offsets), shape[1])).astype(dtype)
    matrix = sp.csr_array(sp.dia_array((data, offsets), shape))
    matrix.eliminate_zeros()
    return matrix


@pytest.mark.parametrize("dtype", ["f8", "f4", "i8", "i1", "?"])
@pytest.mark.parametrize("threads", [1, 3])
def test_bands_and_stencils_go_by_diagonals(dtype, threads, monkeypatch):
    rng, verdicts = np.random.default_rng(0), shortcut_verdicts("by_diagonals", monkeypatch)
    stencil, n = [-41, -40, -39, -1, 0, 1, 39, 40, 41], 20_003
    square = banded(rng, (n, n), stencil, dtype)
    for a, b in [
        (square, square),
        (square, banded(rng, (n, n + 77), [-3, 0, 2, 70], dtype)),
        (square[5000:12_001], square),  # a stripe meets only some rows of the other side
        (banded(rng, (n + 9, n), [-9, -4, -2], dtype), banded(rng, (n, n - 5), stencil, dtype)),
    ]:
        verdicts.clear()
        left = Block(a.shape, (0, 1), a.data, a.indptr, a.indices)
        right = left if b is a else Block(b.shape, (0, 1), b.data, b.indptr, b.indices)
        with IdleThreads(threads):
            product = sparse_times_sparse(left, right)
        expected = (a @ b).sorted_indices()
        arrays = expected.indptr, expected.indices, expected.data
        assert all(map(np.array_equal, product.compressed, arrays))
        assert verdicts and all(verdicts)


@pytest.mark.parametrize("flaw", ["stray entry", "infinity", "NaN"])
def test_a_band_with_a_flaw_is_still_right(flaw):
    rng, n = np.random.default_rng(0), 9000
    a, b = (banded(rng, (n, n), range(-3, 4), "f8").tolil() for _ in "ab")
    if flaw == "stray entry":
        a[n - 2, 5] = b[4000, 17] = b[4001, 30] = 2
    else:
        a[700, 701], b[701, 702] = 0, np.inf if flaw == "infinity" else np.nan
    a, b = a.tocsr(), b.tocsr()
    with IdleThreads(2):
        sides = (Block(x.shape, (0, 1), x.data, x.indptr, x.indices) for x in (a, b))
        indptr, indices, values = sparse_times_sparse(*sides).compressed
    expected = (a @ b).sorted_indices()
    assert np.array_equal(indptr, expected.indptr) and np.array_equal(indices, expected.indices)
    assert np.array_equal(values, expected.data, equal_nan=True)


def holes_against_infinities(shortcut):
    """Sides in which each absent entry of A would give NaNs if it were multiplied as a zero."""
    if shortcut == "by_diagonals":
        degrees = np.arange(400_000) % 4 * 1.0
        scales = np.divide(1, degrees, out=np.full(len(degrees), np.inf), where=degrees > 0)
        return sp.diags_array(degrees).tocsr(), sp.diags_array(scales).tocsr()
    rows = np.arange(2048)[:, None]
    a = (np.arange(40) // 8 == rows // 8 % 5) & (np.arange(40) % 8 != rows % 8)
    b = (np.arange(8000) // 200 == np.arange(40)[:, None]) * 1.0
    b[24:32][b[24:32] != 0] = np.inf  # in rows that no trial bundle reads
    return sp.csr_array(a * 1.0), sp.csr_array(b)


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("shortcut", ["by_diagonals", "by_bundles"])
def test_spurious_nans_need_no_room_in_the_result(shortcut, threads, monkeypatch):
    verdicts, (a, b) = shortcut_verdicts(shortcut, monkeypatch), holes_against_infinities(shortcut)
    a.eliminate_zeros()
    with IdleThreads(threads):
        sides = (Block(x.shape, (0, 1), x.data, x.indptr, x.indices) for x in (a, b))
        product = sparse_times_sparse(*sides)
    expected = (a @ b).sorted_indices()
    arrays = expected.indptr, expected.indices, expected.data
    assert all(map(np.array_equal, product.compressed, arrays))
    assert verdicts and not any(verdicts)


@pytest.mark.parametrize(
    ("dtype", "non_finite"), [("f8", False), ("f8", True), ("c8", False), ("?", False)]
)
def test_rows_with_like_columns_go_in_bundles(dtype, non_finite, monkeypatch):
    rng, verdicts = np.random.default_rng(0), shortcut_verdicts("by_bundles", monkeypatch)
    monkeypatch.setattr(dsparse_blocks.products.sparse, "by_diagonals", lambda *_: None)
    nodes = np.abs(np.subtract.outer(*[np.arange(501) // 6] * 2)) < 9
    a, b = (rng.integers(-9, 10, (2, *nodes.shape)) * nodes).astype(dtype)
    a[40:57] = b[100:103] = 0
    if non_finite:
        b[200, 210] = np.inf  # must not reach the rows of `a` that have no entry in column 200
    product = sparse_times_sparse(block_of(a, "csr"), block_of(b, "csr"))
    assert_same(reformat(product), (sp.csr_array(a) @ sp.csr_array(b)).toarray())
    assert verdicts == [not non_finite]


@pytest.mark.slow
@pytest.mark.parametrize("dtypes", ["f8 f8", "? f4", "i1 f4", "f4 f8", "i8 i8", "c16 c16", "? ?"])
def test_a_dense_side_is_transposed_and_cast_as_it_is_scattered(dtypes):
    rng, (narrow, wide) = np.random.default_rng(0), map(np.dtype, dtypes.split())
    for rows, inner, columns in [(3, 70, 5), (8, 64, 4), (13, 203, 9), (70, 130, 40)]:
        for form, order in [("csr", (0, 1)), ("hypersparse", (0, 1)), ("csr", (1, 0))]:
            a = random_dense(rng, (rows, inner), narrow, 1)
            b = random_dense(rng, (inner, columns), wide, 0.4, non_finite=rows == 13)
            b = b.real.astype(wide) if rows == 13 else b
            sides = cast_sides(block_of(a, "dense", order), block_of(b, form), wide)
            assert sides[0].dtype == narrow
            assert_same(matmul(*sides), reference.matmul(a.astype(wide), b))


@pytest.mark.parametrize("dtype", ["?", "i2", "f4", "f8", "c16"])
def test_columns_as_rows(dtype):
    rng = np.random.default_rng(0)
    for shape in [(7, 100), (8, 8), (21, 139), (100, 9)]:
        dense, columns = random_dense(rng, shape, dtype, 1), np.arange(shape[1])
        for picked in (columns, columns[1:], np.delete(columns, 5)):
            assert_same(columns_as_rows(dense, picked), dense[:, picked].T)
