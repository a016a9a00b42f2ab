"""Slots that are bound to arrays in any layout give what NumPy gives on those arrays."""

import numpy as np
import pytest

import hal

SHAPE = (4, 6, 8)
SIZE = 4 * 6 * 8

# Each makes a binding of SIZE items from three times as many.
LAYOUTS = [
    lambda memory: memory[:SIZE].reshape(SHAPE),
    lambda memory: memory[:SIZE].reshape(SHAPE[::-1]).T,
    lambda memory: memory[:SIZE].reshape(SHAPE)[::-1, ::-1, ::-1],
    lambda memory: memory.reshape(*SHAPE, 3)[..., 1],
    lambda memory: memory.reshape(4, 18, 8)[:, 5:11],
    lambda memory: memory.reshape(6, 4, 24)[::-1, :, 3:11].transpose(1, 0, 2),
    lambda memory: memory[2::3],
]

# Views with 24 items, as index tuples for the shapes that they apply to.
VIEWS = [
    (SHAPE, np.s_[:, :, 3]),
    (SHAPE, np.s_[::-1, ::-1, 0]),
    (SHAPE, np.s_[:, 2, 1:7]),
    (SHAPE, np.s_[1, 1:5, 7:1:-1]),
    ((24, 8), np.s_[2:22:5, :6]),
    ((4, 48), np.s_[:, 3:45:7]),
    ((32, 6), np.s_[5:9]),
    ((8, 4, 6), np.s_[3]),
    ((4, 48), np.s_[:, :46:9]),
    ((4, 48), np.s_[::-1, 42:6:-7]),
]


class Model:
    """Does to flat indices of memory what a recording does to a slot."""

    def __init__(self, memory, indices):
        self.memory, self.indices = memory, indices

    def view(self, shape, key):
        return Model(self.memory, self.indices.reshape(shape)[key])

    def get(self):
        return self.memory[self.indices]

    def set(self, values):
        self.memory[self.indices] = values


def record_step(rng, cb, slots, models, can_apply):
    """Record one random command, and return a function that does the same to the models."""
    names = rng.choice(list(slots), 3)
    whole = rng.random() < 0.4
    views = [(SHAPE, ...) if whole else VIEWS[rng.integers(len(VIEWS))] for _ in names]
    dst, src, other = (slots[name].reshape(shape)[key] for name, (shape, key) in zip(names, views))
    to, first, second = (models[name].view(*view) for name, view in zip(names, views))
    value = int(rng.integers(100))
    match rng.integers(8 if can_apply else 5):
        case 0:
            cb.fill(dst, value)
            return lambda: to.set(value)
        case 1:
            cb.copy(dst, src)
            return lambda: to.set(first.get())
        case 2:
            data = rng.integers(0, 99, dst.shape, np.int32)
            cb.update(dst, data)
            return lambda: to.set(data)
        case 3:
            cb.copy_blocks(dst, src, [3, 0], [1, 1])
            return lambda: Model(to.memory, to.indices[[3, 0]]).set(first.get()[[1, 1]])
        case 4:
            cb.copy(slots[names[0]], slots[names[1]], 4 * value, 8, 52)
            to, first = (models[name].view(-1, ...) for name in names[:2])
            return lambda: to.view(-1, np.s_[value : value + 13]).set(first.get()[2:15])
        case 5:
            cb.apply(np.subtract, src, value, out=dst)
            return lambda: to.set(first.get() - value)
        case 6:
            cb.apply(np.bitwise_xor, cb.apply(np.add, src, other), src[0], out=dst)
            return lambda: to.set((first.get() + second.get()) ^ first.get()[0])
    cb.copy(dst, cb.apply(np.subtract, cb.apply(np.negative, src), other)[::-1])
    return lambda: to.set((-first.get() - second.get())[::-1])


@pytest.mark.parametrize("first_seed", range(0, 300, 100))
def test_random_programs_on_random_layouts(device, make, low_share_cost, first_seed):
    is_host = isinstance(device, hal.HostDevice)
    for seed in range(first_seed, first_seed + (100 if is_host else 20)):
        rng = np.random.default_rng(seed)
        expected = rng.integers(0, 1000, 9 * SIZE, np.int32)
        memory = make(expected.tobytes()).view(np.int32) if rng.random() < 0.6 else expected.copy()
        bindings, models = {}, {}
        for number, name in enumerate("abc"):
            start = 3 * SIZE * (number if seed % 3 else 0)  # or else they overlap
            layout = LAYOUTS[rng.integers(len(LAYOUTS)) if seed % 5 else 1]
            bindings[name] = layout(memory[start : start + 3 * SIZE])
            models[name] = Model(expected, layout(np.arange(start, start + 3 * SIZE)))
        with device.command_buffer() as cb:
            slots = {name: cb.slot(name, SHAPE, np.int32) for name in bindings}
            steps = [record_step(rng, cb, slots, models, is_host) for _ in range(6)]
        cb.run(bindings)
        device.queue().submit(cb, bindings=bindings).wait()
        for step in steps * 2:
            step()
        assert np.array_equal(hal.clone(memory), expected), seed


