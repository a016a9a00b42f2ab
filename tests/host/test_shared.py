"""shared=True: memory that multiprocessing sends as a handle."""

import contextlib
import os
import pickle
import threading
import time
from multiprocessing.reduction import ForkingPickler
from pathlib import Path

import numpy as np
import pytest

import hal
from hal.host import capacity

MiB = 1 << 20

PRELUDE = '''
import contextlib, glob, multiprocessing, os, resource, signal, sys, time
import numpy as np, hal

MiB = 1 << 20
allocator = hal.device().allocator

def files():
    paths = [entry.path for entry in os.scandir("/proc/self/fd")]
    return [path for path in paths if "memfd:hal" in os.path.realpath(path)]

def descriptors():
    return len(files())

def reserved():
    """The bytes of shared memory that this process's family has."""
    return os.stat(files()[0]).st_blocks * 512

def keeper():
    """The other process that has this one's file open."""
    name = next(line for line in open("/proc/self/maps") if "memfd:hal" in line).split()[4]
    for path in glob.glob("/proc/[0-9]*/fd/*"):
        with contextlib.suppress(OSError):
            if "memfd:hal" in os.readlink(path) and os.stat(path).st_ino == int(name):
                if (process := int(path.split("/")[2])) != os.getpid():
                    return process

def soon(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.02)
    return condition()
'''


def send(value):
    return pickle.loads(ForkingPickler.dumps(value))


@pytest.fixture(autouse=True)
def _empty_pool():
    hal.device().allocator.trim()


@pytest.mark.parametrize(
    "view",
    [lambda a: a, lambda a: a[::-1, 1::2].T, lambda a: a[3, 4, ...], lambda a: a.view("M8[s]")],
)
def test_views_travel_as_small_handles(view):
    sent = view(hal.zeros((100, 100), shared=True))
    assert len(stream := ForkingPickler.dumps(sent)) < 400
    assert pickle.loads(stream).__array_interface__ == sent.__array_interface__


class Tagged(np.ndarray):
    """Pickles its attribute in the way that is usually advised."""

    def __reduce__(self):
        rebuild, arguments, state = super().__reduce__()
        return rebuild, arguments, (*state, self.tag)

    def __setstate__(self, state):
        *state, self.tag = state
        super().__setstate__(tuple(state))


class Locked(np.ndarray):
    """Has an attribute that cannot be pickled, and that NumPy leaves behind."""

    def __array_finalize__(self, source):
        self.lock = threading.Lock()


RECORD = np.dtype([("x", "f8"), ("when", "M8[s]")])
VIEWS = {
    "recarray": lambda a: a.view(RECORD).view(np.recarray),
    "field": lambda a: a.view(RECORD).view(np.recarray).x,
    "matrix": lambda a: a.view(np.matrix).T,
    "subclass": lambda a: a[::2].view(Locked),
    "masked": lambda a: np.ma.array(a, mask=np.eye(6)),
    "memoryview": lambda a: np.asarray(memoryview(a)),
    "frombuffer": lambda a: np.frombuffer(memoryview(a).cast("B")[3:], np.uint8),
    "ctypes": lambda a: np.ctypeslib.as_array(np.ctypeslib.as_ctypes(a)),
    "dlpack": np.from_dlpack,
    "as_strided": lambda a: np.lib.stride_tricks.as_strided(a[1], (3, 4), (8, 16)),
    "windows": lambda a: np.lib.stride_tricks.sliding_window_view(a, (2, 2)),
    "diagonal": np.diagonal,
}


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
@pytest.mark.parametrize("name", VIEWS)
def test_every_kind_of_view_arrives_shared_with_its_type(name):
    sent = VIEWS[name](hal.clone(np.arange(36.0).reshape(6, 6), shared=True))
    received = send(sent)
    assert type(received) is type(sent) and received.dtype == sent.dtype
    assert received.__array_interface__ == sent.__array_interface__
    assert received.tolist() == sent.tolist()


def test_a_subclass_keeps_the_attributes_that_it_pickles():
    sent = hal.zeros(5, shared=True).view(Tagged)
    sent.tag = ["metres", sent]
    received = send(sent)
    assert received.tag[0] == "metres" and received.tag[1] is received
    assert np.shares_memory(received, sent)


