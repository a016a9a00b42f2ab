"""Operands that are supplied on each run."""

import numpy as np
import pytest

import hal


@pytest.fixture
def typed(make):
    return lambda array: make(array.tobytes()).view(array.dtype, array.shape)


@pytest.fixture
def shift(device):
    """dst[1:] = src[:-1]; dst[0] = -1, over eight int32."""
    with device.command_buffer() as cb:
        dst, src = cb.slot("dst", (8,), np.int32), cb.slot("src", (8,), np.int32)
        cb.copy(dst[1:], src[:-1])
        cb.fill(dst[:1], -1)
    return cb


def values(operand):
    array = np.empty(8, np.int32)
    hal.copy(array, operand)
    return array.tolist()


COUNT = np.arange(8, dtype=np.int32)


def test_each_run_uses_its_own_bindings(device, make, typed, shift):
    first, second = typed(0 * COUNT), make(32)
    shift.run({"dst": first, "src": typed(COUNT)})
    device.queue().submit(shift, bindings={"dst": second, "src": first}).wait()
    assert values(first) == [-1, 0, 1, 2, 3, 4, 5, 6]
    assert values(second) == [-1, -1, 0, 1, 2, 3, 4, 5]


def test_bindings_may_alias(make, shift, low_share_cost):
    buffer = make(COUNT.tobytes() + bytes(4))
    shift.run({"dst": buffer.subspan(0, 32), "src": buffer.subspan(0, 32)})
    shift.run({"dst": buffer.subspan(4), "src": buffer.subspan(0, 32)})
    assert values(buffer.subspan(4)) == [-1, -1, 0, 1, 2, 3, 4, 5]


def test_repeat_cycles_through_a_list_of_bindings(typed, shift):
    a, b = typed(COUNT), typed(0 * COUNT)
    shift.run([{"dst": b, "src": a}, {"dst": a, "src": b}], repeat=3)
    assert values(a) == [-1, -1, 0, 1, 2, 3, 4, 5]
    assert values(b) == [-1, -1, -1, 0, 1, 2, 3, 4]


def test_a_slot_takes_basic_slicing(device, make, typed):
    source, buffer = np.arange(24, dtype=np.int16).reshape(4, 6), make(12)
    with device.command_buffer() as cb:
        cb.copy(buffer.view(np.int16, (2, 3)), cb.slot("x", (4, 6), np.int16)[::-2, 1::2])
    cb.run({"x": typed(source)})
    assert buffer.read() == source[::-2, 1::2].tobytes()


def test_a_scalar_slot_is_a_fill_value(device, typed):
    dst = typed(COUNT)
    with device.command_buffer() as cb:
        cb.fill(dst, cb.slot("value", (), np.int32))
    for value in 5, np.int32(-6):
        cb.run({"value": value})
        assert values(dst) == [value] * 8


def test_bad_bindings_are_refused_before_anything_runs(device, make, typed, shift):
    dst, src = typed(COUNT), typed(COUNT)
    good = {"dst": dst, "src": src}
    for error, bindings in [
        (hal.InvalidArgumentError, None),
        (hal.InvalidArgumentError, {"dst": dst}),
        (hal.InvalidArgumentError, good | {"other": src}),
        (hal.InvalidArgumentError, good | {"src": typed(COUNT[:7])}),
        (hal.InvalidArgumentError, good | {"src": make(31)}),
        (hal.InvalidArgumentError, good | {"src": typed(COUNT.astype(np.float32))}),
        (hal.InvalidArgumentError, [good, {"dst": dst}]),
        (hal.PermissionDeniedError, good | {"dst": make(32, access=hal.MemoryAccess.READ)}),
        (TypeError, good | {"src": None}),
        (TypeError, 7),
    ]:
        with pytest.raises(error):
            shift.run(bindings, repeat=2)
        with pytest.raises(error):
            device.queue().submit(shift, bindings=bindings, repeat=2)
    assert values(dst) == COUNT.tolist()


def test_a_slot_is_an_operand_only_in_its_own_recording(device):
    with device.command_buffer() as owner, device.command_buffer() as other:
        slot = owner.slot("x", (4,), np.uint8)
        for target in other, hal, device.queue():
            with pytest.raises(hal.InvalidArgumentError):
                target.fill(slot, 1)
    with owner, pytest.raises(hal.InvalidArgumentError):
        owner.fill(slot, 1)


def test_replay_merges_slots_by_name(device, typed, shift):
    with device.command_buffer() as cb:
        cb.fill(cb.slot("src", (8,), np.int32), 4)
        shift.replay(cb)
    dst = typed(COUNT)
    cb.run({"dst": dst, "src": typed(COUNT)})
    assert values(dst) == [-1] + [4] * 7


def test_replay_refuses_slots_that_disagree(device, shift):
    with device.command_buffer() as cb:
        cb.slot("src", (9,), np.int32)
        with pytest.raises(hal.InvalidArgumentError):
            shift.replay(cb)
    assert len(cb) == 0


def test_strided_bindings_may_meet_other_operands(device, typed):
    expected = np.arange(16, dtype=np.int32)
    memory = typed(expected)

    def program(copy, evens, shifted, fixed):
        copy(evens[1:], shifted[:-1])
        copy(fixed[:4], evens[4:])
        copy(shifted[2:6], fixed[:4])
        copy(evens[:2], shifted[2:4])

    with device.command_buffer() as cb:
        program(cb.copy, cb.slot("a", 8, np.int32), cb.slot("b", 8, np.int32), memory)
    for keys in np.s_[::2, 3:11], np.s_[::2, ::-2], np.s_[14::-2, ::2]:
        cb.run({"a": memory[keys[0]], "b": memory[keys[1]]})
        program(lambda dst, src: np.copyto(dst, src.copy()), *(expected[k] for k in keys), expected)
        assert values(memory[:8]) + values(memory[8:]) == expected.tolist()