@pytest.mark.parametrize("queued", [False, True])
@pytest.mark.parametrize("view", [lambda x: x[0], lambda x: x.reshape(3, 4)[0, 1:]])
def test_a_failure_keeps_earlier_writes_and_names_its_command(device, make, queued, view):
    memory = make(96).view(np.int32, (4, 6))
    with device.command_buffer() as cb:
        x = cb.slot("x", (4, 3), np.int32)
        cb.fill(x, 1)
        cb.fill(view(x), 2)
        cb.copy_blocks(x, x, np.array([9]), np.array([0]))
        cb.fill(x, 3)
    with pytest.raises(hal.ExecutionError, match=r"command 2 \(copy_blocks\)"):
        if queued:
            device.queue().submit(cb, bindings={"x": memory[:, ::2]}).wait()
        else:
            cb.run({"x": memory[:, ::2]})
    expected = np.ones((4, 3), np.int32)
    view(expected)[:] = 2
    assert hal.clone(memory[:, ::2]).tolist() == expected.tolist()
    assert not hal.clone(memory[:, 1::2]).any()


def test_one_layout_serves_any_address_and_each_layout_its_own(device):
    with device.command_buffer() as cb:
        cb.copy(cb.slot("y", 4, np.int16), cb.slot("x", 4, np.int16))
    x = np.arange(200, dtype=np.int16)
    for step in [*range(-20, 0), *range(1, 20)] * 2:
        y = np.zeros(8, np.int16)
        cb.run({"y": y[::2], "x": x[100 + step :: step][:4]})
        assert y[::2].tolist() == x[100 + step :: step][:4].tolist()
    cb.run({"y": y[::2], "x": np.broadcast_to(np.int16(7), 4)})
    assert y.tolist() == [7, 0] * 4


def test_a_strided_binding_may_hold_indices(device):
    x, y = np.arange(10, 16), np.zeros(3, int)
    with device.command_buffer() as cb:
        cb.copy_blocks(y, x, src_index=cb.slot("index", 3, np.int64))
    cb.run({"index": np.arange(6)[::-2]})
    assert y.tolist() == [15, 13, 11]


@pytest.mark.parametrize("step", [41, 39, 47, -47, 21, 3])
@pytest.mark.parametrize("layout", [lambda x: x.T, lambda x: x[::-1], lambda x: x.T[::-1, ::-1]])
def test_views_that_cut_across_the_rows_of_a_binding(device, make, step, layout):
    expected = np.arange(1600, dtype=np.int32).reshape(40, 40)
    memory, flat = make(expected.tobytes()).view(np.int32, (40, 40)), layout(expected).flat
    first, second = (slice(start, start + 30 * step, step) for start in (1500, 1555))
    if step > 0:
        first, second = (slice(start, start + 30 * step, step) for start in (0, 39))
    with device.command_buffer() as cb:
        x = cb.slot("x", 1600, np.int32)
        cb.copy(x[first], x[second])
        cb.fill(x[second][::2], -1)
        if isinstance(device, hal.HostDevice):
            cb.apply(np.add, x[first], x[second], out=x[second])
    cb.run({"x": layout(memory)})
    flat[first] = flat[second]
    flat[second.start : second.stop : 2 * step] = -1
    if isinstance(device, hal.HostDevice):
        flat[second] = flat[first] + flat[second]
    assert np.array_equal(hal.clone(memory), expected)


@pytest.mark.parametrize("orders", ["FFF", "FFC", "FCF", "CCF", "FCC"])
def test_large_operands_in_different_orders(orders):
    rng = np.random.default_rng(0)
    a, b, out = (np.asarray(rng.random((301, 317)), order=order) for order in orders)
    with hal.device().command_buffer() as cb:
        x, y, z = (cb.slot(name, a.shape, a.dtype) for name in "xyz")
        cb.apply(np.add, cb.apply(np.multiply, x, y), x, out=z)
        cb.apply(np.subtract, z[1:], y[:-1], out=z[1:])
    cb.run({"x": a, "y": b, "z": out})
    expected = a * b + a
    expected[1:] -= b[:-1]
    assert np.array_equal(out, expected)
