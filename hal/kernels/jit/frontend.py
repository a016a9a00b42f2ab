"""Compiles a Python function with numba and joins it to the loop that calls it."""

import graphlib
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias

import llvmlite.binding as llvm
import numba
from numba.core import compiler, types
from numba.core.compiler_lock import global_compiler_lock
from numba.core.cpu_options import FastMathOptions
from numba.core.environment import lookup_environment
from numba.core.errors import NumbaError, UnsupportedBytecodeError
from numba.core.registry import cpu_target
from numba.core.runtime import rtsys
from numba.np.numpy_support import as_dtype, from_dtype

from hal.core.flags import MemoryAccess
from hal.kernels.definition import DType, Options
from hal.kernels.jit.drivers import ElementwiseEntry, KernelEntry
from hal.kernels.jit.failures import append_messages
from hal.kernels.jit.linker import ObjectCode, emit_object
from hal.kernels.jit.pipeline import CLAIMS, FROZEN, Pipeline, UncheckedPipeline

# With the environments that it needs, and the values whose addresses it may hold.
Result: TypeAlias = tuple[ObjectCode, dict[str, object], list[object]]

_SCALARS = (types.Number, types.Boolean, types.NPDatetime, types.NPTimedelta)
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
        try:
            yield
        except (NumbaError, UnsupportedBytecodeError) as error:
            text = str(error)
            writes = "readonly" in text and ("setitem" in text or "atomic_add" in text)
            hint = " An array that it writes must be hal.Out or hal.InOut." if writes else ""
            raise TypeError(f"{function.__name__} does not compile.{hint}\n{text}") from None
        except AttributeError as error:  # how numba fails at `readonly_array += 1`
            raise TypeError(f"{function.__name__} does not compile: {error}") from error


def make_helper(function: Any, options: Options) -> object:
    """Return a function as numba needs it when compiled code calls it."""
    decorate = numba.njit(
        boundscheck=options.boundscheck,
        fastmath=options.fastmath,
        error_model="numpy",
        pipeline_class=Pipeline,
    )
    return decorate(function)


def _to_numba(function: Any, dtype: DType) -> Any:
    try:
        if dtype.char not in "egG":  # numba names these but has no arithmetic for them
            return from_dtype(dtype)
    except NumbaError:
        pass
    raise TypeError(f"{function.__name__} cannot be compiled for {dtype!r}, which numba lacks")


def _compile(function: Any, options: Options, kinds: Sequence[Any], pipeline: type) -> Any:
    flags = compiler.Flags()
    flags.nrt = flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
    flags.boundscheck = bool(options.boundscheck)
    flags.fastmath = FastMathOptions(bool(options.fastmath))
    flags.error_model = "numpy"  # a test of every divisor would stop vectorization
    contexts = cpu_target.typing_context, cpu_target.target_context
    compiled = compiler.compile_extra(
        *contexts, function, tuple(kinds), None, flags, {}, pipeline_class=pipeline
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


def _join(driver: str, bodies: Sequence[Any], output_dtypes: tuple[str, ...] = ()) -> Result:
    module = llvm.parse_assembly(driver)
    for body in bodies:
        assembly = append_messages(body.library.get_llvm_str())
        for name in ("NRT_incref", "NRT_decref"):
            if f"call void @{name}(" in assembly:
                assembly = assembly.replace(f"call void @{name}(", f"call void @hal_{name}(")
                assembly += _COUNT_IF_OWNED.format(name=name)
        module.link_in(llvm.parse_assembly(assembly))
        function = module.get_function(body.fndesc.llvm_func_name)
        function.add_function_attribute("alwaysinline")
    bounded = _is_bounded(function, module)
    # Code that takes the GIL, as print does, finds its Python objects through these variables.
    environments = {}
    if any(each.name == "numba_gil_ensure" for each in module.functions):
        found = {each.name: lookup_environment(each.name) for each in module.global_variables}
        environments = {name: each for name, each in found.items() if each is not None}
    has_addresses = any(body.library.has_dynamic_globals for body in bodies)
    content = emit_object(module, set(environments))
    portable = not (environments or has_addresses)
    frozen = [body.metadata[FROZEN] for body in bodies if has_addresses]
    return ObjectCode(content, output_dtypes, bounded, portable), environments, frozen


def _compile_kernel(
    function: Any,
    options: Options,
    index_count: int,
    indirect: bool,
    arguments: Sequence[tuple[int, DType, int, bool]],
) -> Result:
    kinds = [types.int64] * index_count
    for access, dtype, ndim, contiguous in arguments:
        kind = _to_numba(function, dtype)
        if access:
            readonly = not access & MemoryAccess.WRITE
            kind = types.Array(kind, ndim, "C" if contiguous else "A", readonly=readonly)
        kinds.append(kind)
    fast = _compile(function, options, kinds, UncheckedPipeline)
    if fast.signature.return_type != types.none:
        raise TypeError(
            f"{function.__name__} returns a value, and a kernel writes its results to arrays; "
            "see hal.elementwise"
        )
    claims = list(fast.metadata[CLAIMS])
    bodies = [fast, _compile(function, options, kinds, Pipeline)] if claims else [fast]
    entry = KernelEntry(fast.target_context, fast, index_count)
    return _join(entry.emit(bodies[-1], claims, indirect), bodies)


def _compile_elementwise(
    function: Any,
    options: Options,
    inputs: Sequence[DType],
    declared: Sequence[DType | None] | None,
) -> Result:
    body = _compile(function, options, [_to_numba(function, each) for each in inputs], Pipeline)
    returned = body.signature.return_type
    outputs = list(returned) if isinstance(returned, types.BaseTuple) else [returned]
    outputs = [types.unliteral(kind) for kind in outputs]
    if not outputs or not all(
        isinstance(kind, _SCALARS) for kind in (*body.signature.args, *outputs)
    ):
        raise TypeError(
            f"{function.__name__} must take scalars and return a scalar or a tuple of them, "
            f"not {body.signature}"
        )
    if declared is not None:
        if len(declared) != len(outputs):
            raise TypeError(
                f"{function.__name__} returns {len(outputs)} values and declares {len(declared)}"
            )
        outputs = [
            kind if dtype is None else _to_numba(function, dtype)
            for kind, dtype in zip(outputs, declared, strict=True)
        ]
    driver = ElementwiseEntry(body.target_context, body, outputs).emit()
    return _join(driver, [body], tuple(as_dtype(kind).str for kind in outputs))


COMPILERS: dict[str, Callable[..., Result]] = {
    "kernel": _compile_kernel,
    "elementwise": _compile_elementwise,
}
