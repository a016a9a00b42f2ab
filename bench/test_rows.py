"""Set up, time and check one side of one row."""

import ast
import json
import math
import time

import pytest
from harness import Figure, Unavailable, library_of

ROUND_SECONDS = 0.002  # long enough to hide the clock and the call into the loop
WARM_UP_SECONDS = 0.04
FEWEST_ROUNDS = 5
UNROLL = 20


def compile_loop(statement, steps, unroll):
    """Return loop(n), which runs `statement` n * unroll times, and once(), which returns its value.

    The side's variables become locals of both, so a call costs what it does in a user's function.
    """
    variables = dict(steps.gi_frame.f_locals)
    if isinstance(statement, tuple):
        statement, variables = statement[0], dict(statement[1])
    if callable(statement):
        variables, statement = {"call": statement}, "call()"
    *head, last = ast.parse(statement).body
    if isinstance(last, ast.Expr):
        last = ast.Return(last.value)
    parameters = ", ".join(f"{name}={name}" for name in variables)
    module = ast.parse(
        f"def _loop(_count, {parameters}):\n for _ in range(_count): pass\n"
        f"def _once({parameters}): pass"
    )
    module.body[0].body[0].body = ast.parse(statement).body * unroll
    module.body[1].body = [*head, last]
    code = compile(ast.fix_missing_locations(module), "<timed statement>", "exec")
    exec(code, steps.gi_frame.f_globals, variables)  # noqa: S102
    return variables.pop("_loop"), variables.pop("_once")


def time_statement(benchmark, statement, steps, seconds):
    """Return the median time of one call, and the value of a last one."""
    loop, once = compile_loop(statement, steps, 1)
    once()
    count, spent = 1, 0.0
    while spent < WARM_UP_SECONDS:
        start = time.perf_counter()
        loop(count)
        elapsed = time.perf_counter() - start
        spent += elapsed
        call_seconds = elapsed / count
        count = math.ceil(ROUND_SECONDS / call_seconds)
    unroll = UNROLL if count >= 10 * UNROLL else 1
    loop, once = compile_loop(statement, steps, unroll)
    calls = count // unroll * unroll
    rounds = max(FEWEST_ROUNDS, int(seconds / (calls * call_seconds)))
    benchmark.extra_info["calls_per_round"] = calls
    benchmark.pedantic(loop, (calls // unroll,), rounds=rounds, warmup_rounds=1)
    return benchmark.stats["median"] / calls, once()


def measure(request, case, side):
    steps = case.row.sides[side](**case.arguments)
    figure, value = next(steps), None
    if not isinstance(figure, Figure):
        seconds = float(request.config.getoption("benchmark_max_time"))
        median, value = time_statement(request.getfixturevalue("benchmark"), figure, steps, seconds)
        figure = Figure(median)
    with pytest.raises(StopIteration):
        steps.send(value)
    return Figure(figure.value / case.row.per, figure.unit)


def test_side(request, case, side):
    def report(**outcome):
        if path := request.config.getoption("outcomes"):
            with open(path, "a") as file:
                print(json.dumps({"case": case.name, "side": side, **outcome}), file=file)

    absent = Unavailable if library_of(side) == "hal" else (Unavailable, ImportError)
    try:
        figure = measure(request, case, side)
    except absent as error:
        report(missing=str(error))
        pytest.skip(str(error))
    else:
        report(value=figure.value, unit=figure.unit)
