"""Nothing hangs when the system refuses to start a thread."""

import pytest

pytestmark = pytest.mark.unsanitized

PRELUDE = """
import asyncio, os, resource, threading, time
import numpy as np, hal

def forbid_threads():
    if os.getuid() == 0:  # the limit does not bind root
        os.setuid(65534)
    resource.setrlimit(resource.RLIMIT_NPROC, (0, 0))

device = hal.device()
queue, gate = device.queue(), device.user_event()
"""


def test_work_that_would_need_a_thread_is_refused(run_script):
    source = """
loop = asyncio.new_event_loop()
forbid_threads()
x = hal.full(1 << 22, 1.0)
for attempt in (
    lambda: queue.call(print),
    lambda: queue.fill(x, 2),
    lambda: gate.add_done_callback(print),
    lambda: loop.run_until_complete(gate),
):
    try:
        attempt()
    except hal.ResourceExhaustedError as error:
        assert "thread" in str(error)
    else:
        raise AssertionError("it was accepted")
queue.synchronize()
assert hal.clone(x).all()
"""
    run_script(PRELUDE + source)


def test_work_that_was_accepted_keeps_a_thread(run_script):
    source = """
first = queue.call(int, "1", wait=[gate])
first.add_done_callback(lambda event: print("called back"))
queue.call(print, "called at exit")
forbid_threads()
time.sleep(1.3)  # an idle thread would have ended by now
gate.complete()
assert first.result() == 1
"""
    assert run_script(PRELUDE + source).stdout.count("called") == 2


def test_a_call_gives_up_the_only_thread_to_the_call_that_it_waits_for(run_script):
    source = """
waiter = queue.call(lambda: device.queue().call(print, "ran").wait(), wait=[gate])
forbid_threads()
gate.complete()
assert isinstance(waiter.exception().__cause__, hal.ResourceExhaustedError)
"""
    assert run_script(PRELUDE + source).stdout == "ran\n"
