"""Random steps that NumPy and dsparse can both take. Each draws its arguments, then returns a
function of a module (`np` or `ds`) and an array."""

import operator

import numpy as np
from reference import DTYPES, any_tensor, matmul, random_chunks, random_dense

import dsparse as ds

OPERATORS = [
    getattr(operator, name)
    for name in "add add sub mul mul truediv floordiv mod lt ge eq ne and_ or_ xor".split()
]
# Functions whose results are exact, so that no rounding can flip a later comparison.
UNARY = "abs negative sign square logical_not isnan floor conj isfinite".split()


def some_axes(rng, x):
    if not x.ndim or rng.random() < 0.2:
        return None
    axes = rng.permutation(x.ndim)[: rng.integers(0, x.ndim + 1) if rng.random() < 0.4 else 1]
    return tuple(int(axis) - x.ndim * int(rng.random() < 0.3) for axis in axes)


def operand(rng, shape, dtype=None):
    """An array that broadcasts against `shape`, and a tensor of it that may have a fill."""
    sizes = [size if rng.random() < 0.65 else 1 for size in shape]
    if rng.random() < 0.2:
        sizes = [
            int(rng.integers(2, 4)) if size == 1 else n
            for size, n in zip(shape, sizes, strict=True)
        ]
    sizes = sizes[rng.integers(0, len(sizes) + 1) * (rng.random() < 0.3) :]
    return with_fill(rng, tuple(sizes), dtype or rng.choice(DTYPES), chance=0.3)


def with_fill(rng, shape, dtype, chance=0.6):
    dense = random_dense(rng, shape, dtype, rng.choice([0.02, 0.1, 0.25, 1]), rng.random() < 0.3)
    tensor = any_tensor(rng, dense)
    if shape and rng.random() < chance:
        axis = rng.integers(-1, len(shape))
        line = random_dense(rng, [n if x == axis else 1 for x, n in enumerate(shape)], dtype, 0.8)
        with np.errstate(all="ignore"):
            dense, tensor = dense + line, tensor + line
    pair = [dense, tensor]
    getattr(rng, "operands", []).append(pair)  # so that a `Program` can put new data in it
    return pair


def binary(rng, x):
    function = rng.choice(OPERATORS)
    pair = operand(rng, x.shape) if rng.random() < 0.7 else (rng.choice([0, 1, 2]).item(),) * 2
    step = rng.choice([1, -1])

    def apply(xp, a):
        left, right = [a, pair[xp is ds]][::step]
        # The sign of a zero is unspecified, and adding 0 makes it positive.
        return function(left, right + 0 if "div" in function.__name__ else right)

    return apply


def unary(rng, x):
    name = rng.choice(UNARY)
    return lambda xp, a: getattr(xp, name)(a)


def ternary(rng, x):
    first, second = operand(rng, x.shape, bool), operand(rng, x.shape, x.dtype)
    return rng.choice(
        [
            lambda xp, a: xp.where(first[xp is ds], a, second[xp is ds]),
            lambda xp, a: xp.where(a > 1, second[xp is ds], 0),
            lambda xp, a: xp.clip(a, second[xp is ds], 2),
            lambda xp, a: xp.nan_to_num(a, nan=3, posinf=7, neginf=-7),
            lambda xp, a: (
                ds.multiply(a, second[1], where=first[1])
                if xp is ds
                else np.where(first[0], a * second[0], x.dtype.type(0))
            ),
        ]
    )


def cast(rng, x):
    dtype = rng.choice(
        [target for target in DTYPES if target.kind == "b" or np.can_cast(x.dtype, target)]
    )
    return lambda xp, a: a.astype(dtype)


def reduction(rng, x):
    name = rng.choice("sum sum min max any all count_nonzero argmin argmax".split())
    axis, keepdims = some_axes(rng, x), bool(rng.random() < 0.5)
    if name.startswith("arg"):
        axis = axis[0] if axis else None
    if name == "sum" and x.dtype.kind in "fc" and not is_small(x):
        name = "max"
    if rng.random() < 0.3:
        return lambda xp, a: a != getattr(xp, name)(a, axis=axis, keepdims=True)
    return lambda xp, a: getattr(xp, name)(a, axis=axis, keepdims=keepdims)


