"""Translate Cython modules to C that can be linked into one file. meson.build runs this.

    translate.py FOLDER MODULE.pyx...

A process that has translated one module does the next in less than half the time, so each core
takes many. Results are kept by a digest of all that they depend on, in FOLDER or, to share them
between builds, in $HAL_TRANSLATION_CACHE.
"""

import functools
import hashlib
import os
import re
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import Cython
from Cython.Compiler import Main, Options

ROOT = Path(__file__).resolve().parents[1]
IMPORTER = "hal._extensions"  # Python loads this module, and it loads the others
CIMPORT = re.compile(r"^ *(?:from (\S+) )?cimport (\([^)]*\)|.*)", re.MULTILINE)
DIRECTIVES = {
    "allow_none_for_extension_args": False,
    "auto_pickle": False,
    "binding": False,  # built-in functions and methods are the calls that CPython specializes
    "cdivision": True,
    "embedsignature": True,
    "embedsignature.format": "clinic",
    "freethreading_compatible": True,
    "language_level": 3,
}


def module_name(source: str) -> str:
    return source.removesuffix(".pyx").replace("/", ".")


def initializer(name: str) -> str:
    """Two packages may each have a module called `buffer`, so PyInit_buffer will not do."""
    return "PyInit_" + name.replace(".", "__")


def make_options(**settings: object) -> Options.CompilationOptions:
    return Options.CompilationOptions(
        Options.default_options, include_path=["."], compiler_directives=DIRECTIVES, **settings
    )


@functools.cache
def cimported(path: str, context: Main.Context) -> set[str]:
    """Return the .pxd files that a file names.

    Cython's own DependencyTree misses the module in `from package cimport module`.
    """
    names = set()
    for package, listed in CIMPORT.findall(Path(path).read_text(encoding="utf-8")):
        words = re.findall(r"[\w.]+", listed)
        names |= {package, *(f"{package}.{word}" for word in words)} if package else {*words}
    return {found for name in names if (found := context.find_pxd_file(name))}


def digest(source: str, context: Main.Context) -> str:
    name = module_name(source)
    inputs = {source, context.find_pxd_file(name) or source}
    while more := {found for path in inputs for found in cimported(path, context)} - inputs:
        inputs |= more
    texts = sorted({Path(path).read_bytes() for path in inputs})
    settings = Cython.__version__, DIRECTIVES, initializer(name)
    return hashlib.sha256(repr((settings, texts)).encode()).hexdigest()


def translate(source: str, target: Path) -> bool:
    """Write `target` whole or not at all, since other builds read the cache. Return which."""
    name = module_name(source)
    with TemporaryDirectory(dir=target.parent) as folder:
        draft = Path(folder, "module.c")
        if Main.compile(source, make_options(output_file=str(draft)), name).num_errors:
            return False
        if name != IMPORTER:
            rename = f"#define PyInit_{Path(source).stem} {initializer(name)}\n"
            draft.write_bytes(rename.encode() + draft.read_bytes())
        draft.replace(target)
    return True


def module_table(names: list[str]) -> str:
    return "".join(
        [
            *(f"PyMODINIT_FUNC {initializer(name)}(void);\n" for name in names),
            "static const struct module_entry { const char* name; PyObject* (*define)(void); }\n",
            "module_table[] = {\n",
            *(f'  {{"{name}", {initializer(name)}}},\n' for name in names),
            "};\n",
            f"#define MODULE_COUNT {len(names)}\n",
        ]
    )


def write_if_changed(path: Path, content: bytes) -> None:
    if not path.exists() or path.read_bytes() != content:
        path.write_bytes(content)


def main() -> None:
    folder, *paths = (Path(argument).resolve() for argument in sys.argv[1:])
    cache = Path(os.environ.get("HAL_TRANSLATION_CACHE", folder / "translations")).resolve()
    cache.mkdir(parents=True, exist_ok=True)
    os.chdir(ROOT)  # so that the C names its sources by relative paths
    sources = [str(path.relative_to(ROOT)) for path in paths]
    context = Main.Context.from_options(make_options())
    cached = {source: cache / f"{digest(source, context)}.c" for source in sources}

    if missing := {source: path for source, path in cached.items() if not path.exists()}:
        with ProcessPoolExecutor(min(len(missing), len(os.sched_getaffinity(0)))) as pool:
            if not all(list(pool.map(translate, missing, missing.values()))):
                sys.exit("Cython reported errors")

    for source, path in cached.items():
        write_if_changed(folder / f"{module_name(source)}.c", path.read_bytes())
    names = [name for name in map(module_name, sources) if name != IMPORTER]
    write_if_changed(folder / "module_table.h", module_table(names).encode())


if __name__ == "__main__":
    main()
