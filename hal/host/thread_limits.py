"""Lets threadpoolctl see and limit the process's pool, whichever of the two is imported first."""

import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

from hal.host import device


def register(threadpoolctl: Any) -> None:
    """Add hal to the libraries that the module controls."""
    if not hasattr(threadpoolctl, "register"):  # before 3.2 it takes no other libraries
        return

    class Controller(threadpoolctl.LibController):  # type: ignore[misc]
        user_api = internal_api = "hal"
        filename_prefixes = (os.path.basename(os.path.realpath(device.__file__)).lower(),)
        check_symbols = ("hal_has_thread_pool",)

        get_num_threads = staticmethod(device.get_num_threads)
        set_num_threads = staticmethod(device.set_num_threads)

        def get_version(self) -> None:
            return None

    threadpoolctl.register(Controller)


class ImportWatcher:
    """Registers once threadpoolctl has loaded: importing it here would take longer than hal."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name == "threadpoolctl" else None
        if spec is not None and spec.loader is not None:
            execute = spec.loader.exec_module

            def execute_and_register(module: ModuleType) -> None:
                execute(module)
                register(module)

            spec.loader.exec_module = execute_and_register  # type: ignore[method-assign]
        return spec


if "threadpoolctl" in sys.modules:
    register(sys.modules["threadpoolctl"])
else:
    sys.meta_path.insert(0, ImportWatcher())