def is_small(x):
    """Whether the values are small whole numbers, whose sum is exact in any order."""
    finite = np.nan_to_num(x, posinf=0, neginf=0)
    return (finite == finite.round()).all() and np.abs(finite).sum() < 2**22


def some_index(rng, shape):
    def item(size):
        kind = rng.random()
        if kind < 0.15 and size:
            return int(rng.integers(-size, size))
        if kind < 0.3 and size:
            picks = rng.integers(-size, size, rng.choice([0, 1, 3, 3, 12]))
            return np.sort(picks % size) if rng.random() < 0.3 else picks
        if kind < 0.38:
            return rng.random(size) < 0.6
        ends = [rng.choice([None, int(rng.integers(-size - 1, size + 2))]) for _ in "ab"]
        return slice(*ends, rng.choice([None, None, 2, 3, -1, -2]))

    index = [item(size) for size in shape]
    if rng.random() < 0.3:
        start = rng.integers(0, len(index) + 1)
        index[start : start + rng.integers(0, 3)] = [...]
    if rng.random() < 0.2:
        index.insert(rng.integers(0, len(index) + 1), None)
    return tuple(index)


def indexing(rng, x):
    index = some_index(rng, x.shape)
    return lambda xp, a: a[index]


def some_shape(rng, shape):
    factors = []
    for size in shape:
        for prime in rng.permutation([2, 2, 3, 5]).tolist():
            if size and size % prime == 0:
                factors, size = [*factors, prime], size // prime
        factors.append(size)
    if rng.random() < 0.3:
        factors = rng.permutation(factors).astype(int).tolist()
    sizes = [1]
    for factor in factors:
        sizes += [sizes.pop() * factor] if rng.random() < 0.55 or len(sizes) > 4 else [factor]
    return tuple(sizes)


def reshaping(rng, x):
    shape, order, axis = (
        some_shape(rng, x.shape),
        rng.permutation(x.ndim),
        rng.integers(0, x.ndim + 1),
    )
    wider = (2, *(3 if size == 1 else size for size in x.shape))
    return rng.choice(
        [
            *[lambda xp, a: a.reshape(shape)] * 5,
            *[lambda xp, a: a.transpose(order)] * 2,
            lambda xp, a: xp.expand_dims(a, axis),
            lambda xp, a: xp.squeeze(a),
            lambda xp, a: xp.moveaxis(a, order[0], -1),
            lambda xp, a: xp.broadcast_to(a, wider),
        ]
    )


def joining(rng, x):
    axis = int(rng.integers(-x.ndim, x.ndim)) if x.ndim else 0
    other = with_fill(rng, x.shape, rng.choice([x.dtype, rng.choice(DTYPES)]), chance=0.3)
    widths, mode = (
        rng.integers(0, 4, (x.ndim, 2)),
        rng.choice(["edge", "reflect", "symmetric", "wrap"]),
    )
    return rng.choice(
        [
            lambda xp, a: xp.concatenate([a, other[xp is ds][:], a], axis),
            lambda xp, a: xp.stack([other[xp is ds], a], axis),
            lambda xp, a: xp.pad(a, widths),
            lambda xp, a: xp.pad(a, widths, constant_values=(1, 0)),
            lambda xp, a: xp.pad(a, widths, mode),
        ]
    )


def diagonals(rng, x):
    k, width = int(rng.integers(-4, 5)), int(rng.integers(0, 3))
    axes = [*rng.permutation(x.ndim).tolist(), 0, 0][:2]
    if x.ndim < 2:
        return unary(rng, x)
    return rng.choice(
        [
            lambda xp, a: xp.triu(a, k),
            lambda xp, a: xp.tril(a, k),
            lambda xp, a: (
                ds.band(a, k, k + width) if xp is ds else np.tril(np.triu(a, k), k + width)
            ),
            lambda xp, a: a.diagonal(k, *axes),
        ]
    )


