"""At exit, work that can run is finished and work that never can is cancelled."""

import numpy as np
import pytest


@pytest.mark.parametrize("threads", [1, 4])
def test_running_work_is_finished(run, tmp_path, threads):
    finished = run(
        """
        out = np.memmap("out", src.dtype, "w+", shape=src.shape)
        queue = device.queue()
        for _ in range(5):
            queue.copy(dst, src)
        device.queue().copy(out, dst, wait=[queue.marker()])
        """,
        threads=threads,
    )
    assert finished.stderr == ""
    assert np.array_equal(np.fromfile(tmp_path / "out", np.uint32), np.arange(8 << 20))


def test_pending_calls_and_callbacks_run(run):
    finished = run(
        """
        queue, gate = device.queue(), device.user_event()
        slow = queue.call(time.sleep, 0.1)
        slow.add_done_callback(lambda event: (time.sleep(0.05), print("callback"), gate.complete()))
        queue.call(print, "call", wait=[gate])
        """
    )
    assert (finished.stdout, finished.stderr) == ("callback\ncall\n", "")


def test_a_pending_call_may_use_queues_but_not_go_on_for_ever(run):
    finished = run(
        """
        def again():
            print("again")
            queue.call(again)

        def work():
            try:
                device.semaphore().wait(1)
            except hal.FailedPreconditionError:  # the exit has begun
                pass
            device.queue().copy(dst, src).wait()
            print(np.array_equal(dst, src))
            queue.call(again)

        queue = device.queue()
        queue.call(work)
        """
    )
    assert finished.stdout == "True\nagain\n" and "the process is exiting" in finished.stderr


def test_work_that_is_gated_for_ever_is_cancelled(run):
    finished = run(
        """
        gate, semaphore = device.user_event(), device.semaphore()
        first, second = device.queue(), device.queue()
        first.copy(dst, src, wait=[gate]).add_done_callback(lambda event: print(event.status.name))
        first.call(print, "never", wait=[semaphore.at(2)], signal=[semaphore.at(1)])
        second.call(print, "never", wait=[semaphore.at(1)], signal=[semaphore.at(2)])
        """
    )
    assert (finished.stdout, finished.stderr) == ("FAILED\n", "")


@pytest.mark.parametrize("calls", [1, 70])  # more than run at once
def test_a_call_that_waits_for_ever_is_released(run, calls):
    finished = run(
        f"""
        semaphore, queue = device.semaphore(), device.queue(hal.QueueMode.ASYNC)
        for _ in range({calls}):
            queue.call(semaphore.wait, 1)
        time.sleep(0.05)
        """
    )
    assert "nothing is left to end this wait" in finished.stderr


@pytest.mark.parametrize("delay", [0, 0.7])
def test_a_call_is_not_released_while_a_callback_may_yet_signal(run, delay):
    finished = run(
        f"""
        semaphore, queue = device.semaphore(), device.queue()
        with device.command_buffer() as cb:
            cb.copy(dst, src)
        event = queue.submit(cb, repeat=100)
        event.add_done_callback(lambda _: (time.sleep({delay}), semaphore.signal(1)))
        device.queue().call(lambda: print(semaphore.wait(1)))
        """
    )
    assert (finished.stdout, finished.stderr) == ("None\n", "")


def test_a_failure_that_nobody_collected_is_logged(run):
    finished = run("queue = device.queue()\nqueue.call(lambda: 1 / 0)")
    assert finished.stderr.count("nobody waited") == 1 and "ZeroDivisionError" in finished.stderr


def test_daemon_threads_may_be_anywhere_in_hal(run):
    run(
        """
        def loop(step):
            try:
                while True:
                    step()
            except hal.HalError:
                pass

        queue, semaphore = device.queue(), device.semaphore()
        steps = [
            lambda: hal.copy(dst, src),
            lambda other=dst.copy(): queue.copy(other, src).wait(),
            lambda: queue.call(int).wait(),
            lambda: semaphore.wait(1),
        ]
        for step in steps:
            threading.Thread(target=loop, args=[step], daemon=True).start()
        time.sleep(0.1)
        """
    )