def test_a_quantity_keeps_its_unit():
    units = pytest.importorskip("astropy.units")
    sent = hal.full(3, 2.0, shared=True) << units.km
    received = send(sent)
    assert received.unit == units.km and np.shares_memory(received.value, sent.value)


@pytest.mark.parametrize("kind", [np.ndarray, np.recarray])
def test_a_record_is_a_view_too(kind):
    table = hal.zeros(4, RECORD, shared=True).view(kind)
    received = send(table[2])
    received["x"] = 5
    assert type(received) is type(table[2]) and table["x"].tolist() == [0, 0, 5, 0]


@pytest.mark.parametrize("stride", [MiB, -8])
def test_a_view_that_reaches_outside_its_block_is_refused_by_the_sender(stride):
    view = np.lib.stride_tricks.as_strided(hal.zeros(4, shared=True), (2,), (stride,))
    with pytest.raises(hal.InvalidArgumentError, match="outside"):
        ForkingPickler.dumps(view)


def test_empty_views_arrive():
    array = hal.zeros(512, shared=True)
    assert send(array[512:]).shape == (0,) and send(hal.empty((0, 3), shared=True)).shape == (0, 3)
    assert send(hal.device().allocator.allocate(0, shared=True)).size == 0


@pytest.mark.parametrize("is_registered_first", [False, True])
def test_the_reducers_of_others_still_get_private_arrays(run_script, is_registered_first):
    steps = [
        "ForkingPickler.register(np.ndarray, lambda array: (str, ('theirs',)))",
        "array = hal.zeros(3, shared=True)",
    ]
    source = f"""
from multiprocessing.reduction import ForkingPickler
{"; ".join(steps if is_registered_first else steps[::-1])}
private, received = ForkingPickler.loads(ForkingPickler.dumps((np.zeros(3), array)))
assert private == "theirs" and np.shares_memory(received, array)
"""
    run_script(PRELUDE + source)


