"""Finding, choosing, closing and losing a device."""

import ctypes
import gc
import os
import threading
import time

import numpy as np
import pytest

import hal
from hal.vulkan import VulkanDevice, loader

NO_DEVICE = """
    import hal
    assert hal.devices() == ["host"]
    try:
        hal.device("vulkan")
    except hal.FailedPreconditionError as error:
        print(error)
"""


def test_importing_hal_touches_no_vulkan(run_script):
    run_script("""
        import sys, hal
        hal.zeros(10)
        assert not [name for name in sys.modules if "vulkan" in name]
        import hal.vulkan
        assert "libvulkan" not in open("/proc/self/maps").read()
    """)


def test_without_a_loader_the_error_says_what_to_install(run_script, tmp_path):
    (tmp_path / "libvulkan.so.1").touch()
    said = run_script(NO_DEVICE, env={"LD_LIBRARY_PATH": str(tmp_path)}).stdout
    assert "libvulkan.so.1 was not found" in said
    assert "libvulkan1" in said


def test_without_a_driver_the_error_says_what_to_install(run_script):
    hidden = dict.fromkeys(["VK_ICD_FILENAMES", "VK_DRIVER_FILES"], os.devnull)
    assert "mesa-vulkan-drivers" in run_script(NO_DEVICE, env=hidden).stdout


def test_names(gpu):
    assert gpu is hal.device("vulkan:0")
    assert gpu.name == "vulkan:0" == hal.devices()[1]
    assert gpu.description
    assert gpu.limits["maxPushConstantsSize"] >= 128
    with pytest.raises(hal.OutOfRangeError, match="there is no vulkan:99"):
        hal.device("vulkan:99")
    for name in "vulkan:", "vulkan:-1", "Vulkan":
        with pytest.raises(hal.InvalidArgumentError):
            hal.device(name)


def test_a_discrete_gpu_comes_first_and_an_old_one_is_left_out(driver):
    cards = [(b"cpu", 4, 2), (b"old", 2, 1), (b"integrated", 1, 2), (b"discrete", 2, 2)]
    described = iter(cards)

    def list_one_four_times(real, instance, count, handles):
        real(instance, count, handles)
        found = (ctypes.c_void_p * 4).from_address(handles)
        found[:] = [found[0]] * 4
        ctypes.c_uint32.from_address(count).value = 4

    def describe(real, adapter, address):
        real(adapter, address)
        card = driver.at("VkPhysicalDeviceProperties", address)
        card.deviceName, card.deviceType, minor = next(described)
        card.apiVersion = 1 << 22 | minor << 12

    with (
        driver.changed_instance("vkEnumeratePhysicalDevices", list_one_four_times),
        driver.changed_instance("vkGetPhysicalDeviceProperties", describe),
    ):
        adapters, advice = loader.list_adapters()
    assert [adapter.description for adapter in adapters] == ["discrete", "integrated", "cpu"]
    assert "old lacks Vulkan 1.2" in advice


def test_a_device_that_was_never_opened_refuses_work():
    blank = VulkanDevice.__new__(VulkanDevice)
    for use in blank.queue, blank.command_buffer, lambda: blank.limits:
        with pytest.raises(hal.FailedPreconditionError):
            use()


def test_two_devices_share_nothing(gpu, saxpy):
    with VulkanDevice() as other:
        here, there = gpu.allocator.allocate(16), other.allocator.allocate(16)
        with pytest.raises(hal.InvalidArgumentError, match="copy through host memory"):
            hal.copy(here, there)
        with pytest.raises(hal.InvalidArgumentError, match="runs only on"):
            hal.dispatch(saxpy, 4, there, there, 1)
        with pytest.raises(hal.InvalidArgumentError):
            other.queue().dispatch(saxpy, 4, np.ones(4, "f4"), np.ones(4, "f4"), 1)


def test_a_closed_device_refuses_work(gpu, saxpy_code):
    with VulkanDevice() as device:
        buffer, (kernel,) = device.allocator.allocate(16), device.load_executable(saxpy_code)
        with device.command_buffer() as cb:
            cb.fill(buffer, 1)
    array = np.ones(4, np.float32)
    for use in buffer.read, cb.run, lambda: hal.dispatch(kernel, 4, array, array, 1):
        with pytest.raises(hal.FailedPreconditionError, match="closed"):
            use()


