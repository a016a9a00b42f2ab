"""The shortcut for small ndarrays gives what a command gives, refusals included."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import hal

randoms = st.randoms(use_true_random=True)
more = settings(max_examples=4 * settings().max_examples)


def outcome(way, *arguments):
    try:
        way(*arguments)
    except hal.ExecutionError as error:
        return type(error.__cause__)
    except (hal.HalError, OverflowError, TypeError) as error:
        return type(error)
    return None


def check_alike(ways, arena, operation, *arguments):
    """Run now on the arena, and recorded, which has no shortcut, on its twin."""

    def twin_of(argument):
        if not isinstance(argument, np.ndarray) or not np.may_share_memory(argument, arena.bytes):
            return argument
        twin = arena.twin_of(argument)
        twin.flags.writeable = argument.flags.writeable
        return twin

    expected = outcome(ways.recorded, operation, *map(twin_of, arguments))
    assert outcome(ways.now, operation, *arguments) == expected
    arena.check()


def any_view(random, arena, shape, dtype):
    """Strides are arbitrary, so items may overlap each other and those of other views."""
    size = np.dtype(dtype).itemsize
    strides = [random.choice([size, size, -size, 2 * size, 5 * size, 0, 3]) for _ in shape]
    start = 512 + random.choice([0, size, random.randrange(512)])
    view = np.ndarray(shape, dtype, arena.bytes, start, random.choice([strides, strides, None]))
    view.flags.writeable = random.random() < 0.95
    return view


def any_shape(random):
    return [random.choice([0, 1, 2, 2, 3, 3, 5]) for _ in range(random.choice([0, 1, 2, 2, 2, 3]))]


@more
@given(randoms)
def test_copy(ways, layouts, random):
    arena, shape = layouts.Arena(random, 2048), any_shape(random)
    dtype = random.choice(["u1", "f4", "V3", ">i8"])
    dst = any_view(random, arena, shape, dtype)
    if random.random() < 0.1:
        shape, dtype = random.choice([(any_shape(random), dtype), (shape, "i4")])
    check_alike(ways, arena, "copy", dst, any_view(random, arena, shape, dtype))


@more
@given(randoms)
def test_fill(ways, layouts, random):
    arena = layouts.Arena(random, 2048)
    dst = any_view(random, arena, any_shape(random), random.choice(["u1", "?", "f2", ">i8", "c8"]))
    value = random.choice([1, 2.5, np.float32(3), np.int8(4)])
    check_alike(ways, arena, "fill", dst, value)


@more
@given(randoms)
def test_copy_blocks(vector_path, ways, layouts, random):
    arena = layouts.Arena(random, 2048)
    block, count = random.choice([(), (), (3,), (0,), (2, 5)]), random.choice([0, 1, 4, 9, 21])

    def any_side():
        blocks = random.choice([count, count, 7])
        array = np.ndarray((blocks, *block), "u2", arena.bytes, random.choice([64, 72, 1024]))
        index = np.array([random.randrange(max(blocks, 1)) for _ in range(count)], np.int64)
        if count and random.random() < 0.1:
            index[random.randrange(count)] = random.choice([-1, blocks, -(2**63), 2**63 - 1])
        return array, random.choice([index, index, index.astype(">i8"), index[::-1], None])

    (dst, dst_index), (src, src_index) = any_side(), any_side()
    check_alike(ways, arena, "copy_blocks", dst, src, dst_index, src_index)


def test_a_value_that_does_not_fit_writes_nothing():
    dst = np.zeros(8, np.uint8)
    with pytest.raises(OverflowError):
        hal.fill(dst[::2], 256)
    assert not dst.any()
