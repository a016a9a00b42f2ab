"""A private copy of a function and of all that it reads from outside, as they are at one moment.

numba builds globals into the code. It is shown only the copy, so every variant and every helper
sees the same values, and they are the ones that the key of the disk cache stands for.
"""

import builtins
import dis
import hashlib
import sys
import types
from collections.abc import Iterator
from functools import cached_property, partial
from types import CellType, CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from hal.core.watch import ABSENT, Watch, bytes_of
from hal.kernels.definition import Definition, Options

# Their functions and classes are known by name, since the key holds their versions.
_TOOLCHAIN = {"builtins", "cmath", "hal", "math", "numba", "numpy", "operator", "_operator"}
_PLAIN = (type(None), type(...), bool, int, float, complex, str, bytes, slice, range)
_LAZY_IMPORT: Any = getattr(types, "LazyImportType", ())
# By template: a watch on what each overload read when it was first used. numba keeps its code.
_overload_watches: dict[object, Watch] = {}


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


def _loads(code: CodeType) -> Iterator[tuple[str, bool, bool]]:
    """For each load from outside: its name, if it is a global, and if only a shape is read."""
    steps = list(dis.get_instructions(code))
    for before, step, after in zip(steps, steps[1:], steps[2:], strict=False):
        if step.opname in ("LOAD_GLOBAL", "LOAD_DEREF"):
            is_size = after.opname == "LOAD_ATTR" and after.argval in ("shape", "size", "ndim")
            is_len = (before.opname, before.argval) == ("LOAD_GLOBAL", "len") and (
                after.opname in ("PRECALL", "CALL") and after.arg == 1
            )
            # Where paths meet, the array or the callee may be another.
            is_shape = (
                is_size or (is_len and not step.is_jump_target)
            ) and not after.is_jump_target
            yield step.argval, step.opname == "LOAD_GLOBAL", is_shape
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _loads(constant)


def _registry() -> Any:
    """Return what numba has been taught, which is nothing until it is imported."""
    empty = SimpleNamespace(functions=(), attributes=(), globals=())
    return getattr(sys.modules.get("numba.core.typing.templates"), "builtin_registry", empty)


def _overloaded_by_others() -> set[str]:
    """Return the names of the functions and methods that other packages have taught numba."""
    return {
        getattr(each, "_attr", None) or getattr(each.key, "__name__", "")
        for each in (*_registry().functions, *_registry().attributes)
        if hasattr(each, "_overload_func")
        and _package(each._overload_func.__module__ or "numba") not in _TOOLCHAIN  # it uses exec
    }


def _templates_of(function: FunctionType) -> list[Any]:
    """Return what numba compiles in place of a function. register_jitable takes it as it is."""
    return [
        template
        for value, kind in _registry().globals
        if value is function
        for template in kind.templates
        if "register_jitable" not in repr(getattr(template, "_overload_func", None))
    ]


def _is_named(value: Any) -> bool:
    """Whether a value is a function or a class of the toolchain."""
    name, module = getattr(value, "__name__", ""), getattr(value, "__module__", None)
    if type(value) is np.ufunc:
        return getattr(np, name, None) is value
    return (
        _package(module) in _TOOLCHAIN
        and getattr(sys.modules.get(str(module)), name, None) is value
    )


def _is_immutable(array: Any) -> bool:
    """A read-only flag proves nothing: it can be cleared, or another view can lack it."""
    while isinstance(array, np.ndarray) and not array.flags.writeable:
        array = array.base
    return type(array) is bytes


def _lazy_attribute(module: ModuleType, name: str) -> object:
    value = getattr(module, name)
    if not (callable(value) or isinstance(value, ModuleType) or name.startswith("__")):
        raise TypeError(
            f"{module.__name__}.{name} is computed on demand, so a change to it could not be "
            "noticed: pass it as an argument"
        )
    return value


class Helper(Definition):
    """The copy of a function that compiled code calls, and that computes by NumPy's rules."""

    def __init__(self, function: FunctionType, options: Options) -> None:
        self._define(function, options)

    @cached_property
    def _dispatcher(self) -> Any:
        from hal.kernels.jit.pipeline import HelperDispatcher

        return HelperDispatcher(self.function, self.options)

    @property
    def _numba_type_(self) -> object:
        return self._dispatcher._numba_type_


