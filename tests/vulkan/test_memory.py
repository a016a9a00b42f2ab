"""Sub-allocation, kinds of memory, staging, and running out."""

import ctypes

import numpy as np
import pytest

import hal
from hal import MemoryAccess, MemoryType
from hal.vulkan import VulkanAllocator, VulkanBuffer, VulkanDevice

MiB = 1 << 20


def noise(size):
    return np.random.default_rng(size).integers(0, 256, size, np.uint8)


def test_memory_is_hidden_from_the_host_unless_asked_for(gpu):
    assert isinstance(gpu.allocator, VulkanAllocator)
    hidden = gpu.allocator.allocate(8)
    assert isinstance(hidden.subspan(4), VulkanBuffer)
    assert hidden.memory_type == MemoryType.DEVICE_LOCAL | MemoryType.DEVICE_VISIBLE
    with pytest.raises(hal.PermissionDeniedError, match="HOST_VISIBLE"):
        hidden.asarray()
    shown = gpu.allocator.allocate(8, memory_type=MemoryType.HOST_VISIBLE, alignment=4096)
    assert shown.asarray().ctypes.data % 4096 == 0
    with pytest.raises(hal.InvalidArgumentError, match="cannot wrap"):
        gpu.allocator.wrap(bytearray(8))
    with pytest.raises(hal.InvalidArgumentError, match="shared"):
        gpu.allocator.allocate(8, shared=True)


@pytest.mark.parametrize("size", [1, 300, 65536, 65537, 3 * MiB + 1])
@pytest.mark.parametrize("memory_type", [None, MemoryType.HOST_VISIBLE])
def test_reused_memory_is_zeroed(gpu, size, memory_type):
    gpu.allocator.trim()
    gpu.allocator.allocate(size, memory_type=memory_type, zero=False).fill(255)
    assert gpu.allocator.allocate(size, memory_type=memory_type).read() == bytes(size)


@pytest.mark.parametrize("size", [1025, 512 * 1024 + 1, 41 * MiB + 3])
def test_staging_in_pieces(gpu, size):
    data, back = noise(size), np.zeros(size + 2, np.uint8)
    buffer = gpu.allocator.allocate(size + 1)
    buffer.write(data, 1)
    buffer.read_into(back[1:-1], 1)
    assert np.array_equal(back[1:-1], data)
    assert back[0] == back[-1] == 0


def test_a_long_overlapping_copy_goes_in_pieces(gpu):
    data = np.arange(9 * MiB, dtype=np.uint64)
    buffer = gpu.allocator.allocate(data.nbytes, zero=False)
    buffer.write(data)
    buffer.copy_from(buffer, 8, 0, data.nbytes - 8)
    buffer.copy_from(buffer, 0, 16)
    assert np.array_equal(np.frombuffer(buffer.read(0, data.nbytes - 16), np.uint64), data[1:-1])


def test_a_hundred_thousand_small_buffers_need_few_allocations(gpu):
    with VulkanDevice() as device:
        allocator = device.allocator
        buffers = [allocator.allocate(4) for _ in range(100_000)]
        assert allocator.statistics.live_bytes == 400_000
        assert allocator.reserved_bytes < 64 * MiB
        numbers, back = np.arange(len(buffers), dtype=np.uint32), allocator.allocate(400_000)
        with device.command_buffer() as cb:
            for number, buffer in zip(numbers, buffers, strict=True):
                cb.update(buffer, number.tobytes())
            for number, buffer in enumerate(buffers):
                cb.copy(back, buffer, 4 * number)
        cb.run()
        assert back.read() == numbers.tobytes()
        del cb, buffers, buffer, back
        allocator.trim()
        assert allocator.statistics.live_bytes == allocator.reserved_bytes == 0


