"""NumPy's own loops: one at a time, in a chain, and the Black-Scholes of examples/."""

import math
import re
import runpy
from functools import cache, partial
from pathlib import Path

import numpy as np
from harness import Figure, KiB, MiB, Row
from operands import blank, give_back_free_memory
from peers import JaxCall, start_jax, torch_compiled

import hal

UNFUSED = ("numexpr", "numpy", "torch")


def floats(count, low=0.0):
    """Return float32 from `low` upwards that repeat at a prime distance."""
    array = blank(4 * count).view(np.float32)
    array[...] = np.resize(low + np.arange(1009, dtype=np.float32) / 100, count)
    return array


# Each is a ufunc's arguments, over the variables of `one_ufunc`.
CALLS = [
    *(("add", "x, y, out=out", 16**power) for power in range(1, 7)),
    *(("add", "x, y", 16**power) for power in (1, 3, 5, 6)),
    *(("multiply", "x, 2.5, out=out", 16**power) for power in (1, 3)),
    *(("exp", "x, out=out", 16**power) for power in (1, 3, 5)),
    *(("add", "x, short, out=out", 16**power) for power in (1, 3, 5)),
    *(("add", "table, row, out=sums", 16**power) for power in (1, 3, 5)),
    *(("add", "even, odd, out=out", 16**power) for power in (1, 3, 5)),
]
single = Row(
    "One ufunc, `{name}({arguments})`, {count:,} floats",
    target=1,
    cases=[dict(zip(("name", "arguments", "count"), call, strict=True)) for call in CALLS],
)


def one_ufunc(statement, name, arguments, count):
    ufunc, apply = getattr(np, name), hal.apply
    x, y, out = floats(count), floats(count, 1), floats(count)
    short = x.astype(np.int16) if "short" in arguments else None
    even, odd = floats(2 * count).reshape(-1, 2).T if "even" in arguments else (None, None)
    width = math.isqrt(count)
    table, row, sums = x.reshape(-1, width), y[:width], out.reshape(-1, width)
    result = yield statement.format(arguments)
    inputs = eval(f"[{arguments.partition('out=')[0]}]")
    assert np.array_equal(result, ufunc(*inputs))


single.side("hal")(partial(one_ufunc, "apply(ufunc, {})"))
single.side("numpy")(partial(one_ufunc, "ufunc({})"))


def call_now(ufunc, *inputs, out=None):
    return ufunc(*inputs, out=out)


def trace(formula, operands):
    """Return the (ufunc, inputs, out) of each call. A plain object stands for a temporary."""
    calls = []

    def note(ufunc, *inputs, out=None):
        calls.append((ufunc, inputs, object() if out is None else out))
        return calls[-1][2]

    formula(note, *operands)
    return calls


def as_expression(formula, operands, library):
    """Return `formula` for a compiler to trace: a function that gives the operands' new values."""
    places = {id(each): index for index, each in enumerate(operands)}
    steps = []
    for ufunc, inputs, out in trace(formula, operands):
        sources = [each if isinstance(each, float) else places[id(each)] for each in inputs]
        target = places.setdefault(id(out), len(places))
        steps.append((getattr(library, ufunc.__name__), sources, target))

    def evaluate(*arrays):
        values = dict(enumerate(arrays))
        for function, sources, target in steps:
            values[target] = function(*[s if isinstance(s, float) else values[s] for s in sources])
        return [values[index] for index in range(len(arrays))]

    return evaluate


def with_warm_outputs(formula, operands, library, convert):
    """Return `formula` as calls with `out=`, over as few arrays as will do, in place if it can."""
    calls = trace(formula, operands)
    last_use = {id(each): index for index, call in enumerate(calls) for each in call[1]}
    arrays = {id(each): convert(each) for each in operands}
    unused, steps = [], []
    for index, (ufunc, inputs, out) in enumerate(calls):
        values = [arrays.get(id(each), each) for each in inputs]
        dead = {id(each) for each in inputs if type(each) is object and last_use[id(each)] == index}
        unused += [arrays[key] for key in dead]
        if id(out) not in arrays:
            arrays[id(out)] = unused.pop() if unused else convert(floats(len(operands[0])))
        if library is not np and isinstance(values[0], float):
            values[0] = library.tensor(values[0])
        steps.append(partial(getattr(library, ufunc.__name__), *values, out=arrays[id(out)]))

    def run():
        for step in steps:
            step()

    return run


