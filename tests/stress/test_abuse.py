"""Whatever a public name is given, the outcome is a result or a clear error, and nothing leaks."""

import inspect
import re
import runpy
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import hal

HERE = Path(__file__).parent


def run(script, *arguments):
    command = [sys.executable, HERE / script, *arguments]
    finished = subprocess.run(command, capture_output=True, text=True, check=False)
    assert finished.returncode == 0, finished.stdout + finished.stderr


@pytest.mark.parametrize("mode", ["values", "closed", "threads"])
@pytest.mark.parametrize("name", hal.devices())
def test_bad_calls(name, mode):
    run("abuse.py", name, mode)


@pytest.mark.unsanitized
def test_calls_without_memory():
    run("abuse.py", "host", "capped")


def test_the_jobs_of_the_soak_from_several_threads():
    work = runpy.run_path(str(HERE / "soak.py"))["work"]
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(work, range(4), [lambda jobs: jobs < 30] * 4)) == [30] * 4


def test_every_public_function_and_method_is_called():
    text = "\n".join(runpy.run_path(str(HERE / "calls.py"))["list_calls"](is_host=True))
    public = {name: getattr(hal, name) for name in hal.__all__}
    classes = [each for each in public.values() if inspect.isclass(each)]
    for kind in classes:
        if not issubclass(kind, Exception | int | tuple):
            public |= vars(kind)
    routines = {name for name, value in public.items() if name[0] != "_" and callable(value)}
    routines -= {kind.__name__ for kind in classes}
    assert "copy_blocks" in routines and "subspan" in routines
    assert routines - set(re.findall(r"\.(\w+)\(", text)) == set()
