"""When threads start, with what stack and signals, and that they rest."""

import resource
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import hal


def test_one_thread_serves_waits_across_queues(run):
    run(
        """
        queues, semaphore = [device.queue() for _ in range(4)], device.semaphore()
        part = dst[: 1 << 18]
        for first, queue in reversed(list(enumerate(queues))):  # each wait before its signal
            for step in range(first, 40, 4):
                links = {"wait": semaphore.at(step), "signal": semaphore.at(step + 1)}
                queue.apply(np.add, part, 1, out=part, **links)
        while semaphore.value < 40:  # with nobody waiting
            time.sleep(0.001)
        assert (part == 40).all()
        assert queues[0].call(lambda: queues[1].copy(dst, src).wait()).result() is None
        assert np.array_equal(dst, src) and has_workers(1)
        """,
        threads=1,
    )


@pytest.mark.unsanitized
def test_threads_start_on_first_need_and_then_sleep(run):
    run(
        """
        def switches():
            total = 0
            for task in os.listdir("/proc/self/task"):
                with open(f"/proc/self/task/{task}/status") as file:
                    status = dict(line.split(":", 1) for line in file)
                if status["Name"].strip() == "hal-worker":
                    if status["State"].split()[0] != "S":
                        return None
                    total += int(status["voluntary_ctxt_switches"])
            return total

        queue, gate = device.queue(), device.user_event()
        hal.copy(dst[:64], src[:64])
        queue.copy(dst[:64], src[:64]).wait()
        assert threads_named("hal-worker") == threads_named("hal-callbacks") == 0
        queue.copy(dst, src).wait()
        assert has_workers(4)
        queue.copy(dst, src, wait=[gate])
        while True:  # ends only if every worker sleeps through a whole interval
            before = switches()
            time.sleep(0.2)
            if before is not None and before == switches():
                break
        """
    )


ON_A_WORKER = """
    from hal.kernels import abi

    def on_a_worker(function):
        results = []
        kernel = abi.FUNCTION(lambda call: results.append(function()) or 0)
        device.queue().dispatch(device.load_executable(kernel, layout="")[0], 1)
        while not results:  # a thread that waits might run it itself
            time.sleep(0.001)
        return results[0]
    """


@pytest.mark.unsanitized
@pytest.mark.parametrize(
    ("limit", "expected"), [(128 << 10, 8 << 20), (32 << 20, 32 << 20), (1 << 40, 256 << 20)]
)
def test_stacks_have_room_whatever_the_default(run, limit, expected):
    if resource.getrlimit(resource.RLIMIT_STACK)[1] != resource.RLIM_INFINITY:
        pytest.skip("the limit cannot be raised")
    run(
        ON_A_WORKER,
        f"""
        import ctypes, resource
        if sys.argv[1:] != ["limited"]:  # the C library reads the limit as the process starts
            resource.setrlimit(resource.RLIMIT_STACK, ({limit}, resource.RLIM_INFINITY))
            os.execv(sys.executable, [sys.executable, __file__, "limited"])

        def stack_size():
            libc, attributes, size = ctypes.CDLL(None), (ctypes.c_long * 32)(), ctypes.c_size_t()
            libc.pthread_getattr_np(ctypes.c_ulong(threading.get_ident()), attributes)
            libc.pthread_attr_getstacksize(attributes, ctypes.byref(size))
            return size.value

        for size in on_a_worker(stack_size), device.queue().call(stack_size).result():
            assert {expected} <= size < 2 * {expected}, size
        """,
        env={"OPENBLAS_NUM_THREADS": "1"},
    )


@pytest.mark.unsanitized
def test_a_casting_chain_fits_the_stack_of_a_small_thread(run):
    run(
        """
        from concurrent.futures import ThreadPoolExecutor

        halves, sums = np.ones(1 << 20, ">f2"), np.zeros(1 << 20)
        with device.command_buffer() as cb:
            cb.apply(np.add, halves, src[: 1 << 20], out=sums)
            cb.apply(np.subtract, sums, halves, out=sums)
        threading.stack_size(128 << 10)
        with ThreadPoolExecutor(1) as thread:
            thread.submit(cb.run).result()
        assert np.array_equal(sums, src[: 1 << 20])
        """
    )


@pytest.mark.unsanitized
def test_transfers_fit_the_stack_of_a_small_thread(run):
    run(
        """
        from concurrent.futures import ThreadPoolExecutor

        def transpose():
            cubes, copies = (each[: 1 << 20].reshape(4, 512, 512) for each in (src, dst))
            hal.copy_blocks(copies, cubes.transpose(0, 2, 1), [3, 2, 1, 0])
            return hal.stack([copies[0].T, copies[1].T]), cubes[:1:-1]

        threading.stack_size(80 << 10)  # what a program may have left of musl's 128 KiB
        with ThreadPoolExecutor(1) as thread:
            assert np.array_equal(*thread.submit(transpose).result())
        """
    )


@pytest.mark.unsanitized
@pytest.mark.parametrize("name", ["SIGABRT", "SIGTRAP", "SIGSYS", "SIGPIPE", "SIGXFSZ"])
def test_a_signal_that_a_kernel_raises_takes_effect(run, name):
    run(
        ON_A_WORKER,
        f"""
        import resource
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        assert signal.SIGINT in on_a_worker(lambda: signal.pthread_sigmask(signal.SIG_BLOCK, []))
        signal.signal(signal.{name}, signal.SIG_DFL)
        on_a_worker(lambda: signal.raise_signal(signal.{name}))
        """,
        returncode=-getattr(signal, name),
    )


def test_closing_a_device_ends_its_threads(run):
    run(
        """
        with hal.HostDevice(workers=3) as own:
            event = own.queue().copy(dst, src)
        assert event.done() and np.array_equal(dst, src)
        hal.HostDevice(workers=3).queue().fill(dst, 1).wait()  # dropped, not closed
        while threads_named("hal-worker"):
            gc.collect()
            time.sleep(0.01)
        """
    )


@pytest.mark.parametrize("workers", [1, 2, 64])
@pytest.mark.parametrize("mode", hal.QueueMode)
def test_many_threads_share_a_queue_and_a_command_buffer(low_share_cost, workers, mode):
    meeting = threading.Barrier(6)
    with hal.HostDevice(workers) as device:
        queue = device.queue(mode)
        with device.command_buffer() as cb:
            counts = cb.slot("counts", 5000, np.int64)
            cb.apply(np.add, counts, 1, out=counts)

        def count(_):
            own = np.zeros(5000, np.int64)
            meeting.wait()
            for _ in range(20):
                cb.run({"counts": own})
                queue.submit(cb, bindings={"counts": own}).wait()
                queue.call(np.add, own, 1, own).wait()
            return set(own.tolist())

        with ThreadPoolExecutor(6) as threads:
            assert list(threads.map(count, range(6))) == [{60}] * 6


def test_the_count_may_change_while_work_runs(low_share_cost):
    before, queue, counts = hal.get_num_threads(), hal.device().queue(), np.zeros(50_000, np.int64)
    try:
        for step in range(200):
            queue.apply(np.add, counts, 1, out=counts)
            hal.set_num_threads(1 + step * 5 % 7)
        queue.synchronize(60)
    finally:
        hal.set_num_threads(before)
    assert (counts == 200).all()
