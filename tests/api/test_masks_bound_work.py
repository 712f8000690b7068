"""A sparse mask bounds the work of each operation that takes one, whatever the operands' fills."""

import numpy as np
import pytest
import reference
import windows
from reference import any_tensor, assert_tensor, peak_of, random_dense

import dsparse as ds

pytestmark = [pytest.mark.filterwarnings("ignore::RuntimeWarning"), pytest.mark.slow]

SIDE, SITES, FEW_BYTES = 50_000, 300, 32 << 20


def with_line(rng, shape, dtype, non_finite):
    """An array, and a tensor of it whose fill is a number or varies along any one axis."""
    dense = random_dense(rng, shape, dtype, rng.choice([0.03, 0.2]), non_finite)
    axis = rng.integers(-1, len(shape))
    line = random_dense(rng, [n if x == axis else 1 for x, n in enumerate(shape)], dtype, 1)
    if non_finite and rng.random() < 0.6:
        line.flat[rng.integers(line.size)] = rng.choice([np.nan, np.inf, -np.inf])
    return dense + line, any_tensor(rng, dense) + line


def some_mask(rng, shape):
    """It may broadcast along any axis, or hold whole lines as its fill."""
    mask = rng.random([n if rng.random() < 0.8 else 1 for n in shape]) < rng.choice(
        [0.04, 0.3, 0.8]
    )
    if rng.random() < 0.8 or not shape:
        return mask, any_tensor(rng, mask)
    return mask, ds.broadcast_to(any_tensor(rng, mask), shape)


