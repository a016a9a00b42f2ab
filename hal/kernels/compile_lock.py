"""The lock that is held while a function is compiled or loaded, and that a fork waits for.

A child has none of its parent's other threads. One that was compiling would leave locks of numba,
LLVM and the import system held for ever, and what they guard half changed.
"""

import os
import sys
import threading
from contextlib import ExitStack, suppress
from importlib import import_module

# Python runs the hook that was registered last first. If logging's ran before this module's, a fork
# would hold logging's lock while it waits for a compilation that needs it.
import_module("logging")
# A compilation may import this while a fork waits. The fork would then run only the second of its
# two hooks, and release a lock that it had not taken.
with suppress(RuntimeError):  # it cannot be imported during exit
    import_module("concurrent.futures.thread")

lock = threading.RLock()
_held: list[ExitStack] = []  # by forks in progress; guarded by `lock`


def _before_fork() -> None:
    locks = ExitStack()
    locks.enter_context(lock)
    _held.append(locks)
    # The program may use numba too, and any thread that frees compiled code takes LLVM's lock.
    compiler = getattr(sys.modules.get("numba.core.compiler_lock"), "global_compiler_lock", None)
    library = getattr(sys.modules.get("llvmlite.binding.ffi"), "lib", None)
    for other in (compiler, getattr(library, "_lock", None)):
        if other is not None:
            locks.enter_context(other)


def _after_fork() -> None:
    _held.pop().close()


os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)
