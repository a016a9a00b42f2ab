"""Strided, indexed and joined copies: the headline rows, and sweeps over what those leave out."""

import math

import numpy as np
from harness import KiB, MiB, Row, Size
from operands import blank, noise

import hal

CACHE_BLOCKS, CACHE_BLOCK = 16_384, 32 * KiB


def typed(make, shape, dtype):
    return make(math.prod(shape) * np.dtype(dtype).itemsize).view(dtype).reshape(shape)


def as_tensors(value):
    import torch

    if isinstance(value, list):
        return [as_tensors(item) for item in value]
    return torch.from_numpy(value) if isinstance(value, np.ndarray) else value


def compare(row, make, statements):
    """Add a side for each statement over `dst`, `src`, `to` and `at`.

    `make` takes the row's case and returns those four, and a function that gives the right result.
    A statement that has no `dst` to write makes a new array.
    """

    def add(name, statement):
        @row.side(name)
        def _(**case):
            *operands, expected = make(**case)
            written = operands[0]
            if "torch" in name:
                import torch

                operands = as_tensors(operands)
            dst, src, to, at = operands
            made = yield statement
            result = np.asarray(made) if written is None else written
            assert np.array_equal(result.view("u1"), np.ascontiguousarray(expected()).view("u1"))

    for name, statement in statements.items():
        add(name, statement)


# Blocks


def gathering(block, total):
    """Blocks are rows of the widest integers that fit, which is the peers' best case."""
    dtype = np.int64 if block % 8 == 0 else np.uint8
    shape = total // block, block // np.dtype(dtype).itemsize
    src = typed(noise, shape, dtype)
    at = np.random.default_rng(0).permutation(shape[0])
    return typed(blank, shape, dtype), src, None, at, lambda: src[at]


def swapping(block, total):
    dst, src, _, at, _ = gathering(block, total)
    to = np.random.default_rng(1).permutation(len(at))
    return dst, src, to, at, lambda: src[at[np.argsort(to)]]


GATHERS = {
    "hal": "hal.copy_blocks(dst, src, src_index=at)",
    "numpy": "src.take(at, 0, dst, 'clip')",  # the default mode copies twice
    "torch": "torch.index_select(src, 0, at, out=dst)",
}
SWAPS = {
    "hal": "hal.copy_blocks(dst, src, to, at)",
    "numpy": "dst[to] = src.take(at, 0)",
    "torch": "dst.index_copy_(0, to, src.index_select(0, at))",
}
SWAP_LOOP = {"numpy loop": "for d, s in zip(to.tolist(), at.tolist()): dst[d] = src[s]"}
CACHE = {
    "cases": [{"block": CACHE_BLOCK, "total": CACHE_BLOCKS * CACHE_BLOCK}],
    "nbytes": CACHE_BLOCKS * CACHE_BLOCK,
}
BLOCK_SWEEP = {
    "cases": [
        {"block": Size(block), "total": Size(total)}
        for block, total in [
            (8, 128),
            (8, 8 * MiB),
            (100, 100 * KiB),
            (KiB, 32 * MiB),
            (MiB, 64 * MiB),
        ]
    ],
    "nbytes": lambda block, total: total,
}

compare(Row("Gather 16,384 blocks of 32 KiB", 1.4, **CACHE), gathering, GATHERS)
compare(Row("The same, indexed on both sides", 3, **CACHE), swapping, SWAPS | SWAP_LOOP)
compare(Row("Gather {total} in blocks of {block}", 1, **BLOCK_SWEEP), gathering, GATHERS)
compare(Row("Both sides indexed, {total} in blocks of {block}", 1, **BLOCK_SWEEP), swapping, SWAPS)


rearrange = Row(
    "Move {pairs} blocks within one float32 array of {shape}, along axis {axis}",
    1,
    cases=[
        {"shape": shape, "axis": axis, "pairs": pairs}
        for shape, axis in [
            *((shape, 0) for shape in [(16,), (100_000,), (2000, 1024), (2000, 8192)]),
            *((shape, 1) for shape in [(4, 100_000), (100_000, 4)]),
        ]
        for pairs in ("disjoint", "permuted")
    ],
)


def rearranging(statement, shape, axis, pairs):
    x, rng = typed(noise, shape, np.float32), np.random.default_rng(0)
    to, at = rng.permutation(shape[axis]), rng.permutation(shape[axis])
    if pairs == "disjoint":
        to, at = to.reshape(2, -1)
    variables = {"x": x, "to": to, "at": at}
    yield statement, variables
    x[...] = typed(noise, shape, np.float32)  # each call moves the blocks on, so start again
    expected = np.moveaxis(x.view("u4").copy(), axis, 0)
    expected[to] = expected[at]
    exec(statement, {"hal": hal}, variables)  # noqa: S102
    assert np.array_equal(np.moveaxis(x.view("u4"), axis, 0), expected)


@rearrange.side("hal")
def _(axis, **case):
    statement = f"hal.copy_blocks(x, x, to, at{', axis=1' * axis})"
    yield from rearranging(statement, axis=axis, **case)


@rearrange.side("numpy")
def _(axis, **case):
    yield from rearranging(f"x[{':, ' * axis}to] = x.take(at, {axis})", axis=axis, **case)


# Joins


def stacking(count, shape, has_out):
    src = [part.copy() for part in typed(noise, (count, *shape), np.float32)]
    dst = typed(blank, (count, *shape), np.float32) if has_out else None
    return dst, src, None, None, lambda: np.stack(src)


