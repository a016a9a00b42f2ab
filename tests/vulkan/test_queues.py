"""Vulkan queues together with the host's, and the rules of the process."""

import asyncio
import runpy
import subprocess
from pathlib import Path

import numpy as np
import pytest

import hal


def test_work_passes_between_host_and_device_with_every_wait_before_its_signal(gpu, saxpy):
    host = hal.device()
    producer, consumer, queue = host.queue(), host.queue(), gpu.queue()
    prepared, computed, start = host.semaphore(), gpu.semaphore(), gpu.user_event()
    x, y, results = np.zeros(64, np.float32), gpu.allocator.allocate(256), np.zeros((20, 64), "f4")
    back, taken = np.zeros(64, np.float32), host.semaphore()
    for step in range(20):
        consumer.copy(
            results[step], back, wait=[computed.at(step + 1)], signal=[taken.at(step + 1)]
        )
    for step in range(20):
        queue.dispatch(saxpy, 64, y, x, 2, wait=[prepared.at(step + 1)])
        queue.copy(back, y, signal=[computed.at(step + 1)])
    for step in range(20):
        producer.fill(x, step, wait=[start, taken.at(step)], signal=[prepared.at(step + 1)])
    gpu.queue().fill(gpu.allocator.allocate(4), 1).wait(20)  # waiting work holds up no other
    assert computed.value == 0
    start.complete()
    consumer.synchronize(20)
    assert (results == 2 * np.arange(20).cumsum()[:, None]).all()


def test_events_order_both_ways_and_can_be_awaited(gpu):
    buffer, array, back = gpu.allocator.allocate(8), np.zeros(8, np.uint8), np.zeros(8, np.uint8)
    gate = gpu.user_event()
    filled = hal.device().queue().fill(array, 3, wait=[gate])
    uploaded = gpu.queue().copy(buffer, array, wait=[filled])
    downloaded = gpu.queue().copy(back, buffer, wait=[uploaded])
    total = hal.device().queue().call(back.sum, wait=[downloaded])

    async def main():
        gate.complete()
        await downloaded

    asyncio.run(main())
    assert total.result() == 24


def test_a_failure_on_the_device_stops_the_host(gpu, upload):
    items, array = upload(np.arange(4)), np.zeros(4)
    semaphore = gpu.semaphore()
    later = hal.device().queue().fill(array, 1, wait=[semaphore.at(1)])
    gpu.queue().copy_blocks(items, items, upload(np.full(4, 9)), signal=[semaphore.at(1)])
    with pytest.raises(hal.ExecutionError, match="copy_blocks") as caught:
        later.wait()
    assert isinstance(caught.value.__cause__, hal.OutOfRangeError)
    assert not array.any()


def test_a_failure_on_the_host_stops_the_device(gpu):
    buffer, queue = gpu.allocator.allocate(4), gpu.queue()
    failed = hal.device().queue().call(divmod, 1, 0)
    with pytest.raises(hal.ExecutionError) as caught:
        queue.fill(buffer, 1, wait=[failed]).wait()
    assert isinstance(caught.value.__cause__, ZeroDivisionError)
    assert buffer.read() == bytes(4)
    queue.fill(buffer, 2).wait()
    assert buffer.read() == b"\2" * 4


def test_a_forked_child_is_refused_and_leaves_the_parent_alone(gpu, run_script):
    run_script("""
        import os, sys
        import hal

        device = hal.device("vulkan")
        buffer, queue, gate = device.allocator.allocate(4), device.queue(), device.user_event()
        with device.command_buffer() as cb:
            cb.fill(buffer, 1)
        cb.run()
        pending = queue.fill(buffer, 2, wait=[gate])
        if os.fork() == 0:
            uses = [buffer.read, cb.run, device.queue, lambda: queue.fill(buffer, 3).wait()]
            uses += [lambda: device.allocator.allocate(4), lambda: hal.device("vulkan")]
            for use in [pending.wait, *uses]:
                try:
                    use()
                except hal.HalError as error:
                    assert "forked" in str(error), error
                else:
                    sys.exit(f"{use} worked")
            assert hal.devices() == ["host"] and hal.full(4, 7).sum() == 28
            device.close()
            sys.exit()
        assert os.wait()[1] == 0
        gate.complete()
        assert buffer.read() == b"\\2" * 4
    """)