@pytest.mark.parametrize("last", range(3))
def test_the_last_user_destroys_the_device_and_all_that_was_made(spy, saxpy_code, last):
    def use(device):
        buffer, (kernel,) = device.allocator.allocate(64), device.load_executable(saxpy_code)
        with device.command_buffer() as cb:
            cb.dispatch(kernel, 16, buffer, buffer, 1)
        device.queue().submit(cb).wait()
        return buffer, kernel, cb

    kept = use(spy.open())[last]
    spy.close()
    gc.collect()
    assert spy.calls["vkDestroyDevice"] == 0
    del kept
    deadline = time.monotonic() + 30  # another thread lets go of a dropped queue, soon after
    while not spy.calls["vkDestroyDevice"] and time.monotonic() < deadline:
        gc.collect()
        time.sleep(0.001)
    assert spy.calls["vkDestroyDevice"] == 1  # the validation layer reports what outlived it
    assert spy.calls["vkAllocateMemory"] == spy.calls["vkFreeMemory"] > 0


def test_losing_the_device_fails_every_waiter(spy, driver, gpu):
    device = spy.open()
    buffers = [device.allocator.allocate(64) for _ in range(4)]
    all_waiting = threading.Barrier(3)

    def lose(real, handle, info, _timeout):
        real(handle, info, 10**10)  # the real device is well, and must finish with its memory
        all_waiting.wait(20)
        return driver.DEVICE_LOST

    spy.handlers["vkWaitSemaphores"] = lose
    semaphore, first, second = device.semaphore(), device.queue(), device.queue()
    events = [first.fill(buffers[0], 1), second.fill(buffers[1], 1, signal=[semaphore.at(1)])]
    events.append(first.fill(buffers[2], 1))
    events.append(hal.device().queue().fill(np.ones(4), 0, wait=[semaphore.at(1)]))
    with pytest.raises(hal.ExecutionError, match="device was lost"):
        buffers[3].fill(1)
    for wait in [*(event.wait for event in events), lambda: semaphore.wait(1)]:
        with pytest.raises(hal.ExecutionError, match="device was lost"):
            wait()
    submitted = spy.calls["vkQueueSubmit"]
    with pytest.raises(hal.ExecutionError, match="device was lost"):
        buffers[0].read()
    assert spy.calls["vkQueueSubmit"] == submitted
    assert gpu.allocator.allocate(4).read() == bytes(4)


def test_a_loss_at_submission_writes_nothing_to_the_host(spy, driver):
    buffer, array = spy.open().allocator.allocate(64), np.ones(64, np.uint8)
    spy.fail("vkQueueSubmit", driver.DEVICE_LOST)
    for _ in range(2):
        with pytest.raises(hal.ExecutionError, match="device was lost"):
            buffer.read_into(array)
    assert array.all()
    with pytest.raises(hal.ExecutionError, match="device was lost"):
        spy.device.allocator.allocate(1 << 20)


def test_the_validation_layer_reports_a_missing_barrier(run_script, tmp_path, driver):
    """Shows that a silent log, which the other tests rely on, means something."""
    if not os.environ.get("HAL_VULKAN_VALIDATION"):
        pytest.skip("HAL_VULKAN_VALIDATION is not set")
    source = """
        import gc, runpy, sys
        spy = runpy.run_path(sys.argv[1])["Spy"]()
        device = spy.open()
        device._engine.set_driver_size(1)
        spy.handlers["vkCmdPipelineBarrier"] = lambda *arguments: None
        one, other = (device.allocator.allocate(64, zero=False) for _ in range(2))
        with device.command_buffer() as cb:
            cb.fill(one, 1)
            cb.copy(other, one)
        cb.run()
        spy.close()
        del device, one, other, cb
        gc.collect()
    """
    log = tmp_path / "log"
    run_script(source, driver.__file__, env={"HAL_VULKAN_VALIDATION": str(log)})
    assert "SYNC-HAZARD-READ-AFTER-WRITE" in log.read_text()