@pytest.mark.unsanitized
def test_memory_is_flat_over_a_hundred_thousand_submissions(gpu, run_script):
    """Meanwhile freed blocks, and those zeroed ahead, go back to the driver by themselves."""
    source = """
        import time
        import hal

        def resident():
            return int(open("/proc/self/statm").read().split()[1]) * 4096

        def submit(count):
            for _ in range(count // 400):
                for _ in range(100):
                    queue.update(buffer, b"1234")
                    queue.submit(cb)
                    queue.submit(cb)
                    queue.copy(back, other)
                queue.synchronize()

        device = hal.device("vulkan")
        device._engine.set_driver_size(1)  # a driver on the CPU takes longer to start a shader
        allocator, queue, back = device.allocator, device.queue(), bytearray(4)
        buffer, other = allocator.allocate(4), allocator.allocate(4)
        with device.command_buffer() as cb:
            cb.copy(other, buffer)
        emptied = hal.vulkan.VulkanDevice().allocator
        emptied.allocate(4)
        submit(4000)
        reserved, before = allocator.reserved_bytes, resident()
        allocator.allocate(64 << 20, zero=False)
        assert allocator.statistics.pooled_bytes >= 64 << 20
        submit(100_000)
        while allocator.statistics.pooled_bytes >= 64 << 20 or emptied.reserved_bytes:
            time.sleep(0.05)
        assert back == b"1234"
        assert allocator.reserved_bytes <= reserved
        assert resident() - before < 4 << 20
    """
    run_script(source, env={"HAL_VULKAN_VALIDATION": ""}, timeout=110)


@pytest.mark.parametrize("memory_type", [None, MemoryType.HOST_VISIBLE])
@pytest.mark.parametrize("keeps_all", [False, True])
def test_growth_leaves_little_idle_memory(gpu, memory_type, keeps_all):
    """One buffer that is replaced by a larger one, or more and more buffers of one size."""
    with VulkanDevice() as device:
        allocator, buffers, size = device.allocator, [], 1
        while allocator.statistics.peak_bytes < 300 * MiB:
            size = MiB + 1 if keeps_all else size + size // 20 + 1
            buffers.append(allocator.allocate(size, memory_type=memory_type, zero=size < MiB))
            assert allocator.reserved_bytes <= 1.5 * allocator.statistics.peak_bytes + 32 * MiB
            del buffers[: 0 if keeps_all else -1]


def test_sizes_that_come_in_turn_are_reused(spy):
    allocator = spy.open().allocator
    for _ in range(3):
        spy.calls.clear()
        for size in [*range(256, 64 << 10, 256), MiB, 5 * MiB, 64 * MiB]:
            allocator.allocate(size, zero=False)
    assert not spy.calls["vkAllocateMemory"]


def test_buffers_fit_a_limit_on_allocations(spy):
    allocator = spy.open(maxMemoryAllocationCount=4).allocator
    buffers = [allocator.allocate(64 << 10, zero=False) for _ in range(16)]
    with pytest.raises(MemoryError):
        buffers.append(allocator.allocate(64 << 10, zero=False))
    assert spy.calls["vkAllocateMemory"] == 4
    buffers.clear()
    assert allocator.allocate(3 * MiB).read(0, 4) == bytes(4)


@pytest.mark.parametrize("request_", [{"size": 1 << 50}, {"size": 1, "alignment": 1 << 62}])
def test_a_size_past_the_limit_does_not_reach_the_driver(spy, request_):
    with pytest.raises(MemoryError, match="the limit for one buffer"):
        spy.open().allocator.allocate(**request_)
    assert not spy.calls


def test_idle_memory_is_given_back_before_a_memory_error(spy, driver):
    allocator = spy.open().allocator
    allocator.allocate(3 * MiB, zero=False)

    spy.handlers["vkAllocateMemory"] = lambda real, *arguments: (
        driver.OUT_OF_DEVICE_MEMORY if allocator.reserved_bytes else real(*arguments)
    )
    kept = allocator.allocate(5 * MiB, zero=False)
    with pytest.raises(hal.ResourceExhaustedError, match="no memory for 5242880 bytes"):
        allocator.allocate(5 * MiB, zero=False)
    with pytest.raises(MemoryError, match="staging"):
        kept.write(noise(MiB))
    spy.handlers.clear()
    kept.write(noise(MiB))
    assert kept.read(0, MiB) == noise(MiB).tobytes()
    assert allocator.statistics.live_bytes == 5 * MiB


