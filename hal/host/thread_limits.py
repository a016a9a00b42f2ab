"""Lets threadpoolctl see and limit the process's pool, whichever of the two is imported first."""

import os
import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, cast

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


class RegisteringLoader:
    """Stands in for the loader of one import. That loader may serve others, so it is left as is."""

    def __init__(self, spec: ModuleSpec) -> None:
        self.spec = spec
        self.loader: Any = spec.loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self.loader, name)

    def exec_module(self, module: ModuleType) -> None:
        self.spec.loader = module.__loader__ = self.loader
        self.loader.exec_module(module)
        register(module)


class ImportWatcher:
    """Registers once threadpoolctl has loaded: importing it here would take longer than hal."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != "threadpoolctl":
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            if hasattr(finder, "find_spec") and (spec := finder.find_spec(name, path, target)):
                if hasattr(spec.loader, "exec_module"):
                    spec.loader = cast(Any, RegisteringLoader(spec))
                return spec
        return None


# It stays, since a thread that is going through the list would miss a finder if one were removed.
sys.meta_path.insert(0, ImportWatcher())
if sys.modules.get("threadpoolctl") is not None:
    register(import_module("threadpoolctl"))  # waits, if another thread is still importing it