def test_exit_finishes_what_can_run_and_cancels_the_rest(gpu, run_script, tmp_path):
    run_script("""
        import threading
        import numpy as np
        import hal

        device = hal.device("vulkan")
        buffer, queue, never = device.allocator.allocate(1 << 20), device.queue(), device.semaphore()
        out = np.memmap("out", np.uint8, "w+", shape=1 << 20)
        for value in range(1, 101):
            queue.fill(buffer, value)
        queue.copy(out, buffer)
        queue.fill(out, 0, wait=[never.at(1)])

        def keep_busy():
            while True:
                device.allocator.allocate(1 << 20).read()
                busy.set()

        busy = threading.Event()
        threading.Thread(target=keep_busy, daemon=True).start()
        busy.wait()
    """)
    assert (tmp_path / "out").read_bytes() == bytes([100]) * (1 << 20)


@pytest.fixture(scope="module")
def exit_probe(need, tmp_path_factory):
    """A library whose exit handler, like a driver's, says whether a byte is still changing."""
    library = tmp_path_factory.mktemp("probe") / "probe.so"
    source = b"""
        #include <stdio.h>
        #include <stdlib.h>
        #include <unistd.h>
        volatile char byte;
        static void look(void) {
            byte = 0;
            usleep(100000);
            puts(byte ? "in use" : "at rest");
        }
        void watch(void) { atexit(look); }
    """
    subprocess.run(
        [need("cc"), "-shared", "-fPIC", "-xc", "-", "-o", library], input=source, check=True
    )
    return library


def test_exit_handlers_run_once_and_only_after_daemon_threads_stop(gpu, run_script, exit_probe):
    source = """
        import ctypes, os, sys, threading, time
        import hal

        probe = ctypes.CDLL(sys.argv[1])
        probe.watch()
        byte = (ctypes.c_uint8 * 1).in_dll(probe, "byte")
        device = hal.device("vulkan")
        buffer = device.allocator.allocate(1)
        with device.command_buffer() as cb:
            cb.fill(buffer, 1)
            cb.copy(byte, buffer)
        if os.fork() == 0:
            sys.exit(7)
        assert os.waitstatus_to_exitcode(os.wait()[1]) == 7
        probe.watch()  # as a layer does at its first submission
        threading.Thread(target=lambda: cb.run(repeat=1 << 50), daemon=True).start()
        while not byte[0]:
            time.sleep(0.001)
    """
    assert run_script(source, exit_probe).stdout == "at rest\n" * 2


def test_ctrl_c_stops_a_run_and_a_wait_but_not_queued_work(gpu, run_script):
    run_script("""
        import signal
        import numpy as np
        import hal

        def interrupt(call, *arguments, **keywords):
            signal.setitimer(signal.ITIMER_REAL, 0.05)
            try:
                call(*arguments, **keywords)
            except KeyboardInterrupt:
                return
            raise AssertionError("it ran to its end")

        signal.signal(signal.SIGALRM, signal.default_int_handler)
        device = hal.device("vulkan")
        buffer, array = device.allocator.allocate(1 << 20), np.zeros(1 << 20, np.uint8)
        for stages in False, True:
            with device.command_buffer() as cb:
                cb.fill(buffer, 1)
                if stages:
                    cb.copy(array, buffer)
            interrupt(cb.run, repeat=1 << 50)
        gate = device.user_event()
        pending = device.queue().fill(buffer, 2, wait=[gate])
        interrupt(pending.wait)
        gate.complete()
        assert buffer.read() == b"\\2" * (1 << 20)
    """)


def test_the_example_runs_its_pipeline(gpu, need, capsys):
    need("glslangValidator")
    example = runpy.run_path(Path(__file__).parents[2] / "examples/vulkan_pipeline.py")
    example["main"](batches=7, items=1000)
    assert "7 batches" in capsys.readouterr().out
