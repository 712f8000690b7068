"""`dsparse` as a namespace of the Python array API, 2024.12."""

import numpy as np
import pytest
from filled import any_filled
from reference import assert_same

import dsparse as ds

# Those of the standard that are no ufunc in NumPy. Of its extensions, `fft` is left out.
NAMES = """
e inf nan newaxis pi bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float32 float64
complex64 complex128 arange asarray empty empty_like eye from_dlpack full full_like linspace
meshgrid ones ones_like tril triu zeros zeros_like astype can_cast finfo iinfo isdtype result_type
clip imag real round take take_along_axis matmul matrix_transpose tensordot vecdot broadcast_arrays
broadcast_to concat expand_dims flip moveaxis permute_dims repeat reshape roll squeeze stack tile
unstack argmax argmin count_nonzero nonzero searchsorted where unique_all unique_counts
unique_inverse unique_values argsort sort cumulative_prod cumulative_sum max mean min prod std sum
var all any diff __array_api_version__ __array_namespace_info__
""".split()

DENSE = np.array([[0, 1.5, 0], [-2, 0, 4]])


def test_the_namespace():
    tensor = ds.asarray(DENSE)
    xp = tensor.__array_namespace__(api_version="2024.12")
    assert xp is ds and xp.__array_api_version__ == "2024.12"
    assert not set(NAMES) - set(dir(xp))
    assert tensor.dtype == xp.float64 and tensor[xp.newaxis].ndim == 3 and "bool" not in ds.__all__
    assert tensor.to_device(tensor.device) is tensor
    info, reference = xp.__array_namespace_info__(), np.__array_namespace_info__()
    for name in ("default_device", "default_dtypes", "dtypes"):
        assert getattr(info, name)() == getattr(reference, name)()
    assert info.capabilities() == reference.capabilities() | {"max dimensions": 64}
    assert info.devices() == list(reference.devices())  # later standards make it a tuple
    assert info.dtypes(kind=("bool", "integral")) == reference.dtypes(kind=("bool", "integral"))


@pytest.mark.parametrize(
    "call",
    """
    xp.arange(5); xp.arange(1, -2, -0.5, dtype=xp.float32); xp.arange(3, 1)
    xp.linspace(0, 1, 4, endpoint=False, device=x.device); xp.linspace(0, 2j, num=3)
    xp.ones((2, 3), dtype=xp.int8); xp.ones(()); xp.ones((0, 2)); xp.empty((0, 3))
    xp.full((2, 3), True); xp.full(2, 9.5, dtype=xp.int32); xp.full((2, 3), x[1])
    xp.zeros(2, device=x.device); xp.eye(2, 3, k=1, device=x.device)
    np.zeros_like(x, dtype=bool); np.ones_like(x, shape=4); np.full_like(x, xp.nan)
    np.full_like(x > 0, fill_value=2); np.empty_like(x)[:0]; xp.from_dlpack(np.eye(2))
    xp.asarray([0, 2], device=x.device, copy=None); xp.asarray(np.from_dlpack(x))
    xp.astype(x, xp.int8, device=x.device)
    xp.reshape(x, (3, 2), copy=True); xp.concat([x, x], axis=None); xp.permute_dims(x, (1, 0))
    np.matrix_transpose(x[None]); np.broadcast_arrays(x, x[0])[1]
    np.meshgrid(x[0], x[:, 0], x[1])[0]; np.meshgrid(x[0], x[:, 0], indexing='ij')[1]
    xp.var(x, axis=0, correction=1); xp.std(x, axis=0, correction=1, keepdims=True)
    np.vecdot(x * 1j, x[1]); np.vecdot(x, x[:, :1], axis=-2); np.outer(x, x[1])
    np.triu(x[1]); np.tril(x[1], -1)
    x[1, 0][x[1, 0] < 0]; x[1, 0][x[1, 0] > 0]; x[True]; x[:, False]; x[[1, 0], True, 2]
    x[True, :, [0, 2]]; x[..., True]
    xp.sum(x[1, 0], axis=-1); xp.max(x[1, 0], axis=0); xp.any(x[1, 0], axis=-1)
    xp.argmax(x[1, 0], axis=-1); xp.count_nonzero(x[1, 0], axis=-1); xp.squeeze(x[1, 0], axis=-1)
    xp.take(x[1, 0], [0, 0], axis=-1); xp.repeat(x[1, 0], 2, axis=-1)
    """.strip()
    .replace("\n", ";")
    .split(";"),
    ids=str.strip,
)
def test_calls_give_what_numpys_do(call):
    actual = eval(call, {"np": np, "xp": ds, "x": ds.asarray(DENSE, chunks=2)})
    assert isinstance(actual, ds.Tensor)
    assert_same(actual, np.asarray(eval(call, {"np": np, "xp": np, "x": DENSE})))


