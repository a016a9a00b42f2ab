"""Shared libraries and function pointers."""

import ctypes
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import hal
from hal.kernels import abi

load = hal.device().load_executable
GAIN = {"gain": 2}


def compile_library(path, *flags, version=1):
    if not shutil.which("cc"):
        pytest.skip("needs a C compiler")
    source = Path(__file__).with_name("library.c")
    command = ["cc", "-shared", "-fPIC", f"-I{hal.get_include()}", f"-DVERSION={version}"]
    subprocess.run([*command, *flags, source, "-o", path], check=True)
    return path


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    strict = "-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror"
    return compile_library(tmp_path_factory.mktemp("native") / "library.so", *strict)


@pytest.fixture(scope="module")
def bare(tmp_path_factory):
    return compile_library(tmp_path_factory.mktemp("native") / "bare.so", "-DBARE")


def echo(source):
    out = np.zeros((2, 3))
    hal.dispatch(load(source, specialization=GAIN)["echo"], 1, out, 255, 0.5, -7, 3)
    return out.ravel().tolist()


@pytest.mark.parametrize("spell", [Path, str, Path.read_bytes, ctypes.CDLL])
def test_constants_are_a_c_struct(library, spell):
    assert echo(spell(library)) == [255, 0.5, -7, 3, 2, 1]


@pytest.mark.parametrize(("given", "taps"), [({}, 3), ({"taps": 5}, 5)])
def test_specialization(library, given, taps, low_share_cost):
    x, out = np.arange(1000.0), np.zeros(1001 - taps)
    executable = load(library, specialization=GAIN | given)
    hal.dispatch(executable["convolve"], len(out), out, x)
    assert np.array_equal(out, np.convolve(x, [2] * taps, "valid"))
    assert load(library.read_bytes(), specialization=given | GAIN) is executable
    with pytest.raises(hal.ExecutionError, match="x is too short"):
        hal.dispatch(executable["convolve"], len(out), out, x[:-1])


def test_bad_options(library):
    with pytest.raises(hal.InvalidArgumentError, match="needs a value for 'gain'"):
        load(library)
    with pytest.raises(hal.InvalidArgumentError, match="'tap'.*'taps'"):
        load(library, specialization=GAIN | {"tap": 1})
    with pytest.raises(hal.OutOfRangeError, match="taps is 300"):
        load(library, specialization=GAIN | {"taps": 300})
    with pytest.raises(hal.InvalidArgumentError, match="describes itself"):
        load(library, specialization=GAIN, layout="")


def test_elementwise_entry(library):
    scale = load(library, specialization=GAIN)["scale"]
    x = np.arange(12, dtype=np.int32).reshape(3, 4).T
    assert np.array_equal(hal.apply(scale, x), 2.0 * x)
    with pytest.raises(TypeError, match="complex128"):
        hal.apply(scale, x + 1j)
    with pytest.raises(TypeError, match="use apply"):
        hal.dispatch(scale, 1, np.zeros(1), np.zeros(1))


def test_a_file_that_is_rewritten_loads_afresh(library, tmp_path):
    path = Path(shutil.copy(library, tmp_path))
    assert echo(path)[-1] == 1
    path.write_bytes(compile_library(tmp_path / "next.so", version=2).read_bytes())
    assert (echo(path)[-1], echo(library)[-1]) == (2, 1)


@pytest.mark.skipif(not shutil.which("c++"), reason="needs a C++ compiler")
def test_the_header_is_also_cxx(tmp_path):
    assert echo(compile_library(tmp_path / "cxx.so", "-xc++", "-fvisibility=hidden"))[0] == 255


@pytest.mark.parametrize("length", [5, 63, 100, 1000, 8192])
def test_a_library_cut_short_is_refused(library, length):
    with pytest.raises(hal.InvalidArgumentError, match="cut short"):
        load(library.read_bytes()[:length])


def counts(kernel):
    out = np.zeros(300, np.int64)
    hal.dispatch(kernel, len(out), out)
    return out.tolist() == list(range(300))


def test_a_library_without_a_table(bare):
    assert counts(load(bare, layout={"count_up": "out int64"})["count_up"])
    with pytest.raises(hal.InvalidArgumentError, match="no entry points"):
        load(bare)
    with pytest.raises(hal.InvalidArgumentError, match="no symbol 'count_down'"):
        load(bare, layout={"count_down": ""})


def test_ctypes_pointer(bare):
    assert counts(load(ctypes.CDLL(bare).count_up, layout="out int64")["count_up"])


def test_cffi_pointer(bare):
    ffi = pytest.importorskip("cffi").FFI()
    ffi.cdef("int count_up(const void *);")
    opened = ffi.dlopen(str(bare))
    assert counts(load(opened.count_up, layout="out int64")[0])
    with pytest.raises(TypeError, match="function pointer"):
        load(ffi.new("int *"), layout="")


def test_a_cffi_library_outlives_its_handle(tmp_path):
    ffi = pytest.importorskip("cffi").FFI()
    ffi.cdef("int count_up(const void *);")
    opened = ffi.dlopen(str(compile_library(tmp_path / "own.so", "-DBARE")))
    kernel = load(opened.count_up, layout="out int64")[0]
    ffi.dlclose(opened)
    assert counts(kernel)


def test_numba_cfunc():
    numba = pytest.importorskip("numba")
    pointer, bindings = numba.types.CPointer, abi.Call.bindings.offset // 8

    @numba.extending.intrinsic
    def address_of(_, value):
        def emit(context, builder, signature, values):
            return builder.bitcast(values[0], context.get_value_type(numba.types.voidptr))

        return numba.types.voidptr(value), emit

    @numba.cfunc(numba.int32(pointer(pointer(pointer(numba.int64)))))
    def count_up(call):
        box = numba.carray(address_of(call), 6, np.int64)
        for index in range(box[0], box[3]):
            call[bindings][0][index] = index
        return 0

    assert counts(load(count_up, layout=[hal.Out[np.int64]])["count_up"])
