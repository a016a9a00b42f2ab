"""A shader sees the bytes and the length of its binding, and nothing that lies around them."""

import numpy as np
import pytest

import hal

EXTENSIONS = "".join(
    f"#extension GL_EXT_{name} : require\n"
    for name in ("shader_8bit_storage", "shader_16bit_storage", "scalar_block_layout")
)
ARITHMETIC = "#extension GL_EXT_shader_explicit_arithmetic_types : require\n"
OUT = "layout(binding = 0) buffer Out { uint result[]; };\n"
TYPES = {"uint8_t": "u1", "int16_t": "i2", "float16_t": "f2", "uint": "u4", "double": "f8"}
STALE = 0x55
PROBES = 12  # indices that a shader tries, past the end of every binding here
WITHHELD = {
    "all features": [],
    "no robustness2": ["robustBufferAccess2", "nullDescriptor"],
    "no narrow arithmetic": ["nullDescriptor", "shaderInt8", "shaderInt16", "shaderFloat16"],
}
FEATURES = {  # by sType
    1000059000: "VkPhysicalDeviceFeatures2",
    49: "VkPhysicalDeviceVulkan11Features",
    51: "VkPhysicalDeviceVulkan12Features",
    1000286000: "VkPhysicalDeviceRobustness2FeaturesKHR",
    1000260000: "VkPhysicalDeviceShaderAtomicFloatFeaturesEXT",
}


@pytest.fixture(scope="module", params=WITHHELD)
def adapted(request, driver):
    """A device that lacks some features. Without robustness2, its ranges stop no access."""
    withheld = WITHHELD[request.param]

    def withhold(real, adapter, address):
        real(adapter, address)
        while address:
            link = driver.at(FEATURES[driver.at(FEATURES[49], address).sType], address)
            for name in withheld:
                if hasattr(features := getattr(link, "features", link), name):
                    setattr(features, name, False)
            address = link.pNext

    def widen_ranges(real, handle, count, writes, *rest):
        """Round them up as far as the specification lets a driver, or to the end of a slot."""
        for write in (driver.c_type("VkWriteDescriptorSet") * count).from_address(writes):
            bound = driver.at("VkDescriptorBufferInfo", write.pBufferInfo)
            is_uniform = write.descriptorType == 6
            if bound.buffer:
                bound.range += -bound.range % (256 if withheld or is_uniform else 4)
        return real(handle, count, writes, *rest)

    spy = driver.Spy()
    with driver.changed_instance("vkGetPhysicalDeviceFeatures2", withhold):
        adapted = spy.open(minUniformBufferOffsetAlignment=256)
    spy.handlers["vkUpdateDescriptorSets"] = widen_ranges
    yield adapted
    spy.close()


@pytest.fixture
def load(adapted, glsl):
    return lambda body: adapted.load_executable(glsl(EXTENSIONS + body))["main"]


def soil(adapted):
    """Leave stale bytes in the blocks that the next small temporaries get."""
    for buffer in [adapted.allocator.allocate(256, zero=False) for _ in range(8)]:
        buffer.fill(STALE)


def places_of(adapted, items):
    """Yield the items as each kind of operand, and a function that reads all the memory there."""
    padded = np.full(256, STALE, np.uint8)
    padded[: items.nbytes] = items.view(np.uint8)
    for memory_type in None, hal.MemoryType.HOST_VISIBLE:
        buffer = adapted.allocator.allocate(256, memory_type=memory_type)
        buffer.write(padded)
        yield buffer.subspan(0, items.nbytes), buffer.read, padded.tobytes()
    staged = padded.copy()
    yield staged[: items.nbytes].view(items.dtype), staged.tobytes, padded.tobytes()
    buffer.write(np.repeat(items, 2))
    yield buffer.view(items.dtype)[: 2 * items.size : 2], None, None