@pytest.mark.parametrize("make", [ds.asarray, ds.from_dlpack])
def test_only_copy_false_borrows(make):
    array = np.ones(3)
    snapshot, borrowed = make(array, copy=None), make(array, copy=False)
    array[0] = 5
    assert (snapshot[0].item(), borrowed[0].item()) == (1, 5)


@pytest.mark.parametrize("old", [(0,), (3, 0), (2, 0, 4)])
@pytest.mark.parametrize("new", [(0,), (0, 5), (7, 1, 0), (0, 0)])
def test_reshaping_no_cells(old, new):
    assert_same(ds.reshape(ds.asarray(np.ones(old)) + 1, new), np.ones(new))


def test_questions_about_dtypes():
    narrow = ds.eye(2, dtype="i1")
    assert np.result_type(narrow, 300, ds.uint8) == ds.result_type(narrow, np.int16) == np.int16
    assert np.can_cast(narrow, "f4") and not ds.can_cast(narrow, ds.uint64)
    assert ds.iinfo(narrow).min == -128 and ds.finfo(ds.complex64).bits == 32
    assert ds.isdtype(narrow.dtype, "integral") and not ds.isdtype(ds.bool, "numeric")


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_comparisons_and_coordinates():
    rng, answers = np.random.default_rng(0), set()
    for _ in range(30):
        tensor, dense = any_filled(rng)
        other = dense + rng.choice([0, 1e-9, 1e-3]) * (rng.random(dense.shape) < 0.3)
        options = {"equal_nan": bool(rng.integers(2))}
        assert_same(np.isclose(tensor, other, **options), np.isclose(dense, other, **options))
        for function in (np.allclose, np.array_equal):
            answer = function(tensor, other, **options)
            assert answer is function(dense, other, **options)
            answers.add((function, answer))
        assert_same(np.argwhere(tensor), np.argwhere(dense))
        assert_same(np.array(ds.where(tensor)), np.array(np.where(dense)))
    assert len(answers) == 4 and not ds.array_equal(ds.zeros(2), ds.zeros((1, 2)))
    assert ds.argwhere(3).shape == np.argwhere(3).shape


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda t: t.__array_namespace__(api_version="2030.12"), ValueError, "2024.12"),
        (lambda t: t.to_device("cuda"), ValueError, "'cuda'"),
        (lambda t: ds.ones_like(t, device="cuda"), ValueError, "'cuda'"),
        (lambda t: ds.asarray(t, device="cuda"), ValueError, "'cuda'"),
        (lambda t: np.from_dlpack(t, copy=False), BufferError, "copy"),
        (lambda t: ds.zeros(2**40).__dlpack__(), ds.TooLargeError, "to_numpy"),
        (lambda t: ds.where(t, t), ValueError, "both"),
        (lambda t: ds.var(t, ddof=1, correction=1), ValueError, "only one"),
        (lambda t: ds.arange(1, 2, 0), ValueError, "step"),
        (lambda t: ds.vecdot(t, t[:, :1]), ValueError, "3 and 1"),
        (lambda t: ds.full(3, 300, "i1"), OverflowError, "300"),
        (lambda t: t[0, 0].mean(axis=-1), np.exceptions.AxisError, "-1"),
        (lambda t: t[0, 0].sum(axis=1), np.exceptions.AxisError, "1"),
    ],
)
def test_wrong_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call(ds.asarray(DENSE))
