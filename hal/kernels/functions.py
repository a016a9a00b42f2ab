"""Python functions as kernels. numba is imported only when one has to be compiled."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable
from types import FunctionType
from typing import TYPE_CHECKING, Any, get_args, get_origin, overload

import numpy as np

from hal.core.errors import InvalidArgumentError
from hal.core.executable import Kernel
from hal.core.layout import Binding, Constant, Parameter, to_parameter, unaliased
from hal.core.loop import Loop
from hal.kernels.definition import Definition, DType, Options
from hal.kernels.definition import atomic_add as atomic_add  # noqa: PLC0414

if TYPE_CHECKING:
    from hal.core.watch import Watch
    from hal.kernels.jit.linker import Code
    from hal.kernels.jit.snapshot import Snapshot

type Function = Callable[..., Any]
type ArgumentType = tuple[DType, int | None, bool]  # see Kernel.__init__


class Compiled(Definition):
    """What both kinds of decorated function share."""

    __name__: str
    __qualname__: str

    def _wrap(self, function: FunctionType, options: Options, declared: tuple[Any, ...]) -> None:
        from hal.kernels.compile_lock import lock  # its imports would slow `import hal`

        functools.update_wrapper(self, function)
        self._lock = lock
        self._snapshot: Snapshot | None = None  # guarded by the lock
        self._codes: dict[str, Code] = {}  # compiled from the snapshot, by request
        self._define(function, options)
        self._declared = declared

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        """Run the plain Python function once, as for a test or a debugger."""
        return self.function(*arguments, **keywords)

    def __reduce__(self) -> str | tuple[Any, ...]:
        """Pickle by name where another process can import it, and by value otherwise."""
        found: object = sys.modules.get(self.__module__)
        for part in self.__qualname__.split("."):
            found = getattr(found, part, None)
        if found is self and self.__module__ != "__main__":
            return self.__qualname__
        from numba import cloudpickle

        parts = (type(self), self.function, self.options, *self._declared)
        return _unpickle, (cloudpickle.dumps(parts),)

    def _build(self, kind: str, *request: object) -> tuple[Code, Watch]:
        """Return the code for the values that the function would read now, and a watch on them."""
        with self._lock:
            from hal.kernels.jit.build import build
            from hal.kernels.jit.snapshot import Snapshot

            snapshot, codes = self._snapshot, self._codes
            if snapshot is None or not snapshot.watch.is_current():
                previous, snapshot = snapshot, Snapshot(self.function, self.options)
                if previous is None or snapshot.key is None or snapshot.key != previous.key:
                    codes = {}
            key = repr(request)  # dtypes that are equal may differ, as 1000ms and s do
            if key not in codes:
                codes[key] = build(snapshot, kind, request)
            self._snapshot, self._codes = snapshot, codes
            return codes[key], snapshot.watch

    @property
    def _numba_type_(self) -> object:
        """numba reads this when the program's own numba function calls this one."""
        from hal.kernels.jit.snapshot import Snapshot

        if "_exported" not in vars(self):  # it is kept, since numba's code may point into it
            vars(self).setdefault("_exported", Snapshot(self.function, self.options))
        return vars(self)["_exported"].copy._numba_type_


@functools.lru_cache(maxsize=256)  # a worker gets the same function with every task
def _unpickle(payload: bytes) -> object:
    import pickle

    kind, *arguments = pickle.loads(payload)
    return kind(*arguments)


class KernelFunction(Compiled, Kernel):
    """A function that `dispatch` calls once for each index. Made by `@hal.kernel`."""

    def __init__(
        self,
        function: FunctionType,
        options: Options,
        index_count: int,
        layout: tuple[Parameter, ...],
    ) -> None:
        Kernel.__init__(self, function.__name__, layout, generic=True)
        self._wrap(function, options, (index_count, layout))
        self.index_count = index_count

    def specialize(self, grid_ndim: int, types: tuple[ArgumentType, ...]) -> Kernel:
        """Compile for one kind of call. A grid that is read from memory has 0 dimensions."""
        if grid_ndim not in (0, self.index_count):
            raise InvalidArgumentError(
                f"the grid has {grid_ndim} dimensions, and {self.name} takes {self.index_count} "
                + ("index" if self.index_count == 1 else "indices")
            )
        layout = [
            parameter._replace(dtype=dtype, strided=not contiguous)
            if isinstance(parameter, Binding)
            else parameter._replace(dtype=dtype)
            for parameter, (dtype, _, contiguous) in zip(self.layout, types, strict=True)
        ]
        accesses = [int(getattr(parameter, "access", 0)) for parameter in layout]
        arguments = tuple((access, *each) for access, each in zip(accesses, types, strict=True))
        code, watch = self._build("kernel", self.index_count, grid_ndim == 0, arguments)
        return Kernel(
            self.name, layout, function=code.address, owner=code, bounded=code.bounded, watch=watch
        )


