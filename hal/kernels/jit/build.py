"""From a function to loaded code, by way of the disk cache. Most hits do not import numba."""

import marshal
import os
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from hal.core.disk_cache import CacheFile
from hal.kernels.jit.fingerprint import Fingerprint, UnknownValueError

try:
    from hal.kernels.jit.linker import Code, ObjectCode, host_cpu
except ModuleNotFoundError as error:
    error.add_note("@hal.kernel and @hal.elementwise need numba: pip install numba")
    raise


@cache
def _toolchain() -> tuple[object, ...]:
    """Return what changes whenever the same function could compile to other code."""
    here = Path(__file__).parent
    files = [*sorted(here.glob("*.py")), here.with_name("abi.py")]
    for package in ("numba", "llvmlite", "numpy"):
        files.append(Path(getattr(find_spec(package), "origin", here)))
    stamps = [(str(path), path.stat().st_mtime_ns, path.stat().st_size) for path in files]
    settings = sorted(item for item in os.environ.items() if item[0].startswith("NUMBA_"))
    return (*stamps, *settings, host_cpu())


def build(function: Any, options: Any, kind: str, request: tuple[Any, ...]) -> Code:
    """Return the code of a "kernel" or an "elementwise" function for one request."""
    file = None
    if options.cache:
        try:
            fingerprint = Fingerprint(function, (_toolchain(), tuple(options), kind, request))
            file = CacheFile("jit", fingerprint.key)
        except UnknownValueError:
            pass
    stored = file and file.read()
    if stored:
        code = Code(ObjectCode(*marshal.loads(stored)))
        if code.link():
            return code

    from hal.kernels.jit import frontend

    with frontend.compiling(function):
        if stored and code.link():  # it needed numba's runtime
            return code
        compiled, environments, frozen = frontend.COMPILERS[kind](function, options, *request)
    code = Code(compiled, frozen)
    if not code.link(environments):
        raise TypeError(f"{function.__name__} needs symbols that are missing: {code.missing()}")
    if file and fingerprint.is_current and compiled.portable:
        file.write(marshal.dumps(tuple(compiled)))
    return code
