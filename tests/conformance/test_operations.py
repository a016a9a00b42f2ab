"""fill, copy and update give the same bytes and the same errors through every way in."""

import numpy as np
import pytest

import hal

DATA = bytes(range(64))
LARGEST = (1 << 63) - 1


@pytest.mark.parametrize(
    ("pattern", "unit"),
    [
        (0, b"\0"),
        (255, b"\xff"),
        (b"ab", b"ab"),
        (b"abc", b"abc"),
        (bytearray(b"abcdefg"), b"abcdefg"),
        (bytes(range(200)), bytes(range(200))),
        (np.float32(1.5), np.float32(1.5).tobytes()),
        (np.int64(-2), np.int64(-2).tobytes()),
    ],
    ids=range(8),
)
def test_fill_repeats_a_pattern_inside_its_range(make, way, pattern, unit):
    step = len(unit)
    buffer = make(b"." * (40 * step + 1))
    way.fill(buffer.subspan(1), pattern, 3 * step, 35 * step)
    assert buffer.read() == b"." * (3 * step + 1) + unit * 35 + b"." * (2 * step)


def test_a_missing_length_means_the_rest(make, way):
    dst = make(80)
    way.fill(dst, 9, offset=70)
    way.copy(dst, make(DATA), dst_offset=1, src_offset=4)
    assert dst.read() == b"\0" + DATA[4:] + bytes(9) + b"\t" * 10


@pytest.mark.parametrize("size", [1, 4097, (3 << 20) + 5])
def test_copy_between_odd_offsets(make, way, size):
    data = np.random.default_rng(size).bytes(size + 3)
    dst = make(size + 2)
    way.copy(dst, make(data), 1, 3, size)
    assert dst.read() == b"\0" + data[3:] + b"\0"


@pytest.mark.parametrize("size", [32, 1 << 20])
@pytest.mark.parametrize("shift", [0, 1, 16, "touching"])
@pytest.mark.parametrize("backwards", [False, True])
def test_overlapping_subspans_read_before_they_write(make, way, size, shift, backwards):
    shift = size if shift == "touching" else shift
    expected = bytearray(np.random.default_rng(0).bytes(size + shift))
    buffer = make(expected)
    to, start = (0, shift) if backwards else (shift, 0)
    way.copy(buffer.subspan(to, size), buffer.subspan(start).subspan(0, size))
    expected[to : to + size] = expected[start : start + size]
    assert buffer.read() == expected


def test_update_writes_at_an_offset(make, updater):
    buffer = make(DATA)
    updater.update(buffer, b"abc", 5)
    updater.update(buffer, np.arange(8, dtype=np.uint16)[::2], offset=56)
    tail = np.array([0, 2, 4, 6], np.uint16).tobytes()
    assert buffer.read() == DATA[:5] + b"abc" + DATA[8:56] + tail


def test_zero_sizes_work_after_the_same_checks(make, way):
    buffer = make(DATA)
    way.fill(make(0), b"abc")
    way.fill(buffer, 1, 64)
    way.copy(buffer, make(0), 64)
    way.copy(make(0), buffer, 0, 64)
    with pytest.raises(hal.OutOfRangeError):
        way.copy(buffer, make(0), 65)
    with pytest.raises(hal.PermissionDeniedError):
        way.fill(make(0, access=hal.MemoryAccess.READ), 1)
    assert buffer.read() == DATA


@pytest.mark.parametrize(
    ("offset", "length", "error"),
    [
        (65, None, hal.OutOfRangeError),
        (60, 5, hal.OutOfRangeError),
        (-1, 1, hal.OutOfRangeError),
        (0, -1, hal.OutOfRangeError),
        (0, -2, hal.OutOfRangeError),
        (8, LARGEST - 3, hal.OutOfRangeError),
        (LARGEST, LARGEST, hal.OutOfRangeError),
        (8, (1 << 64) - 4, hal.OutOfRangeError),
        ((1 << 64) + 1, 1, hal.OutOfRangeError),
        ((1 << 32) + 1, 1, hal.OutOfRangeError),
        (1.0, 1, TypeError),
        (0, "1", TypeError),
    ],
)
def test_a_bad_range_is_refused_and_changes_nothing(make, way, offset, length, error):
    dst, src = make(DATA), make(64)
    with pytest.raises(error):
        way.fill(dst, 1, offset, length)
    with pytest.raises(error):
        way.copy(dst, src, offset, 0, length)
    with pytest.raises(error):
        way.copy(dst, src, 0, offset, length)
    assert dst.read() == DATA


def test_nothing_is_cut_short_in_silence(make, updater):
    dst = make(DATA)
    with pytest.raises(hal.OutOfRangeError):
        updater.copy(dst, make(65))
    with pytest.raises(hal.OutOfRangeError):
        updater.update(dst, bytes(8), 57)
    assert dst.read() == DATA


def test_a_message_names_the_argument_its_value_and_the_limit(make, way):
    with pytest.raises(hal.OutOfRangeError, match=r"src_offset.*77.*48"):
        way.copy(make(64), make(48), src_offset=77)


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ((b"",), hal.InvalidArgumentError),
        ((b"abc",), hal.InvalidArgumentError),
        ((b"ab", 1, 2), hal.InvalidArgumentError),
        ((b"ab", 2, 3), hal.InvalidArgumentError),
        ((256,), hal.InvalidArgumentError),
        ((-1,), hal.InvalidArgumentError),
        ((1 << 70,), hal.InvalidArgumentError),
        ((1.5,), TypeError),
        (("a",), TypeError),
        ((None,), TypeError),
    ],
    ids=str,
)
def test_a_bad_pattern_is_refused(make, way, arguments, error):
    dst = make(DATA)
    with pytest.raises(error):
        way.fill(dst, *arguments)
    assert dst.read() == DATA


NOT_OPERANDS = [
    None,
    7,
    "text",
    [1, 2],
    np.zeros(1, object),
    np.zeros(1, [("field", object)]),
    np.array(["text"], np.dtypes.StringDType()),
    memoryview(np.zeros(1, object)),
]


@pytest.mark.parametrize("value", NOT_OPERANDS, ids=range(len(NOT_OPERANDS)))
def test_what_is_not_plain_memory_is_a_type_error(make, updater, value):
    buffer = make(DATA)
    with pytest.raises(TypeError):
        updater.copy(buffer, value)
    with pytest.raises(TypeError):
        updater.update(buffer, value)
    with pytest.raises(TypeError):
        hal.copy(value, buffer.subspan(0, 8))
    with pytest.raises(TypeError):
        hal.fill(value, 0)
    assert buffer.read() == DATA
