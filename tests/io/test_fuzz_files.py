"""Seeded damage to files. Each is read, or refused by name, the same in pieces as whole.

DSPARSE_FUZZ multiplies the number of cases.
"""

import gzip
import json
import os
import random
import re
import zlib

import dask
import numpy as np
import pytest
import scipy.sparse as sp
from reference import assert_same
from saving import tiny_tasks

import dsparse as ds

ROUNDS = int(os.environ.get("DSPARSE_FUZZ", "1"))
BANNER = "%%MatrixMarket matrix "
TEXTS = {
    "general.mtx": BANNER + "coordinate real general\n% a\n3 4 3\n1 1 1.5\n3 4 -2e3\n2 1 4\n",
    "hermitian.mtx": BANNER + "coordinate complex hermitian\n3 3 3\n1 1 1 0\n3 1 2 -1\n2 3 4 5\n",
    "array.mtx": BANNER + "array integer skew-symmetric\n4 4\n1\n2\n0\n4\n5\n6\n",
    "numbers.csv": "source,target,weight\n0,1,1.5\n2,0,-2\n1,1,4\n3,2,7\n",
    "labels.csv": 'Title\nfrom;to;weight\nal;"b;o";1,5\n"c\ny";al;2\n# note\nal;al;3\n',
    "edges.txt": "# From\tTo\r\n0\t1\r\n12\t3\r\n4\t4\r\n3\t0\r\n",
    "words.txt": 'al bo\nbo "c y"\nal di\ndi bo\n',
    "cube.tns": "# a\n1 1 2 1.5\n2 3 1 -4\n1 2 2 3\n2 2 2 1e2\n",
    "rows.svm": "+1 1:1.5 3:2\n-1\n0,2 qid:7 2:-4 1:1e3 # a\n1 4:1\n",
}
WORDS = [
    *(bytes([code]) for code in b" \t\r\n\"',;:.#%-+e0x\0\x1a\x1f\x0b\xff"),
    *(
        word.encode()
        for word in ("\ufeff", "\xa0", "\x85", "\u0663", "nan", "inf", "1e999", "\r\n")
    ),
    *(str(number).encode() for number in (2**31, 2**62 - 1, 2**62, 2**63, 2**64, 10**15, 10**400)),
]


def damaged(rng, content):
    digits = list(re.finditer(rb"\d", content))
    if digits and rng.random() < 0.3:  # a changed digit passes more checks than other damage
        place = rng.choice(digits).start()
        return (
            content[:place]
            + rng.choice([b"0", b"1", b"2", rng.choice(WORDS)])
            + content[place + 1 :]
        )
    for _ in range(rng.choice([1, 1, 2, 4])):
        start = rng.randrange(len(content) + 1)
        stop = start + rng.choice([0, 0, 1, 1, 1, 4, 12, len(content)])
        other = rng.randrange(len(content) + 1)
        new = [rng.choice(WORDS), rng.choice(WORDS), rng.randbytes(1), content[other:][:12], b""]
        content = content[:start] + rng.choice(new) + content[stop:]
    return content


def outcome(path):
    """The tensor's shape and entries, or None if it is refused as it should be."""
    try:
        tensor = ds.read(path)
        coords, values = tensor.to_coo()
    except (ValueError, TypeError) as error:
        assert path.name in str(error)
        is_text = path.name.removesuffix(".gz") in TEXTS
        assert not is_text or re.search(r", line \d+: |is too large|overflows", str(error))
        return None
    assert ((coords >= 0) & (tensor.shape > coords.T).T).all()
    return tensor.shape, coords.tolist(), values.astype(str).tolist()


@pytest.fixture(autouse=True)
def one_thread():
    with dask.config.set(scheduler="sync"):
        yield


@pytest.mark.parametrize("name", TEXTS)
@pytest.mark.slow
def test_text(tmp_path, name):
    rng, path, read = random.Random(name), tmp_path / name, 0
    for _ in range(25 * ROUNDS):
        path.write_bytes(content := damaged(rng, TEXTS[name].encode()))
        whole = outcome(path)
        with tiny_tasks(rng.choice([112, 400])):
            assert outcome(path) == whole, content
        read += whole is not None
    assert 0 < read < 25 * ROUNDS


