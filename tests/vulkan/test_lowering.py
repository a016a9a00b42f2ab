"""What command buffers become, and the checks that the device makes as it runs them."""

import json
import runpy
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest

import hal

GENERATOR = runpy.run_path(Path(__file__).parents[2] / "scripts/generate_vulkan.py")


def test_the_shaders_were_compiled_from_their_sources():
    manifest = json.loads(GENERATOR["MANIFEST"].read_text())
    assert GENERATOR["digests"]() == manifest["digests"], "run scripts/generate_vulkan.py"


def test_compiling_the_shaders_again_gives_the_same_code(need, tmp_path):
    need("glslangValidator")
    used = json.loads(GENERATOR["MANIFEST"].read_text())["compiler"]
    if GENERATOR["compiler"]() != used:
        pytest.skip(f"they were compiled with {used}")
    sources = list(GENERATOR["SHADERS"].glob("*.comp"))
    assert len(sources) == len(list(GENERATOR["SHADERS"].glob("*.spv"))) > 0
    for source in sources:
        GENERATOR["compile_shader"](source, tmp_path / "again.spv")
        assert (tmp_path / "again.spv").read_bytes() == source.with_suffix(".spv").read_bytes()


def test_commands_are_lowered_once_for_each_set_of_bindings(spy, saxpy_code):
    device = spy.open()
    (saxpy,) = device.load_executable(saxpy_code)
    x, *ys = (device.allocator.allocate(16) for _ in range(3))
    x.fill(np.float32(1))
    with device.command_buffer() as cb:
        cb.dispatch(saxpy, 4, cb.slot("y", 4, np.float32), x, 1)
    spy.calls.clear()
    for _ in range(3):
        for y in ys:
            cb.run({"y": y})
    device.queue().submit(cb, bindings=[{"y": y} for y in ys], repeat=200).wait()
    assert spy.calls["vkBeginCommandBuffer"] == spy.calls["vkCmdDispatch"] == 2
    assert [y.read() for y in ys] == [np.full(4, 103, np.float32).tobytes()] * 2


def test_a_recording_is_not_reused_for_memory_that_was_given_back(gpu):
    with gpu.command_buffer() as cb:
        cb.fill(cb.slot("out", 3 << 20, np.uint8), 5)
    for _ in range(3):
        buffer = gpu.allocator.allocate(3 << 20, memory_type=hal.MemoryType.HOST_VISIBLE)
        cb.run({"out": buffer})
        assert (buffer.asarray() == 5).all()
        del buffer
        gpu.allocator.trim()


@pytest.mark.parametrize("on_device", [True, False])
@pytest.mark.parametrize("count", [0, 3, 100, 70_000])
def test_strided_bindings_go_by_way_of_the_device(gpu, saxpy, upload, download, on_device, count):
    with gpu.command_buffer() as cb:
        x, y, z = (cb.slot(name, count, np.float32) for name in "xyz")
        cb.dispatch(saxpy, count, y, x, 2)
        cb.copy(z, y)
    expected = np.arange(3 * count, dtype=np.float32).reshape(count, 3)
    table = upload(expected) if on_device else expected.copy()
    bindings = {"x": table[::-1, 0], "y": table[:, 1], "z": table[:, 2]}
    cb.run(bindings, repeat=2)
    gpu.queue().submit(cb, bindings=bindings).wait()
    expected[:, 1:] = (expected[:, 1] + 6 * expected[::-1, 0])[:, None]
    assert np.array_equal(download(table), expected)


def test_a_bad_index_among_strided_bindings_is_reported(gpu, upload):
    items = upload(np.arange(4))
    with gpu.command_buffer() as cb:
        cb.copy_blocks(cb.slot("out", 4, np.int64), items, None, cb.slot("index", 4, np.int64))
    out = np.zeros(8, np.int64)
    with pytest.raises(hal.HalError, match=r"src_index\[2\] is 4"):
        cb.run({"out": out[::2], "index": np.arange(8)[::2]})
    assert not out.any()


def test_more_binding_sets_than_are_remembered(gpu):
    whole = gpu.allocator.allocate(400)
    with gpu.command_buffer() as cb:
        cb.fill(cb.slot("out", 4, np.uint8), 9)
    cb.run([{"out": whole.subspan(4 * k, 4)} for k in range(100)], repeat=100)
    assert whole.read() == b"\x09" * 400