@pytest.mark.parametrize(
    "name",
    [
        *("vkAllocateCommandBuffers", "vkAllocateDescriptorSets", "vkAllocateMemory"),
        *("vkBeginCommandBuffer", "vkBindBufferMemory", "vkCreateBuffer", "vkCreateCommandPool"),
        *("vkCreateComputePipelines", "vkCreateDescriptorPool", "vkCreateDescriptorSetLayout"),
        *("vkCreatePipelineCache", "vkCreatePipelineLayout", "vkCreateSemaphore"),
        *("vkCreateShaderModule", "vkEndCommandBuffer", "vkMapMemory", "vkQueueSubmit"),
        "vkWaitSemaphores",
    ],
)
def test_any_call_may_run_out_of_memory(spy, driver, saxpy_code, name):
    def compute():
        (kernel,) = device.load_executable(saxpy_code)
        y, x = device.allocator.allocate(16), device.allocator.allocate(16)
        result = np.zeros(4, np.float32)
        with device.command_buffer() as cb:
            cb.copy(x, np.ones(4, np.float32))
            cb.dispatch(kernel, 4, y, x, 2)
            cb.copy(result, y)
        cb.run()
        assert result.tolist() == [2] * 4

    device = spy.open()
    device._engine.set_driver_size(1)
    for after in range(3):
        device.allocator.trim()
        spy.fail(name, driver.OUT_OF_HOST_MEMORY, after)
        try:
            compute()
        except hal.HalError as error:
            assert isinstance(error.__cause__ or error, MemoryError)
    assert spy.calls[name]
    spy.handlers.clear()
    compute()


def test_memory_that_is_not_coherent_is_flushed_in_whole_atoms(spy, driver):
    """The driver's first coherent type is offered again, as cached but not coherent."""
    visible, coherent, cached = 2, 4, 8
    numbers, ranges = {}, []

    def add_type(real, adapter, address):
        real(adapter, address)
        memory = driver.at("VkPhysicalDeviceMemoryProperties", address)
        types = memory.memoryTypes[: memory.memoryTypeCount]
        numbers["real"] = next(k for k, each in enumerate(types) if each.propertyFlags & coherent)
        numbers["added"] = len(types)
        for each in types:
            each.propertyFlags &= ~cached
        memory.memoryTypes[len(types)] = visible | cached, types[numbers["real"]].heapIndex
        memory.memoryTypeCount += 1

    def allow_type(real, device, buffer, address):
        real(device, buffer, address)
        driver.at("VkMemoryRequirements", address).memoryTypeBits |= 1 << numbers["added"]

    def allocate(real, device, address, *rest):
        info = driver.at("VkMemoryAllocateInfo", address)
        if info.memoryTypeIndex == numbers["added"]:
            info.memoryTypeIndex = numbers["real"]
        return real(device, address, *rest)

    def noting(what):
        def note(real, device, count, address):
            span = driver.at("VkMappedMemoryRange", address)
            ranges.append((what, span.offset, span.size))
            return real(device, ctypes.c_uint32(count).value, address)

        return note

    spy.handlers |= {"vkGetBufferMemoryRequirements": allow_type, "vkAllocateMemory": allocate}
    spy.handlers["vkFlushMappedMemoryRanges"] = noting("flush")
    spy.handlers["vkInvalidateMappedMemoryRanges"] = noting("invalidate")
    with driver.changed_instance("vkGetPhysicalDeviceMemoryProperties", add_type):
        allocator = spy.open(nonCoherentAtomSize=256).allocator
    with pytest.raises(hal.PermissionDeniedError, match="no such memory"):
        allocator.allocate(1, memory_type=MemoryType.HOST_CACHED | MemoryType.HOST_COHERENT)
    buffer = allocator.allocate(1000, memory_type=MemoryType.HOST_CACHED)
    assert not buffer.memory_type & MemoryType.HOST_COHERENT
    with buffer.subspan(100).map(MemoryAccess.READ | MemoryAccess.WRITE, 200, 300) as mapping:
        mapping.asarray()[:] = 7
        mapping.flush(0, 1)
        mapping.invalidate(299)
    assert ranges == [
        ("flush", 0, 1024),  # the zeros
        ("invalidate", 256, 512),
        ("flush", 256, 256),
        ("invalidate", 512, 256),
        ("flush", 256, 512),
    ]
    assert buffer.read(299, 2) == b"\0\7"