@pytest.mark.parametrize("name", ["general.mtx", "labels.csv"])
def test_compressed_text_is_never_misread(tmp_path, name):
    rng, path = random.Random(name), tmp_path / f"{name}.gz"
    path.write_bytes(packed := gzip.compress(TEXTS[name].encode(), mtime=0))
    expected = outcome(path)
    for _ in range(30 * ROUNDS):
        path.write_bytes(packed[:2] + damaged(rng, packed[2:]))
        assert outcome(path) in (None, expected)


@pytest.mark.parametrize("format", ["csr", "coo", "bsr", "dia", "npy"])
def test_numpy_files(tmp_path, format):
    rng, dense = random.Random(format), np.array([[0, 1.5, 0, 2], [3, 0, 0, 4]])
    path = tmp_path / ("a.npy" if format == "npy" else "a.npz")
    if format == "npy":
        np.save(path, dense)
    else:
        sp.save_npz(path, sp.csr_array(dense).asformat(format), compressed=format == "csr")
    content, expected = path.read_bytes(), outcome(path)
    members = {} if format == "npy" else dict(np.load(path))
    for _ in range(20 * ROUNDS):
        place = rng.randrange(len(content))
        flipped = content[:place] + rng.randbytes(1) + content[place + 1 :]
        path.write_bytes(rng.choice([flipped, damaged(rng, content)]))
        assert outcome(path) in (None, expected) or format == "npy"  # .npy has no checksum
        if members:  # wrong arrays under right checksums
            name = rng.choice(list(members))
            array = members[name].copy()
            if array.dtype.kind == "i":
                array = array.astype("i8")
                array.flat[rng.randrange(array.size)] = rng.choice([-1, 0, 1, 5, 2**40, -(2**63)])
            changed = rng.choice(
                [array, array, array.ravel()[1:], array[None], array.T, np.float32(1)]
            )
            np.savez(path, **members | {name: changed})
            outcome(path)


def leaves(fields):
    for key in fields if isinstance(fields, dict) else range(len(fields)):
        yield fields, key
        if isinstance(fields[key], dict | list) and key not in ("sketch", "points"):
            yield from leaves(fields[key])


@pytest.mark.parametrize("compression", [None, "lz4"])
def test_store(tmp_path, compression):
    rng, path = random.Random(compression or ""), tmp_path / "a.dsparse"
    dense = np.vstack([np.ones((10, 12)), np.eye(10, 12), np.eye(10, 12, 11), np.ones((10, 12))])
    dense[31:] = 0
    ds.asarray(dense, chunks=(10, 12)).write(path, compression=compression)
    files = {file: file.read_bytes() for file in sorted(path.rglob("*.*"))}
    expected, manifest = outcome(path), path / "manifest.json"
    assert_same(ds.read(path), dense)
    for _ in range(40 * ROUNDS):
        victim, fields = rng.choice(list(files)), json.loads(files[manifest])
        place, content = rng.randrange(len(files[victim])), files[victim]
        flipped = content[:place] + rng.randbytes(1) + content[place + 1 :]
        victim.write_bytes(content := rng.choice([flipped, flipped, damaged(rng, content)]))
        assert outcome(path) in (None, expected)

        # Again with checksums that agree, as from a faulty writer.
        if victim == manifest:
            holder, key = rng.choice(list(leaves(fields)))
            holder[key] = rng.choice([None, -1, 0, 1, 2**70, 0.5, "a", [], [[1]], {}, True])
        for block in fields["blocks"] if victim != manifest else ():
            if block["file"] == victim.name:
                block.update(size=len(content), crc32=zlib.crc32(content))
        fields.pop("checksum")
        plain = json.dumps(fields, sort_keys=True, separators=(",", ":")).encode()
        manifest.write_text(json.dumps(fields | {"checksum": zlib.crc32(plain)}))
        outcome(path)
        for file in (victim, manifest):
            file.write_bytes(files[file])