@pytest.mark.parametrize("size", [1, 100_000, 4 * MiB, 40 * MiB])
def test_a_block_of_any_size_must_fit_the_free_memory(monkeypatch, size):
    monkeypatch.setattr(capacity, "available_memory", lambda: size // 2)
    monkeypatch.setattr(capacity, "_credit", (0, 0.0))
    with pytest.raises(hal.ResourceExhaustedError, match=str(size)):
        hal.empty(size, np.uint8, shared=True)


def test_small_blocks_cannot_add_up_past_the_free_memory(monkeypatch):
    kept, room = [], capacity.MAX_RESERVE_BYTES + 2 * MiB
    monkeypatch.setattr(capacity, "usable_memory", lambda: 1 << 40)
    monkeypatch.setattr(capacity, "available_memory", lambda: room - 65536 * len(kept))
    monkeypatch.setattr(capacity, "_credit", (0, 0.0))
    with pytest.raises(hal.ResourceExhaustedError):
        for _ in range(100):
            kept.append(hal.empty(65536, np.uint8, shared=True))
    assert 30 <= len(kept) <= 32


def test_read_only_stays_read_only():
    array = hal.zeros(3, shared=True)
    assert not send(np.broadcast_to(array, (2, 3))).flags.writeable
    buffer = hal.device().allocator.allocate(3, shared=True, access=hal.MemoryAccess.READ)
    assert send(buffer).allowed_access == hal.MemoryAccess.READ


def test_all_else_is_still_copied():
    array = hal.full(3, 2.0, shared=True)
    assert not np.shares_memory(pickle.loads(pickle.dumps(array, 5)), array)
    for private in np.arange(3), hal.full(3, 1), np.array([None, "a"]):
        assert send(private).tolist() == private.tolist()
        assert not np.shares_memory(send(private), private)
    assert send(hal.device().allocator.wrap(b"abc")).read() == b"abc"


def test_a_block_is_reused_zeroed_but_not_while_a_handle_is_on_its_way():
    first = hal.full(MiB, 7, np.uint8, shared=True)
    address, stream = first.ctypes.data, ForkingPickler.dumps(first)
    del first
    other = hal.zeros(MiB, np.uint8, shared=True)
    assert other.ctypes.data != address
    assert (pickle.loads(stream) == 7).all()
    again = hal.zeros(MiB, np.uint8, shared=True)
    assert again.ctypes.data == address
    assert not again.any()
    with pytest.raises(hal.FailedPreconditionError, match="good once"):
        pickle.loads(stream)


def test_alignment_past_a_page_is_refused():
    with pytest.raises(hal.InvalidArgumentError, match="alignment"):
        hal.device().allocator.allocate(1, shared=True, alignment=MiB)


def test_more_than_the_machine_has_is_refused_before_any_page_is_taken():
    with pytest.raises(hal.ResourceExhaustedError):
        hal.empty(1 << 45, np.uint8, shared=True)


@pytest.mark.unsanitized
@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_between_processes(run_script, method):
    source = """
def child(argument, pipe, results):
    argument[:] = 1
    column, other, span = pipe.recv()
    assert np.shares_memory(column, other)
    column[:] = 2
    span.fill(3)
    held = pipe.recv()
    pipe.send(column)
    pipe.recv()
    assert (held == 4).all()
    results.put(hal.full(MiB, 5, np.uint8, shared=True))  # and exits at once

if __name__ == "__main__":
    context = multiprocessing.get_context(sys.argv[1])
    (pipe, far_end), results = context.Pipe(), context.Queue()
    argument = hal.zeros(4, shared=True)
    process = context.Process(target=child, args=(argument, far_end, results), daemon=True)
    process.start()
    far_end.close()
    table, buffer = hal.zeros((3, 2), shared=True), allocator.allocate(4, shared=True)
    pipe.send((table[:, 1], table, buffer.subspan(1, 2)))
    pipe.send(hal.full(MiB, 4, np.uint8, shared=True))
    assert np.shares_memory(pipe.recv(), table)
    assert argument.all() and table.tolist() == [[0, 2]] * 3 and list(buffer.read()) == [0, 3, 3, 0]
    hal.zeros(MiB, np.uint8, shared=True)  # must not be the block that the child holds
    pipe.send(None)
    result = results.get(timeout=30)
    process.join()
    assert process.exitcode == 0 and (result == 5).all()
    del argument, process, table, buffer, result
    allocator.trim()
    assert descriptors() == 0
"""
    run_script(PRELUDE + source, method)


@pytest.mark.unsanitized
def test_a_stream_of_batches_reuses_blocks_but_none_that_is_held(run_script):
    source = """
def produce(pipe):
    for mark in range(200):
        pipe.send(hal.full(MiB, mark, np.uint8, shared=True))
        pipe.recv()

pipe, far_end = multiprocessing.Pipe()
multiprocessing.get_context("fork").Process(target=produce, args=(far_end,), daemon=True).start()
held, addresses = {}, set()
for mark in range(200):
    held[mark * mark % 7] = mark, pipe.recv()
    addresses.update(batch.ctypes.data for _, batch in held.values())
    assert all((batch == its_mark).all() for its_mark, batch in held.values())
    pipe.send(None)
assert len(addresses) <= 6 and reserved() <= 6 * MiB
"""
    run_script(PRELUDE + source)


@pytest.mark.unsanitized
def test_an_inherited_block_is_never_reused(run_script):
    source = """
array = hal.full(MiB, 6, np.uint8, shared=True)
hal.empty(MiB, np.uint8, shared=True)
reader, writer = os.pipe()
if (child := os.fork()) == 0:
    mine = hal.full(MiB, 8, np.uint8, shared=True)
    os.read(reader, 1)
    os._exit(0 if (array == 6).all() and (mine == 8).all() else 1)
del array
others = [hal.full(MiB, 9, np.uint8, shared=True) for _ in range(3)]
os.write(writer, b"x")
assert os.waitpid(child, 0)[1] == 0 and all((other == 9).all() for other in others)
"""
    run_script(PRELUDE + source)


def test_a_block_has_no_name_that_could_outlive_its_holders():
    array = hal.zeros(MiB, np.uint8, shared=True)
    with open("/proc/self/maps") as maps:
        spans = [([int(end, 16) for end in line.split()[0].split("-")], line) for line in maps]
    (line,) = (line for (start, end), line in spans if start <= array.ctypes.data < end)
    assert "/memfd:" in line


def test_pages_are_reserved_and_running_out_is_a_memory_error(run_script):
    source = """
def refusal(size):
    try:
        kept.append(hal.empty(size, np.uint8, shared=True))
    except hal.ResourceExhaustedError as error:
        return str(error)

kept = [hal.empty(20 * MiB, np.uint8, shared=True)]
assert reserved() == 20 * MiB

resource.setrlimit(resource.RLIMIT_FSIZE, (30 * MiB, 30 * MiB))
assert refusal(40 * MiB) and reserved() == 20 * MiB
assert not refusal(MiB)
kept.clear()
allocator.trim()
resource.setrlimit(resource.RLIMIT_NOFILE, (len(os.listdir("/proc/self/fd")), 50))
assert "ulimit -n" in refusal(1)
"""
    run_script(PRELUDE + source)


def test_a_large_block_that_was_hardly_touched_is_reused_zeroed():
    first = hal.empty(8 * MiB, np.uint8, shared=True)
    address, first[:100] = first.ctypes.data, 7
    del first
    again = hal.zeros(8 * MiB, np.uint8, shared=True)
    assert again.ctypes.data == address
    assert not again.any()


AS_ROOT = pytest.mark.skipif(os.geteuid() != 0, reason="needs the right to change users")
METHODS = pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])