@pytest.mark.parametrize("levels", [1, 5])
def test_only_dependent_commands_have_a_barrier_between_them(spy, levels):
    device = spy.open()
    buffers = [device.allocator.allocate(2000) for _ in range(levels + 1)]
    buffers[0].fill(1)
    with device.command_buffer() as cb:
        for offset in range(0, 2000, 20):
            for src, dst in pairwise(buffers):
                cb.copy(dst, src, offset, offset, 10)
    spy.calls.clear()
    cb.run()
    assert spy.calls["vkCmdPipelineBarrier"] == levels  # the last is for whatever comes next
    assert spy.calls["vkCmdDispatch"] == levels  # small copies share one
    assert spy.calls["vkQueueSubmit"] == 1
    assert buffers[-1].read() == (b"\1" * 10 + bytes(10)) * 100


def test_threads_share_one_recording(gpu):
    buffer = gpu.allocator.allocate(8)
    buffer.write(bytes(range(8)))
    with gpu.command_buffer() as cb:
        out = cb.slot("out", 8, np.uint8)
        cb.copy(out, buffer)
        cb.copy(out, out[::-1])

    def work(_):
        own = gpu.allocator.allocate(8)
        for _ in range(20):
            cb.run({"out": own})
        return own.read()

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(work, range(8))) == {bytes(range(8))[::-1]}


def test_what_only_the_host_can_do_is_refused(gpu):
    view, array = gpu.allocator.allocate(16).view(np.float32), np.ones(4, np.float32)
    with gpu.command_buffer() as cb:
        for way, operand in (hal, view), (cb, view), (cb, array), (gpu.queue(), array):
            with pytest.raises(hal.InvalidArgumentError, match="only on the host"):
                way.apply(np.negative, operand, out=operand)
    assert len(cb) == 0


def test_a_host_kernel_is_refused(gpu):
    pytest.importorskip("numba")

    @hal.kernel
    def clear(i, out: hal.Out[np.float32]):
        out[i] = 0

    with pytest.raises(hal.InvalidArgumentError, match="only on the host"):
        hal.dispatch(clear, 4, gpu.allocator.allocate(16))
    with pytest.raises(hal.InvalidArgumentError, match="only on the host"):
        gpu.queue().dispatch(clear, 4, np.ones(4, np.float32))


@pytest.mark.parametrize("side", ["dst_index", "src_index"])
@pytest.mark.parametrize("bad", [4, -1, 1 << 40])
def test_a_bad_index_on_the_device_stops_what_depends_on_it(gpu, upload, download, side, bad):
    src, dst = upload(np.arange(1, 5)), upload(np.zeros(4, int))
    index, made = upload(np.zeros(4, int)), upload(np.array([3, 2, bad, 99]))
    before, after = upload(np.zeros(4, int)), upload(np.full(4, 7))
    with gpu.command_buffer() as cb:
        cb.copy(index, made)
        cb.copy(before, src)
        cb.copy_blocks(dst, src, **{side: index})
        cb.copy(after, dst)
    with pytest.raises(hal.HalError, match=rf"{side}\[2\] is {bad}"):
        cb.run(repeat=3)
    assert download(before).tolist() == [1, 2, 3, 4]
    assert not download(dst).any()
    assert download(after).tolist() == [7] * 4
    hal.copy(made, np.array([3, 2, 1, 0]))
    cb.run()
    assert download(after).tolist() == [4, 3, 2, 1]


@pytest.mark.parametrize(("count", "blocks"), [(1, 1), (5000, 3), (5000, 4000), (64, 1 << 20)])
def test_of_repeated_destinations_on_the_device_the_last_wins(upload, download, count, blocks):
    index = np.random.default_rng(0).integers(0, blocks, count)
    index[-1] = index[0]
    values, expected = np.arange(1, count + 1, dtype=np.uint32), np.zeros(blocks, np.uint32)
    dst = upload(expected)
    hal.copy_blocks(dst, upload(values), upload(index))
    for to, value in zip(index, values, strict=True):
        expected[to] = value
    assert np.array_equal(download(dst), expected)


@pytest.mark.parametrize("on_device", [True, False])
def test_a_grid_past_the_limit_in_memory_stops_what_depends_on_it(
    gpu, saxpy, upload, download, on_device
):
    y, x, after = (upload(np.full(4, value, np.float32)) for value in (0, 1, 7))
    grid = np.array([4, 1, 1 << 31], np.uint32)
    grid = upload(grid) if on_device else grid
    with gpu.command_buffer() as cb:
        cb.dispatch(saxpy, grid, y, x, 1)
        cb.copy(after, y)
    with pytest.raises(hal.HalError, match="axis 2 of the grid has 2147483648 items"):
        cb.run()
    assert download(after).tolist() == [7] * 4
    for size, expected in ([0, 1, 1 << 31], [0] * 4), ([3, 1, 1], [1, 1, 1, 0]):
        hal.copy(grid, np.array(size, np.uint32))
        cb.run()
        assert download(after).tolist() == expected
