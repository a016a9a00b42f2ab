"""Whatever the planner does, a run gives the result of running the commands one by one."""

import numpy as np
import pytest

import hal

POOLS = ("fixed", "first", "second")
POOL_ITEMS = 12_000
FUNCTIONS = (np.add, np.subtract, np.multiply, np.bitwise_xor, np.maximum, np.negative, np.divmod)


def random_view(random, shape, writable):
    """Return a function from the pools to a view. Few places are likely, so that views meet."""
    pool = POOLS[random.integers(3)]
    count = int(np.prod(shape))
    start = random.choice([0, 0, 0, 0, 1, count, count, 2 * count]) if count < 3000 else 0
    style = random.choice(8 if writable else 10)
    if len(shape) == 2:
        rows, columns = shape
        top = random.choice([0, 0, 0, 1, rows])
        left = min(random.choice([0, 0, 0, 1, 100]), 100 - columns)
        if style == 8:
            return lambda pools: pools[f"{pool} grid"][top, left : left + columns]
        if style == 9:
            return lambda pools: pools[f"{pool} grid"][top : top + rows, left : left + 1]
        return lambda pools: pools[f"{pool} grid"][top : top + rows, left : left + columns]
    if style == 0:
        return lambda pools: pools[pool][start : start + 2 * count : 2]
    if style == 1:
        return lambda pools: pools[pool][start : start + count][::-1]
    if style == 8:
        return lambda pools: pools[pool][start : start + 1]
    return lambda pools: pools[pool][start : start + count]


def random_program(random, length):
    """Return commands as (name, function, destination, sources, shape)."""
    shapes = [(1,), (7,), (700,), (2100,), (7, 100), (30, 70), (50, 3)]
    usual = shapes[random.integers(len(shapes))]
    made = []  # the shape of each temporary
    program = []

    def source(whole):
        shapes = (shape,) if whole else (shape, (1,))
        fitting = [index for index, each in enumerate(made) if each in shapes]
        if fitting and random.random() < 0.6:
            index = random.choice(fitting[-4:])
            flip = random.random() < 0.05
            return lambda pools: pools[index][::-1] if flip else pools[index]
        return random_view(random, shape, whole)

    for _ in range(length):
        if random.random() < 0.1:
            usual = shapes[random.integers(len(shapes))]
        shape = (1,) if random.random() < 0.1 else usual
        name = random.choice(["apply"] * 6 + ["copy", "copy", "fill", "update", "barrier"])
        function = FUNCTIONS[random.integers(len(FUNCTIONS))]
        destination = random_view(random, shape, True)
        if shape in made and random.random() < 0.15:
            index = len(made) - 1 - made[::-1].index(shape)
            destination = lambda pools, index=index: pools[index]
        sources = [source(name == "apply"), source(False)][: function.nin]
        if name == "apply":
            if function.nin == 2:
                if random.random() < 0.2:
                    sources[1] = lambda pools: 3
                sources = sources[:: random.choice([1, -1])]
            if random.random() < 0.5:
                destination = None
            made += [shape] * (function.nout - (destination is not None))
        program.append((name, function, destination, sources, shape))
    return program


class OneByOne:
    """The operations of a command buffer, done at once by NumPy."""

    def apply(self, function, *inputs, out):
        results = function(*inputs)
        results = list(results) if function.nout > 1 else [results]
        if out[0] is not None:
            out[0][...] = results[0]
        return tuple(results) if function.nout > 1 else results[0]

    def copy(self, dst, src):
        dst[...] = src.copy()

    def fill(self, dst, value):
        dst[...] = value

    update = fill

    def barrier(self):
        pass


def perform(target, program, pools):
    pools = dict(pools)
    made = 0
    for number, (name, function, destination, sources, shape) in enumerate(program):
        dst = destination and destination(pools)
        if name == "apply":
            out = (dst,) + (None,) * (function.nout - 1)
            results = target.apply(function, *[each(pools) for each in sources], out=out)
            for result in (results if function.nout > 1 else (results,))[dst is not None :]:
                pools[made] = result
                made += 1
        elif name == "copy":
            target.copy(dst, sources[0](pools))
        elif name == "fill":
            target.fill(dst, number)
        elif name == "update":
            target.update(dst, np.arange(np.prod(shape), dtype=np.int32).reshape(shape))
        else:
            target.barrier()


def views_of(memory, places):
    flat = {
        name: memory[start : start + POOL_ITEMS] for name, start in zip(POOLS, places, strict=True)
    }
    return flat | {f"{name} grid": view.reshape(-1, 100) for name, view in flat.items()}


@pytest.mark.parametrize("split", [False, True])
@pytest.mark.parametrize("first_seed", range(0, 400, 100))
def test_random_programs_match_numpy(first_seed, split, request):
    if split:
        request.getfixturevalue("low_share_cost")
    with hal.HostDevice(workers=3) as device, np.errstate(all="ignore"):
        for seed in range(first_seed, first_seed + 100):
            random = np.random.default_rng([seed, split])
            program = random_program(random, random.choice([3, 12, 50]))
            memory = random.integers(-99, 99, 3 * POOL_ITEMS, dtype=np.int32)
            expected = memory.copy()
            pools = views_of(memory, (0, 0, 0))
            grids = random.random() < 0.3  # slots of both shapes then alias each other
            with device.command_buffer() as commands:
                names = ["first", "second"] + ["first grid", "second grid"] * grids
                for name in names:
                    pools[name] = commands.slot(name, pools[name].shape, np.int32)
                if not grids:
                    pools["first grid"] = pools["second grid"] = pools["fixed grid"]
                perform(commands, program, pools)
            for places in [(1, 2), (2, 1), (1, 1), (0, 1), (1, 1.0001), (0.5, 1.25)]:
                places = (0, *[int(place * POOL_ITEMS) for place in places])
                bound = views_of(memory, places)
                commands.run({name: bound[name] for name in names})
                pools = views_of(expected, places)
                if not grids:
                    pools["first grid"] = pools["second grid"] = pools["fixed grid"]
                perform(OneByOne(), program, pools)
                assert np.array_equal(memory, expected), (seed, places)


