"""The command line."""

import re

import pytest

import hal
from hal import comparison

MAIN = "import runpy; runpy.run_module('hal', run_name='__main__')"


def test_it_describes_the_machine(run_script):
    output = run_script(MAIN, env={"HAL_NUM_THREADS": "3"}).stdout
    assert re.search(r"^Threads +3$", output, re.MULTILINE)
    assert re.findall(r"^Device +(\S+):", output, re.MULTILINE) == hal.devices()


@pytest.mark.unsanitized
def test_bench_prints_a_ratio_for_each_piece_of_work(run_script):
    output = run_script(MAIN, "bench").stdout
    assert len(re.findall(r"\dx$", output, re.MULTILINE)) == len(comparison.WORK)


@pytest.mark.parametrize("statements", [("small.fill(1)", "pass"), ("new = 1", "new = 2")])
def test_bench_stops_at_a_wrong_result(monkeypatch, statements):
    monkeypatch.setattr(comparison, "ROWS", 4)
    monkeypatch.setattr(comparison, "WORK", [("Wrong", *statements)])
    with pytest.raises(SystemExit, match="differs"):
        comparison.compare_with_numpy()
