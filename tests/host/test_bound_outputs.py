"""Commands with several outputs, bound through slots."""

import numpy as np
import pytest

import hal


def divide(first, second):
    with hal.device().command_buffer() as cb:
        cb.fill(cb.slot("mark", 1, int), 1)
        cb.apply(np.divmod, 7, 2, out=(first(cb.slot("a", (2, 4), int)), second(cb)))
    return cb


@pytest.mark.parametrize("view", [lambda a: a[0, :3], lambda a: a.reshape(8)[2:5]])
def test_outputs_that_overlap_are_refused_before_anything_runs(view):
    memory, mark = np.zeros((4, 8), int), np.zeros(1, int)
    cb = divide(view, lambda cb: cb.slot("b", 3, int))
    bindings = {"mark": mark, "a": memory[::2, ::2], "b": memory[0, 2:5]}
    with pytest.raises(hal.InvalidArgumentError, match=r"command 1 \(divmod\).*overlaps"):
        cb.run(bindings)
    with pytest.raises(hal.InvalidArgumentError, match="overlaps"):
        hal.device().queue().submit(cb, bindings=bindings)
    assert not mark.any() and not memory.any()

    cb.run(bindings | {"b": memory[0, 1:7:2]})
    expected = np.zeros((2, 4), int)
    view(expected)[:] = 3
    assert memory[::2, ::2].tolist() == expected.tolist()
    assert memory[0, 1::2].tolist() == [1, 1, 1, 0]


def test_an_output_may_lie_in_the_gaps_of_a_strided_binding():
    memory = np.zeros(16, int)
    divide(lambda a: a[0, :2], lambda cb: memory[4:6]).run({"mark": memory[-1:], "a": memory[::2]})
    assert memory[:6].tolist() == [3, 0, 3, 0, 1, 1]
