"""CPU executables from IREE's compiler."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import hal

load = hal.device().load_executable
LAYOUT = {"saxpy": "inout float32 y, in float32 x, float32 a, uint32 width", "locate": "out int32"}


@pytest.fixture(scope="module")
def code():
    compiler = pytest.importorskip("iree.compiler")
    return compiler.compile_file(
        str(Path(__file__).with_name("exports.mlir")),
        target_backends=["llvm-cpu"],
        extra_args=["--compile-mode=hal-executable", "--iree-llvmcpu-target-cpu=generic"],
    )


@pytest.mark.parametrize("offset", [0, 1])
def test_bindings_and_constants(code, offset, low_share_cost):
    x, y = (hal.empty(1024 + offset, np.float32)[offset:] for _ in range(2))
    x[...], y[...] = np.arange(1024), 1
    hal.dispatch(load(code, layout=LAYOUT)["saxpy"], 32, y, x, 0.5, 32)
    assert np.array_equal(y, 1 + x / 2)


def test_without_a_layout_constants_are_words(code):
    x, y = np.ones((2, 8), np.float32)
    hal.dispatch(load(code)[0], 1, y, x, np.float32(3).view(np.uint32), 8)
    assert y.tolist() == [4] * 8


def test_workgroup_ids_and_counts(code, low_share_cost):
    locate = load(code, layout=LAYOUT)["locate"]
    expected = np.tensordot([10000, 100, 1], np.indices((5, 4, 3)), 1)
    out = np.zeros((5, 4, 3), np.int32)
    hal.dispatch(locate, (3, 4, 3), out, offset=(2, 0, 0))
    assert np.array_equal(out[2:], expected[2:])
    assert not out[:2].any()
    hal.dispatch(locate, (9, 16, 3), out, workgroup_size=(2, 4))
    assert np.array_equal(out, expected)
    with pytest.raises(hal.ExecutionError, match="65535"):
        hal.dispatch(locate, (1, 1, 65536), out)
    with pytest.raises(hal.ExecutionError, match="whole workgroups"):
        hal.dispatch(locate, 2, out, offset=1, workgroup_size=2)


def test_denormals_are_flushed_only_during_the_call(code):
    x, y = np.full(4, 1e-40, np.float32), np.zeros(4, np.float32)
    hal.dispatch(load(code, layout=LAYOUT)["saxpy"], 1, y, x, 1, 4)
    assert not y.view(np.uint32).any()
    assert (x + x).view(np.uint32).all()


def test_layout_and_specialization_must_match(code):
    with pytest.raises(hal.InvalidArgumentError, match="2 bindings and 2 32-bit words"):
        load(code, layout={"saxpy": "inout float32, in float32, float32"})
    with pytest.raises(hal.InvalidArgumentError, match="has 0 constants"):
        load(code, specialization={0: 1})


def stand_in(folder, source):
    if not shutil.which("cc"):
        pytest.skip("needs a C compiler")
    command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", folder / "stand_in.so"]
    subprocess.run(command, input=source, text=True, check=True)
    return folder / "stand_in.so"


@pytest.mark.parametrize(
    ("version", "sanitizer", "imports", "message"),
    [(7, 0, 0, "version 7"), (6, 1, 0, "sanitizer"), (6, 0, 2, "'needed'"), (6, 0, 1, "no entry")],
)
def test_libraries_that_cannot_run_are_refused(tmp_path, version, sanitizer, imports, message):
    source = f"""
        struct {{ int version; char *name; int features, sanitizer; }}
            header = {{{version}, "", 0, {sanitizer}}};
        char *names[] = {{"?optional", "needed"}};
        struct {{ void *header; int imports; char **names; char rest[104]; }}
            library = {{&header, {imports}, names}};
        void *iree_hal_executable_library_query(int version, void *environment) {{
            return version == {version} ? &library : 0;
        }}"""
    with pytest.raises(hal.InvalidArgumentError, match=message):
        load(stand_in(tmp_path, source))


def test_executable_constants_and_scratch_memory(tmp_path):
    source = """
        static int run(int **environment, void **dispatch, int *workgroup) {
            int *out = *(int **)dispatch[4], *scratch = ((int **)workgroup)[2];
            scratch[2047] = environment[0][1];
            out[0] = scratch[2047], out[1] = workgroup[6];
            return 0;
        }
        struct { int version; char *name; int features, sanitizer; } header = {6, ""};
        struct { long flags; short pages; char constants, bindings, rest[52]; }
            attributes = {0, 2, 0, 1};
        void *functions[] = {run};
        void *library[16] = {&header, [3] = (void *)1, functions, &attributes, [13] = (void *)2};
        void *iree_hal_executable_library_query(int version, void *environment) { return library; }
    """
    out = np.zeros(2, np.int32)
    hal.dispatch(load(stand_in(tmp_path, source), specialization={0: 1.5, 1: -7})[0], 1, out)
    assert out.tolist() == [-7, 8192]