@pytest.mark.unsanitized
@METHODS
def test_what_a_producer_sent_outlives_it(run_script, method):
    source = """
def produce(queue, simple_queue, pipe, listed):
    for send in queue.put, simple_queue.put, pipe.send, listed.append:
        for mark in range(10):
            send(hal.full(MiB, mark, np.uint8, shared=True))

def produce_and_die(pipe):
    pipe.send(hal.full(MiB, 7, np.uint8, shared=True))
    os.kill(os.getpid(), signal.SIGKILL)

if __name__ == "__main__":
    context = multiprocessing.get_context(sys.argv[1])
    queue, simple_queue, (pipe, far_end) = context.Queue(), context.SimpleQueue(), context.Pipe()
    with context.Manager() as manager:
        listed = manager.list()
        jobs = (produce, (queue, simple_queue, far_end, listed)), (produce_and_die, (far_end,))
        for target, arguments in jobs:
            process = context.Process(target=target, args=arguments)
            process.start()
            process.join()
        far_end.close()
        time.sleep(1.6 if sys.argv[1] == "fork" else 0)  # past the grace for a closed channel
        for receive in queue.get, simple_queue.get, pipe.recv, lambda: listed.pop(0):
            assert all((receive() == mark).all() for mark in range(10))
        listed.append(last := pipe.recv())
        listed[0][0] = 8
        assert last[:2].tolist() == [8, 7]
"""
    run_script(PRELUDE + source, method)


@pytest.mark.unsanitized
@METHODS
def test_results_arrive_from_workers_that_end(run_script, method):
    source = """
from concurrent.futures import ProcessPoolExecutor

def make(mark):
    return hal.full(1000, mark, shared=True)

def negate(array):
    array *= -1
    return array

if __name__ == "__main__":
    context = multiprocessing.get_context(sys.argv[1])
    with context.Pool(2, maxtasksperchild=1) as pool:
        results = pool.map(make, range(3), 1)
    with ProcessPoolExecutor(1, context) as executor:
        futures = [executor.submit(negate, result) for result in results]
    for mark, (result, future) in enumerate(zip(results, futures)):
        assert (result == -mark).all() and np.shares_memory(result, future.result())
"""
    run_script(PRELUDE + source, method)


@pytest.mark.unsanitized
def test_results_arrive_in_a_parent_that_forks_as_it_first_imports_hal(run_script):
    source = """
import multiprocessing, numpy

def make(mark):
    import hal
    return hal.full(10, mark, shared=True)

with multiprocessing.get_context("fork").Pool(2, maxtasksperchild=1) as pool:
    results = pool.map_async(make, range(6), 1).get(30)
assert [result[0] for result in results] == list(range(6))
"""
    run_script(source)