def concatenating(count, shape, axis):
    src = [part.copy() for part in typed(noise, (count, *shape), np.float32)]
    return None, src, None, axis, lambda: np.concatenate(src, axis)


compare(
    Row("Stack 64 float32 images of 3×224×224", 2, nbytes=64 * 3 * 224 * 224 * 4),
    lambda: stacking(64, (3, 224, 224), has_out=True),
    {
        "hal": "hal.stack(src, out=dst)",
        "hal on torch tensors": "hal.stack(src, out=dst)",
        "numpy": "np.stack(src, out=dst)",
        "torch": "torch.stack(src, out=dst)",
    },
)
compare(
    Row("Stack {count:,} arrays of 16 floats", 1, cases=[{"count": n} for n in (2, 100, 10_000)]),
    lambda count: stacking(count, (16,), has_out=False),
    {
        "hal": "hal.stack(src)",
        "numpy": "np.array(src)",  # several times faster than np.stack
        "torch": "torch.stack(src)",
    },
)
compare(
    Row("Stack {count:,} tensors of 16 floats", 1, ("numpy",), cases=[{"count": 100}]),
    lambda count: stacking(count, (16,), has_out=False),
    {
        "hal on torch tensors": "hal.stack(src)",
        "numpy on torch tensors": "np.stack(src)",
        "torch": "torch.stack(src)",
    },
)
compare(
    Row(
        "Concatenate {count:,} float32 arrays of {shape} along axis {axis}",
        1,
        cases=[
            {"count": 2, "shape": (5, 3), "axis": 0},
            {"count": 1000, "shape": (37, 9), "axis": 0},
            {"count": 3, "shape": (100_003, 1), "axis": 1},
            {"count": 7, "shape": (1501, 333), "axis": 1},
        ],
    ),
    concatenating,
    {
        "hal": "hal.concatenate(src, at)",
        "numpy": "np.concatenate(src, at)",
        "torch": "torch.cat(src, at)",
    },
)


def mixing(dtypes, side, key):
    planes = np.random.default_rng(0).integers(0, 100, (side, side))
    src = [eval(f"x[{key}]", {"x": planes.astype(dtype)}) for dtype in dtypes.split(", ")]
    return None, src, None, None, lambda: np.stack(src, -1)


compare(
    Row(
        "Stack `x[{key}]` of {side}×{side} along the last axis, from {dtypes}",
        1,
        cases=[
            {"dtypes": dtypes, "side": side, "key": key}
            for dtypes, side, key in [
                ("f4, f8", 4, ":"),
                ("f4, f8", 1000, ":"),
                ("u1, i2, f4", 1000, ":"),
                ("u1, i2, f4", 1000, ":, 1:-1"),
                ("f4, f8", 1000, "::2, ::2"),
                (">f4, >f4", 1000, ":"),
            ]
        ],
    ),
    mixing,
    {"hal": "hal.stack(src, -1)", "numpy": "np.stack(src, -1)"},
)


# Strides


def permuting(shape, axes, dtype):
    src = typed(noise, shape, dtype).transpose(axes)
    return typed(blank, src.shape, dtype), src, None, None, lambda: src


def slicing(shape, key, dtype):
    src = eval(f"x[{key}]", {"x": typed(noise, shape, dtype)})
    return typed(blank, src.shape, dtype), src, None, None, lambda: src


COPIES = {"hal": "hal.copy(dst, src)", "numpy": "dst[...] = src", "torch": "dst.copy_(src)"}

compare(
    Row("Transposing copy, 4096×4096 float32", 4, nbytes=64 * MiB),
    lambda: permuting((4096, 4096), (1, 0), np.float32),
    COPIES,
)
compare(
    Row("NHWC to NCHW, 64×224×224×3 uint8", 2, nbytes=64 * 224 * 224 * 3),
    lambda: permuting((64, 224, 224, 3), (0, 3, 1, 2), np.uint8),
    COPIES,
)
compare(
    Row(
        "Permute {shape} of {dtype} to axes {axes}",
        1,
        cases=[
            {"shape": shape, "axes": axes, "dtype": dtype}
            for shape, axes, dtype in [
                *(((1009, 1201), (1, 0), t) for t in ("u1", "i2", "f4", "f8", "c16")),
                ((5, 7), (1, 0), "f4"),
                ((97, 131), (1, 0), "f8"),
                ((3, 1081, 1921), (1, 2, 0), "u1"),
                ((7, 501, 12, 64), (0, 2, 1, 3), "f2"),
                ((11, 13, 17, 19, 23), (4, 2, 0, 3, 1), "f4"),
            ]
        ],
    ),
    permuting,
    COPIES,
)
compare(
    Row(
        "Copy `x[{key}]` of {shape}, {dtype}",
        1,
        cases=[
            {"shape": shape, "key": key, "dtype": dtype}
            for shape, key, dtype in [
                *(((1_000_003,), "::2", t) for t in ("u1", "V3", "f4", "V12")),
                ((1_000_003,), "::-1", "f8"),
                ((1081, 1921, 3), "..., ::-1", "u1"),
                ((2001, 2003), "100:-100, 7:-7", "f4"),
            ]
        ],
    ),
    slicing,
    {name: COPIES[name] for name in ("hal", "numpy")},  # torch has no negative steps or void items
)
