"""Kernels that are native code already: shared libraries and function pointers."""

import contextlib
import ctypes
import hashlib
import os
from collections.abc import Callable, Hashable, Mapping
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from hal.core.errors import InvalidArgumentError
from hal.core.executable import Kernel, pack_constant
from hal.core.flags import MemoryAccess
from hal.core.layout import Binding, Parameter, to_layout
from hal.core.loop import Loop
from hal.host.shared import create_memory_file
from hal.kernels import abi, iree
from hal.kernels.elf import require_whole_library

# By entry point; the layout under None is that of any other.
type Layouts = dict[str | None, tuple[Parameter, ...]]

# By digest. None is ever unloaded, since a library may have started threads.
_libraries: dict[bytes, ctypes.CDLL] = {}


class ElementwiseKernel(Kernel):
    """An entry point of fixed types, to pass to `apply`."""

    def __init__(
        self, name: str, layout: tuple[Parameter, ...], function: int, state: int, owner: object
    ) -> None:
        super().__init__(name, layout, generic=True)
        accesses = [getattr(parameter, "access", None) for parameter in layout]
        dtypes = [parameter.dtype for parameter in layout if parameter.dtype is not None]
        self.nin = accesses.count(MemoryAccess.READ)
        if accesses[self.nin :] != [MemoryAccess.WRITE] * (len(dtypes) - self.nin):
            raise InvalidArgumentError(
                f"{self!r} is elementwise, so it must list typed inputs and then typed outputs"
            )
        self.__name__ = name
        self._loop = Loop(name, function, state, dtypes[: self.nin], dtypes[self.nin :], owner)

    def resolve_loop(self, input_types: tuple[Any, ...]) -> Loop:
        """Return the one loop there is, if no input would lose information."""
        for given, wanted in zip(input_types, self._loop.input_dtypes, strict=True):
            if np.result_type(given() if isinstance(given, type) else given, wanted) != wanted:
                raise TypeError(f"{self!r} cannot take {given} as {wanted}")
        return self._loop

    def specialize(self, grid_ndim: int, types: object) -> NoReturn:
        """Refuse to be dispatched."""
        raise TypeError(f"{self!r} is elementwise: use apply")


def prepare(
    source: Any, specialization: dict[Any, Any], *, layout: Any = None, elementwise: bool = False
) -> tuple[Hashable, Callable[[], list[Kernel]]]:
    """Return what identifies a source, and a function that loads it."""
    layouts: Layouts = {}
    if layout is not None:
        declared = layout if isinstance(layout, Mapping) else {None: layout}
        layouts = {name: to_layout(each) for name, each in declared.items()}
    if isinstance(source, str | os.PathLike):
        source = Path(source).read_bytes()
    if isinstance(source, bytes | bytearray | memoryview):
        source = _open_library(bytes(source))
    identity: Hashable
    if isinstance(source, ctypes.CDLL):
        identity = source._handle
    else:
        if not isinstance(source, Mapping):
            source = {getattr(source, "__name__", "main"): source}
        identity = tuple((name, _address_of(pointer)) for name, pointer in source.items())

    def load() -> list[Kernel]:
        kernels = _load(source, layouts, specialization, elementwise)
        unknown = layouts.keys() - {None, *(kernel.name for kernel in kernels)}
        if unknown:
            raise InvalidArgumentError(
                f"layout names {unknown.pop()!r}, and the entry points are "
                f"{[kernel.name for kernel in kernels]}"
            )
        return kernels

    return (identity, tuple(layouts.items()), bool(elementwise)), load


def _open_library(code: bytes) -> ctypes.CDLL:
    """Load a private copy, so that rebuilding the file neither goes unseen nor corrupts it."""
    digest = hashlib.sha256(code).digest()
    if digest not in _libraries:
        require_whole_library(code)
        with open(create_memory_file(b"hal-kernels"), "wb") as copy:
            copy.write(code)
            copy.flush()
            # dlopen knows a library by its path, and descriptors are reused: spell each anew.
            detour = f"{int.from_bytes(digest[:8]):064b}".replace("0", "/").replace("1", "./")
            path = f"/proc/self/fd/{detour}{copy.fileno()}"
            try:
                _libraries.setdefault(digest, ctypes.CDLL(path))
            except OSError as error:
                reason = str(error).removeprefix(f"{path}: ")
                raise InvalidArgumentError(f"the library does not load: {reason}") from None
    return _libraries[digest]