def product(rng, x):
    tail = (int(rng.integers(1, 7)),) * int(rng.random() < 0.7)
    other = with_fill(rng, (*x.shape[-1:], *tail), x.dtype, chance=0.2)
    split = rng.choice(["auto", "auto", "auto", "rows", "inner"])

    def apply(xp, a):
        if xp is ds:
            return ds.matmul(a, other[1], split=split)
        if not a.ndim or not np.isfinite(a).all():  # a chain's order would matter
            raise ValueError
        return matmul(a, other[0])

    return apply


def rechunking(rng, x):
    chunks = tuple(int(rng.integers(max(size // 3, 1), size + 2)) for size in x.shape)
    return lambda xp, a: a.rechunk(chunks) if xp is ds else a


STEPS = [binary, binary, binary, unary, ternary, cast, reduction, reduction, indexing, indexing]
STEPS += [reshaping, reshaping, joining, diagonals, rechunking]


def random_chain(rng, length, steps=STEPS):
    """An array and a lazy tensor, made by the same random steps."""
    shape = tuple(map(int, rng.choice([1, 4, 6, 6, 9, 10, 12], rng.choice([1, 2, 2, 2, 3, 3]))))
    dense, tensor = with_fill(rng, shape, rng.choice([*DTYPES, *[np.dtype(float)] * 6]))
    for _ in range(length):
        step = rng.choice(steps)(rng, dense)
        try:
            expected = np.asarray(step(np, dense))
        except (TypeError, ValueError, IndexError):
            continue
        if expected.size < 5000 and expected.ndim < 7 and expected.dtype != np.float16:
            dense, tensor = expected, step(ds, tensor)
    return dense, tensor


class _Recorder(np.random.Generator):
    def __init__(self, seed):
        super().__init__(np.random.PCG64(seed))
        self.operands = []


class Program:
    """Fixed random steps, which run again and again on new operands in memory."""

    def __init__(self, seed, length=3):
        rng = _Recorder(seed)
        shape = tuple(map(int, rng.choice([1, 4, 6, 9, 12], rng.choice([1, 2, 2, 2, 3]))))
        self.start = with_fill(rng, shape, rng.choice([*DTYPES, *[np.dtype(float)] * 12]))
        self.operands, self.steps, dense = rng.operands, [], self.start[0]
        for kind in rng.choice([*STEPS[:-1], product, product, product], length):
            step = kind(rng, dense)
            try:
                result = np.asarray(step(np, dense))
            except (TypeError, ValueError, IndexError):
                continue
            if result.size < 5000 and result.ndim < 7 and result.dtype != np.float16:
                dense = result
                self.steps.append((step, kind in (reduction, product)))

    def load(self, style, rng):
        """New data. Chunks, order, density and the fill's axis follow the seed `style` alone."""
        style = np.random.default_rng(style)
        is_chunked = style.random() < 0.5
        for pair in self.operands:
            shape, dtype = pair[0].shape, pair[0].dtype
            order = style.permutation(len(shape))
            density = style.choice([0.03, 0.2, 0.2, 1])
            dense = random_dense(rng, shape, dtype, density, rng.random() < 0.2)
            stored = np.array(dense.transpose(order), order="C")
            chunks = random_chunks(style, stored.shape) if is_chunked else "auto"
            tensor = ds.asarray(stored, chunks=chunks).transpose(np.argsort(order))
            if shape and style.random() < 0.3:
                axis = style.integers(-1, len(shape))
                sizes = [size if x == axis else 1 for x, size in enumerate(shape)]
                line = random_dense(rng, sizes, dtype, 0.8)
                dense, tensor = dense + line, (tensor + line).compute(scheduler="sync")
            pair[:] = dense, tensor

    def run(self):
        """The expected array and the lazy tensor; None where rounding could tell them apart."""
        dense, tensor = self.start
        for step, adds in self.steps:
            if adds and dense.dtype.kind in "fc" and not is_small(dense):
                return None
            try:
                dense = np.asarray(step(np, dense))
            except ValueError:
                return None
            tensor = step(ds, tensor)
        return dense, tensor
