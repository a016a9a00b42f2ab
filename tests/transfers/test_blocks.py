"""copy_blocks against a loop of NumPy assignments."""

import threading

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import hal

randoms = st.randoms(use_true_random=True)
INDEX_DTYPES = ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", ">i2", ">u4", ">i8"]


def model(dst, src, dst_index, src_index, axis=0, skip=None):
    dst, src = np.moveaxis(dst, axis, 0), np.moveaxis(src.copy(), axis, 0)
    pairs = zip(
        range(len(dst)) if dst_index is None else list(dst_index),
        range(len(src)) if src_index is None else list(src_index),
        strict=True,
    )
    for target, origin in pairs:
        if skip not in (target, origin):
            dst[target, ...] = src[origin, ...]


def any_index(random, count, limit, skip):
    if random.random() < 0.5 and count <= limit:
        values = random.sample(range(limit), count)
    else:
        values = random.choices(range(limit), k=count)
    if skip is not None:
        values = [skip if random.random() < 0.2 else value for value in values]
    if random.random() < 0.25:
        return values
    low, high = min(values, default=0), max(values, default=0)
    fitting = [
        name for name in INDEX_DTYPES if np.iinfo(name).min <= low <= high <= np.iinfo(name).max
    ]
    step = random.choice([1, 1, 2, -1])
    index = np.zeros(count * abs(step), random.choice(fitting))[::step]
    index[...] = values
    return index