def _address_of(pointer: Any) -> int:
    package = type(pointer).__module__.partition(".")[0]
    if isinstance(pointer, ctypes._CFuncPtr):  # type: ignore[attr-defined]
        return ctypes.cast(pointer, ctypes.c_void_p).value or 0
    if package == "numba" and hasattr(pointer, "address"):
        return int(pointer.address)
    if package == "_cffi_backend":
        import _cffi_backend

        ffi = _cffi_backend.FFI()
        if ffi.typeof(pointer).kind == "function":
            return int(ffi.cast("uintptr_t", pointer))
    raise TypeError(
        "source must be a shared library (a path, bytes or a ctypes.CDLL), a function pointer from "
        f"ctypes, cffi or numba.cfunc, or a dict of pointers, not {type(pointer).__name__}"
    )


def _load(
    source: Any, layouts: Layouts, specialization: dict[Any, Any], elementwise: bool
) -> list[Kernel]:
    if isinstance(source, ctypes.CDLL):
        described = hasattr(source, abi.QUERY)
        if described or hasattr(source, iree.QUERY):
            if elementwise or (described and layouts):
                option = "elementwise" if elementwise else "layout"
                raise InvalidArgumentError(
                    f"the library describes itself, so it takes no {option}="
                )
            if described:
                return _load_table(source, specialization)
            return iree.load_kernels(source, layouts, specialization)
        source = _find_symbols(source, layouts)
    _pack_state("", specialization)
    kernels = []
    for name, pointer in source.items():
        layout = layouts.get(name, layouts.get(None))
        if layout is None:
            raise InvalidArgumentError(f"{name!r} needs a layout=, such as 'out float32, int32'")
        address = _address_of(pointer)
        _pin_library_at(address)
        kernels.append(_make_kernel(name, layout, elementwise, address, 0, pointer))
    return kernels


def _pin_library_at(address: int) -> None:
    """cffi unloads a library with its handle, whoever holds its functions. ctypes never does."""
    place = (ctypes.c_char_p * 4)()  # a Dl_info, which starts with the path
    if ctypes.CDLL(None).dladdr(ctypes.c_void_p(address), place) and place[0]:
        with contextlib.suppress(OSError):  # the program itself
            ctypes.CDLL(os.fsdecode(place[0]), os.RTLD_NOLOAD)


def _find_symbols(library: ctypes.CDLL, layouts: Layouts) -> dict[str, object]:
    names = [name for name in layouts if name is not None]
    if not names:
        raise InvalidArgumentError(
            f"the library has no entry points: it lacks the symbol {abi.QUERY}. Give it a "
            "HAL_LIBRARY table, or name its functions in layout={'symbol': ...}"
        )
    for name in names:
        if not hasattr(library, name):
            raise InvalidArgumentError(f"the library has no symbol {name!r}")
    return {name: library[name] for name in names}


def _load_table(library: ctypes.CDLL, specialization: dict[Any, Any]) -> list[Kernel]:
    table = ctypes.CFUNCTYPE(ctypes.POINTER(abi.Library))((abi.QUERY, library))().contents
    if table.abi_version != abi.VERSION:
        raise InvalidArgumentError(
            f"the library was built for version {table.abi_version} of hal_kernel.h, "
            f"and this is version {abi.VERSION}"
        )
    state = _pack_state((table.specialization or b"").decode(), specialization)
    return [
        _make_kernel(
            (entry.name or b"%d" % ordinal).decode(),
            to_layout((entry.layout or b"").decode()),
            entry.kind == abi.ELEMENTWISE,
            entry.function or 0,
            state.ctypes.data,
            (library, state),
        )
        for ordinal, entry in enumerate(table.entries[: table.entry_count])
    ]


def _pack_state(declarations: str, values: dict[Any, Any]) -> np.ndarray[Any, Any]:
    """Return the C struct that text like "int32 taps = 3, float32 gain" declares."""
    import ast

    fields = {}
    for declaration in filter(str.strip, declarations.split(",")):
        text, _, default = declaration.partition("=")
        (constant,) = to_layout(text)
        if isinstance(constant, Binding) or constant.dtype is None or not constant.name:
            raise InvalidArgumentError(f"cannot read the specialization constant {declaration!r}")
        if constant.name not in values and not default:
            raise InvalidArgumentError(f"specialization needs a value for {constant.name!r}")
        value = values[constant.name] if constant.name in values else ast.literal_eval(default)
        packed = pack_constant(constant.dtype, value, constant.name)
        fields[constant.name] = np.frombuffer(packed, constant.dtype)[0]
    for name in values:
        if name not in fields:
            raise InvalidArgumentError(
                f"there is no specialization constant {name!r}; the executable has {list(fields)}"
            )
    dtype = np.dtype([(name, value.dtype) for name, value in fields.items()], align=True)
    return np.array(tuple(fields.values()), dtype)


def _make_kernel(
    name: str,
    layout: tuple[Parameter, ...],
    elementwise: bool,
    function: int,
    state: int,
    owner: object,
) -> Kernel:
    if elementwise:
        return ElementwiseKernel(name, layout, function, state, owner)
    return Kernel(name, layout, function=function, native=state, owner=owner)