@pytest.mark.unsanitized
def test_live_blocks_take_neither_descriptors_nor_a_mapping_each(run_script):
    source = """
def make(mark):
    return hal.full(300_000 if mark % 100 == 0 else 10, mark % 251, np.uint8, shared=True)

def increment(array):
    array += 1

resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
with multiprocessing.get_context("fork").Pool(2) as pool:
    results = pool.map(make, range(20_000))
    pool.map(increment, results[::10])
assert all(array[-1] == mark % 251 + (mark % 10 == 0) for mark, array in enumerate(results))
assert open("/proc/self/maps").read().count("memfd:hal") < 500
del results[1:]
allocator.trim()
assert soon(lambda: reserved() < MiB)
"""
    run_script(PRELUDE + source)


@pytest.mark.unsanitized
def test_a_handle_crosses_to_another_program_that_reads_it_late(run_script):
    source = """
import subprocess
from multiprocessing.connection import Client, Listener

if sys.argv[1:]:
    with Client("socket") as connection:
        connection.recv()
        connection.send(hal.full(MiB, 3, np.uint8, shared=True))
else:
    with Listener("socket") as listener:
        sender = subprocess.Popen([sys.executable, __file__, "send"])
        connection = listener.accept()
    connection.send(None)
    sender.wait()
    time.sleep(1.6)
    assert (connection.recv() == 3).all()
"""
    run_script(PRELUDE + source)


@pytest.mark.unsanitized
def test_the_blocks_of_killed_holders_and_closed_channels_are_freed(run_script):
    source = """
def child(queue, simple_queue, pipe):
    held = pipe.recv(), hal.empty(4 * MiB, np.uint8, shared=True)
    for send in queue.put, simple_queue.put, pipe.send:
        send(hal.empty(8 * MiB, np.uint8, shared=True))
    queue.close()
    queue.join_thread()
    os.kill(os.getpid(), signal.SIGKILL)

context = multiprocessing.get_context("fork")
kept = hal.full(MiB, 1, np.uint8, shared=True)
queue, simple_queue, (pipe, far_end) = context.Queue(), context.SimpleQueue(), context.Pipe()
process = context.Process(target=child, args=(queue, simple_queue, far_end))
process.start()
pipe.send(hal.full(2 * MiB, 1, np.uint8, shared=True))
process.join()
assert soon(lambda: reserved() == 27 * MiB), reserved()
assert hal.empty(2 * MiB, np.uint8, shared=True).all()  # warm again
del process, queue, simple_queue, pipe
allocator.trim()
assert soon(lambda: reserved() == MiB) and kept.all()
"""
    run_script(PRELUDE + source)


@pytest.mark.unsanitized
def test_a_killed_program_leaves_no_process_and_no_file(run_script, tmp_path):
    source = """
array = hal.zeros(MiB, shared=True)
pipe, far_end = multiprocessing.Pipe()
pipe.send(array)
multiprocessing.reduction.ForkingPickler.dumps(array)
print(keeper(), flush=True)
os.kill(os.getpid(), signal.SIGKILL)
"""
    finished = run_script(PRELUDE + source, env={"TMPDIR": str(tmp_path)}, returncode=-9)
    deadline = time.monotonic() + 30
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        while "\nState:\tZ" not in Path(f"/proc/{int(finished.stdout)}/status").read_text():
            assert time.monotonic() < deadline
            time.sleep(0.05)
    assert [path.name for path in tmp_path.iterdir()] == ["script.py"]


@pytest.mark.unsanitized
def test_without_its_keeper_a_block_keeps_its_bytes_and_new_ones_can_be_sent(run_script):
    source = """
array = hal.full(MiB, 1, np.uint8, shared=True)
os.kill(keeper(), signal.SIGKILL)
assert soon(lambda: keeper() is None)
pipe, far_end = multiprocessing.Pipe()
try:
    pipe.send(array)
except hal.FailedPreconditionError as error:
    print(error)
pipe.send(hal.clone(array, shared=True))
assert far_end.recv().all() and array.all()
"""
    assert "was killed" in run_script(PRELUDE + source).stdout


