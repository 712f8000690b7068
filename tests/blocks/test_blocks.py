"""Building, converting, cutting and joining single blocks."""

import itertools
import pickle
import sys

import numpy as np
import pyarrow as pa
import pytest
from reference import DTYPES, FORMATS, any_block, assert_same, block_of, random_dense

from dsparse_blocks.core import build
from dsparse_blocks.core.arrow import from_record_batch, to_record_batch
from dsparse_blocks.core.block import BUFFERS, Block, box_slices
from dsparse_blocks.core.combine import add, assemble
from dsparse_blocks.core.crop import crop, split
from dsparse_blocks.core.export import cast, count_nonzero, write_dense
from dsparse_blocks.core.fills import materialize_fill
from dsparse_blocks.core.formats import convert, reformat
from dsparse_blocks.core.ids import compact, locate
from dsparse_blocks.core.reorder import reorder
from dsparse_blocks.core.survey import bounds


def random_case(rng, dtype=np.float64, lowest_rank=0):
    """A dense array and a block of it in any format and order, half the time with a fill."""
    shape = tuple(map(int, rng.choice([1, 2, 3, 7], rng.integers(lowest_rank, 5))))
    dense = random_dense(rng, shape, dtype, non_finite=True)
    block = any_block(rng, dense)
    if rng.random() < 0.5 or dense.dtype.kind != "f":
        return dense, block
    along = rng.integers(-1, len(shape)) if shape else -1
    fill = rng.choice([0.0, 7.5, 9.5], [n if a == along else 1 for a, n in enumerate(shape)])
    fill = np.asarray(fill, dtype)
    block = convert(block, "hypersparse").replace(fill=fill)
    return np.where(dense == 0, fill, dense), convert(block, rng.choice(FORMATS))


def random_cuts(rng, shape):
    return [sorted({0, size, *map(int, rng.integers(0, size, 2))}) for size in shape]


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_format_and_order_never_change_the_values(dtype):
    rng = np.random.default_rng(dtype.num)
    for _ in range(120):
        dense, block = random_case(rng, dtype)
        for form in FORMATS:
            assert convert(block, form).format == form
            assert_same(convert(block, form), dense)
        order = tuple(map(int, rng.permutation(dense.ndim)))
        assert reorder(block, order).order == order
        assert_same(reorder(block, order), dense)
        assert_same(block.transpose(order), dense.transpose(order))
        assert_same(reformat(block), dense)
        assert_same(materialize_fill(block), dense)
        assert np.count_nonzero(dense[box_slices(bounds(block))]) == np.count_nonzero(dense)
        assert count_nonzero(block) == np.count_nonzero(dense)
        out = np.zeros_like(dense)
        write_dense(block, out)
        assert_same(out, dense)


def test_crop_is_a_slice():
    rng = np.random.default_rng(1)
    for _ in range(600):
        dense, block = random_case(rng)
        box = tuple(tuple(sorted(map(int, rng.integers(0, n + 1, 2)))) for n in dense.shape)
        assert_same(crop(block, box), dense[box_slices(box)])


@pytest.mark.slow
def test_split_pieces_assemble_whatever_their_formats():
    rng = np.random.default_rng(2)
    for _ in range(600):
        dense, block = random_case(rng, lowest_rank=1)
        cuts = random_cuts(rng, dense.shape)
        origins, pieces = [], []
        for index, piece in split(block, cuts):
            box = tuple((axis[i], axis[i + 1]) for axis, i in zip(cuts, index, strict=True))
            if rng.random() < 0.1:
                dense = dense.copy()
                dense[box_slices(box)] = 0
                continue
            if rng.random() < 0.3:
                piece = reorder(piece, tuple(map(int, rng.permutation(dense.ndim))))
                piece = convert(piece, rng.choice(FORMATS))
            origins.append(tuple(start for start, _ in box))
            pieces.append(piece)
        assert_same(assemble(dense.shape, dense.dtype, origins, pieces), dense)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_add(dtype):
    rng = np.random.default_rng(dtype.num)
    for _ in range(60):
        shape = tuple(map(int, rng.integers(1, 7, rng.integers(0, 4))))
        terms = [
            random_dense(rng, shape, dtype, non_finite=True) for _ in range(rng.integers(1, 5))
        ]
        with np.errstate(all="ignore"):
            expected = np.asarray(np.sum(terms, axis=0, dtype=dtype))
        assert_same(add([any_block(rng, term) for term in terms]), expected)


