"""Bad input gets a clear error, and never reaches the driver."""

import ctypes
import random

import numpy as np
import pytest

import hal
from hal import InvalidArgumentError, OutOfRangeError
from hal.vulkan import spirv
from hal.vulkan.bounds import bound_entry_point
from hal.vulkan.reflection import Reflection
from hal.vulkan.robustness import Target
from hal.vulkan.source import compile_glsl, run_tool

MAIN = "void main() {}"
# The least that Vulkan promises.
LIMITS = {
    "maxBoundDescriptorSets": 4,
    "maxComputeSharedMemorySize": 16384,
    "maxComputeWorkGroupCount": (ctypes.c_uint32 * 3)(65535, 65535, 65535),
    "maxComputeWorkGroupInvocations": 128,
    "maxComputeWorkGroupSize": (ctypes.c_uint32 * 3)(128, 128, 64),
    "maxPerStageDescriptorStorageBuffers": 4,
    "maxPerStageDescriptorUniformBuffers": 12,
    "maxPushConstantsSize": 128,
    "minStorageBufferOffsetAlignment": 256,
}
RICH = """
    layout(local_size_x_id = 0, local_size_y = 2) in;
    layout(constant_id = 1) const int count = 3;
    struct Pair { vec2 a; float b[2]; };
    layout(binding = 0) buffer Y { uint size; Pair y[]; };
    layout(binding = 0) buffer Z { uint z[]; };
    layout(set = 1, binding = 2) uniform U { mat2 m; };
    layout(push_constant) uniform P { Pair p; int k; };
    shared float tile[gl_WorkGroupSize.x * count + 1];
    float next(uint i) { barrier(); return tile[i + 1]; }
    void main() {
        uvec3 at = gl_GlobalInvocationID;
        tile[at.x] = p.b[k];
        y[gl_GlobalInvocationID.y].a = m * p.a * next(at.x);
        atomicAdd(z[0], 1);
    }
"""


@pytest.fixture(scope="module")
def modest(driver):
    """A spy on a device with the lowest limits, and with short bindings."""
    spy = driver.Spy()
    spy.open(**LIMITS, maxStorageBufferRange=4096)
    yield spy
    spy.close()


@pytest.fixture
def refused(modest):
    """Return a function that expects an error from a call, before the driver is given any work."""

    def expect(error, message, call, *arguments, **keywords):
        modest.calls.clear()
        with pytest.raises(error, match=message):
            call(*arguments, **keywords)
        assert not [name for name in modest.calls if not name.startswith(("vkDestroy", "vkFree"))]

    return expect


@pytest.fixture
def without_tools(monkeypatch):
    """Return a function after which hal's own checks are alone, without spirv-val."""
    return lambda: monkeypatch.setenv("PATH", "")


def buffers(count, kind="buffer"):
    return "".join(f"layout(binding = {k}) {kind} B{k} {{ uint b{k}; }};" for k in range(count))


