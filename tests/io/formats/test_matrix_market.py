import bz2
import gzip
import pickle
import tracemalloc
from decimal import Decimal

import numpy as np
import pytest
import scipy.io
import scipy.sparse
from saving import COMPRESSORS, assert_refused, read_dense

import dsparse as ds

CLEAN = "%%MatrixMarket matrix coordinate real general\n% café\n2 3 3\n1 1 1.5\n2 3 -2e3\n1 2 4\n"
CLEAN_VALUES = np.array([[1.5, 4, 0], [0, 0, -2000]])


def mtx(kind, *lines):
    return "\n".join([f"%%MatrixMarket matrix {kind}", *lines, ""])


def scipy_dense(path):
    matrix = scipy.io.mmread(path)
    return matrix.toarray() if scipy.sparse.issparse(matrix) else matrix


def assert_same(actual, expected):
    np.testing.assert_array_equal(actual, expected, strict=True)


def test_valid_public_files_equal_scipy(data):
    paths = sorted((data / "mtx-format/valid").iterdir())
    assert paths
    for path in paths:
        assert_same(read_dense(path), scipy_dense(path))


def test_invalid_public_files_are_refused(data):
    paths = sorted((data / "mtx-format/invalid").iterdir())
    assert paths
    for path in paths:
        with pytest.raises(ValueError, match=rf"{path.name}, line \d+: "):
            read_dense(path)


@pytest.mark.parametrize("name", ["bodyy6", "PGPgiantcompo", "rajat01", "young1c"])
def test_collection_matrices_equal_scipy(data, name):
    path = data / f"matrices/{name}.mtx.gz"
    expected = scipy.io.mmread(path)
    actual = ds.read(path).to_scipy()
    assert (actual.nnz, actual.dtype) == (np.count_nonzero(expected.data), expected.dtype)
    assert (actual != expected).nnz == 0


def test_borderline_files_with_one_meaning_load(data, save):
    folder = data / "mtx-format/borderline"
    for name in (
        "coordinate_symmetric_row_general_dup",
        "permissive_banner_one_percent_eye3",
        "permissive_lines_indented",
        "windows_lineendings_nist_ex1_more_freeformat",
    ):
        assert_same(read_dense(folder / f"{name}.mtx"), scipy_dense(folder / f"{name}.mtx"))
    assert_same(read_dense(folder / "windows_newlines.mtx"), np.eye(3))
    assert_same(read_dense(folder / "vector_coordinate.mtx"), np.array([101.0, 202, 0, 404]))
    jumbled = folder / "lagraph_west0067_jumbled.mtx"
    lines = [line for line in jumbled.read_text().splitlines() if line.strip()[:1].isdigit()]
    assert_same(read_dense(jumbled), scipy_dense(save(mtx("coordinate real general", *lines))))


@pytest.mark.parametrize(
    ("name", "line", "cause"),
    [
        ("lagraph_matrix_fp64", 7, "'-inf' is not an integer"),
        ("lagraph_matrix_uint64", 8, "'18446744073709551615' is not an integer that fits int64"),
        ("overflow_value_gt_float64", 4, "'1E310' is too large for float64"),
        ("overflow_value_gt_int64", 6, "fits int64"),
    ],
)
def test_other_borderline_files_name_the_cause(data, name, line, cause):
    assert_refused(data / f"mtx-format/borderline/{name}.mtx", line, cause)


@pytest.mark.parametrize("layout", [np.asarray, scipy.sparse.coo_array])
@pytest.mark.parametrize("dtype", [np.float64, np.int64, np.complex128])
@pytest.mark.parametrize("symmetry", ["general", "symmetric", "skew-symmetric", "hermitian"])
def test_what_scipy_writes_reads_back(tmp_path, pieces, layout, dtype, symmetry):
    rng = np.random.default_rng(0)
    parts = rng.normal(0, 100, (2, 5, 5)) * (rng.random((5, 5)) < 0.5)
    a = parts[0] + 1j * parts[1] if dtype is np.complex128 else parts[0].astype(dtype)
    expected = {
        "general": a[:3],
        "symmetric": a + a.T,
        "skew-symmetric": a - a.T,
        "hermitian": a + a.conj().T,
    }[symmetry]
    scipy.io.mmwrite(tmp_path / "a.mtx", layout(expected), symmetry=symmetry)
    assert_same(read_dense(tmp_path / "a.mtx"), expected)


