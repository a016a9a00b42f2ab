"""Fixtures for the tests that need a Vulkan device or Khronos's tools."""

import gc
import os
import runpy
import shutil
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest

import hal
from hal.vulkan.loader import find_adapters


def lacking(reason):
    """Skip, except where validation is asked for: such a run must not pass by testing nothing."""
    if os.environ.get("HAL_VULKAN_VALIDATION"):
        pytest.fail(reason)
    pytest.skip(reason)


@pytest.fixture(scope="session")
def need():
    """Return a function that gives the path of a program that the test needs."""

    def find(name):
        path = shutil.which(name)
        if path is None:
            lacking(f"{name} is not installed")
        return path

    return find


@pytest.fixture(scope="session")
def gpu():
    """The process's shared handle on the best Vulkan device."""
    adapters, advice = find_adapters()
    if not adapters:
        lacking(f"there is no Vulkan device: {advice}")
    return hal.device("vulkan")


@pytest.fixture(scope="session")
def glsl(need):
    """Return a function that compiles the body of a shader to SPIR-V."""
    from hal.vulkan.source import compile_glsl

    need("glslangValidator")
    return lambda body: compile_glsl(f"#version 450\n{body}")


@pytest.fixture(scope="session")
def saxpy_code(glsl):
    return glsl("""
        layout(local_size_x = 64) in;
        layout(binding = 0) buffer Y { float y[]; };
        layout(binding = 1) readonly buffer X { float x[]; };
        layout(push_constant) uniform Constants { float a; };
        void main() { uint i = gl_GlobalInvocationID.x; y[i] += a * x[i]; }
    """)


@pytest.fixture(scope="session")
def saxpy(gpu, saxpy_code):
    """The kernel saxpy(y, x, a), which guards nothing itself."""
    return gpu.load_executable(saxpy_code)["main"]


@pytest.fixture
def upload(gpu):
    """Return a function that copies an array to the device and gives a view of it there."""

    def copy(array):
        view = gpu.allocator.allocate(array.nbytes, zero=False).view(array.dtype, array.shape)
        hal.copy(view, array)
        return view

    return copy


@pytest.fixture
def download():
    """Return a function that copies a view into a new array."""

    def copy(view):
        array = hal.empty(view.shape, view.dtype)
        hal.copy(array, view)
        return array

    return copy


@pytest.fixture(scope="session")
def driver(gpu):
    """The names in driver.py."""
    return SimpleNamespace(**runpy.run_path(str(Path(__file__).with_name("driver.py"))))


@pytest.fixture
def spy(driver):
    """Opens one device, whose calls to the driver can be counted and changed."""
    spy = driver.Spy()
    yield spy
    spy.close()
    gc.collect()


@pytest.fixture(scope="session")
def assemble(need):
    """Return a function that makes SPIR-V from its text form."""
    command = [need("spirv-as"), "--target-env", "vulkan1.2", "-o", "-", "-"]
    return lambda text: subprocess.check_output(command, input=text.encode())


@pytest.fixture(scope="session")
def two_entries(assemble):
    """`double` doubles binding 0 in workgroups of 4, and `count` numbers binding 1 in ones of 8."""
    return assemble("""
        OpCapability Shader
        OpMemoryModel Logical GLSL450
        OpEntryPoint GLCompute %double "double" %id %first
        OpEntryPoint GLCompute %count "count" %id %second
        OpExecutionMode %double LocalSize 4 1 1
        OpExecutionMode %count LocalSize 8 1 1
        OpDecorate %id BuiltIn GlobalInvocationId
        OpDecorate %items ArrayStride 4
        OpDecorate %block Block
        OpMemberDecorate %block 0 Offset 0
        OpDecorate %first DescriptorSet 0
        OpDecorate %first Binding 0
        OpDecorate %second DescriptorSet 0
        OpDecorate %second Binding 1
        OpDecorate %second NonReadable
        %void = OpTypeVoid
        %signature = OpTypeFunction %void
        %uint = OpTypeInt 32 0
        %zero = OpConstant %uint 0
        %uvec3 = OpTypeVector %uint 3
        %id_pointer = OpTypePointer Input %uvec3
        %id = OpVariable %id_pointer Input
        %items = OpTypeRuntimeArray %uint
        %block = OpTypeStruct %items
        %block_pointer = OpTypePointer StorageBuffer %block
        %item_pointer = OpTypePointer StorageBuffer %uint
        %first = OpVariable %block_pointer StorageBuffer
        %second = OpVariable %block_pointer StorageBuffer
        %double = OpFunction %void None %signature
        %1 = OpLabel
        %2 = OpLoad %uvec3 %id
        %3 = OpCompositeExtract %uint %2 0
        %4 = OpAccessChain %item_pointer %first %zero %3
        %5 = OpLoad %uint %4
        %6 = OpIAdd %uint %5 %5
        OpStore %4 %6
        OpReturn
        OpFunctionEnd
        %count = OpFunction %void None %signature
        %7 = OpLabel
        %8 = OpLoad %uvec3 %id
        %9 = OpCompositeExtract %uint %8 0
        %10 = OpAccessChain %item_pointer %second %zero %9
        OpStore %10 %9
        OpReturn
        OpFunctionEnd
    """)
