"""Fixtures that the whole suite shares."""

import os
import signal
import subprocess
import sys
import textwrap

import pytest
from hal.runtime.tuning import set_share_cost
from hypothesis import HealthCheck, settings

import hal

VALIDATION_LOG = os.environ.get("HAL_VULKAN_VALIDATION")

# A shell starts its background jobs with SIGINT ignored, and subprocesses would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

# `pytest --hypothesis-profile=thorough` searches further, from a new seed each time.
settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=100,
    suppress_health_check=list(HealthCheck),
)
settings.register_profile(
    "thorough", settings.get_profile("seeded"), derandomize=False, max_examples=3000
)
settings.load_profile("seeded")


def pytest_generate_tests(metafunc):
    """Run each test that takes `device` on every device of this machine."""
    if "device" in metafunc.fixturenames:
        metafunc.parametrize("device", hal.devices(), indirect=True)


@pytest.fixture(scope="session", autouse=True)
def private_disk_cache(tmp_path_factory):
    """Keep compiled kernels out of the user's cache, and the user's out of the tests."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HAL_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=bool(VALIDATION_LOG))
def no_vulkan_validation_message():
    """Fail a test during which Vulkan's validation layer has something to say."""
    with open(VALIDATION_LOG, "a+", errors="replace") as log:
        yield
        messages = log.read()
    assert not messages, messages


@pytest.fixture
def device(request):
    """The process's shared handle on a device. Tests must not close it."""
    return hal.device(request.param)


@pytest.fixture
def low_share_cost():
    """Make the pool split even a few bytes of work among its threads."""
    previous = set_share_cost(16)
    yield
    set_share_cost(previous)


@pytest.fixture
def run_script(tmp_path):
    """Return a function that runs source text in a new interpreter, in an empty folder.

    It returns the CompletedProcess, and fails the test unless the exit status is `returncode`
    (None accepts any). `env` is added to this process's environment.
    """

    def run(source, *arguments, env=None, timeout=60, returncode=0):
        script = tmp_path / "script.py"
        script.write_text(textwrap.dedent(source))
        finished = subprocess.run(
            [sys.executable, "-X", "faulthandler", script, *arguments],
            cwd=tmp_path,
            env=os.environ | (env or {}),
            capture_output=True,
            text=True,
            timeout=timeout,
            check=False,
        )
        if returncode is not None:
            assert finished.returncode == returncode, finished.stdout + finished.stderr
        return finished

    return run
