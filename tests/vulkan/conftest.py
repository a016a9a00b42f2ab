"""Fixtures for the tests that need a Vulkan device or Khronos's tools."""

import os
import shutil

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
    """Return a function that gives the path of a program, or of a file, that the test needs."""

    def find(name):
        path = name if os.path.exists(name) else shutil.which(name)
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