class ElementwiseFunction(Compiled):
    """A function of scalars that `apply` maps over arrays. Made by `@hal.elementwise`."""

    def __init__(
        self,
        function: FunctionType,
        options: Options,
        inputs: tuple[DType | None, ...],
        outputs: tuple[DType | None, ...] | None,
    ) -> None:
        self._wrap(function, options, (inputs, outputs))
        self.nin = len(inputs)
        self._inputs = inputs
        self._outputs = outputs
        self._loops: dict[tuple[object, ...], tuple[Loop, Watch]] = {}

    def __repr__(self) -> str:
        return f"<hal.elementwise {self.__name__}>"

    def resolve_loop(self, input_types: tuple[Any, ...]) -> Loop:
        """Return the loop for some dtypes, among which a Python scalar is its class."""
        inputs = tuple(
            (np.dtype(given).newbyteorder("="), isinstance(given, type))
            if declared is None
            else (declared, False)
            for given, declared in zip(input_types, self._inputs, strict=True)
        )
        key = tuple((dtype.str, is_python) for dtype, is_python in inputs)
        known = self._loops.get(key)
        if known is not None and known[1].is_current():
            return known[0]
        code, watch = self._build("elementwise", inputs, self._outputs)
        dtypes = code.dtypes[: self.nin], code.dtypes[self.nin :]
        loop = Loop(
            self.__name__, code.address, 0, *dtypes, code, bounded=code.bounded, watch=watch
        )
        self._loops[key] = loop, watch
        return loop


def _annotations(function: object) -> tuple[FunctionType, dict[str, Any], Any]:
    """Return the plain function, and the annotations of its parameters and result, or None."""
    function = getattr(function, "py_func", function)  # one that numba.njit has wrapped
    if not isinstance(function, FunctionType):
        raise TypeError(f"expected a Python function, not {type(function).__name__}")
    # Postponed annotations may name a local of the function that encloses this one.
    caller = inspect.currentframe()
    while caller is not None and caller.f_globals is globals():
        caller = caller.f_back
    found = inspect.get_annotations(function, locals=caller and caller.f_locals, eval_str=True)
    parameters = inspect.signature(function, follow_wrapped=False).parameters
    for parameter in parameters.values():
        if parameter.kind > parameter.POSITIONAL_OR_KEYWORD:
            raise TypeError(f"{function.__name__} may have only positional parameters")
    found = {name: unaliased(annotation) for name, annotation in found.items()}
    return function, {name: found.get(name) for name in parameters}, found.get("return")


def _scalar_dtype(annotation: object, name: str) -> DType | None:
    if annotation is None or annotation is Any:
        return None
    parameter = to_parameter(annotation, name)
    if isinstance(parameter, Binding):
        raise TypeError(f"{name} is declared an array, and an elementwise function takes scalars")
    return parameter.dtype


@overload
def kernel(function: Function, /) -> KernelFunction: ...
@overload
def kernel(
    function: None = None,
    /,
    *,
    boundscheck: bool = True,
    fastmath: bool = False,
    cache: bool = True,
) -> Callable[[Function], KernelFunction]: ...
def kernel(
    function: Function | None = None,
    /,
    *,
    boundscheck: bool = True,
    fastmath: bool = False,
    cache: bool = True,
) -> KernelFunction | Callable[[Function], KernelFunction]:
    """Make a function into a kernel for `dispatch`, which calls it once for each index.

    Its first 1 to 3 parameters are the indices, all unannotated or all annotated `int`. Arrays are
    annotated `hal.In`, `hal.Out` or `hal.InOut`, and the rest are scalars. It is compiled by numba
    for each kind of call, and the code is kept on disk unless `cache` is false.
    """

    def decorate(function: Function) -> KernelFunction:
        plain, annotations, _ = _annotations(function)
        declared = list(annotations.items())
        count = 0
        for _, annotation in declared[:3]:
            if annotation is not declared[0][1] or not (annotation is None or annotation is int):
                break
            count += 1
        if not count:
            raise TypeError(f"the first parameter of {plain.__name__} must be an index")
        layout = tuple(
            Constant(None, name=name) if annotation is None else to_parameter(annotation, name)
            for name, annotation in declared[count:]
        )
        if not any(isinstance(parameter, Binding) for parameter in layout):
            raise TypeError(f"{plain.__name__} has no array: annotate them as hal.In or hal.Out")
        return KernelFunction(plain, Options(boundscheck, fastmath, cache), count, layout)

    return decorate if function is None else decorate(function)


@overload
def elementwise(function: Function, /) -> ElementwiseFunction: ...
@overload
def elementwise(
    function: None = None, /, *, fastmath: bool = False, cache: bool = True
) -> Callable[[Function], ElementwiseFunction]: ...
def elementwise(
    function: Function | None = None, /, *, fastmath: bool = False, cache: bool = True
) -> ElementwiseFunction | Callable[[Function], ElementwiseFunction]:
    """Make a function of scalars into one for `apply`. It returns a scalar or a tuple of them.

    It is compiled by numba for each set of dtypes, and the code is kept on disk unless `cache` is
    false. Annotating a parameter or the result with a dtype fixes its type.
    """

    def decorate(function: Function) -> ElementwiseFunction:
        plain, annotations, result = _annotations(function)
        inputs = tuple(_scalar_dtype(annotation, name) for name, annotation in annotations.items())
        results = get_args(result) if get_origin(result) is tuple else (result,)
        outputs = tuple(_scalar_dtype(each, "the result") for each in results)
        options = Options(True, fastmath, cache)
        return ElementwiseFunction(plain, options, inputs, None if result is None else outputs)

    return decorate if function is None else decorate(function)
