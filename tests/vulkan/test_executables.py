"""Loading shaders, and dispatching them."""

import gc

import numpy as np
import pytest

import hal
from hal import MemoryAccess
from hal.vulkan.source import compile_glsl

HEAD = "#version 450\n"
OUT = "layout(binding = 0) buffer Out { uint result[]; };\n"
NUMBER = OUT + "void main() { result[gl_GlobalInvocationID.x] = gl_GlobalInvocationID.x + 1; }"


@pytest.fixture
def load(gpu, glsl):
    return lambda body, **options: gpu.load_executable(glsl(body), **options)["main"]


def computed(kernel, count, grid, *arguments, **options):
    result = np.zeros(count, np.uint32)
    hal.dispatch(kernel, grid, result, *arguments, **options)
    return result.tolist()


def test_every_kind_of_source(gpu, glsl, tmp_path):
    code = glsl(NUMBER)
    (tmp_path / "a.spv").write_bytes(code)
    (tmp_path / "body.h").write_text(NUMBER + "\n")
    (tmp_path / "a.comp").write_text(
        HEAD + '#extension GL_GOOGLE_include_directive : require\n#include "body.h"\n'
    )
    words = np.frombuffer(code, np.uint32)
    paths = [tmp_path / "a.spv", str(tmp_path / "a.spv"), tmp_path / "a.comp"]
    for source in [code, bytearray(code), words, words.byteswap(), HEAD + NUMBER, *paths]:
        assert computed(gpu.load_executable(source)[0], 3, 2) == [1, 2, 0]


def test_glsl_needs_glslang_and_spirv_does_not(gpu, glsl, monkeypatch):
    code = glsl("layout(local_size_x = 3) in;" + NUMBER)
    monkeypatch.setenv("PATH", "")
    with pytest.raises(hal.FailedPreconditionError, match="glslang-tools"):
        compile_glsl(HEAD + NUMBER)
    assert computed(gpu.load_executable(code)[0], 2, 2) == [1, 2]


def test_each_entry_point_has_its_own_pipeline(gpu, two_entries):
    executable = gpu.load_executable(two_entries, tag="pair")
    assert (executable.names, executable.tag) == (("double", "count"), "pair")
    assert executable is gpu.load_executable(two_entries, tag="pair")
    assert [kernel.workgroup_size for kernel in executable] == [(4, 1, 1), (8, 1, 1)]
    items = np.zeros(6, np.uint32)
    hal.dispatch(executable["count"], 6, items)
    hal.dispatch(executable["double"], 3, items, offset=2)
    assert items.tolist() == [0, 1, 4, 6, 8, 5]
    with pytest.raises(hal.InvalidArgumentError, match="no entry point is named 'main'"):
        executable["main"]


def test_arguments_are_bindings_by_set_and_number_and_then_constants(load):
    kernel = load("""
        layout(set = 2, binding = 0) readonly buffer C { int c[]; };
        layout(set = 0, binding = 7) uniform B { uint b; };
        layout(set = 0, binding = 1) writeonly buffer A { uint a[]; };
        layout(set = 2, binding = 3) buffer D { uint count; float d[]; };
        layout(push_constant) uniform P { float scale; layout(offset = 16) ivec2 pair; };
        void main() { a[0] = b; a[1] = c[1]; a[2] = int(scale) + pair.x * pair.y; count += 1; }
    """)
    both = MemoryAccess.READ | MemoryAccess.WRITE
    assert [(each.name, each.access, each.dtype) for each in kernel.layout[:4]] == [
        ("a", MemoryAccess.WRITE, np.uint32),
        ("b", MemoryAccess.READ, np.uint32),
        ("c", MemoryAccess.READ, np.int32),
        ("count", both, None),
    ]
    assert [each.name for each in kernel.layout[4:]] == ["scale", "pair[0]", "pair[1]"]
    counter = bytearray(4)
    inputs = np.uint32([5]), np.int32([0, 6]), counter
    assert computed(kernel, 4, 1, *inputs, 100.0, 3, 4) == [5, 6, 112, 0]
    assert counter == np.uint32(1).tobytes()


def test_a_constant_may_be_a_slot_or_lie_on_the_device(gpu, saxpy, upload, download):
    y, x = upload(np.zeros(2, np.float32)), upload(np.ones(2, np.float32))
    with gpu.command_buffer() as cb:
        cb.dispatch(saxpy, 2, y, x, cb.slot("a", (), np.float32))
        cb.dispatch(saxpy, 1, y, x, y[1, ...])
    cb.run({"a": 3})
    cb.run({"a": 4})
    assert download(y).tolist() == [17, 7]