@pytest.mark.unsanitized
def test_a_child_that_closes_all_descriptors_keeps_what_it_inherited(run_script):
    source = """
array, step = hal.full(MiB, 6, np.uint8, shared=True), hal.zeros(1, shared=True)
if (child := os.fork()) == 0:
    os.closerange(3, 1000)
    step[0] = 1
    os._exit(0 if soon(lambda: step[0] == 2) and (array == 6).all() else 1)
assert soon(lambda: step[0] == 1)
del array
allocator.trim()
other = hal.full(MiB, 9, np.uint8, shared=True)
step[0] = 2
assert os.waitpid(child, 0)[1] == 0 and soon(lambda: reserved() < 2 * MiB)
"""
    run_script(PRELUDE + source)


@pytest.mark.unsanitized
@AS_ROOT
@pytest.mark.parametrize("who", ["child", "both", "both, after sharing"])
def test_sharing_works_after_setuid(run_script, who):
    source = """
import multiprocessing.popen_fork, multiprocessing.resource_tracker  # Python may be root's alone

def child(pipe):
    os.setuid(65534)
    pipe.recv()[:] = 1
    pipe.send(hal.full(3, 2, shared=True))

pipe, far_end = multiprocessing.Pipe()
if "after" in sys.argv[1]:
    early = hal.zeros(3, shared=True)
if "both" in sys.argv[1]:
    import hal.host.handles  # and so may hal
    os.setuid(65534)
process = multiprocessing.get_context("fork").Process(target=child, args=(far_end,))
process.start()
far_end.close()
pipe.send(array := hal.zeros(3, shared=True))
process.join()
assert array.tolist() == [1] * 3 and pipe.recv().tolist() == [2] * 3
"""
    run_script(PRELUDE + source, who)


@pytest.mark.unsanitized
def test_a_frozen_program_is_not_run_again_to_be_the_keeper(run_script):
    source = """
sys.frozen = True
pipe, far_end = multiprocessing.Pipe()
pipe.send(array := hal.zeros(3, shared=True))
assert np.shares_memory(far_end.recv(), array)
assert "import keeper" not in open(f"/proc/{keeper()}/cmdline").read()
"""
    run_script(PRELUDE + source)


@pytest.mark.unsanitized
def test_threads_and_forks_never_get_a_block_that_is_in_use(run_script):
    source = """
import random
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.reduction import ForkingPickler

def churn(mark):
    rng, held = random.Random(mark), []
    for _ in range(400):
        array = hal.zeros(rng.choice([10, 5000, 300_000]), np.uint8, shared=True)
        assert not array.any()
        array[:] = mark
        held.append(array if rng.random() < 0.5 else ForkingPickler.dumps(array))
        if len(held) > 5:
            array = held.pop(rng.randrange(6))
            array = ForkingPickler.loads(array) if type(array) is memoryview else array
            assert (array == mark).all()
        if rng.random() < 0.02:
            allocator.trim()

hal.zeros(1, shared=True)
with ThreadPoolExecutor(3) as threads:
    futures = [threads.submit(churn, mark) for mark in (1, 2, 3)]
    for mark in range(4, 10):
        inherited = hal.full(5000, mark, np.uint8, shared=True)
        if (child := os.fork()) == 0:
            try:
                churn(mark)
                os._exit(int((inherited != mark).any()))
            finally:
                os._exit(1)
        del inherited
        assert os.waitpid(child, 0)[1] == 0
    [future.result() for future in futures]
"""
    # New threads of free-threaded CPython lock the builtins' dict to specialize their bytecode, and
    # a child can inherit that lock.
    run_script(PRELUDE + source, env={"PYTHON_TLBC": "0"})


ROUND_TRIP = """
pipe, far_end = multiprocessing.Pipe()
pipe.send(array := hal.full(3, 7, shared=True))
assert np.shares_memory(far_end.recv(), array)
"""
SURROUNDINGS = {
    "no executable": "sys.executable = None",
    "missing executable": "sys.executable = '/missing/python'",
    "idle executable": "os.symlink('/bin/true', 'python'); sys.executable = './python'",
    "embedded": """
with open("app", "w") as app:
    app.write("#!/bin/sh\\ntouch started")
os.chmod("app", 0o700)
sys.executable = "./app"
""",
    "no source, and SIGCHLD ignored": """
import hal.host.keeper
hal.host.keeper.__file__ = "/missing/keeper.py"
signal.signal(signal.SIGCHLD, signal.SIG_IGN)
""",
    "socket timeout": "import socket; socket.setdefaulttimeout(0)",
    "traced": "sys.settrace(trace := lambda *_: trace)",
}


