"""threadpoolctl sees hal, and the hook that arranges it disturbs no import."""

import textwrap
import zipfile

import pytest
import threadpoolctl

CHECK = """
hal.set_num_threads(5)
found = threadpoolctl.threadpool_info()
assert [each["num_threads"] for each in found if each["user_api"] == "hal"] == [5]
with threadpoolctl.threadpool_limits(1):
    assert hal.get_num_threads() == 1
assert hal.get_num_threads() == 5
"""


@pytest.mark.parametrize(
    "imports",
    [
        "import hal, threadpoolctl",
        "import threadpoolctl, hal",
        "import threadpoolctl, hal, importlib; importlib.reload(threadpoolctl)",
        "import hal, importlib.util as u; u.find_spec('threadpoolctl'); import threadpoolctl",
    ],
)
def test_it_sets_the_count(run_script, imports):
    run_script(imports + CHECK)


def test_it_may_share_a_zip_file(run_script, tmp_path):
    with zipfile.ZipFile(tmp_path / "packages.zip", "w") as archive:
        archive.write(threadpoolctl.__file__, "threadpoolctl.py")
        archive.writestr("neighbour.py", "def register(controller): raise AssertionError")
    source = """
        import sys
        sys.path.insert(0, "packages.zip")
        import hal, threadpoolctl, neighbour
        assert threadpoolctl.__loader__ is threadpoolctl.__spec__.loader is neighbour.__loader__
        """
    run_script(textwrap.dedent(source) + CHECK)


def test_another_finder_may_supply_it(run_script):
    source = f"""
        import importlib.util, shutil, sys

        class Finder:
            def find_spec(self, name, path, target=None):
                if name == "threadpoolctl":
                    return importlib.util.spec_from_file_location(name, "bundled.py")

        shutil.copy({threadpoolctl.__file__!r}, "bundled.py")
        sys.meta_path.insert(0, Finder())
        import hal, threadpoolctl
        assert threadpoolctl.__file__.endswith("bundled.py")
        """
    run_script(textwrap.dedent(source) + CHECK)
