"""DLPack in both directions."""

import ctypes
import gc
import weakref

import numpy as np
import pytest

import hal


class Managed(ctypes.Structure):
    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.c_void_p),
        ("strides", ctypes.c_void_p),
        ("byte_offset", ctypes.c_uint64),
    )


class Handmade:
    """Exports the numbers 0 to 7 as int16, with null strides and whatever fields are given."""

    NAME = b"dltensor_versioned"

    def __init__(self, shape=(2, 3), **fields):
        self.items, self.shape = np.arange(8, dtype=np.int16), np.array(shape, np.int64)
        plain = {"major": 1, "device_type": 1, "bits": 16, "lanes": 1, "ndim": len(shape)}
        plain |= {"data": self.items.ctypes.data, "shape": self.shape.ctypes.data}
        self.managed = Managed(**plain | fields)

    def __dlpack_device__(self):
        return self.managed.device_type, 0

    def __dlpack__(self, **options):
        signature = ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p
        new_capsule = ctypes.PYFUNCTYPE(*signature)(("PyCapsule_New", ctypes.pythonapi))
        return new_capsule(ctypes.addressof(self.managed), self.NAME, None)


class Forwarding:
    """Offers an array through DLPack alone."""

    def __init__(self, array):
        self.array = array

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)


class Unversioned(Forwarding):
    def __dlpack__(self, stream=None):
        return self.array.__dlpack__()


@pytest.mark.parametrize("dtype", ["?", "i1", "u2", "i4", "u8", "f2", "f4", "f8", "c8", "c16"])
@pytest.mark.parametrize("exporter", [Forwarding, Unversioned])
def test_dtypes_and_strides_arrive(exporter, dtype):
    source = np.arange(24).astype(dtype).reshape(4, 6)[::-1, 1::2].T
    np.testing.assert_array_equal(hal.clone(exporter(source)), source, strict=True)


def test_byte_offset_and_null_strides():
    exporter = Handmade(byte_offset=4)
    assert hal.clone(exporter).tolist() == [[2, 3, 4], [5, 6, 7]]
    hal.fill(exporter, -1)
    assert exporter.items.tolist() == [0, 1] + [-1] * 6


def test_an_empty_tensor_needs_no_address():
    assert hal.clone(Handmade((0, 3), data=None)).shape == (0, 3)


@pytest.mark.parametrize("exporter", [Handmade(flags=1), Unversioned(np.zeros(2))])
def test_read_only_tensors_are_no_destination(exporter):
    with pytest.raises(hal.PermissionDeniedError):
        hal.fill(exporter, 0)


@pytest.mark.parametrize(
    ("fields", "error", "message"),
    [
        ({"device_type": 2}, TypeError, "device type 2"),
        ({"major": 2}, TypeError, "DLPack 2"),
        ({"flags": 2}, TypeError, "a copy"),
        ({"lanes": 4}, TypeError, "4 lanes"),
        ({"code": 2, "bits": 128}, TypeError, "128 bits"),
        ({"data": None}, TypeError, "no memory"),
        ({"ndim": 65}, hal.InvalidArgumentError, "65 dimensions"),
    ],
)
def test_refused_tensors(fields, error, message):
    with pytest.raises(error, match=message):
        hal.clone(Handmade(**fields))


def test_a_recording_holds_the_tensor_and_then_releases_it():
    source, out = np.arange(4), np.zeros(4, int)
    seen = weakref.ref(source)
    with hal.device().command_buffer() as cb:
        cb.copy(out, Forwarding(source))
    del source
    cb.run()
    assert seen() is not None
    assert out.tolist() == [0, 1, 2, 3]
    del cb
    gc.collect()
    assert seen() is None


def test_an_export_shares_the_buffer_and_outlives_it():
    buffer = hal.device().allocator.allocate(8).subspan(2, 4)
    exported = np.from_dlpack(buffer)
    buffer.fill(5)
    del buffer
    assert not hal.zeros(8, np.uint8).any()
    assert exported.tolist() == [5] * 4


def test_a_read_only_buffer_exports_the_flag_or_not_at_all():
    buffer = hal.device().allocator.wrap(b"abc")
    assert not np.from_dlpack(buffer).flags.writeable
    with pytest.raises(BufferError):
        buffer.__dlpack__()


def test_an_unmappable_buffer_is_not_exported():
    with pytest.raises(BufferError, match="MAPPING"):
        np.from_dlpack(hal.device().allocator.allocate(4, usage=hal.BufferUsage.TRANSFER))