@pytest.mark.parametrize(
    ("body", "error", "message"),
    [
        ("layout(local_size_z = 64, local_size_x = 4) in;", OutOfRangeError, "256 items in a"),
        ("layout(local_size_x = 129) in;", OutOfRangeError, "129 items along x"),
        ("layout(push_constant) uniform P { float p[33]; };", OutOfRangeError, "132 bytes of push"),
        ("layout(push_constant) uniform P { mat2 p; };", InvalidArgumentError, "not made of"),
        (
            "layout(set = 4, binding = 0) buffer B { uint b; };",
            OutOfRangeError,
            "5 descriptor sets",
        ),
        (buffers(5), OutOfRangeError, "5 storage buffers"),
        (buffers(12, "uniform"), OutOfRangeError, "12 uniform buffers"),
        ("layout(binding = 0) buffer B { uint b; } b[2];", InvalidArgumentError, "array of buf"),
        ("layout(binding = 0, r32f) uniform image2D b;", InvalidArgumentError, "is an image"),
        (
            """#extension GL_EXT_buffer_reference : require
            layout(buffer_reference) buffer B { uint b; };
            layout(push_constant) uniform P { B p; };""",
            InvalidArgumentError,
            "buffer references",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) and ";" not in value else "",
)
def test_a_shader_past_the_limits(modest, refused, glsl, without_tools, body, error, message):
    code = glsl(body + MAIN)
    without_tools()
    refused(error, message, modest.device.load_executable, code)


@pytest.mark.parametrize(
    ("values", "error", "message"),
    [
        ({"size": 1}, InvalidArgumentError, r"no specialization constant 'size'; it has \[0, 'c"),
        ({1: 1, "count": 1}, InvalidArgumentError, "given twice"),
        ({1: 0.5}, TypeError, "fits int32"),
        ({1: 1 << 31}, OutOfRangeError, "int32 holds"),
        ({0: 0}, InvalidArgumentError, "must be a positive"),
        ({0: 65}, OutOfRangeError, "130 items in a workgroup"),
        ({0: 64, "count": 64}, OutOfRangeError, "16388 bytes of shared memory"),
    ],
)
def test_a_bad_specialization(modest, refused, glsl, values, error, message):
    refused(error, message, modest.device.load_executable, glsl(RICH), specialization=values)


def test_a_source_that_is_no_shader(modest, refused, tmp_path, glsl):
    load = modest.device.load_executable
    (tmp_path / "text.spv").write_text("hello")
    for source in b"", b"\x7fELF" + bytes(60), tmp_path / "text.spv":
        refused(InvalidArgumentError, "not SPIR-V", load, source)
    refused(FileNotFoundError, "absent.spv", load, tmp_path / "absent.spv")
    refused(TypeError, "not int", load, 3)
    refused(InvalidArgumentError, "#version", load, MAIN + "\n")
    refused(InvalidArgumentError, "'oops' : undeclared", load, "#version 450\nvoid main() {oops;}")


def test_every_truncation(modest, refused, glsl, two_entries, without_tools):
    codes = glsl(RICH), two_entries
    without_tools()
    for code in codes:
        for size in [*range(0, len(code), 4), len(code) - 1]:
            refused(InvalidArgumentError, "SPIR-V", modest.device.load_executable, code[:size])


@pytest.mark.parametrize(
    ("opcode", "position", "value", "error", "message"),
    [
        (spirv.Op.CAPABILITY, 0, 4479, InvalidArgumentError, "capability 4479"),
        (spirv.Op.ENTRY_POINT, 0, 0, InvalidArgumentError, "no compute entry point"),
        (spirv.Op.ENTRY_POINT, 1, 999, InvalidArgumentError, "does not define"),
        (spirv.Op.EXECUTION_MODE, 2, 0, InvalidArgumentError, "must be a positive"),
        (spirv.Op.EXECUTION_MODE, 4, 65, OutOfRangeError, "65 items along z"),
    ],
)
def test_a_changed_instruction(
    modest, refused, two_entries, without_tools, opcode, position, value, error, message
):
    module = spirv.parse(two_entries)
    changed = [
        (code, (*words[:position], value, *words[position + 1 :]) if code == opcode else words)
        for code, words in module.instructions
    ]
    without_tools()
    code = spirv.assemble(module._replace(instructions=changed))
    refused(error, message, modest.device.load_executable, code)


def test_a_newer_version_and_a_huge_binding_number(modest, refused, two_entries):
    module, load = spirv.parse(two_entries), modest.device.load_executable
    refused(InvalidArgumentError, "1.6", load, spirv.assemble(module._replace(version=0x10600)))
    binding = np.uint32([spirv.Decoration.BINDING, 1]).tobytes()
    huge = two_entries.replace(binding, np.uint32([spirv.Decoration.BINDING, 1 << 30]).tobytes())
    refused(OutOfRangeError, "binding 1073741824; the limit", load, huge)


def test_spirv_val_has_the_last_word(modest, refused, two_entries, need):
    need("spirv-val")
    module = spirv.parse(two_entries)
    rest = [each for each in module.instructions if each.opcode != spirv.Op.I_ADD]
    code = spirv.assemble(module._replace(instructions=rest))
    refused(InvalidArgumentError, "not valid", modest.device.load_executable, code)


def test_bad_arguments(modest, refused, saxpy_code):
    device = modest.device
    (saxpy,) = device.load_executable(saxpy_code)
    y, x, long = (device.allocator.allocate(size) for size in (1024, 1024, 4100))
    array = np.ones(4, np.float32)
    with device.command_buffer() as cb:
        for dispatch in hal.dispatch, cb.dispatch, device.queue().dispatch:

            def expect(error, message, *arguments, dispatch=dispatch, **keywords):
                refused(error, message, dispatch, saxpy, *arguments, **keywords)

            expect(TypeError, "takes 3 arguments, not 2", 4, y, 1)
            expect(TypeError, "dtype int32, not float32", 4, y.view(np.int32), x, 1)
            expect(
                InvalidArgumentError, "128 bytes past a multiple of 256", 4, y.subspan(128), x, 1
            )
            expect(OutOfRangeError, "4100 bytes; this device's limit is 4096", 4, y, long, 1)
            expect(OutOfRangeError, "limit there .* is 4194240", 65535 * 64 + 1, y, x, 1)
            expect(OutOfRangeError, "axis 1", (1, 65536), array, array, 1)
            expect(OutOfRangeError, "at offset 4294967292", 4, y, x, 1, offset=(1 << 32) - 4)
            expect(InvalidArgumentError, "fixes it at", 4, y, x, 1, workgroup_size=32)
            expect(hal.PermissionDeniedError, "WRITE|read-only", 4, bytes(16), x, 1)
    assert len(cb) == 0
    with hal.device().command_buffer() as on_host:
        for dispatch in on_host.dispatch, hal.device().queue().dispatch:
            refused(InvalidArgumentError, "vulkan", dispatch, saxpy, 4, array, array, 1)


def test_bad_bindings(modest, refused, glsl):
    device = modest.device
    (kernel,) = device.load_executable(glsl(buffers(2) + "void main() { b0 = 1; b1 = 2; }"))
    buffer, array = device.allocator.allocate(512), np.zeros(1, np.uint32)
    first, second, odd = (buffer.subspan(offset, 4) for offset in (0, 256, 4))
    refused(InvalidArgumentError, "declares 4", hal.dispatch, kernel, 1, first, array[:0])
    refused(InvalidArgumentError, "does not read", hal.dispatch, kernel, 1, first, second, offset=1)
    with device.command_buffer() as cb:
        cb.dispatch(kernel, 1, *(cb.slot(name, 1, np.uint32) for name in "ab"))
    refused(InvalidArgumentError, "multiple of 256", cb.run, {"a": second, "b": odd})
    refused(InvalidArgumentError, "overlap", cb.run, {"a": first, "b": first})
    cb.run({"a": array, "b": array.copy()})
    refused(InvalidArgumentError, "overlap", cb.run, {"a": array, "b": array})
    refused(
        InvalidArgumentError,
        "overlap",
        device.queue().submit,
        cb,
        bindings={"a": array, "b": array},
    )
    cb.run({"a": first, "b": second})
    assert (first.read()[0], second.read()[0]) == (1, 2)


def rewrite(code):
    reflection = Reflection(spirv.parse(code))
    target = Target(frozenset(), is_robust=False)
    return [bound_entry_point(reflection, entry, target) for entry in reflection.entry_points({})]


@pytest.mark.parametrize("options", ["vulkan1.0", "vulkan1.1 -g", "vulkan1.2", "vulkan1.2 -Os"])
def test_a_bounded_module_is_valid(need, tmp_path, options):
    source, code = tmp_path / "rich.comp", tmp_path / "rich.spv"
    source.write_text("#version 450\n" + RICH)
    compiler = [need("glslangValidator"), "--target-env", *options.split(), source, "-o", code]
    assert run_tool(compiler, b"") is None
    (bounded,) = rewrite(code.read_bytes())
    assert run_tool([need("spirv-val"), "--target-env", "vulkan1.2", "-"], bounded) is None


def mutate(code, rng):
    words = np.frombuffer(code, np.uint32).tolist()
    for _ in range(rng.choice([1, 1, 2, 8])):
        at, other = rng.randrange(len(words)), rng.randrange(len(words))
        extreme = rng.choice([0, 1, 0x7FFFFFFF, 0xFFFFFFFF, 0xFFFF0000])
        flipped, new_opcode = words[at] ^ 1 << rng.randrange(32), words[at] & ~0xFFFF | other % 90
        words[at] = rng.choice([extreme, flipped, new_opcode, words[other], rng.randrange(90)])
    return np.uint32(words).tobytes()


def rearrange(code, rng):
    module = spirv.parse(code)
    instructions = list(module.instructions)
    opcode, words = instructions.pop(rng.randrange(len(instructions)))
    for _ in range(rng.randrange(3)):
        shortened = words[: rng.choice([None, rng.randint(0, len(words))])]
        instructions.insert(rng.randrange(len(instructions)), (opcode, shortened))
    return spirv.assemble(module._replace(instructions=instructions))


def test_the_reader_answers_any_damage_with_its_own_errors(need, two_entries, pytestconfig):
    need("glslangValidator")
    codes, rng = [compile_glsl("#version 450\n" + RICH), two_entries], random.Random(0)
    rounds = 100_000 if pytestconfig.getoption("hypothesis_profile") == "thorough" else 2000
    refusals = 0
    for _ in range(rounds):
        damaged = rng.choice([mutate, rearrange])(rng.choice(codes), rng)
        try:
            rewrite(damaged)
        except (InvalidArgumentError, OutOfRangeError):
            refusals += 1
    assert rounds // 4 < refusals < rounds