@pytest.mark.unsanitized
@pytest.mark.parametrize("name", SURROUNDINGS)
def test_a_keeper_starts_in_odd_surroundings_and_is_no_child(run_script, name):
    source = """
assert not os.path.exists("started")
with contextlib.suppress(ChildProcessError):
    sys.exit(f"there was a child: {os.wait()}")
"""
    run_script(PRELUDE + SURROUNDINGS[name] + ROUND_TRIP + source)


@pytest.mark.unsanitized
def test_a_keeper_starts_under_gevent(run_script):
    pytest.importorskip("gevent")
    patch = "import gevent.monkey; gevent.monkey.patch_all()"
    source = """
from multiprocessing.reduction import ForkingPickler
array = gevent.get_hub().threadpool.apply(hal.zeros, (3,), {"shared": True})
assert np.shares_memory(ForkingPickler.loads(ForkingPickler.dumps(array)), array)
"""
    run_script(patch + PRELUDE + source)


@pytest.mark.unsanitized
@pytest.mark.parametrize("is_frozen", [False, True])
def test_a_keeper_holds_none_of_the_programs_descriptors(run_script, is_frozen):
    source = f"""
sys.frozen = {is_frozen}
reader, writer = os.pipe()
os.dup2(writer, 200)
os.close(writer)
resource.setrlimit(resource.RLIMIT_NOFILE, (100, 100))
array = hal.zeros(3, shared=True)
os.close(200)
os.set_blocking(reader, False)
assert os.read(reader, 1) == b""
"""
    run_script(PRELUDE + source)


@pytest.mark.unsanitized
@pytest.mark.parametrize("is_frozen", [False, True])
@pytest.mark.parametrize("closed", [[0], [1, 2], [0, 1, 2]], ids=str)
def test_shared_memory_takes_no_place_of_a_closed_standard_stream(run_script, closed, is_frozen):
    source = f"""
sys.frozen = {is_frozen}
pipe, far_end = multiprocessing.Pipe()
for stream in {closed}:
    os.close(stream)
array = hal.zeros(3, shared=True)

def print_and_send():
    for stream in {closed}:
        with contextlib.suppress(OSError):
            os.write(stream, b"a message from C")
    pipe.send(array)
    assert not far_end.recv().any()

print_and_send()
if (child := os.fork()) == 0:
    print_and_send()
    os._exit(0)
os._exit(os.waitpid(child, 0)[1] != 0)
"""
    run_script(PRELUDE + source)


@pytest.mark.unsanitized
def test_a_keeper_outlasts_a_pause_in_sharing(run_script):
    source = """
array = hal.zeros(MiB, shared=True)
first = keeper()
del array
assert soon(lambda: allocator.statistics.pooled_bytes == 0)
array = hal.zeros(MiB, shared=True)
assert keeper() == first
"""
    run_script(PRELUDE + source)


@pytest.mark.unsanitized
@AS_ROOT
def test_another_users_silent_connection_does_not_keep_the_keeper(run_script):
    source = """
import socket
from hal.host import channels, handles

block = handles.allocate_shared(1)
handle = channels.send(block)
handles._claim(handle)
silent = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
os.seteuid(65534)
silent.connect("\\0hal-" + handle[0][:8].hex())
os.seteuid(0)
del block
allocator.trim()
silent.settimeout(20)
with contextlib.suppress(ConnectionError):
    assert silent.recv(1) == b""
"""
    run_script(PRELUDE + source)


@pytest.mark.unsanitized
@AS_ROOT  # who has no limit on descriptors in flight
def test_a_sender_that_outpaces_the_keeper_leaves_room_for_descriptors_in_flight(run_script):
    source = """
import multiprocessing.popen_fork, socket

def produce():
    os.setuid(54321)
    writer.send([array[index:] for index in range(200)])

resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
array, (reader, writer) = hal.zeros(200, shared=True), multiprocessing.Pipe(duplex=False)
os.kill(stopped := keeper(), signal.SIGSTOP)
try:
    multiprocessing.get_context("fork").Process(target=produce).start()
    time.sleep(0.5)
    os.setresuid(54321, 54321, 0)
    pair = socket.socketpair()
    socket.send_fds(pair[0], [b"x"], [0])
finally:
    os.seteuid(0)
    os.kill(stopped, signal.SIGCONT)
assert [len(view) for view in reader.recv()] == list(range(200, 0, -1))
"""
    run_script(PRELUDE + source)