SAVED_FORMS = {
    "clean": CLEAN,
    "BOM": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 big-endian": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "Latin-1": (CLEAN + "% señor\x85 1 1 1\n").encode("latin-1"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(" ", "\t"),
    "runs of spaces": CLEAN.replace(" ", "  \t "),
    "no-break spaces": CLEAN.replace(" ", "\xa0"),
    "indented": "  " + CLEAN.replace("\n", " \n  "),
    "blank lines": "\n" + CLEAN.replace("\n", "\n" * 12),
    "comments": CLEAN.replace("\n", "\n % 1 1 1\n"),
    "no final newline": CLEAN.rstrip(),
    "upper case": CLEAN.upper(),
    "Fortran": CLEAN.replace("-2e3", "-0.2D+04"),
    "signs and points": CLEAN.replace("1 2 4", "+1 2.000e+00 +4."),
}


@pytest.mark.parametrize("form", SAVED_FORMS)
def test_saved_forms_equal_the_clean_file(save, pieces, form):
    assert_same(read_dense(save(SAVED_FORMS[form])), CLEAN_VALUES)


@pytest.mark.parametrize("name", ["a.mtx.gz", "A.MTX.BZ2", "a.mtx"])
@pytest.mark.parametrize("compress", [*COMPRESSORS.values(), bytes])
def test_compression_follows_content_not_name(save, name, compress):
    content = CLEAN.encode("utf-16")
    assert_same(
        read_dense(save(compress(content[:70]) + compress(content[70:]), name)), CLEAN_VALUES
    )


@pytest.mark.parametrize(
    ("field", "entry", "cause"),
    [
        ("integer", "1 1 1.5", "value '1.5' is not an integer"),
        ("integer", "1 1 1.0000000000000000001", "is not an integer"),
        ("integer", "1 1 1e-400", "is not an integer"),
        ("integer", "1 1 0x10", "'0x10' is not an integer"),
        ("integer", "1 1 0XFFFFFFFFFFFFFFFF", "is not an integer"),
        ("integer", "1 1 9223372036854775808", "fits int64"),
        ("integer", "1 1 1e19", "fits int64"),
        ("integer", "1 1 nan", "is not an integer"),
        ("unsigned-integer", "1 1 -1", "fits uint64"),
        ("unsigned-integer", "1 1 -1.0", "fits uint64"),
        ("real", "1 1 1,5", "'1,5' has a comma"),
        ("real", "1 1 1.5abc", "'1.5abc' is not a number"),
        ("real", "1 1 50%", "is not a number"),
        ("real", "1 1 1_0", "is not a number"),
        ("real", "1 1 NA", "is not a number"),
        ("real", '1 1 "1"', "is not a number"),
        ("real", "1 1 1\0", "is not a number"),
        ("real", "1 1 -1D999", "too large for float64"),
        ("real", "1 1 1e309", "too large for float64"),
        ("real", "1 1 1 1", "expected 3 field(s) (row index, column index, value), not 4"),
        ("real", "1 1", "not 2: '1 1'"),
        ("real", "1 1 ", "not 2"),
        ("real", "1.5 1 1", "row index '1.5' is not an integer"),
        ("real", "0 1 1", "row index 0 is outside 1 to 2"),
        ("real", "1 4 1", "column index 4 is outside 1 to 3"),
        ("real", "4294967297 1 1", "row index 4294967297 is outside"),
        ("pattern", "1 1 7", "expected 2 field(s)"),
        ("complex", "1 1 1 2i", "imaginary part '2i' is not a number"),
    ],
)
def test_bad_entry_names_its_line(save, pieces, field, entry, cause):
    good = {"pattern": "2 2", "complex": "2 2 1 1"}.get(field, "2 2 1")
    kind = f"coordinate {field} general"
    assert_refused(save(mtx(kind, "2 3 4", good, good, entry, good)), 5, cause)
    assert_refused(save(mtx(kind, "%", "2 3 4", good, "", "% note", good, entry, good)), 8, cause)