def add_sides(row, formula, input_count, make_operands, fused, numexpr_lines):
    """Add the sides of a formula that is written for `apply`, and whose outputs come last."""

    def side(name):
        def add(prepare):
            @row.side(name)
            def _(count):
                inputs, outputs = make_operands(count)
                run = prepare(*inputs, *outputs)
                yield run
                if isinstance(run, JaxCall):
                    run.store()
                sample = slice(None, None, 1 + count // 10_007)
                expected = [np.empty_like(each[sample]) for each in outputs]
                formula(call_now, *(each[sample] for each in inputs), *expected)
                assert np.allclose([each[sample] for each in outputs], expected, atol=1e-4)

        return add

    @side("hal")
    def _(*operands):
        with hal.device().command_buffer() as cb:
            formula(cb.apply, *operands)
        return cb.run

    side("numpy")(lambda *operands: with_warm_outputs(formula, operands, np, np.asarray))

    @side("torch")
    def _(*operands):
        import torch

        return with_warm_outputs(formula, operands, torch, torch.from_numpy)

    @side("torch.compile")
    def _(*operands):
        import torch

        evaluate = as_expression(formula, operands, torch)

        def assign(*tensors):
            for out, value in zip(tensors[input_count:], evaluate(*tensors)[input_count:]):
                out.copy_(value)

        return torch_compiled(assign, *operands)

    @side("jax")
    def _(*operands):
        evaluate = as_expression(formula, operands, start_jax().numpy)
        inputs, outputs = operands[:input_count], operands[input_count:]

        def assign(*arrays):  # the outputs come first
            return evaluate(*arrays[len(outputs) :], *arrays[: len(outputs)])[input_count:]

        return JaxCall(assign, outputs, inputs)

    side("numexpr")(numexpr_lines)
    side("numba fused by hand")(lambda *operands: partial(fused(True), *operands))
    side("numba fused by hand, serial")(lambda *operands: partial(fused(False), *operands))


def numexpr_calls(lines, arrays):
    """Compile `name = expression` lines. Constants become float32, or all would be widened."""
    import numexpr

    arrays, steps = dict(arrays), []

    def name_constant(match):
        name = "constant" + match[0].encode().hex()
        arrays[name] = np.array(float(match[0]), np.float32)
        return name

    for line in lines:
        name, expression = re.sub(r"-?\d+\.\d+", name_constant, line).split(" = ")
        used = sorted(set(re.findall(r"\w+", expression)) & arrays.keys())
        compiled = numexpr.NumExpr(expression, [(each, float) for each in used])
        out = arrays.setdefault(name, floats(len(next(iter(arrays.values())))))
        steps.append(
            partial(compiled, *(arrays[each] for each in used), out=out, ex_uses_vml=False)
        )
    return lambda: [step() for step in steps]


def eight_ufuncs(apply, x, y, out):
    mixed = apply(np.subtract, apply(np.add, apply(np.multiply, x, y), x), y)
    scaled = apply(np.add, apply(np.multiply, apply(np.absolute, mixed), 0.5), 1.0)
    apply(np.multiply, apply(np.sqrt, scaled), x, out=out)


@cache
def fused_eight(parallel):
    import numba

    @numba.njit(parallel=parallel)
    def function(x, y, out):
        for i in numba.prange(len(x)):
            out[i] = (
                np.sqrt(abs(x[i] * y[i] + x[i] - y[i]) * np.float32(0.5) + np.float32(1)) * x[i]
            )

    return function


add_sides(
    Row("8 ufuncs over 128 MiB operands", target=2, against=UNFUSED, cases=[{"count": 32 * MiB}]),
    eight_ufuncs,
    2,
    lambda count: ([floats(count), floats(count, -3)], [floats(count)]),
    fused_eight,
    lambda x, y, out: numexpr_calls(
        ["out = sqrt(abs(x * y + x - y) * 0.5 + 1.0) * x"], {"x": x, "y": y, "out": out}
    ),
)

EXAMPLE = runpy.run_path(Path(__file__).parents[2] / "examples" / "black_scholes.py")
RATE, VOLATILITY, SCALE = (EXAMPLE[name] for name in ("RATE", "VOLATILITY", "SCALE"))
DRIFT = RATE + VOLATILITY**2 / 2
SERIES = [coefficient / math.sqrt(math.tau) for coefficient in EXAMPLE["COEFFICIENTS"]]


def options_and_prices(count):
    options = [floats(count) for _ in range(3)]
    for array, values in zip(options, EXAMPLE["random_options"](count), strict=True):
        array[...] = values
    return options, [floats(count), floats(count)]


@cache
def fused_prices(parallel):
    import numba

    rate, volatility, drift, scale, half, one = np.float32([RATE, VOLATILITY, DRIFT, SCALE, 0.5, 1])
    a, b, c, d, e = np.float32(SERIES)

    @numba.njit(error_model="numpy", inline="always")
    def normal_cdf(x):
        k = one / (abs(x) * scale + one)
        series = ((((a * k + b) * k + c) * k + d) * k + e) * k
        return math.copysign(half - math.exp(-half * x * x) * series, x) + half

    @numba.njit(error_model="numpy", parallel=parallel)
    def function(spot, strike, years, call, put):
        for i in numba.prange(len(spot)):
            spread = math.sqrt(years[i]) * volatility
            d1 = (math.log(spot[i] / strike[i]) + years[i] * drift) / spread
            present = math.exp(-rate * years[i]) * strike[i]
            value = spot[i] * normal_cdf(d1) - present * normal_cdf(d1 - spread)
            call[i] = value
            put[i] = present - spot[i] + value

    return function


def numexpr_prices(*operands):
    def normal_cdf(d):
        series = "k{0} * " + str(SERIES[0])
        for coefficient in SERIES[1:]:
            series = f"({series} + {coefficient}) * k{{0}}"
        tail = f"exp(d{d} * d{d} * -0.5) * {series.format(d)}"  # numexpr computes it once
        return f"where(d{d} < 0.0, {tail}, 1.0 - {tail})"  # its copysign would widen to float64

    spread, present = f"(sqrt(years) * {VOLATILITY})", f"exp(years * -{RATE}) * strike"
    lines = [
        f"d1 = (log(spot / strike) + years * {DRIFT}) / {spread}",
        f"d2 = d1 - {spread}",
        *(f"k{d} = 1.0 / (abs(d{d}) * {SCALE} + 1.0)" for d in (1, 2)),
        f"put = {present}",
        f"call = spot * {normal_cdf(1)} - put * {normal_cdf(2)}",
        "put = put - spot + call",
    ]
    names = "spot", "strike", "years", "call", "put"
    return numexpr_calls(lines, dict(zip(names, operands, strict=True)))


add_sides(
    Row(
        "Black-Scholes, {count:,} options",
        cases=[{"count": count} for count in (1000, 100_000, 10_000_000)],
    ),
    EXAMPLE["price"],
    3,
    options_and_prices,
    fused_prices,
    numexpr_prices,
)

memory = Row("Black-Scholes, 10,000,000 options: peak memory beyond the operands")


def peak_growth(work):
    def status(field):
        return KiB * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])

    options, prices = options_and_prices(10_000_000)
    hal.device().allocator.trim()  # or the pool's idle pages could hide an allocation
    give_back_free_memory()
    Path("/proc/self/clear_refs").write_text("5")  # the peak starts again from here
    before = status("VmRSS")
    work(*options, *prices)
    yield Figure(max(status("VmHWM") - before, 0), "B")
    assert abs(prices[0][-1] - EXAMPLE["exact_call"](*(float(each[-1]) for each in options))) < 1e-4


memory.side("hal")(partial(peak_growth, lambda *operands: EXAMPLE["record"](*operands).run()))
memory.side("numpy")(partial(peak_growth, partial(EXAMPLE["price"], call_now)))
