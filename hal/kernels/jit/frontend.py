"""Compiles a Python function with numba and joins it to the loop that calls it."""

import graphlib
import math
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import llvmlite.binding as llvm
import numpy as np
from numba.core import compiler, config, types
from numba.core.compiler_lock import global_compiler_lock
from numba.core.cpu_options import FastMathOptions
from numba.core.environment import lookup_environment
from numba.core.errors import NumbaError, UnsupportedBytecodeError
from numba.core.registry import cpu_target
from numba.core.runtime import rtsys
from numba.np.numpy_support import from_dtype

from hal.core.flags import MemoryAccess
from hal.kernels.definition import DType, Options
from hal.kernels.jit.drivers import ElementwiseEntry, KernelEntry
from hal.kernels.jit.failures import append_messages
from hal.kernels.jit.kinds import HALF, INDEX, Weak, dtype_of, is_tuple, lowered
from hal.kernels.jit.linker import ObjectCode, emit_object
from hal.kernels.jit.lowering import CLAIMS
from hal.kernels.jit.pipeline import RETURNED, Pipeline, Request, UncheckedPipeline

type Result = tuple[ObjectCode, dict[str, object]]  # with the environments that it needs

_SCALARS = (types.Number, types.Boolean, types.NPDatetime, types.NPTimedelta)
# numba's settings that would change what the code does, or keep it from compiling. They are meant
# for debugging numba's own functions, and have these values while hal compiles.
_SETTINGS = {
    "BOUNDSCHECK": None,
    "DISABLE_JIT": 0,
    "DEBUG_JIT": 0,
    "DEBUGINFO_DEFAULT": 0,
    "EXTEND_VARIABLE_LIFETIMES": 0,
    "FULL_TRACEBACKS": 0,
    "JIT_COVERAGE": 0,
}
_DIVISION = re.compile(
    r"^( +%[-\w.$]+|  +%\"[^\"]*\") = (sdiv|srem)(?: exact)? (i(\d+)|<\d+ x i(\d+)>) "
    r"(%[-\w.$]+|%\"[^\"]*\"|-?\d+), (%[-\w.$]+|%\"[^\"]*\")",
    re.MULTILINE,
)
# numba keeps its reference counting out of line, and a call in a loop stops vectorization. Bindings
# have no count, so with the test for that inlined, their calls vanish.
_COUNT_IF_OWNED = """
define internal void @hal_{name}(ptr %count) alwaysinline {{
  %unowned = icmp eq ptr %count, null
  br i1 %unowned, label %done, label %owned
owned:
  call void @{name}(ptr %count)
  br label %done
done:
  ret void
}}
"""


@contextmanager
def compiling(function: Any) -> Iterator[None]:
    """Hold numba's lock with its runtime loaded, and report its errors as TypeError."""
    with global_compiler_lock:
        cpu_target.target_context.refresh()
        rtsys.initialize(cpu_target.target_context)
        config.reload_config()  # or numba would, and undo the next step
        settings = {name: getattr(config, name) for name in _SETTINGS if hasattr(config, name)}
        vars(config).update(_SETTINGS)
        try:
            yield
        except (NumbaError, UnsupportedBytecodeError) as error:
            text = str(error)
            writes = "readonly" in text and ("setitem" in text or "atomic_add" in text)
            hint = " An array that it writes must be hal.Out or hal.InOut." if writes else ""
            raise TypeError(f"{function.__name__} does not compile.{hint}\n{text}") from None
        except AttributeError as error:  # how numba fails at `readonly_array += 1`
            raise TypeError(f"{function.__name__} does not compile: {error}") from error
        finally:
            vars(config).update(settings)


def _to_numba(function: Any, dtype: DType) -> Any:
    try:
        # numba names these three but has no arithmetic for them, and has no multiples of a unit.
        if dtype.char not in "egG" and (dtype.kind not in "mM" or np.datetime_data(dtype)[1] == 1):
            return from_dtype(dtype)
    except NumbaError:
        pass
    raise TypeError(f"{function.__name__} cannot be compiled for {dtype!r}, which numba lacks")


def _compile(function: Any, options: Options, request: Request, pipeline: type) -> Any:
    flags = compiler.Flags()
    flags.nrt = flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
    flags.boundscheck = bool(options.boundscheck)
    flags.fastmath = FastMathOptions(bool(options.fastmath))
    flags.error_model = "numpy"  # a test of every divisor would stop vectorization
    contexts = cpu_target.typing_context, cpu_target.target_context
    kinds = tuple(map(lowered, request.arguments or ()))
    compiled = compiler.compile_extra(
        *contexts,
        function,
        kinds,
        None,
        flags,
        {},
        pipeline_class=partial(pipeline, request=request),
    )
    compiled.library.finalize()
    return compiled


def _is_bounded(function: Any, module: Any, callers: frozenset[str] = frozenset()) -> bool:
    """Whether an LLVM function has no loop, and calls nothing that might have one."""
    name: str = function.name
    if name.startswith("hal_NRT"):
        return True
    if function.is_declaration:
        is_intrinsic = name.startswith("llvm.") and not name.startswith("llvm.mem")
        return is_intrinsic or name.removesuffix("f") in vars(math)
    successors = {}
    for block in function.blocks:
        *_, last = instructions = list(block.instructions)
        successors[block] = [
            each for each in last.operands if each.value_kind.name == "basic_block"
        ]
        for call in (each for each in instructions if each.opcode == "call"):
            *_, callee = call.operands
            if callee.value_kind.name != "function" or callee.name in callers:
                return False
            if not _is_bounded(module.get_function(callee.name), module, callers | {callee.name}):
                return False
    try:
        graphlib.TopologicalSorter(successors).prepare()
    except graphlib.CycleError:
        return False
    return True


