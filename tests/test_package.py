"""What importing hal does, and what it leaves undone."""

import shutil
from pathlib import Path

import hal


def test_the_source_folder_says_what_to_do(run_script, tmp_path):
    ignore = shutil.ignore_patterns("*.so")
    shutil.copytree(Path(hal.__file__).parent, tmp_path / "hal", ignore=ignore)
    assert "start Python in another folder" in run_script("import hal", returncode=1).stderr


def test_import_starts_no_thread_and_loads_no_other_package(run_script):
    run_script(
        """
        import os, sys, numpy
        threads, modules = os.listdir("/proc/self/task"), set(sys.modules)
        import hal
        assert os.listdir("/proc/self/task") == threads
        loaded = set(sys.modules) - modules
        files = {name: getattr(sys.modules[name], "__file__", None) or "" for name in loaded}
        packages = {name.split(".")[0] for name, file in files.items() if "site-packages" in file}
        assert packages <= {"hal", "numpy"}, packages
        assert not loaded & {"asyncio", "hal.vulkan"}
        """
    )


def test_every_import_may_be_lazy(run_script):
    source = """
        import importlib.util, numpy as np, hal
        assert hal.apply(np.add, hal.full(2, 1, shared=True), 1).tolist() == [2, 2]
        assert hal.device().queue().call(int).result() == 0

        def count(i, out: hal.InOut):
            hal.atomic_add(out, 0, 1)

        if importlib.util.find_spec("numba"):
            hal.dispatch(hal.kernel(count, cache=False), 5, out := np.zeros(1, int))
            assert out[0] == 5
        """
    run_script(source, env={"PYTHON_LAZY_IMPORTS": "all"})


def test_every_public_name_has_a_docstring():
    assert [name for name in hal.__all__ if not getattr(hal, name).__doc__] == []