@settings(max_examples=6 * settings().max_examples)
@given(randoms)
def test_any_layout_and_index(any_machine, any_way, layouts, random):
    dtype = layouts.dtype(random)
    count = random.choice([0, 1, 2, 7, 40, 300, 700])
    block = layouts.shape(random, random.choice([10, 400_000]) // dtype.itemsize // (count + 5))
    axis = random.randint(0, len(block))
    skip = random.choice([None, None, -1, 0])
    indexed = random.choice([(True, True), (True, True), (True, False), (False, True)])
    limits = [random.randint(1, 2 * count + 1) if side else count for side in indexed]
    indices = [
        any_index(random, count, limit, skip) if side else None
        for side, limit in zip(indexed, limits, strict=True)
    ]
    if skip == 0 and not all(indexed):  # the model cannot tell a position from an index
        skip = None
    shapes = [(*block[:axis], limit, *block[axis:]) for limit in limits]
    target = layouts.strides(random, shapes[0], dtype)
    source = layouts.strides(random, shapes[1], dtype, broadcast=True)
    arena = layouts.Arena(random, max(target.span, source.span))
    dst = arena.place(target)
    src = (arena if random.random() < 0.3 else layouts.Arena(random, source.span)).place(source)
    if limits[1] <= limits[0] and random.random() < 0.3:
        src = dst[(slice(None),) * axis + (slice(limits[1]),)]
    model(layouts.raw(arena.twin_of(dst)), layouts.raw(src), *indices, axis, skip)
    axis -= random.choice([0, len(block) + 1])
    with any_machine(random):
        any_way(random)("copy_blocks", dst, src, *indices, axis=axis, skip=skip)
    arena.check()


@settings(max_examples=2 * settings().max_examples)
@given(randoms)
def test_within_one_array(any_machine, any_way, random):
    """Most of these are large enough to go through the temporary a slice at a time."""
    shape = random.choice([(900,), (40, 20_000), (20_000, 5), (900, 900), (30, 40, 700)])
    rng = np.random.default_rng(random.randrange(1000))
    whole = rng.integers(0, 1 << 31, [extent + 2 for extent in shape], np.uint32)
    twin, axes = whole.copy(), random.sample(range(len(shape)), len(shape))
    keys = [[slice(1, -1)] * len(shape) for _ in range(2)]
    for key in random.choice([[], keys[:1], keys[1:], keys]):
        moves = [slice(2, None), slice(None, -2), slice(-2, 0, -1)]
        key[random.randrange(len(shape))] = random.choice(moves)
    dst, src, expected = (
        array[tuple(keys[side])].transpose(axes)
        for array, side in [(whole, 0), (whole, 1), (twin, 0)]
    )
    axis = random.choice([axis for axis, extent in enumerate(dst.shape) if extent < 1000])
    limit, skip = dst.shape[axis], random.choice([None, None, -1])
    count = random.choice([2, limit // 2, limit, limit])
    indices = [any_index(random, count, limit, skip) for _ in range(2)]
    if count == limit and random.random() < 0.5:
        indices[random.randrange(2)] = None
    elif count < limit and random.random() < 0.5:  # no block is both read and written
        indices = list(rng.permutation(limit)[: 2 * count].reshape(2, count))
    model(expected, src, *indices, axis, skip)
    with any_machine(random):
        any_way(random)("copy_blocks", dst, src, *indices, axis=axis, skip=skip)
    assert np.array_equal(whole, twin)


@pytest.mark.unsanitized
def test_a_permutation_of_large_blocks_takes_little_memory(run_script):
    run_script(
        """
        import numpy as np, hal

        def peak_kib():
            with open("/proc/self/status") as status:
                return int(status.read().partition("VmHWM:")[2].split()[0])

        blocks = np.repeat(np.arange(128, dtype=np.uint8), 1 << 20).reshape(128, -1)
        order = np.random.default_rng(0).permutation(128)
        before = peak_kib()
        hal.copy_blocks(blocks, blocks, src_index=order)
        assert peak_kib() - before < 32 << 10
        assert np.array_equal(blocks.min(1), order) and np.array_equal(blocks.max(1), order)
        """,
        env={"HAL_NUM_THREADS": "2"},
    )


@pytest.mark.parametrize("block", [1, 50, 40_000])
@pytest.mark.parametrize("blocks", [3, 200])
def test_the_last_of_repeated_destinations_wins(low_share_cost, block, blocks):
    count = min(8_000_000 // block, 300_000)
    src = np.repeat(np.arange(count, dtype=np.uint32), block).reshape(count, block)
    index = np.random.default_rng(0).integers(0, blocks, count)
    dst, last = np.zeros((blocks, block), np.uint32), np.zeros(blocks, np.int64)
    np.maximum.at(last, index, np.arange(count))
    hal.copy_blocks(dst, src, index)
    assert (dst == last[:, None]).all()


def test_untyped_memory():
    src = np.arange(24, dtype=np.int16).reshape(2, 4, 3)
    buffer = hal.device().allocator.allocate(40)  # three blocks of 12 bytes, and 4 to spare
    hal.copy_blocks(buffer, src, src_index=[3, 1], axis=1)
    assert buffer.read() == src[:, 3].tobytes() + src[:, 1].tobytes() + bytes(16)
    back = np.zeros_like(src)
    hal.copy_blocks(back, buffer, [0, 2], axis=1)
    assert np.array_equal(back[:, [0, 2]], src[:, [3, 1]]) and not back[:, [1, 3]].any()
    text = bytearray(b"......")
    hal.copy_blocks(text, b"aabbcc", (2, 0), range(2), block_size=2)
    assert text == b"bb..aa"
    flat = np.zeros(6, np.uint8)
    hal.copy_blocks(flat, text, src_index=[1, 0], block_size=3)
    assert flat.tobytes() == b".aabb."


def test_a_list_is_captured_and_arrays_are_read_on_each_run():
    device = hal.device()
    src, dst = np.arange(10, 15), np.zeros((3, 2), np.int64)
    listed, array = [0, 1], np.array([0, 1])
    view = device.allocator.allocate(8).view(np.int32)
    with device.command_buffer() as commands:
        commands.copy_blocks(dst[0], src, src_index=listed)
        commands.copy_blocks(dst[1], src, src_index=array)
        commands.copy_blocks(dst[2], src, commands.slot("to", (2,), np.uint8), view)
    listed[:] = array[:] = 4, 3
    hal.copy(view, np.int32([2, 4]))
    commands.run({"to": np.uint8([1, 0])})
    assert dst.tolist() == [[10, 11], [14, 13], [14, 12]]


@pytest.mark.parametrize("side", ["dst_index", "src_index"])
@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        (8, "i1"),
        (-1, "i4"),
        (-2, ">i2"),
        (255, "u1"),
        (2**64 - 1, "u8"),
        (-(2**63), "i8"),
        (8, None),
    ],
)
def test_a_bad_index_is_named_and_nothing_is_written(low_share_cost, ways, side, value, dtype):
    dst, src = np.zeros((8, 4)), np.ones((8, 4))
    values = [3] * 3000
    values[1234] = values[2900] = value
    indices = {"dst_index": [0] * 3000, "src_index": [0] * 3000}
    indices[side] = values if dtype is None else np.array(values, dtype)
    skip = None if value == -1 else -1
    message = rf"{side}\[1234\] is {value}, and {side[:3]} has 8 blocks"
    with pytest.raises(hal.OutOfRangeError, match=message):
        ways.now("copy_blocks", dst, src, **indices, skip=skip)
    for way in ways.recorded, ways.queued:
        with pytest.raises(hal.HalError) as caught:
            way("copy_blocks", dst, src, **indices, skip=skip)
        assert isinstance(caught.value.__cause__ or caught.value, hal.OutOfRangeError)
    assert not dst.any()


def test_skip_may_be_the_largest_unsigned_value():
    dst = np.zeros(2)
    hal.copy_blocks(dst, np.ones(1), src_index=np.uint64([2**64 - 1, 0]), skip=2**64 - 1)
    assert dst.tolist() == [0, 1]


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_indices_inside_the_destination_are_read_first(low_share_cost, dtype):
    table = np.random.default_rng(0).permutation(2000).astype(dtype)
    src = np.arange(2000, dtype=dtype) * 1000
    expected = np.empty_like(table)
    expected[table] = src[table[::-1]]
    hal.copy_blocks(table, src, table, table[::-1])
    assert np.array_equal(table, expected)


def test_indices_that_change_meanwhile_cause_no_stray_write():
    memory = np.zeros((3, 1000, 16), np.uint8)
    src = np.ones((1000, 16), np.uint8)
    index = np.arange(200_000) % 1000
    finished = threading.Event()

    def meddle():
        while not finished.is_set():
            for value in 1500, 5, -500, 5, 1 << 50, 5:
                index[-1] = value

    thread = threading.Thread(target=meddle)
    thread.start()
    try:
        for _ in range(40):
            try:
                hal.copy_blocks(memory[1], src, index, index)
            except hal.OutOfRangeError as error:
                assert "[199999]" in str(error)
    finally:
        finished.set()
        thread.join()
    assert not memory[::2].any()


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"src_index": [0.0] * 4}, TypeError, r"src_index\[0\] must be an integer, not float"),
        ({"src_index": [True] * 4}, TypeError, "not bool"),
        ({"src_index": np.zeros(4)}, TypeError, "float64"),
        ({"src_index": np.zeros(4, bool)}, TypeError, "bool"),
        ({"src_index": bytes(4)}, TypeError, "untyped"),
        ({"src_index": 3}, TypeError, "src_index"),
        ({"src_index": [1 << 70] * 4}, hal.OutOfRangeError, "64 bits"),
        ({"src_index": range(1 << 50)}, (hal.HalError, MemoryError), None),
        ({"src_index": np.zeros((2, 2), int)}, hal.InvalidArgumentError, r"\(2, 2\)"),
        ({"src_index": [0]}, hal.InvalidArgumentError, "dst has 4 blocks.*1 to copy"),
        ({"src_index": [0], "dst_index": [0, 1]}, hal.InvalidArgumentError, "2 entries.* 1"),
        ({"src": np.ones((4, 3), np.float32)}, hal.InvalidArgumentError, "float64.*float32"),
        ({"src": np.ones((4, 2))}, hal.InvalidArgumentError, r"\(4, 3\).*\(4, 2\)"),
        ({"src": np.ones((4, 3), object)}, TypeError, "pointers"),
        ({"src": bytes(24), "dst_index": [0, 1]}, hal.OutOfRangeError, "src has 1 blocks"),
        ({"src": np.ones((3, 4)).T, "block_size": 8}, hal.InvalidArgumentError, "24 bytes"),
        ({"dst": bytearray(8), "src": bytes(8)}, hal.InvalidArgumentError, "block_size"),
        ({"dst": np.broadcast_to(0.0, (4, 3))}, hal.PermissionDeniedError, "read-only"),
        ({"block_size": 0}, hal.InvalidArgumentError, "block_size"),
        ({"block_size": -1}, hal.OutOfRangeError, "block_size"),
        ({"axis": 2}, hal.OutOfRangeError, "axis is 2"),
        ({"axis": None}, TypeError, "axis"),
        ({"skip": 0.5}, TypeError, "skip"),
        ({"skip": 1 << 64}, hal.OutOfRangeError, "skip"),
    ],
)
def test_refusals(options, error, message):
    dst = np.zeros((4, 3))
    with pytest.raises(error, match=message):
        hal.copy_blocks(**{"dst": dst, "src": np.ones((4, 3))} | options)
    assert not dst.any()