def transposed_reference(x, w, stride, padding, extra, dilation, groups):
    """As `windows.conv_transpose`, but a zero factor contributes nothing."""
    spread = np.zeros((*x.shape[:2], *((np.array(x.shape[2:]) - 1) * stride + 1)), x.dtype)
    spread[:, :, *(slice(None, None, step) for step in stride)] = x
    kernel = w.shape[2:]
    filters = (
        w.reshape(groups, -1, *w.shape[1:]).swapaxes(1, 2).reshape(-1, len(w) // groups, *kernel)
    )
    filters = np.flip(filters, tuple(range(2, w.ndim)))
    pads = [
        ((r - 1) * d, (r - 1) * d + more)
        for r, d, more in zip(kernel, dilation, extra, strict=True)
    ]
    full = windows.conv(spread, filters, None, (1,) * len(kernel), pads, dilation, groups)
    crop = zip(full.shape[2:], padding, strict=True)
    return full[:, :, *(slice(low, max(n - high, 0)) for n, (low, high) in crop)]


@pytest.mark.parametrize("axes", [1, 2, 3])
def test_masked_transposed_convolutions_of_any_fill(axes):
    rng = np.random.default_rng(axes)
    for _ in range(40):
        groups, non_finite = int(rng.integers(1, 3)), rng.random() < 0.5
        sizes = rng.integers(1, {1: 40, 2: 12, 3: 6}[axes], axes).tolist()
        dense, x = with_line(rng, (int(rng.integers(1, 3)), 2 * groups, *sizes), "f8", non_finite)
        kernel, stride, dilation = (rng.integers(1, top, axes).tolist() for top in (4, 4, 3))
        padding = rng.choice([0, 0, 1, 3], (axes, 2)).tolist()
        extra = rng.integers(0, np.maximum(stride, dilation)).tolist()
        w = random_dense(rng, (2 * groups, int(rng.integers(1, 3)), *kernel), "f8", 0.8, non_finite)
        expected = transposed_reference(dense, w, stride, padding, extra, dilation, groups)
        if not expected.size:
            continue
        bias = random_dense(rng, expected.shape[1:2], "f8")
        kept, mask = some_mask(rng, expected.shape)
        expected, layout = np.where(kept, expected + bias.reshape(-1, *[1] * axes), 0), "NCHW"
        if rng.random() < 0.5:
            last, layout = (0, *range(2, axes + 2), 1), "NHWC"
            x, mask, expected = (array.transpose(last) for array in (x, mask, expected))
            w = w.transpose(*range(2, axes + 2), 1, 0)
        call = getattr(ds, f"conv_transpose{axes}d")
        y = call(x, w, bias, stride, padding, extra, groups, dilation, layout=layout, mask=mask)
        assert_tensor(y, expected)


@pytest.mark.parametrize("method", ["auto", "direct", "im2col", "dense"])
def test_masked_convolutions_of_any_fill(method):
    rng = np.random.default_rng(len(method) + ord(method[0]))
    for _ in range(40):
        sizes, non_finite = rng.integers(1, 14, 2).tolist(), rng.random() < 0.5
        dense, x = with_line(rng, (2, 3, *sizes), "f8", non_finite)
        kernel, options = windows.some_window(rng, sizes)
        w, bias = random_dense(rng, (2, 3, *kernel), "f8", 0.8, non_finite), np.array([1.0, 0])
        expected = windows.conv(dense, w, bias, groups=1, **options)
        kept, mask = some_mask(rng, expected.shape)
        y = ds.conv2d(x, w, bias, mask=mask, method=method, **options)
        assert_tensor(y, np.where(kept, expected, 0))


@pytest.mark.parametrize("dtype", ["f4", "f8", "c16"])
def test_products_whose_fills_meet_nan_or_infinity(dtype):
    rng = np.random.default_rng(ord(dtype[-1]))
    for _ in range(60):
        shapes = reference.random_matmul_shapes(rng)
        (a, x), (b, y) = (with_line(rng, shape, dtype, rng.random() < 0.6) for shape in shapes)
        expected = reference.matmul(a, b)
        kept, mask = some_mask(rng, expected.shape) if rng.random() < 0.7 else (True, None)
        reference.assert_same(ds.matmul(x, y, mask=mask), np.where(kept, expected, 0))


def canvas(rng, side, channels=2, corner=12):
    """Sites in a corner and far from it, and that corner as an array."""
    near = random_dense(rng, (1, channels, corner, corner), "f8", 0.2)
    far = [
        np.zeros(SITES, int),
        rng.integers(0, channels, SITES),
        *rng.integers(99, side, (2, SITES)),
    ]
    coords = np.concatenate([np.argwhere(near).T, far], axis=1)
    values = np.append(near[near != 0], np.ones(SITES))
    return near, ds.from_coo(coords, values, shape=(1, channels, side, side))


def computed_in_few_bytes(make):
    result, peak = peak_of(lambda: make().compute())
    assert peak < FEW_BYTES
    return result


FILLS = {
    "number": np.array(2.0),
    "bias": np.array([1.0, -3]).reshape(2, 1, 1),
    "not finite": np.array([np.inf, 1]).reshape(2, 1, 1),
    "by row": np.arange(SIDE, dtype=float).reshape(SIDE, 1) % 5,
}


def corner_of(fill):
    return fill[:12] if fill.ndim == 2 else fill


@pytest.mark.parametrize("chunks", ["auto", (1, 1, 9_000, 20_000)])
@pytest.mark.parametrize("fill", FILLS.values(), ids=FILLS)
def test_a_strided_transposed_convolution_of_a_huge_canvas(fill, chunks):
    rng = np.random.default_rng(0)
    (near, x), (kept, mask) = canvas(rng, SIDE), canvas(rng, 2 * SIDE, 1)
    w = random_dense(rng, (2, 3, 4, 4), "f8", 0.8)
    x = x.rechunk(chunks) + fill
    y = computed_in_few_bytes(lambda: ds.conv_transpose2d(x, w, stride=2, padding=1, mask=mask))
    expected = transposed_reference(
        near + corner_of(fill), w, (2, 2), [(1, 1)] * 2, (0, 0), (1, 1), 1
    )
    np.testing.assert_array_equal(
        y[..., :12, :12].to_numpy(), np.where(kept, expected[..., :12, :12], 0)
    )


@pytest.mark.parametrize("method", ["auto", "direct", "im2col", "dense"])
@pytest.mark.parametrize("fill", FILLS.values(), ids=FILLS)
def test_a_convolution_of_a_huge_canvas(fill, method):
    rng = np.random.default_rng(1)
    (near, x), (kept, mask) = canvas(rng, SIDE), canvas(rng, SIDE, 1, corner=11)
    w = random_dense(rng, (3, 2, 3, 3), "f8", 0.8)
    y = computed_in_few_bytes(lambda: ds.conv2d(x + fill, w, padding=1, mask=mask, method=method))
    expected = windows.conv(near + corner_of(fill), w, None, (1, 1), [(1, 1)] * 2, (1, 1), 1)
    np.testing.assert_array_equal(
        y[..., :11, :11].to_numpy(), np.where(kept, expected[..., :11, :11], 0)
    )


@pytest.mark.parametrize("fill", [2.0, np.inf, FILLS["by row"]], ids=["number", "inf", "by row"])
def test_a_filter_on_a_huge_map(fill):
    rng = np.random.default_rng(2)
    (near, x), (kept, mask) = canvas(rng, SIDE, 1), canvas(rng, SIDE, 1, corner=11)
    w = random_dense(rng, (1, 1, 3, 3), "f8", 0.8)
    y = computed_in_few_bytes(lambda: ds.correlate(x[0, 0] + fill, w[0, 0], mask=mask[0, 0]))
    expected = windows.conv(
        near + corner_of(np.array(fill)), w, None, (1, 1), [(1, 1)] * 2, (1, 1), 1
    )
    np.testing.assert_array_equal(
        y[:11, :11].to_numpy(), np.where(kept, expected[..., :11, :11], 0)[0, 0]
    )


@pytest.mark.parametrize(
    "fills", [(1, 0), (1, 2), (np.inf, 0), (-1, np.inf), ("row", np.nan), ("column", "row")]
)
@pytest.mark.parametrize("batches", [((), ()), ((3,), (3,)), ((), (3,)), ((3, 1), (2,))])
def test_a_product_of_huge_sides(fills, batches):
    rng, line = np.random.default_rng(3), np.arange(SIDE) % 3.0
    lines = {"row": line[:, None], "column": line[None]}

    def scattered(shape):
        coords = np.array([rng.integers(0, min(n, 40), SITES) * max(n // 40, 1) for n in shape])
        return coords, ds.from_coo(coords, 1.0, shape=shape)

    a, b = (
        scattered((*n, SIDE, SIDE))[1] + lines.get(f, f)
        for n, f in zip(batches, fills, strict=True)
    )
    batch = np.broadcast_shapes(*batches)
    cells, mask = scattered((*batch, SIDE, SIDE))
    y = computed_in_few_bytes(lambda: ds.matmul(a, b, mask=mask))
    for *at, i, j in cells.T[:4].tolist():
        left, right = (
            tuple(x % n for x, n in zip(at[len(at) - len(own) :], own, strict=True))
            for own in batches
        )
        expected = reference.matmul(a[*left, i].to_numpy(), b[*right, :, j].to_numpy())
        np.testing.assert_array_equal(y[*at, i, j].to_numpy(), expected)


@pytest.mark.parametrize("fill", [2.0, np.inf])
def test_a_huge_matrix_times_a_vector(fill):
    n = 10**9
    a = ds.from_coo([[5, 7], [1, 2]], [3.0, 4.0], shape=(n, n)) + fill
    v = ds.from_coo([[1, n - 1]], [10.0, 100.0], shape=(n,))
    mask = ds.from_coo([[5, n - 2]], True, shape=(n,))
    for make in (lambda: ds.matmul(a, v, mask=mask), lambda: ds.matmul(v, a.T, mask=mask)):
        y = computed_in_few_bytes(make)
        assert y.nnz == 2
        assert y[[5, n - 2]].to_numpy().tolist() == [110 * fill + 30, 110 * fill]
