"""Python functions as kernels. numba is imported only when one has to be compiled."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable
from types import FunctionType
from typing import TYPE_CHECKING, Any, TypeAlias, get_args, get_origin, overload

import numpy as np

from hal.core.errors import InvalidArgumentError
from hal.core.executable import Kernel
from hal.core.layout import Binding, Constant, Parameter, to_parameter
from hal.core.loop import Loop
from hal.kernels.definition import Definition, DType, Options
from hal.kernels.definition import atomic_add as atomic_add  # noqa: PLC0414

if TYPE_CHECKING:
    from hal.kernels.jit.linker import Code

Function: TypeAlias = Callable[..., Any]
ArgumentType: TypeAlias = tuple[DType, int, bool]  # dtype, dimensions, whether contiguous


class Compiled(Definition):
    """What both kinds of decorated function share."""

    __name__: str
    __qualname__: str

    def _wrap(self, function: FunctionType, options: Options, declared: tuple[Any, ...]) -> None:
        functools.update_wrapper(self, function)
        self._define(function, options)
        self._declared = declared

    def __call__(self, *arguments: Any) -> Any:
        """Run the plain Python function once, as for a test or a debugger."""
        return self.function(*arguments)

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

    def _build(self, kind: str, *request: object) -> Code:
        from hal.kernels.jit.build import build

        return build(self.function, self.options, kind, request)

    @functools.cached_property
    def _dispatcher(self) -> Any:
        from hal.kernels.jit.frontend import make_helper

        return make_helper(self.function, self.options)

    @property
    def _numba_type_(self) -> object:
        """numba reads this, which lets one compiled function call another."""
        return self._dispatcher._numba_type_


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
        code = self._build("kernel", self.index_count, grid_ndim == 0, arguments)
        return Kernel(self.name, layout, function=code.address, owner=code, bounded=code.bounded)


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
        self._loops: dict[tuple[DType, ...], Loop] = {}

    def __repr__(self) -> str:
        return f"<hal.elementwise {self.__name__}>"

    def resolve_loop(self, input_types: tuple[Any, ...]) -> Loop:
        """Return the loop for some dtypes, among which a Python scalar is its class."""
        types = [
            given if declared is None else declared
            for given, declared in zip(input_types, self._inputs, strict=True)
        ]
        floats = [each for each in types if isinstance(each, np.dtype) and each.kind in "fc"]

        def settle(weak: tuple[type, ...]) -> tuple[DType, ...]:
            # As in NumPy, a Python number takes the precision of the arrays beside it.
            return tuple(
                np.result_type(*(np.finfo(dtype).dtype for dtype in floats), each())
                if floats and isinstance(each, type) and each in weak
                else np.dtype(each).newbyteorder("=")
                for each in types
            )

        try:
            return self._loop(settle((int, float, complex)))
        except TypeError:  # an int may be a shift or an index, which no float can be
            if not (floats and any(each is int for each in types)):
                raise
        return self._loop(settle((float, complex)))

    def _loop(self, dtypes: tuple[DType, ...]) -> Loop:
        if dtypes not in self._loops:
            code = self._build("elementwise", dtypes, self._outputs)
            outputs = code.output_dtypes
            loop = Loop(self.__name__, code.address, 0, dtypes, outputs, code, bounded=code.bounded)
            self._loops.setdefault(dtypes, loop)
        return self._loops[dtypes]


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