@pytest.mark.parametrize(
    ("content", "line", "cause"),
    [
        ("", 1, "ends before its %%MatrixMarket banner"),
        ("1 1 1\n", 1, "expected the %%MatrixMarket banner"),
        (bytes(range(256)), 1, "expected the %%MatrixMarket banner"),
        (mtx("coordinate real"), 1, "needs four words"),
        (mtx("coordinate text general"), 1, "unknown field 'text'"),
        (mtx("array pattern general"), 1, "cannot be pattern"),
        (mtx("array unsigned-integer skew-symmetric"), 1, "cannot be skew-symmetric"),
        ("%%MatrixMarket vector array real symmetric", 1, "a vector cannot be symmetric"),
        (mtx("array real general", "% note"), 2, "ends before its size line"),
        (mtx("array real general", "1 1 1"), 2, "needs 2 non-negative"),
        (mtx("coordinate real general", "1 -1 0"), 2, "needs 3 non-negative"),
        (mtx("coordinate real general", f"1 {2**62 + 1} 0"), 2, "limit of 2**62"),
        (mtx("coordinate real hermitian", "2 3 0"), 2, "must be square"),
        (mtx("array real general", f"{2**40} {2**40}"), 2, "more than a file of this size"),
    ],
)
def test_bad_header_names_its_line(save, content, line, cause):
    assert_refused(save(content), line, cause, ds.read)


@pytest.mark.parametrize(
    ("kind", "lines", "line", "cause"),
    [
        ("coordinate real general", ["2 2 1", "1 1 1", "", "2 2 1"], 5, "more entries than the 1"),
        ("coordinate real general", ["2 2 0", "1 1 1"], 3, "more entries than the 0"),
        ("coordinate real general", ["2 2 2", "1 1 1"], 3, "ends after 1 of the 2"),
        ("coordinate real general", ["2 2 2"], 2, "ends after 0 of the 2"),
        ("array real symmetric", ["2 2", "1", "2", "2", "3"], 6, "more entries than the 3"),
        ("array real general", ["2 2", "1", "2", "3"], 5, "ends after 3 of the 4"),
        ("array real general", ["2 2", "1 2", "3 4"], 3, "expected 1 field(s)"),
        ("coordinate real skew-symmetric", ["2 2 2", "1 1 0", "2 2 1"], 4, "zero diagonal"),
        ("coordinate integer skew-symmetric", ["2 2 1", f"2 1 {-(2**63)}"], 3, "does not fit"),
        ("array integer skew-symmetric", ["2 2", f"{-(2**63)}"], 3, "does not fit"),
        ("coordinate pattern symmetric", ["3 3 3", "2 1", "3 1", "1 2"], 5, "(2, 1) and (1, 2)"),
    ],
)
def test_entries_that_contradict_the_header(save, pieces, kind, lines, line, cause):
    assert_refused(save(mtx(kind, *lines)), line, cause)


def test_either_triangle_mirrors_and_duplicates_add(save, pieces):
    lines = ["3 3 5", "1 2 1 2", "3 1 3 4", "3 1 3 4", "2 2 5 0", "3 2 0 0"]
    path = save(mtx("coordinate complex hermitian", *lines))
    assert_same(read_dense(path), np.array([[0, 1 + 2j, 6 - 8j], [1 - 2j, 5, 0], [6 + 8j, 0, 0]]))


@pytest.mark.parametrize("spell", ["{}", "{:+}", "{}.000", "{:.19e}"])
@pytest.mark.parametrize(("field", "dtype"), [("integer", "i8"), ("unsigned-integer", "u8")])
def test_64_bit_integers_are_exact(save, spell, field, dtype):
    limits = np.iinfo(dtype)
    drawn = np.random.default_rng(1).integers(limits.min, limits.max, 200, dtype)
    expected = [limits.min, limits.max, 2**53 + 1, 1, *drawn.tolist()]
    lines = [spell.format(Decimal(value)) for value in expected]
    path = save(mtx(f"array {field} general", f"{len(lines)} 1", *lines))
    assert_same(read_dense(path)[:, 0], np.array(expected, dtype))


@pytest.mark.parametrize("indent", ["", " "])
def test_reals_are_correctly_rounded(save, indent):
    expected = np.random.default_rng(2).integers(0, 2**64, 2000, np.uint64).view(np.float64)
    lines = [f"{indent}{value!r}" for value in expected.tolist()]
    assert_same(read_dense(save(mtx("array real general", "2000 1", *lines)))[:, 0], expected)


def test_infinity_and_nan_stay_in_the_real_or_imaginary_part(save):
    values = read_dense(save(mtx("array complex general", "2 1", "1 -Infinity", "NaN inf")))[:, 0]
    assert_same(values.real, np.array([1, np.nan]))
    assert_same(values.imag, np.array([-np.inf, np.inf]))