SPECIAL = (
    OUT
    + """
    layout(local_size_x_id = 0) in;
    layout(constant_id = 1) const bool flag = false;
    layout(constant_id = 5) const float scale = 2;
    void main() { result[0] = gl_WorkGroupSize.x; result[1] = uint(flag); result[2] = uint(scale); }
"""
)


@pytest.mark.parametrize("optimize", [True, False])
def test_specialization(load, optimize):
    assert computed(load(SPECIAL, optimize=optimize), 3, 1) == [1, 0, 2]
    kernel = load(SPECIAL, specialization={0: 16, "flag": True, "scale": 9}, optimize=optimize)
    assert kernel.workgroup_size == (16, 1, 1)
    assert computed(kernel, 3, 1) == [16, 1, 9]


def test_optimization_off_reaches_the_driver(spy, driver, saxpy_code):
    device, flags = spy.open(), []

    def note(real, *arguments):
        flags.append(driver.at("VkComputePipelineCreateInfo", arguments[3]).flags)
        return real(*arguments)

    spy.handlers["vkCreateComputePipelines"] = note
    assert device.load_executable(saxpy_code) is not device.load_executable(
        saxpy_code, optimize=False
    )
    assert flags == [0, 1]


@pytest.mark.parametrize("indirect", [False, True])
def test_a_grid_counts_items_from_its_offset(load, upload, indirect):
    kernel = load(
        OUT
        + """layout(local_size_x = 4, local_size_y = 2, local_size_z = 2) in;
        void main() { uvec3 at = gl_GlobalInvocationID; result[(at.x * 8 + at.y) * 8 + at.z] += 1; }
    """
    )
    grid = upload(np.uint32([5, 3, 1])) if indirect else (5, 3, 1)
    expected = np.zeros((8, 8, 8), int)
    expected[1:6, 2:5, 3:4] = 1
    assert computed(kernel, 512, grid, offset=(1, 2, 3)) == expected.ravel().tolist()


def test_a_kernel_with_barriers_runs_whole_workgroups(load):
    kernel = load(
        OUT
        + """layout(local_size_x = 4) in;
        shared uint total;
        void main() {
            total = 0;
            barrier();
            atomicAdd(total, gl_GlobalInvocationID.x);
            barrier();
            result[gl_WorkGroupID.x] = total;
        }"""
    )
    assert computed(kernel, 3, 5) == [0 + 1 + 2 + 3, 4 + 5 + 6 + 7, 0]


def test_an_empty_binding_has_no_items(load):
    kernel = load(
        OUT
        + """layout(binding = 1) readonly buffer X { uint x[]; };
        void main() { result[0] = 1 + x.length(); }"""
    )
    assert computed(kernel, 1, 1, np.uint32([])) == [1]
    assert computed(kernel, 1, 1, np.uint32([0, 0, 0])) == [4]
    assert computed(kernel, 1, 0, np.uint32([0])) == [0]


@pytest.mark.parametrize("damage", ["none", "cut", "flipped", "another's"])
def test_the_pipeline_cache_on_disk(spy, driver, saxpy_code, monkeypatch, tmp_path, damage):
    monkeypatch.setenv("HAL_CACHE_DIR", str(tmp_path))
    device, sizes = spy.open(), []
    (built_ins,) = tmp_path.glob("vulkan/*")

    def note(real, handle, info, *rest):
        sizes.append(driver.at("VkPipelineCacheCreateInfo", info).initialDataSize)
        return real(handle, info, *rest)

    spy.handlers["vkCreatePipelineCache"] = note
    device.load_executable(saxpy_code)
    (file,) = set(tmp_path.glob("vulkan/*")) - {built_ins}
    data = file.read_bytes()
    file.write_bytes(
        {
            "none": data,
            "cut": data[:-1],
            "flipped": data[:-1] + bytes([data[-1] ^ 1]),
            "another's": built_ins.read_bytes(),
        }[damage]
    )
    for _ in range(2):
        gc.collect()
        (kernel,) = device.load_executable(saxpy_code)
        y = np.ones(1, np.float32)
        hal.dispatch(kernel, 1, y, y, 2)
        assert y[0] == 3
        del kernel
    assert [size > 0 for size in sizes] == [False, damage == "none", True]


def test_a_new_driver_does_not_get_the_old_ones_cache(spy, driver, monkeypatch, tmp_path):
    def upgrade(real, adapter, address):
        real(adapter, address)
        driver.at("VkPhysicalDeviceProperties2", address).properties.driverVersion += 1

    monkeypatch.setenv("HAL_CACHE_DIR", str(tmp_path))
    for _ in range(2):
        spy.open().close()
    assert len(list(tmp_path.glob("vulkan/*"))) == 1
    with driver.changed_instance("vkGetPhysicalDeviceProperties2", upgrade):
        spy.open()
    assert len(list(tmp_path.glob("vulkan/*"))) == 2