@pytest.mark.parametrize("shape", [(), (500,), (3, 400), (400, 3), (5, 1, 6, 7)])
def test_entries_in_any_order_with_duplicates(shape):
    rng = np.random.default_rng(3)
    for count in (0, 1, 30, 2000):
        coords = [rng.integers(0, size, count) for size in shape]
        values = rng.integers(-2, 3, count).astype(float)
        expected = np.zeros(shape)
        if shape:
            np.add.at(expected, tuple(coords), values)
        else:
            expected[...] = values.sum()
        assert_same(build.from_entries(coords, values, shape), expected)


def test_cast_drops_what_becomes_zero():
    dense = np.array([[0.25, 0, 0, 0, 0, 0], [0, 0, 0, 0, 0, 2.5]])
    for form in FORMATS:
        assert_same(cast(block_of(dense, form), np.dtype("i4")), dense.astype("i4"))


def test_format_follows_the_counts():
    rng = np.random.default_rng(4)
    few_full_rows, few_entries = np.zeros((2, 200, 200))
    few_full_rows[::50] = few_entries[::50, 3] = 1
    cases = {
        "dense": rng.random((200, 200)),
        "csr": np.eye(200),
        "rowsparse": few_full_rows,
        "hypersparse": few_entries,
    }
    for (expected, dense), form in itertools.product(cases.items(), FORMATS):
        assert reformat(block_of(dense, form)).format == expected


def test_indices_widen_only_where_they_must():
    for columns, dtype in ((2**31 - 1, np.int32), (2**31 + 1, np.int64)):
        coords = [np.array([1, 0]), np.array([columns - 1, 5])]
        block = build.from_entries(coords, np.ones(2), (2, columns))
        assert (block.indices.dtype, block.indptr.dtype) == (dtype, np.int32)
        assert block.indices.tolist() == [5, columns - 1]


@pytest.mark.parametrize("extent", [10, 5000, 2**62])
def test_id_sets(extent):
    rng = np.random.default_rng(5)
    keys = np.append(rng.integers(0, extent, 3000), rng.integers(0, 10, 50))
    ids, places = compact(keys, extent)
    assert ids.tolist() == sorted(set(keys.tolist()))
    assert (ids[places] == keys).all()
    known = {key: place for place, key in enumerate(ids[1::2].tolist())}
    for some in (keys, keys[:3]):
        assert locate(ids[1::2], some).tolist() == [known.get(key, -1) for key in some.tolist()]


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_arrow_and_pickle_share_the_buffers(dtype):
    rng = np.random.default_rng(dtype.num)
    for _ in range(30):
        dense, block = random_case(rng, dtype)
        batch = to_record_batch(block)
        batch.validate(full=True)
        frames = []
        header = pickle.dumps(block, protocol=5, buffer_callback=frames.append)
        for twin in (from_record_batch(batch), pickle.loads(header, buffers=frames)):
            assert_same(twin, dense)
            for name in BUFFERS:
                if getattr(block, name) is not None and getattr(block, name).size:
                    assert np.shares_memory(getattr(block, name), getattr(twin, name))
        sent = pa.ipc.read_record_batch(batch.serialize(), batch.schema)
        assert_same(from_record_batch(sent), dense)


def test_a_block_reports_its_size():
    assert sys.getsizeof(Block((100, 100), (0, 1), np.ones((100, 100)))) > 80_000


def test_bounds_of_long_rows_among_empty_ones():
    dense = np.zeros((5, 400))
    dense[1, 30:200], dense[3, 90:350] = 1, 1
    assert bounds(block_of(dense, "csr")) == ((1, 4), (30, 350))


@pytest.mark.parametrize("period", [2, 3, 1024, 1025])
def test_a_large_array_takes_the_format_that_its_count_gives(period):
    marks = (np.arange(1 << 20) % period == 0).reshape(1024, 1024)
    for dense in (marks * 1.0, ~marks * 1.0):
        block = build.from_dense(dense, dense.dtype)
        assert (block.format == "dense") == (dense.mean() >= 0.4)
        assert block.entries == np.count_nonzero(dense)
