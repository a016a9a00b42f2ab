"""Ctrl-C ends each blocking call, and leaves hal in working order."""

import pytest

# Each would go on for ever, so getting past it shows that it answered.
BLOCKING = {
    "Event.wait": "gated.wait()",
    "Event.exception": "gated.exception(1e6)",
    "Semaphore.wait": "semaphore.wait(1)",
    "synchronize": "queue.synchronize()",
    "wait_all": "hal.wait_all([gated, semaphore.at(1)])",
    "wait_any": "hal.wait_any([gated, semaphore.at(1)])",
    "a SYNC queue": "device.queue(hal.QueueMode.SYNC).marker(wait=[gate])",
    "a Buffer": "buffer.read()",
    "Queue.close": "stuck.close()",
    "Device.close": "other.close()",
    "run, large": "large.run(repeat=1 << 60)",
    "run, tiny": "tiny.run(repeat=1 << 60)",
}


def test_each_blocking_call_answers(run):
    run(
        f"""
        gate, semaphore, release = device.user_event(), device.semaphore(), threading.Event()
        queue, other = device.queue(), hal.HostDevice(2)
        gated = queue.copy(dst, src, wait=[gate])
        stuck, buffer = other.queue(), device.allocator.allocate(4)
        stuck.call(release.wait)
        filled = stuck.fill(buffer, 1)
        with device.command_buffer() as large, device.command_buffer() as tiny:
            large.copy(hal.empty(src.shape, src.dtype), src)
            tiny.fill(bytearray(1), 1)

        for name, statement in {BLOCKING}.items():
            try:
                threading.Timer(0.05, os.kill, [os.getpid(), signal.SIGINT]).start()
                exec(compile(statement, name, "exec"))
            except KeyboardInterrupt:
                continue
            raise AssertionError(name)

        gate.complete()
        release.set()
        hal.wait_all([gated, filled])
        assert np.array_equal(dst, src) and buffer.read() == b"\\1" * 4
        """
    )


IMPORT_ON_A_THREAD = """
def import_hal():
    sys.modules.pop("threading", None)  # it may take whoever imports it for the main thread
    import threading, hal
    imported.release()

imported = _thread.allocate_lock()
imported.acquire()
_thread.start_new_thread(import_hal, ())
imported.acquire()
"""
PATCH = "from gevent import monkey; monkey.patch_all()"


@pytest.mark.parametrize(
    "start",
    [
        pytest.param(PATCH, id="gevent first"),
        pytest.param(f"import hal; {PATCH}", id="gevent last"),
        pytest.param(IMPORT_ON_A_THREAD, id="imported on a thread"),
    ],
)
def test_it_answers_however_hal_was_imported(run_script, start):
    if "gevent" in start:
        pytest.importorskip("gevent")
    run_script(
        f"""
import _thread, signal, sys
{start}
import hal

with hal.device().command_buffer() as cb:
    cb.fill(bytearray(1 << 20), 1)
signal.signal(signal.SIGALRM, signal.default_int_handler)
for call in hal.device().user_event().wait, lambda: cb.run(repeat=1 << 60):
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.05)
        call()
    except KeyboardInterrupt:
        continue
    raise AssertionError("it did not block")
"""
    )


def test_an_interrupted_call_starts_no_more_chunks_and_leaves_none_running(run):
    run(
        """
        # Consecutive Fibonacci numbers are the slowest input of Euclid's algorithm.
        pair = 2880067194370816120, 1779979416004714189
        slow = [np.broadcast_to(np.int64(number), 1 << 25) for number in pair]
        out = np.zeros(1 << 25, np.int64)

        def interrupt_once_started():
            while not out[0]:
                time.sleep(0.001)
            os.kill(os.getpid(), signal.SIGINT)

        threading.Thread(target=interrupt_once_started).start()
        try:
            hal.apply(np.gcd, *slow, out=out)
        except KeyboardInterrupt:
            pass
        done = np.count_nonzero(out)
        time.sleep(0.05)
        assert 0 < done == np.count_nonzero(out) < out.size
        """
    )


def test_closing_answers_while_the_threads_help_another_threads_run(run):
    run(
        """
        pair = 2880067194370816120, 1779979416004714189
        slow = [np.broadcast_to(np.int64(number), 1 << 26) for number in pair]
        out, own = np.zeros(1 << 26, np.int64), hal.HostDevice(2)
        with own.command_buffer() as cb:
            cb.apply(np.gcd, *slow, out=out)
        threading.Thread(target=cb.run, daemon=True).start()
        while not out[1 << 25 :][: 1 << 16].any():  # the helper's half
            time.sleep(0.001)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        try:
            signal.setitimer(signal.ITIMER_REAL, 0.05)
            own.close()
        except KeyboardInterrupt:
            os._exit(0 if out[(3 << 24) - 1] == 0 else 1)
        raise AssertionError("it did not block")
        """
    )
