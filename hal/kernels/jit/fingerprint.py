"""A digest of a function and of every value that compiling it would freeze into the code."""

import dis
import hashlib
import sys
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from hal.kernels.definition import Definition

# Their functions and classes are known by name, since the key holds their versions.
_TOOLCHAIN = {"builtins", "cmath", "hal", "math", "numba", "numpy", "operator", "_operator"}
CHECKED_TWIN = "_hal_checked_twin"  # the attribute of a numba function that holds it
_PLAIN = (type(None), type(...), bool, int, float, complex, str, bytes, slice, range)


class UnknownValueError(Exception):
    """The function uses something whose effect on the code cannot be told."""


def _package(name: object) -> str:
    return str(name).partition(".")[0]


def _names_in(code: CodeType) -> set[str]:
    names = set(code.co_names)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            names |= _names_in(constant)
        elif isinstance(constant, str):  # for getattr
            names.add(constant)
    return names


def _globals_of(code: CodeType) -> set[str]:
    names = {each.argval for each in dis.get_instructions(code) if each.opname == "LOAD_GLOBAL"}
    return names.union(
        *(_globals_of(each) for each in code.co_consts if isinstance(each, CodeType))
    )


def _overloaded_by_others() -> set[str]:
    """Return the names of the functions and methods that other packages have taught numba."""
    templates = sys.modules.get("numba.core.typing.templates")
    if templates is None:
        return set()
    registry = templates.builtin_registry
    return {
        getattr(each, "_attr", None) or getattr(each.key, "__name__", "")
        for each in (*registry.functions, *registry.attributes)
        if hasattr(each, "_overload_func")
        and _package(each._overload_func.__module__ or "numba") not in _TOOLCHAIN  # it uses exec
    }


class Fingerprint:
    """`key` is the digest.

    `is_current` is false if a helper may have been compiled from values that have since changed.
    Code built now must then not be stored under the key.
    """

    def __init__(self, function: FunctionType, settings: tuple[Any, ...]) -> None:
        self.is_current = True
        self._digest = hashlib.sha256(sys.version.encode())
        self._visited: dict[object, int] = {}
        self._modules: list[ModuleType] = []
        self._names: set[str] = set()  # all that some function might look up
        self._add(settings)
        self._add_function(function)
        self._add_attributes()
        if self._names & _overloaded_by_others():
            raise UnknownValueError
        self.key = self._digest.digest()

    def _write(self, *facts: object) -> None:
        self._digest.update(ascii(facts).encode())

    def _is_new(self, identity: object) -> bool:
        new = identity not in self._visited
        self._write(self._visited.setdefault(identity, len(self._visited)))
        return new

    def _add(self, value: Any) -> None:
        kind = type(value)
        self._write(kind.__module__, kind.__qualname__)
        if kind in _PLAIN or isinstance(value, np.dtype):
            self._write(value)
        elif isinstance(value, tuple):
            self._write(len(value), getattr(value, "_fields", None))
            for item in value:
                self._add(item)
        elif kind is frozenset:
            self._write(sorted(map(ascii, value)))
        elif isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
            self._write(value.dtype, value.shape, value.strides)
            self._digest.update(value.tobytes())
        elif kind is CodeType:
            self._write(value.co_code, value.co_names, value.co_varnames, value.co_freevars)
            self._write(value.co_argcount, value.co_exceptiontable, value.co_name)
            self._write(value.co_filename, value.co_firstlineno, value.co_linetable)  # for messages
            self._add(value.co_consts)
        elif isinstance(value, ModuleType):
            self._add_module(value)
        elif isinstance(value, Definition):
            self.is_current &= "_dispatcher" not in vars(value)
            self._write(tuple(value.options))
            self._add_function(value.function)
        elif kind.__module__ == "numba.core.registry" and hasattr(value, "py_func"):
            self.is_current &= CHECKED_TWIN not in vars(value)
            self.is_current &= not value.signatures and value.stats.cache_path is None
            self._write(value.targetoptions, value.locals, value._can_compile or value.signatures)
            self._add_function(value.py_func)
        elif kind.__module__.startswith("numba.core.types"):
            self._write(str(value))
        elif kind is np.ufunc and getattr(np, name := value.__name__, None) is value:
            self._write(name)
            self._names.add(name)
        elif _package(getattr(value, "__module__", None)) in _TOOLCHAIN and self._is_named(value):
            self._write(value.__module__, value.__name__)
            self._names.add(value.__name__)
        else:
            raise UnknownValueError

    @staticmethod
    def _is_named(value: Any) -> bool:
        return getattr(sys.modules[value.__module__], getattr(value, "__name__", ""), None) is value

    def _add_module(self, module: ModuleType) -> None:
        self._write(module.__name__)
        if _package(module.__name__) not in _TOOLCHAIN and self._is_new(id(module)):
            if "__getattr__" in vars(module):
                raise UnknownValueError
            self._modules.append(module)

    def _add_attributes(self) -> None:
        """Take every name to every module, since one function may pass a module to another."""
        added: set[tuple[int, str]] = set()
        while fresh := sorted(
            (number, name)
            for number, module in enumerate(self._modules)
            for name in self._names & vars(module).keys()
            if (number, name) not in added
        ):
            added.update(fresh)
            for number, name in fresh:
                self._write(number, name)
                self._add(vars(self._modules[number])[name])

    def _add_function(self, function: FunctionType) -> None:
        if not self._is_new(id(function)):
            return
        code = function.__code__
        self._names |= _names_in(code)
        try:
            cells = tuple(cell.cell_contents for cell in function.__closure__ or ())
        except ValueError:  # not yet assigned
            raise UnknownValueError from None
        keyword_defaults = tuple((function.__kwdefaults__ or {}).items())
        self._add((code, cells, function.__defaults__, keyword_defaults))
        for name in sorted(_globals_of(code) & function.__globals__.keys()):
            self._write(name)
            self._add(function.__globals__[name])
