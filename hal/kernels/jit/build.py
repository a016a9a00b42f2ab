"""From a function to loaded code, by way of the disk cache. Most hits do not import numba."""

import marshal
import os
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from hal.core.disk_cache import CacheFile
from hal.kernels.jit.snapshot import Snapshot

try:
    from hal.kernels.jit.linker import Code, ObjectCode, host_cpu
except ModuleNotFoundError as error:
    error.add_note("@hal.kernel and @hal.elementwise need numba: pip install numba")
    raise


@cache
def _toolchain() -> tuple[object, ...]:
    """Return what changes whenever the same function could compile to other code."""
    here = Path(__file__).parent
    files = [*sorted(here.glob("*.py")), here.with_name("abi.py"), here.with_name("definition.py")]
    for package in ("numba", "llvmlite", "numpy"):
        files.append(Path(getattr(find_spec(package), "origin", here)))
    stamps = [(str(path), path.stat().st_mtime_ns, path.stat().st_size) for path in files]
    return (*stamps, host_cpu())


def _numba_settings() -> tuple[object, ...]:
    """Return what numba reads its settings from. Those that hal leaves in force affect speed."""
    text = b""
    with suppress(OSError):
        text = Path(".numba_config.yaml").read_bytes()
    return text, sorted(item for item in os.environ.items() if item[0].startswith("NUMBA_"))


def build(snapshot: Snapshot, kind: str, request: tuple[Any, ...]) -> Code:
    """Return the code of a "kernel" or an "elementwise" function for one request."""
    function, options = snapshot.copy.function, snapshot.copy.options
    file = None
    if options.cache and snapshot.key is not None:
        key = ascii((snapshot.key, _toolchain(), _numba_settings(), kind, request))
        file = CacheFile("jit", key.encode())
    stored = file and file.read()
    if stored:
        code = Code(ObjectCode(*marshal.loads(stored)))
        if code.link():
            return code

    from hal.kernels.jit import frontend

    with frontend.compiling(function):
        if stored and code.link():  # it needed numba's runtime
            return code
        snapshot.prepare()
        compiled, environments = frontend.COMPILERS[kind](function, options, *request)
    code = Code(compiled, snapshot)  # numba refers to a large array by its address
    if not code.link(environments):
        raise TypeError(f"{function.__name__} needs symbols that are missing: {code.missing()}")
    if file and compiled.portable:
        file.write(marshal.dumps(tuple(compiled)))
    return code
