"""Executables, layouts, and what a dispatch refuses before anything runs."""

import ctypes

import numpy as np
import pytest

import hal
from hal.kernels import abi

seen = []


@abi.FUNCTION
def note(call):
    seen.append(ctypes.string_at(call.contents.constants, 1))
    return 0


def load(layout, **options):
    return hal.device().load_executable({"first": note, "second": note}, layout=layout, **options)


def test_entry_points_by_name_and_ordinal():
    executable = load("out float32 y, in void, int8 n", tag="mine")
    assert (executable.names, executable.tag, len(executable)) == (("first", "second"), "mine", 2)
    assert executable["second"] is executable[np.int8(1)] is list(executable)[1]
    assert "first" in executable
    assert repr(executable[0]) == "<hal.Kernel first(out float32 y, in void, int8 n)>"
    for ordinal in (2, -1, 2**70):
        with pytest.raises(hal.OutOfRangeError, match=str(ordinal)):
            executable[ordinal]
    with pytest.raises(hal.InvalidArgumentError, match="third.*first"):
        executable["third"]
    with pytest.raises(TypeError):
        executable[1.0]


def test_the_same_source_loads_once():
    executable = load("out float32, int32")
    assert load([hal.Out[np.float32], np.int32]) is executable
    assert load("out float32, int64") is not executable
    assert load("out float32, int32", tag="other").tag == "other"


@pytest.mark.parametrize(
    ("source", "options", "error", "message"),
    [
        ({}, {}, hal.InvalidArgumentError, "no entry points"),
        (b"", {}, hal.InvalidArgumentError, "no code"),
        (abi.FUNCTION(), {"layout": ""}, hal.InvalidArgumentError, "no code"),
        (b"\x03\x02\x23\x07" + bytes(99), {}, hal.InvalidArgumentError, "Vulkan"),
        ("no such file.so", {}, FileNotFoundError, "no such file"),
        (1234, {"layout": ""}, TypeError, "not int"),
        (None, {}, TypeError, "not NoneType"),
        (note, {}, hal.InvalidArgumentError, "needs a layout"),
        (note, {"layout": {None: "", "other": ""}}, hal.InvalidArgumentError, "'other'"),
        (note, {"layout": "out float32 y z"}, hal.InvalidArgumentError, "cannot read"),
        (note, {"layout": "out float y"}, hal.InvalidArgumentError, "float32"),
        (note, {"layout": "out object"}, TypeError, "no plain dtype"),
        (note, {"layout": "S4"}, TypeError, "number"),
        (note, {"layout": [hal.In] * 65}, hal.OutOfRangeError, "65 bindings; the limit is 64"),
        (note, {"layout": [int] * 65}, hal.OutOfRangeError, "65 constants"),
        (note, {"layout": "", "specialization": {"n": 1}}, hal.InvalidArgumentError, "'n'"),
        (note, {"layout": "", "specialization": {"n": "1"}}, TypeError, "not a number"),
        (note, {"layout": "", "tag": 3}, TypeError, "tag"),
        (note, {"layuot": ""}, TypeError, "layuot"),
    ],
)
def test_bad_sources(source, options, error, message):
    with pytest.raises(error, match=message):
        hal.device().load_executable(source, **options)


def test_objects_without_a_factory_raise():
    with pytest.raises(TypeError):
        hal.Executable()
    with pytest.raises(TypeError):
        hal.dispatch(hal.Kernel.__new__(hal.Kernel), 1)
    assert not hal.Executable.__new__(hal.Executable).names


Y = np.zeros(4, np.float32)


@pytest.mark.parametrize(
    ("grid", "arguments", "options", "error", "message"),
    [
        (1, (Y,), {}, TypeError, "takes 2 arguments, not 1"),
        (1, (Y.astype(float), 1), {}, TypeError, "y .* float64, not float32"),
        (1, (Y.astype(">f4"), 1), {}, TypeError, ">f4"),
        (1, (None, 1), {}, TypeError, "y"),
        (1, (bytes(16), 1), {}, hal.PermissionDeniedError, "y"),
        (1, (bytearray(6), 1), {}, hal.InvalidArgumentError, "6 bytes"),
        (1, (np.lib.stride_tricks.as_strided(Y, strides=(0,)), 1), {}, ValueError, "y"),
        (1, (Y, 1.5), {}, TypeError, "n must be a scalar that fits int8"),
        (1, (Y, "1"), {}, TypeError, "n must"),
        (1, (Y, Y), {}, TypeError, r"shape \(4,\)"),
        (1, (Y, 128), {}, hal.OutOfRangeError, "128; int8 holds -128 to 127"),
        (1, (Y, np.uint64(2**63)), {}, hal.OutOfRangeError, "int8 holds"),
        (-1, (Y, 1), {}, hal.OutOfRangeError, "grid"),
        (1.0, (Y, 1), {}, TypeError, "grid"),
        ((), (Y, 1), {}, hal.InvalidArgumentError, "0 dimensions"),
        ((1, 1, 1, 1), (Y, 1), {}, hal.InvalidArgumentError, "4 dimensions"),
        ((2**32, 2**32), (Y, 1), {}, hal.OutOfRangeError, "items"),
        (np.ones(3, np.int32), (Y, 1), {}, hal.InvalidArgumentError, "uint32"),
        (bytes(8), (Y, 1), {}, hal.InvalidArgumentError, "8 bytes"),
        (1, (Y, 1), {"offset": 2**63 - 1}, hal.OutOfRangeError, "items"),
        (1, (Y, 1), {"offset": (0, 0)}, hal.InvalidArgumentError, "offset"),
        (1, (Y, 1), {"workgroup_size": 0}, hal.OutOfRangeError, "workgroup_size"),
        (0, (Y, 1.5), {}, TypeError, "n must"),
    ],
)
def test_bad_calls(grid, arguments, options, error, message):
    seen.clear()
    with pytest.raises(error, match=message):
        hal.dispatch(load("out float32 y, int8 n")[0], grid, *arguments, **options)
    assert not seen


@pytest.mark.parametrize("value", [-3, np.int8(-3), np.int64(-3), np.array(-3)])
@pytest.mark.parametrize("grid", [1, np.int16(1), [1, np.uint8(1)], np.array(1)])
def test_any_integer_will_do(grid, value):
    seen.clear()
    hal.dispatch(load("int8")[0], grid, value)
    assert seen == [b"\xfd"]


def test_usage_and_access_are_enforced():
    allocate, (kernel, _) = hal.device().allocator.allocate, load("out void, in void, int8")
    usage = hal.BufferUsage
    hal.dispatch(kernel, 1, allocate(4, usage=usage.DISPATCH), allocate(4, usage=usage.CONSTANT), 0)
    for target, source in [
        (allocate(4, usage=usage.CONSTANT), allocate(4)),
        (allocate(4), allocate(4, usage=usage.TRANSFER)),
        (allocate(4, access=hal.MemoryAccess.READ), allocate(4)),
        (allocate(4), allocate(4, access=hal.MemoryAccess.WRITE)),
    ]:
        with pytest.raises(hal.PermissionDeniedError):
            hal.dispatch(kernel, 1, target, source, 0)