# Has the keeper, which is then a fork, give up at once on a channel that looks closed.
IMPATIENT = """
import hal.host.keeper
hal.host.keeper.GRACE_SECONDS = hal.host.keeper.LONG_GRACE_SECONDS = 0
hal.host.keeper.POLL_SECONDS = 0.02
sys.frozen = True
"""


@pytest.mark.unsanitized
@pytest.mark.parametrize("family", ["AF_UNIX", "AF_INET"])
def test_a_server_gets_what_a_client_sent_long_before_it_was_accepted(run_script, family):
    source = f"""
import subprocess
from multiprocessing.connection import Client, Listener

if sys.argv[1:]:
    with Client(eval(sys.argv[1])) as connection:
        for mark in range(3):
            connection.send(hal.full(MiB, mark, np.uint8, shared=True))
else:
    with Listener(family="{family}") as listener:
        subprocess.run([sys.executable, __file__, repr(listener.address)], check=True)
        time.sleep(0.3)
        connection = listener.accept()
    first = connection.recv()
    time.sleep(0.3)
    assert (connection.recv() == 1).all() and not first.any()
    connection.close()
    allocator.trim()
    assert "{family}" == "AF_UNIX" or soon(lambda: reserved() == MiB)
"""
    run_script(PRELUDE + IMPATIENT + source)


@pytest.mark.unsanitized
def test_a_forked_childs_bytes_can_be_loaded_while_its_parent_runs(run_script):
    source = """
from multiprocessing.reduction import ForkingPickler

reader, writer = os.pipe()
if os.fork() == 0:
    os.write(writer, ForkingPickler.dumps(hal.full(3, 7, shared=True)))
    os._exit(0)
os.wait()
time.sleep(0.3)
assert ForkingPickler.loads(os.read(reader, 4096)).tolist() == [7] * 3
"""
    run_script(PRELUDE + IMPATIENT + source)


@pytest.mark.unsanitized
def test_the_arguments_of_a_process_that_starts_slowly_outlive_its_parent(run_script):
    source = """
if __name__ != "__main__":
    time.sleep(1.6)
elif not sys.argv[1:]:
    os.spawnl(os.P_WAIT, sys.executable, sys.executable, __file__, "parent")  # leaves no zombie
else:
    array = hal.full(3, 7, shared=True)
    multiprocessing.get_context("spawn").Process(target=print, args=(array,)).start()
    os._exit(0)
"""
    assert run_script(PRELUDE + source).stdout == "[7 7 7]\n"


class Reopened(np.ndarray):
    """Its own pickling leaves out an attribute that cannot be pickled, and makes it anew."""

    def __reduce__(self):
        rebuild, arguments, state = super().__reduce__()
        return rebuild, arguments, (state, self.tag)

    def __setstate__(self, state):
        super().__setstate__(state[0])
        self.tag, self.lock = state[1], threading.Lock()


def test_a_subclass_whose_attributes_only_its_own_pickling_can_send_arrives_shared():
    sent = hal.zeros(5, shared=True).view(Reopened)
    sent.tag, sent.lock = "metres", threading.Lock()
    received = send(sent)
    assert received.tag == "metres" and received.lock.acquire() and not sent.lock.locked()
    assert type(received) is Reopened and np.shares_memory(received, sent)


def test_the_columns_of_a_table_arrive_shared():
    tables = pytest.importorskip("astropy.table")
    plain, masked = hal.full(3, 2.0, shared=True), hal.full(3, 4.0, shared=True)
    column = tables.MaskedColumn(masked, mask=[0, 1, 0], copy=False)
    sent = tables.Table([plain, column], names="ab", units={"a": "km"}, copy=False)
    first, second = send([sent["a"], sent["b"]])
    assert first.unit == "km" and np.shares_memory(first, plain)
    assert second.tolist() == [4, None, 4] and np.shares_memory(second, masked)
