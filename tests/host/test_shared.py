"""shared=True: memory that multiprocessing sends as a handle."""

import pickle
from multiprocessing.reduction import ForkingPickler

import numpy as np
import pytest

import hal

MiB = 1 << 20

PRELUDE = """
import multiprocessing, os, resource, signal, sys, time
import numpy as np, hal

MiB = 1 << 20
allocator = hal.device().allocator

def descriptors():
    paths = [os.path.realpath(entry.path) for entry in os.scandir("/proc/self/fd")]
    return sum("memfd:hal" in path for path in paths)
"""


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
assert len(addresses) == descriptors() <= 6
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


@pytest.mark.unsanitized
def test_a_killed_process_leaves_nothing_and_holds_nothing(run_script, tmp_path):
    source = """
def child(pipe):
    held = pipe.recv()
    pipe.send(None)
    pipe.send(hal.zeros(5, shared=True))
    pipe.send(held)
    os.kill(os.getpid(), signal.SIGKILL)

pipe, far_end = multiprocessing.Pipe()
process = multiprocessing.get_context("fork").Process(target=child, args=(far_end,))
process.start()
array = hal.full(MiB, 1, np.uint8, shared=True)
pipe.send(array)
del array
pipe.recv()
process.join()
assert hal.empty(MiB, np.uint8, shared=True).all()  # warm again
for _ in range(2):
    try:
        pipe.recv()
    except hal.FailedPreconditionError:
        print("gone", flush=True)
os.kill(os.getpid(), signal.SIGKILL)
"""
    finished = run_script(PRELUDE + source, env={"TMPDIR": str(tmp_path)}, returncode=-9)
    assert finished.stdout == "gone\ngone\n"
    assert [path.name for path in tmp_path.iterdir()] == ["script.py"]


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
files = [entry.path for entry in os.scandir("/proc/self/fd")]
(file,) = [path for path in files if "memfd:hal" in os.path.realpath(path)]
assert os.stat(file).st_blocks * 512 >= 20 * MiB

resource.setrlimit(resource.RLIMIT_FSIZE, (10 * MiB, 10 * MiB))
assert refusal(30 * MiB) and descriptors() == 1
resource.setrlimit(resource.RLIMIT_NOFILE, (50, 50))
assert "ulimit -n" in [refusal(1) for _ in range(50)][-1]
kept.clear()
assert descriptors() <= 32
"""
    run_script(PRELUDE + source)


def test_a_large_block_that_was_hardly_touched_is_reused_zeroed():
    first = hal.empty(8 * MiB, np.uint8, shared=True)
    address, first[:100] = first.ctypes.data, 7
    del first
    again = hal.zeros(8 * MiB, np.uint8, shared=True)
    assert again.ctypes.data == address
    assert not again.any()