@pytest.mark.parametrize("name", TYPES)
def test_a_read_past_the_end_gives_zero(adapted, load, name):
    wide = "float" if name == "float16_t" else "double" if name == "double" else "int"
    kernel = load(f"""{OUT} layout(binding = 1) readonly buffer X {{ {name} x[]; }};
        void main() {{
            int i = int(gl_GlobalInvocationID.x);
            result[i] = uint({wide}(x[i - 1]));
            result[{PROBES}] = x.length();
            result[{PROBES} + 1] = uint({wide}(x[0]));
        }}""")
    for count in 0, 1, 3, 5:
        items = np.arange(1, count + 1).astype(TYPES[name])
        expected = [0, *range(1, count + 1), *[0] * (PROBES - count - 1), count, min(count, 1)]
        for operand, *_ in places_of(adapted, items):
            soil(adapted)
            result = np.full(PROBES + 2, 99, np.uint32)
            hal.dispatch(kernel, PROBES, result, operand)
            assert result.tolist() == expected


@pytest.mark.parametrize("name", TYPES)
def test_a_write_past_the_end_is_dropped(adapted, load, name):
    seven = "float(i - i + 7)" if "f" in TYPES[name] else "int(i - i + 7)"
    kernel = load(f"""layout(binding = 0) buffer X {{ {name} x[]; }};
        void main() {{ uint i = gl_GlobalInvocationID.x; x[i] = {name}({seven}); }}""")
    for count in 0, 1, 3:
        items = np.ones(count, TYPES[name])
        for operand, read, before in places_of(adapted, items):
            hal.dispatch(kernel, PROBES, operand)
            assert not read or read() == (7 * items).tobytes() + before[items.nbytes :]


@pytest.mark.parametrize("way", ["recorded", "slot", "queued", "grid on the device"])
@pytest.mark.parametrize("count", [0, 5])
def test_each_way_in_gives_the_true_length(adapted, load, way, count):
    kernel = load(f"""{OUT} layout(binding = 1) readonly buffer X {{ uint8_t x[]; }};
        void main() {{ result[0] = x.length(); result[1] = uint(x[{count}]); }}""")
    result, x, grid = (adapted.allocator.allocate(size) for size in (8, 256, 12))
    result.fill(STALE)
    x.fill(STALE)
    grid.write(np.uint32([1, 1, 1]))
    soil(adapted)
    x = x.subspan(0, count)
    if way == "queued":
        adapted.queue().dispatch(kernel, 1, result, x).wait()
    elif way == "grid on the device":
        hal.dispatch(kernel, grid, result, x)
    else:
        with adapted.command_buffer() as cb:
            cb.dispatch(kernel, 1, result, cb.slot("x", count, np.uint8) if way == "slot" else x)
        cb.run({"x": x} if way == "slot" else {}, repeat=2)
    assert result.read() == np.uint32([count, 0]).tobytes()


def test_a_partial_item_shows_none_of_its_neighbours(adapted, load):
    kernel = load(f"""{OUT} layout(binding = 1) readonly buffer X {{ int first; uint x[]; }};
        void main() {{ result[0] = x.length(); result[1] = x[0]; result[2] = x[1]; }}""")
    for size, expected in (4, [0, 0, 0]), (7, [0, 0, 0]), (10, [1, 0x01010101, 0]):
        for operand, *_ in places_of(adapted, np.ones(size, np.uint8)):
            soil(adapted)
            result = np.full(3, 99, np.uint32)
            hal.dispatch(kernel, 1, result, operand)
            assert result.tolist() == expected


@pytest.mark.parametrize("kind", ["uniform", "readonly buffer"])
def test_an_index_past_a_fixed_array(adapted, load, kind):
    kernel = load(f"""{OUT} layout(binding = 1) {kind} X {{ uvec4 x[2]; }};
        void main() {{ uint i = gl_GlobalInvocationID.x; result[i] = x[i / 4][i % 4]; }}""")
    for operand, *_ in places_of(adapted, np.arange(1, 9, dtype=np.uint32)):
        soil(adapted)
        result = np.full(PROBES, 99, np.uint32)
        hal.dispatch(kernel, PROBES, result, operand)
        assert result.tolist() == [*range(1, 9), 0, 0, 0, 0]