class Snapshot:
    """`copy` is the function's copy, and `watch` tells whether the original still matches it.

    `key` is a digest of the copy, or None if it uses something that cannot be told apart.
    """

    def __init__(self, function: FunctionType, options: Options) -> None:
        self._digest = hashlib.sha256(sys.version.encode())
        self._is_known = True
        self._options = options  # of the function being copied; undecorated helpers inherit them
        self._follows_numba = False  # whether that function does, and so those helpers too
        self._copies: dict[object, tuple[int, Any]] = {}  # by identity: a number, and the copy
        self._readings: list[tuple[Any, Any, Any]] = []
        self._modules: list[tuple[ModuleType, ModuleType]] = []
        self._names: set[str] = set()  # all that some function might look up
        self._signatures: list[tuple[Any, Any]] = []  # that twins of numba functions must keep to
        self.copy = self._copy_helper(function, options)
        self._copy_module(builtins)
        self._copy_attributes()
        self._is_known &= not self._names & _overloaded_by_others()
        self.key = self._digest.digest() if self._is_known else None
        self.watch = Watch(self._readings)

    def prepare(self) -> None:
        """Compile the numba functions that were given signatures. Call it before compiling."""
        while self._signatures:
            twin, signatures = self._signatures[0]
            for signature in signatures:
                twin.compile(signature)
            twin.disable_compile()
            del self._signatures[0]

    def _write(self, *facts: object) -> None:
        self._digest.update(ascii(facts).encode())

    def _known(self, identity: object) -> Any:
        """Return the copy that has been made of something, or None."""
        number, copy = self._copies.get(identity, (None, None))
        self._write(number)
        return copy

    def _remember(self, identity: object, copy: Any) -> Any:
        self._copies[identity] = len(self._copies), copy
        return copy

    def _copy(self, value: Any) -> Any:
        """Return what the compiler is shown for a value, and add it to the digest."""
        kind = type(value)
        self._write(kind.__module__, kind.__qualname__)
        if kind in _PLAIN or isinstance(value, np.dtype):
            self._write(value, np.signbit(value) if kind is float else None)  # NaN has a sign
        elif isinstance(value, tuple):
            self._write(len(value), getattr(value, "_fields", None))
            return getattr(kind, "_make", tuple)([self._copy(item) for item in value])
        elif kind is frozenset:
            self._write(sorted(map(ascii, value)))
        elif isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
            return self._copy_array(value)
        elif kind is CodeType:
            self._write(value.co_code, value.co_names, value.co_varnames, value.co_freevars)
            self._write(value.co_argcount, value.co_exceptiontable, value.co_name)
            self._write(value.co_filename, value.co_firstlineno, value.co_linetable)  # for messages
            self._copy(value.co_consts)
        elif isinstance(value, ModuleType):
            return self._copy_module(value)
        elif isinstance(value, Definition):
            return self._copy_helper(value.function, value.options)
        elif kind.__module__ == "numba.core.registry" and hasattr(value, "py_func"):
            return self._copy_for_numba(value, value.py_func)
        elif kind.__module__.startswith("numba.core.types"):
            self._write(str(value))
        elif _is_named(value):
            self._write(getattr(value, "__module__", None), value.__name__)
            self._names.add(value.__name__)
        elif kind is FunctionType:
            return self._copy_function(value)
        else:
            self._is_known = False
        return value

    def _copy_function(self, function: FunctionType) -> Any:
        templates = _templates_of(function)
        for template in templates:
            if hasattr(template, "_overload_func"):
                self._watch_overload(template, function.__name__)
        if templates or _package(function.__module__) in _TOOLCHAIN | sys.stdlib_module_names:
            self._is_known = False
            return function
        if self._follows_numba:
            return self._copy_for_numba(function, function)
        return self._copy_helper(function, self._options)

    def _watch_overload(self, template: Any, name: str) -> None:
        if template not in _overload_watches:
            _overload_watches[template] = Watch(())  # the overload may refer to itself
            _overload_watches[template] = Snapshot(template._overload_func, self._options).watch
        if not _overload_watches[template].is_current():
            raise TypeError(
                f"a value that numba has built into its overload of {name} has changed: "
                "pass it as an argument"
            )
        self._readings += _overload_watches[template].readings

    def _copy_array(self, value: Any) -> Any:
        if isinstance(value, np.void):  # it may be a view of one record
            return self._copy_array(np.frombuffer(value, value.dtype))[0]
        copy = value
        if isinstance(value, np.ndarray):
            if isinstance(value, np.ma.MaskedArray) or (
                type(value).__array_ufunc__ is not np.ndarray.__array_ufunc__
            ):
                raise TypeError(
                    f"compiled code would see only the bytes of a global {type(value).__name__}: "
                    "use a plain ndarray"
                )
            if copy := self._known(id(value)):
                return copy[0]
            if _is_immutable(value):
                copy = np.asarray(value).view()
            else:
                order: Any = "F" if value.flags.fnc else "C"
                copy = np.ndarray(value.shape, value.dtype, bytes_of(value, order), order=order)
            self._readings.append((value, None, copy))
            self._remember(id(value), (copy, value))
        self._write(copy.dtype, copy.shape, copy.strides)
        self._digest.update(copy.tobytes("A"))
        return copy

    def _copy_shape(self, value: Any) -> Any:
        """Leave out the items of an array, so that they may change without another compilation."""
        if type(value) is not np.ndarray:
            return self._copy(value)
        copy = np.empty(value.shape, [])  # its items have no bytes
        self._write(copy.shape)
        self._readings.append((value, "shape", copy))
        return copy

    def _copy_entry(
        self, source: dict[str, Any], name: str, target: dict[str, Any], is_shape: bool = False
    ) -> None:
        value = source.get(name, ABSENT)  # if absent, it may yet come to hide a builtin
        if isinstance(value, _LAZY_IMPORT):  # as Python does when it first reads the name
            value = source[name] = value.resolve()
        self._readings.append((source, name, value))
        if value is not ABSENT:
            self._write(name)
            target[name] = self._copy_shape(value) if is_shape else self._copy(value)

    def _copy_module(self, module: ModuleType) -> Any:
        self._write(module.__name__)
        copy = self._known(id(module))
        if copy is None and _package(module.__name__) in _TOOLCHAIN:  # numba knows it by identity
            copy = self._remember(id(module), module)
            self._modules.append((module, module))
        elif copy is None:
            copy = self._remember(id(module), ModuleType(module.__name__))
            self._modules.append((module, copy))
            if "__getattr__" in vars(module) or type(module) is not ModuleType:
                self._is_known = False
                vars(copy)["__getattr__"] = partial(_lazy_attribute, module)
        return copy

    def _copy_attributes(self) -> None:
        """Take every name to every module, since one function may pass a module to another."""
        added: set[tuple[int, str]] = set()
        while fresh := sorted(
            (number, name)
            for number, pair in enumerate(self._modules)
            for name in self._names
            if (number, name) not in added and self._may_read(*pair, name)
        ):
            added.update(fresh)
            for number, name in fresh:
                self._write(number)
                module, copy = self._modules[number]
                self._copy_entry(vars(module), name, {} if copy is module else vars(copy))

    def _may_read(self, module: ModuleType, copy: ModuleType, name: str) -> bool:
        """Whether an attribute needs watching. One that is absent may yet be set, or imported."""
        if copy is module:  # the key holds the toolchain's functions, but not a patched constant
            return isinstance(vars(module).get(name), int | float | complex | np.number)
        is_dynamic = "__getattr__" in vars(copy) or self._names & {"getattr", "hasattr"}
        return name in vars(module) or bool(is_dynamic)

    def _copy_helper(self, function: FunctionType, options: Options) -> Any:
        self._write(tuple(options))
        helper = self._known((id(function), options))
        if helper is None:
            helper = self._remember((id(function), options), Helper(_blank(function), options))
            self._fill(helper.function, function, options, follows_numba=False)
        return helper

    def _copy_for_numba(self, original: Any, function: FunctionType) -> Any:
        """numba keeps the values that a function had at its first call, so compile a twin."""
        from hal.kernels.jit.pipeline import make_twin

        identity = id(original), self._options.boundscheck
        twin = self._known(identity)
        if twin is None:
            twin = self._remember(identity, make_twin(_blank(function), original, self._options))
            is_open = getattr(original, "_can_compile", True)
            signatures = [] if is_open else original.nopython_signatures
            self._write(twin.targetoptions, twin.locals, signatures)
            self._is_known &= _package(twin._compiler.pipeline_class.__module__) == "hal"
            options = self._options._replace(boundscheck=twin.targetoptions["boundscheck"])
            self._fill(twin.py_func, function, options, follows_numba=True)
            if signatures:
                self._signatures.append((twin, signatures))
        return twin

    def _fill(
        self, copy: FunctionType, function: FunctionType, options: Options, follows_numba: bool
    ) -> None:
        outer = self._options, self._follows_numba
        self._options, self._follows_numba = options, follows_numba
        code, defaults = copy.__code__, copy.__defaults__
        self._readings.append((function, defaults, code))
        self._names |= _names_in(code)
        self._copy(code)
        copy.__defaults__ = self._copy(defaults)
        for name in function.__kwdefaults__ or ():
            self._copy_entry(function.__kwdefaults__ or {}, name, copy.__kwdefaults__ or {})
        loads = list(_loads(code))
        whole = {name for name, _, is_shape in loads if not is_shape}
        cells = function.__closure__ or (), copy.__closure__ or ()
        for name, source, target in zip(code.co_freevars, *cells, strict=True):
            try:
                value = source.cell_contents
            except ValueError:  # not yet assigned
                value = ABSENT
            self._readings.append((source, None, value))
            target.cell_contents = self._copy(value) if name in whole else self._copy_shape(value)
        for name in sorted({sys.intern(name) for name, is_global, _ in loads if is_global}):
            self._copy_entry(function.__globals__, name, copy.__globals__, name not in whole)
        self._options, self._follows_numba = outer


def _blank(function: FunctionType) -> FunctionType:
    """Return a copy with no globals and empty cells, which functions in a cycle can refer to."""
    namespace = {"__name__": function.__module__, "__builtins__": builtins}
    cells = tuple(CellType() for _ in function.__closure__ or ())
    copy = FunctionType(function.__code__, namespace, function.__name__, None, cells)
    copy.__qualname__, copy.__defaults__ = function.__qualname__, function.__defaults__
    copy.__kwdefaults__ = function.__kwdefaults__ and dict(function.__kwdefaults__)
    return copy
