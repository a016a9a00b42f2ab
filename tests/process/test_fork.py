"""After fork, new work runs in the child and inherited work fails clearly."""

import pytest

CHILD = """
    def in_child(check):
        child = os.fork()
        if child == 0:
            signal.alarm(40)
            check()
            sys.exit(0)  # through the exit handlers
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 0

    def copy_on_the_pool():
        out = hal.empty(src.shape, src.dtype)
        hal.copy(out, src)
        assert np.array_equal(out, src) and has_workers(4)
        queue.fill(out, 1).wait()
        assert queue.call(out.max).result() == 1

    queue = device.queue()
"""


def test_fork_while_idle(run):
    run(CHILD, "in_child(copy_on_the_pool)\ncopy_on_the_pool()\nin_child(copy_on_the_pool)")


def test_inherited_work_fails_in_the_child_and_goes_on_in_the_parent(run):
    finished = run(
        CHILD,
        """
        gate, semaphore, release = device.user_event(), device.semaphore(), threading.Event()
        started = threading.Event()
        blocked = device.queue().call(lambda: (started.set(), release.wait()))
        started.wait()  # a thread that is starting may hold a lock of a sanitizer's allocator
        gated = queue.copy(dst, src, wait=[gate], signal=[semaphore.at(1)])
        gated.add_done_callback(lambda event: print("called back", flush=True))

        def check():
            for wait in blocked.wait, gated.wait, lambda: semaphore.wait(1):
                try:
                    wait()
                except hal.ExecutionError as error:
                    assert "forked" in str(error)
                else:
                    raise AssertionError("it succeeded")
            gate.complete()
            copy_on_the_pool()
            assert not dst.any()

        in_child(check)
        gate.complete()
        release.set()
        hal.wait_all([blocked, gated])
        assert np.array_equal(dst, src)
        """,
    )
    assert (finished.stdout, finished.stderr) == ("called back\n", "")


@pytest.mark.unsanitized  # the child may inherit a lock of the sanitizer's allocator
def test_fork_while_other_threads_use_everything(run):
    finished = run(
        CHILD,
        """
        stop = threading.Event()

        def churn(own):
            part, semaphore = src[: 1 << 17], device.semaphore()
            while not stop.is_set():
                out = hal.clone(part)
                own.copy(out, part, signal=[semaphore.at(semaphore.value + 1)])
                own.call(len, out).wait()

        workers = [threading.Thread(target=churn, args=[q]) for q in (queue, device.queue())]
        for worker in workers:
            worker.start()

        def check():
            queue.marker().exception()
            copy_on_the_pool()

        for _ in range(8):
            in_child(check)
        stop.set()
        for worker in workers:
            worker.join()
        """,
    )
    assert finished.stderr == ""


def test_multiprocessing_from_a_queued_call(run):
    run(
        CHILD,
        """
        import multiprocessing

        def start():
            child = multiprocessing.get_context("fork").Process(target=copy_on_the_pool)
            child.start()
            child.join()
            return child.exitcode

        assert queue.call(start).result() == 0
        """,
    )


def test_a_child_forked_by_a_call_during_exit_is_not_exiting(run):
    finished = run(
        CHILD,
        """
        def fork_once_exiting():
            try:
                device.semaphore().wait(1)
            except hal.FailedPreconditionError:
                in_child(lambda: (copy_on_the_pool(), print("ran", flush=True), os._exit(0)))

        queue.call(fork_once_exiting)
        """,
    )
    assert (finished.stdout, finished.stderr) == ("ran\n", "")


def test_inherited_work_is_one_failure_and_gives_no_signal(run):
    run(
        CHILD,
        """
        queue = device.queue(hal.QueueMode.ASYNC_ORDERED)
        gate, semaphore = device.user_event(), device.semaphore()
        for _ in range(3):
            queue.copy(dst, src, wait=gate)
        queue.fill(bytearray(1), 1, signal=semaphore.at(1))  # it runs, but must wait to signal

        def check():
            assert repr(semaphore) == "<hal.Semaphore at 0, failed>"
            try:
                queue.synchronize()
            except hal.ExecutionError:
                return queue.synchronize()
            raise AssertionError("it succeeded")

        in_child(check)
        """,
    )


@pytest.mark.parametrize("has_thread", [False, True])
@pytest.mark.parametrize("method", ["fork", "forkserver", "spawn"])
def test_a_multiprocessing_child_finishes_its_work(run, tmp_path, method, has_thread):
    finished = run(
        f"""
        import multiprocessing
        from concurrent.futures import ThreadPoolExecutor

        threads = ThreadPoolExecutor()

        def work():
            if {has_thread}:
                threads.submit(int)
            queue = device.queue()
            queue.call(time.sleep, 0.1)
            queue.fill(np.memmap("out", np.uint8, "w+", shape=4), 1)

        if __name__ == "__main__":
            multiprocessing.get_context({method!r}).Process(target=work).start()
        """
    )
    assert finished.stderr == "" and (tmp_path / "out").read_bytes() == b"\1" * 4