@pytest.mark.parametrize("longest", [8, 3000])
def test_many_transfers_across_windows(longest, low_share_cost):
    random = np.random.default_rng(longest)
    memory = random.integers(0, 256, 100_000, dtype=np.uint8)
    expected = memory.copy()
    moves = random.integers(0, [95_000, 95_000, longest], (12_000, 3)).tolist()
    with hal.device().command_buffer() as commands:
        for dst, src, length in moves:
            commands.copy(memory, memory, dst, src, length)
    for _ in range(2):
        commands.run()
        for dst, src, length in moves:
            expected[dst : dst + length] = expected[src : src + length].copy()
        np.testing.assert_array_equal(memory, expected)


@pytest.mark.parametrize("distance", [-2000, -24, -8, 0, 8, 24, 2000])
def test_neighbours_merge_only_where_they_do_not_feed_each_other(distance):
    memory = np.arange(8000).astype(np.uint8) * 7 % 251
    expected = memory.copy()
    with hal.device().command_buffer() as commands:
        for start in range(3000, 3800, 8):
            commands.copy(memory, memory, start + distance, start, 8)
        for start in range(0, 80, 8):
            commands.fill(memory, start // 32, start, 8)
    for _ in range(2):
        commands.run()
        for start in range(3000, 3800, 8):
            expected[start + distance :][:8] = expected[start:][:8].copy()
        expected[:80] = np.arange(80) // 32
        np.testing.assert_array_equal(memory, expected)


@pytest.mark.parametrize("seed", range(10))
def test_a_failure_stops_its_dependants_and_spares_earlier_commands(seed, low_share_cost):
    depth = np.random.default_rng(seed).integers(1, 20)
    earlier = np.zeros((depth + 1, 900), int)
    earlier[0] = 5
    exponents, powers, later = np.full(1000, -1), np.zeros(1000, int), np.zeros(500, int)
    with hal.device().command_buffer() as commands:
        for row in range(depth):  # these lie on later levels than the failure
            commands.copy(earlier[row + 1], earlier[row])
        commands.apply(np.power, 2, exponents, out=powers)
        commands.apply(np.add, powers[:500], 1, out=later)
    with pytest.raises(hal.ExecutionError, match="power") as caught:
        commands.run()
    assert isinstance(caught.value.__cause__, ValueError)
    assert (earlier == 5).all() and not later.any()
    exponents[:] = 3
    commands.run()
    assert (later == 9).all()


def test_a_barrier_holds_back_what_shares_no_byte():
    later = np.zeros(10)
    with hal.device().command_buffer() as commands:
        commands.fill(exponents := np.zeros(10, int), -1)
        commands.apply(np.power, 2, exponents, out=np.zeros(10, int))
        commands.barrier()
        commands.fill(later, 1)
    with pytest.raises(hal.ExecutionError):
        commands.run()
    assert not later.any()


def test_a_small_apply_with_interleaved_outputs_stays_in_its_place():
    large, halves = np.zeros(1000, int), np.zeros((4, 6), int)
    with hal.device().command_buffer() as commands:
        commands.apply(np.add, large, 7, out=large)
        commands.apply(np.divmod, large[:12].reshape(4, 3), 2, out=(halves[:, :3], halves[:, 3:]))
        commands.apply(np.add, large, 1, out=large)
    commands.run()
    assert halves.tolist() == [[3, 3, 3, 1, 1, 1]] * 4


def test_outputs_in_two_slots_may_interleave_but_not_overlap():
    halves = np.zeros((4, 7), int)
    with hal.device().command_buffer() as commands:
        a, b = (commands.slot(name, 28, int).reshape(4, 7) for name in "ab")
        commands.apply(np.divmod, np.full((4, 3), 7), 2, out=(a[:, :3], b[:, 3:6]))
    commands.run({"a": halves, "b": halves})
    assert halves.tolist() == [[3, 3, 3, 1, 1, 1, 0]] * 4
    memory = np.zeros(29, int)
    with pytest.raises(hal.InvalidArgumentError, match="overlaps"):
        commands.run({"a": memory[1:], "b": memory[:-1]})


def test_the_temporaries_of_a_chain_take_no_memory():
    allocator = hal.device().allocator
    x = np.ones(1 << 20)
    with hal.device().command_buffer() as commands:
        doubled = commands.apply(np.add, x, x)
        commands.apply(np.subtract, commands.apply(np.square, doubled), doubled, out=x)
    allocator.trim()
    commands.run()
    assert (x == 2).all()
    assert allocator.statistics.pooled_bytes < x.nbytes // 8  # a block would now lie in the pool


def test_several_outputs_may_lie_among_the_items_of_a_strided_binding():
    memory = np.zeros(8, int)
    with hal.device().command_buffer() as commands:
        commands.apply(
            np.divmod, 7, np.full(2, 2), out=(commands.slot("a", 4, int)[:2], memory[4:6])
        )
    commands.run({"a": memory[::2]})
    assert memory.tolist() == [3, 0, 3, 0, 1, 1, 0, 0]