@pytest.mark.parametrize("side", [2**31 - 1, 2**31, 2**40, 2**62])
def test_huge_shapes(save, pieces, side):
    path = save(mtx("coordinate pattern symmetric", f"{side} {side} 2", f"{side} 1", "2 3"))
    assert ds.read(path).shape == (side, side)
    (rows, columns), values = ds.read(path).to_coo()
    assert sorted(zip(rows, columns, strict=True)) == [(0, side - 1), (1, 2), (2, 1), (side - 1, 0)]
    assert_same(values, np.ones(4))


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (mtx("coordinate integer symmetric", "0 0 0"), np.zeros((0, 0), np.int64)),
        (mtx("array real general", "0 3", "", "% nothing"), np.zeros((0, 3))),
        (mtx("array real skew-symmetric", "0 0"), np.zeros((0, 0))),
        (mtx("array real skew-symmetric", "1 1"), np.zeros((1, 1))),
        ("%%MatrixMarket vector array real general\n2\n3\n4", np.array([3.0, 4])),
    ],
)
def test_empty_shapes_and_vectors(save, content, expected):
    assert_same(read_dense(save(content)), expected)


@pytest.mark.parametrize("compress", [*COMPRESSORS.values(), bytes])
def test_impossible_count_is_refused_by_the_header(save, compress):
    content = mtx("coordinate real general", f"9 9 {10**15}", "1 1 1").encode()
    assert_refused(save(compress(content)), 2, "more than a file of this size", ds.read)


@pytest.mark.parametrize("compress", [*COMPRESSORS.values(), bytes])
def test_most_compressible_file_is_not_taken_for_impossible(save, compress):
    content = mtx("array real general", "300 300").encode() + b"0\n" * 300**2
    assert_same(read_dense(save(compress(content))), np.zeros((300, 300)))


def test_possible_but_false_count_allocates_nothing(save):
    noise = "%" + np.random.default_rng(3).bytes(20_000).hex()
    content = mtx("coordinate real general", noise, f"9 9 {10**8}", "1 1 1")
    path = save(bz2.compress(content.encode()))
    tracemalloc.start()
    try:
        assert_refused(path, 4, f"ends after 1 of the {10**8}")
        assert tracemalloc.get_traced_memory()[1] < 10**8
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("name", COMPRESSORS)
def test_damaged_compression_is_named(save, name):
    lines = map(str, np.random.default_rng(4).random(1000))
    packed = COMPRESSORS[name](mtx("array real general", "1000 1", *lines).encode())
    for length in (5, len(packed) // 2, len(packed) - 1):
        with pytest.raises(ValueError, match=rf"mtx, line \d+: the {name} data is truncated"):
            read_dense(save(packed[:length]))
    for place in (len(packed) // 2, len(packed) - 6):
        flipped = packed[:place] + bytes([packed[place] ^ 0xFF]) + packed[place + 1 :]
        with pytest.raises(ValueError, match=rf"mtx, line \d+: the {name} data is corrupt"):
            read_dense(save(flipped))


def test_header_is_read_without_the_rest(save):
    packed = gzip.compress(
        mtx("array real general", "99999 1", *map(str, range(99999))).encode(), 1
    )
    lazy = pickle.loads(pickle.dumps(ds.read(save(packed[:-100]))))
    assert (lazy.shape, lazy.dtype) == ((99999, 1), np.float64)
    assert sum(lazy.chunks[0]) == 99999


def test_endless_line_is_refused(save, monkeypatch):
    monkeypatch.setattr("dsparse.io.text.batches.LONGEST_LINE", 100)
    monkeypatch.setattr("dsparse.io.formats.matrix_market.header.HEAD_BYTES", 7)
    monkeypatch.setattr("dsparse.io.streaming.shuffle.BATCH_BYTES", 7)
    assert_refused(save(mtx("array real general", "2 1", "1", "0" * 200)), 4, "longer than 100")


def test_file_changed_after_its_header_was_read(save):
    lazy = ds.read(save(CLEAN))
    save(CLEAN.replace("2 3 3", "9 9 3"))
    with pytest.raises(ValueError, match=r"matrix\.mtx has changed"):
        lazy.compute()


def test_system_faults_keep_their_type(tmp_path):
    with pytest.raises(FileNotFoundError):
        ds.read(tmp_path / "missing.mtx.gz")


def test_negative_zero_is_a_valid_unsigned_integer(save):
    path = save(mtx("array unsigned-integer general", "1 1", "-0"))
    assert_same(read_dense(path), np.zeros((1, 1), np.uint64))