def test_narrow_indices(gpu, glsl):
    code = glsl(f"""{EXTENSIONS} {ARITHMETIC} {OUT}
        layout(binding = 1) readonly buffer X {{ uint8_t x[]; }};
        void main() {{
            uint i = gl_GlobalInvocationID.x;
            result[i] = uint(x[int16_t(i) - int16_t(1)]) + 10 * uint(x[uint8_t(i)]);
        }}""")
    result = np.zeros(4, np.uint32)
    hal.dispatch(gpu.load_executable(code)["main"], 4, result, np.uint8([1, 2]))
    assert result.tolist() == [10, 21, 2, 0]


def test_atomics_and_structs(adapted, load):
    kernel = load(f"""{OUT} struct Item {{ uint a; uint b[2]; }};
        layout(binding = 1) buffer X {{ Item x[]; }};
        void main() {{
            for (uint i = 0; i < 3; i++) {{
                Item item = x[i];
                result[i] = item.a + atomicAdd(x[i].b[i % 2], 10);
                atomicCompSwap(x[i].a, item.a, 20);
            }}
        }}""")
    for operand, read, before in places_of(adapted, np.arange(1, 7, dtype=np.uint32)):
        soil(adapted)
        result = np.full(3, 99, np.uint32)
        hal.dispatch(kernel, 1, result, operand)
        assert result.tolist() == [3, 10, 0]
        assert not read or read() == np.uint32([20, 12, 3, 20, 5, 16]).tobytes() + before[24:]


def test_a_copy_between_pointers_and_a_64_bit_index(adapted, assemble):
    (kernel,) = adapted.load_executable(
        assemble("""
        OpCapability Shader
        OpCapability Int64
        OpMemoryModel Logical GLSL450
        OpEntryPoint GLCompute %main "main" %id %dst %src
        OpExecutionMode %main LocalSize 1 1 1
        OpDecorate %id BuiltIn GlobalInvocationId
        OpDecorate %items ArrayStride 4
        OpDecorate %block Block
        OpMemberDecorate %block 0 Offset 0
        OpDecorate %dst DescriptorSet 0
        OpDecorate %dst Binding 0
        OpDecorate %src DescriptorSet 0
        OpDecorate %src Binding 1
        %void = OpTypeVoid
        %signature = OpTypeFunction %void
        %uint = OpTypeInt 32 0
        %ulong = OpTypeInt 64 0
        %zero = OpConstant %uint 0
        %uvec3 = OpTypeVector %uint 3
        %id_pointer = OpTypePointer Input %uvec3
        %id = OpVariable %id_pointer Input
        %items = OpTypeRuntimeArray %uint
        %block = OpTypeStruct %items
        %block_pointer = OpTypePointer StorageBuffer %block
        %items_pointer = OpTypePointer StorageBuffer %items
        %item_pointer = OpTypePointer StorageBuffer %uint
        %dst = OpVariable %block_pointer StorageBuffer
        %src = OpVariable %block_pointer StorageBuffer
        %main = OpFunction %void None %signature
        %1 = OpLabel
        %2 = OpLoad %uvec3 %id
        %3 = OpCompositeExtract %uint %2 0
        %4 = OpUConvert %ulong %3
        %5 = OpAccessChain %item_pointer %dst %zero %3
        %6 = OpAccessChain %items_pointer %src %zero
        %7 = OpAccessChain %item_pointer %6 %4
        OpCopyMemory %5 %7
        OpReturn
        OpFunctionEnd""")
    )
    soil(adapted)
    result = np.full(4, 99, np.uint32)
    hal.dispatch(kernel, 6, result, np.uint32([1, 2]))
    assert result.tolist() == [1, 2, 0, 0]


@pytest.mark.parametrize(
    ("block", "size"),
    [
        ("uniform X { mat3 x; }", 44),
        ("uniform X { mat2 x[2]; }", 56),
        ("uniform X { layout(row_major) mat2x3 x; }", 40),
        ("readonly buffer X { dmat3 x; }", 88),
    ],
)
def test_a_binding_must_reach_the_end_of_its_matrices(gpu, glsl, block, size):
    (kernel,) = gpu.load_executable(glsl(f"layout(binding = 0) {block}; void main() {{}}"))
    hal.dispatch(kernel, 1, bytes(size))
    with pytest.raises(hal.InvalidArgumentError, match=f"declares {size}"):
        hal.dispatch(kernel, 1, bytes(size - 8))