def _guard_divisions(assembly: str) -> str:
    """Divide the least integer by 1 in place of -1. That gives the wrapped result, and no SIGFPE.

    hal's own arithmetic never traps, but numba's does, in the functions that follow its rules.
    """

    def guard(match: re.Match[str]) -> str:
        target, instruction, kind, width, lane, dividend, divisor = match.groups()
        name, truth = f"%hal.guard{match.start()}", re.sub(r"i\d+", "i1", kind)
        least, minus_one, one = (
            f"splat (i{lane} {value})" if lane else value
            for value in (-(1 << int(width or lane) - 1), -1, 1)
        )
        return (
            f"  {name}.a = icmp eq {kind} {dividend}, {least}\n"
            f"  {name}.b = icmp eq {kind} {divisor}, {minus_one}\n"
            f"  {name}.c = and {truth} {name}.a, {name}.b\n"
            f"  {name} = select {truth} {name}.c, {kind} {one}, {kind} {divisor}\n"
            f"{target} = {instruction} {kind} {dividend}, {name}"
        )

    return _DIVISION.sub(guard, assembly)


def _join(name: str, driver: str, bodies: Sequence[Any], dtypes: tuple[str, ...] = ()) -> Result:
    module = llvm.parse_assembly(driver)
    for body in bodies:
        assembly = _guard_divisions(append_messages(body.library.get_llvm_str()))
        for count in ("NRT_incref", "NRT_decref"):
            if f"call void @{count}(" in assembly:
                assembly = assembly.replace(f"call void @{count}(", f"call void @hal_{count}(")
                assembly += _COUNT_IF_OWNED.format(name=count)
        part = llvm.parse_assembly(assembly)
        for each in part.functions:  # two bodies may each define one of the same name
            if not each.is_declaration and each.name != body.fndesc.llvm_func_name:
                each.linkage = llvm.Linkage.internal
        module.link_in(part)
    if any(re.fullmatch(r"numba_get_\w+_random_state", each.name) for each in module.functions):
        raise TypeError(
            f"{name} uses np.random or random, whose numbers would depend on which thread runs "
            "which item. Draw them beforehand, and pass them as an array"
        )
    bounded = _is_bounded(module.get_function(bodies[-1].fndesc.llvm_func_name), module)
    # Code that takes the GIL, as print does, finds its Python objects through these variables.
    environments = {}
    if any(each.name == "numba_gil_ensure" for each in module.functions):
        found = {each.name: lookup_environment(each.name) for each in module.global_variables}
        environments = {name: each for name, each in found.items() if each is not None}
    has_addresses = any(body.library.has_dynamic_globals for body in bodies)
    content = emit_object(module, set(environments))
    portable = not (environments or has_addresses)
    return ObjectCode(content, dtypes, bounded, portable), environments


def _compile_kernel(
    function: Any,
    options: Options,
    index_count: int,
    indirect: bool,
    arguments: Sequence[tuple[int, DType, int | None, bool]],
) -> Result:
    kinds = [INDEX] * index_count
    for access, dtype, ndim, contiguous in arguments:
        kind = Weak(dtype) if ndim is None else _to_numba(function, dtype)
        if access:
            readonly = not access & MemoryAccess.WRITE
            kind = types.Array(kind, ndim, "C" if contiguous else "A", readonly=readonly)
        kinds.append(kind)
    request = Request(tuple(kinds))
    fast = _compile(function, options, request, UncheckedPipeline)
    if fast.signature.return_type != types.none:
        raise TypeError(
            f"{function.__name__} returns a value, and a kernel writes its results to arrays; "
            "see hal.elementwise"
        )
    claims = list(fast.metadata[CLAIMS])
    bodies = [fast, _compile(function, options, request, Pipeline)] if claims else [fast]
    entry = KernelEntry(fast.target_context, fast, index_count)
    return _join(function.__name__, entry.emit(bodies[-1], claims, indirect), bodies)


def _compile_elementwise(
    function: Any,
    options: Options,
    inputs: Sequence[tuple[DType, bool]],
    declared: Sequence[DType | None] | None,
) -> Result:
    kinds = [Weak(dtype) if is_weak else _to_numba(function, dtype) for dtype, is_weak in inputs]
    request = Request(tuple(kinds), is_elementwise=True, may_settle=True)
    body = _compile(function, options, request, Pipeline)
    returned = body.signature.return_type
    outputs = [types.unliteral(kind) for kind in (returned if is_tuple(returned) else [returned])]
    if not outputs or not all(
        isinstance(kind, _SCALARS) for kind in (*body.signature.args, *outputs)
    ):
        raise TypeError(
            f"{function.__name__} must take scalars and return a scalar or a tuple of them, "
            f"not {body.signature}"
        )
    inferred = body.metadata[RETURNED]
    outputs = [
        HALF if tracked == HALF else kind
        for kind, tracked in zip(
            outputs, inferred if is_tuple(inferred) else [inferred], strict=True
        )
    ]
    if declared is not None:
        if len(declared) != len(outputs):
            raise TypeError(
                f"{function.__name__} returns {len(outputs)} values and declares {len(declared)}"
            )
        outputs = [
            kind if dtype is None else _to_numba(function, dtype)
            for kind, dtype in zip(outputs, declared, strict=True)
        ]
    entry = ElementwiseEntry(body.target_context, body, outputs, [weak for _, weak in inputs])
    dtypes = tuple(dtype_of(kind).str for kind in (*body.signature.args, *outputs))
    return _join(function.__name__, entry.emit(), [body], dtypes)


COMPILERS: dict[str, Callable[..., Result]] = {
    "kernel": _compile_kernel,
    "elementwise": _compile_elementwise,
}
