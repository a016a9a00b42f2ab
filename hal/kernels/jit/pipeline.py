"""hal's passes in numba's compiler, and the dispatchers of the functions that a kernel calls."""

from collections.abc import Sequence
from functools import cache, partial
from importlib import import_module
from types import FunctionType
from typing import Any, NamedTuple

from numba.core import types
from numba.core.compiler import Compiler, CompilerBase, DefaultPassBuilder
from numba.core.compiler_machinery import FunctionPass, register_pass
from numba.core.errors import TypingError
from numba.core.registry import CPUDispatcher
from numba.core.typed_passes import NativeLowering, NopythonTypeInference

from hal.kernels.definition import Options
from hal.kernels.jit.inference import Inference
from hal.kernels.jit.kinds import INT, lowered, variable
from hal.kernels.jit.lowering import CheckedLower, UncheckedLower
from hal.kernels.jit.rewriting import Rewriter
from hal.kernels.jit.uses import lists_to_tuples

import_module("hal.kernels.jit.intrinsics")  # it teaches numba atomic_add, so it cannot be lazy

RETURNED = "hal returned"  # in the metadata of a result: its type, as hal inferred it


class Request(NamedTuple):
    """What a function is compiled for, beyond what numba's types can say."""

    arguments: tuple[Any, ...] | None = None  # hal's types for them; None takes numba's
    is_elementwise: bool = False  # its numbers stand for arrays
    may_settle: bool = False  # the type of an argument that is a Python int may be changed


class NumPyRules(FunctionPass):
    """Has a function compute as it would in Python. numba keeps one object, and may reenter it."""

    _name = "hal_numpy_rules"

    def __init__(self) -> None:
        FunctionPass.__init__(self)

    def run_pass(self, state: Any) -> bool:
        request = state.request
        lists_to_tuples(state.func_ir)
        arguments = list(state.args if request.arguments is None else request.arguments)
        helpers = partial(_find_helper, state, request.is_elementwise)
        inference = state.inference = Inference(state, arguments, request.is_elementwise, helpers)
        inference.run()
        rewriter = Rewriter(state.func_ir, inference)
        if request.may_settle:
            state.args = tuple(
                (kind == INT and rewriter.settle(position)) or state.args[position]
                for position, kind in enumerate(arguments)
            )
        rewriter.run()
        state.metadata[RETURNED] = inference.returned()
        return True


def _find_helper(
    state: Any, is_elementwise: bool, callee: Any, arguments: Sequence[Any], keywords: Any
) -> tuple[Any, Any] | None:
    helper: Any
    if isinstance(callee, FunctionType):
        helper = _own_helper(callee, bool(state.flags.fastmath))
    else:
        helper = getattr(callee, "dispatcher_type", callee)  # of a recursive call
        helper = helper.dispatcher if isinstance(helper, types.Dispatcher) else None
    if not isinstance(helper, HelperDispatcher):
        return None
    folded = []
    for convert in (variable, lambda kind: lowered(variable(kind))):
        named = {name: convert(kind) for name, kind in keywords.items()}
        folded.append(tuple(helper.fold_argument_types(tuple(map(convert, arguments)), named)[1]))
    return helper.specialize(Request(folded[0], is_elementwise), folded[1], state)


@cache
def _own_helper(function: FunctionType, fastmath: bool) -> "HelperDispatcher":
    return HelperDispatcher(function, Options(True, fastmath, False))


class CheckedLowering(NativeLowering):
    """The pass that uses CheckedLower."""

    _name = "hal_checked_lowering"
    lowering_class = CheckedLower


class UncheckedLowering(NativeLowering):
    """The pass that uses UncheckedLower."""

    _name = "hal_unchecked_lowering"
    lowering_class = UncheckedLower


register_pass(mutates_CFG=True, analysis_only=False)(NumPyRules)
register_pass(mutates_CFG=True, analysis_only=False)(CheckedLowering)
register_pass(mutates_CFG=True, analysis_only=False)(UncheckedLowering)


class Pipeline(CompilerBase):
    """Compiles with every check that the flags ask for; without a request, by numba's rules."""

    lowering: type = CheckedLowering

    def __init__(self, *arguments: Any, request: Request | None = None) -> None:
        super().__init__(*arguments)
        self.state.request = request

    def define_pipelines(self) -> list[Any]:
        manager = DefaultPassBuilder.define_nopython_pipeline(self.state)
        passes: list[tuple[type, str]] = []
        for step, description in manager.passes:
            if step is NopythonTypeInference and self.state.request is not None:
                passes.append((NumPyRules, "NumPy's rules"))
            passes.append((self.lowering if step is NativeLowering else step, description))
        manager.passes = passes
        manager.finalize()
        return [manager]


class UncheckedPipeline(Pipeline):
    """Compiles a function that may be called only where its claims hold."""

    lowering = UncheckedLowering


class HelperDispatcher(CPUDispatcher):
    """A function that follows NumPy's rules, as numba needs it when compiled code calls it."""

    def __init__(
        self, function: FunctionType, options: Options, request: Request | None = None
    ) -> None:
        settings = {"boundscheck": options.boundscheck, "fastmath": options.fastmath}
        common = {"nopython": True, "error_model": "numpy", "no_cpython_wrapper": True}
        pipeline = partial(Pipeline, request=request or Request())
        super().__init__(function, {}, settings | common, pipeline)
        self._options = options
        self._variants: dict[Request, HelperDispatcher] = {}

    def specialize(self, request: Request, arguments: Any, caller: Any) -> tuple[Any, Any]:
        """Return the dispatcher that is compiled for a request, and the type of its result.

        `arguments` are numba's types for it, and `caller` is the state of the calling function.
        """
        variant = self._variants.get(request)
        if variant is None:
            variant = self._variants[request] = HelperDispatcher(
                self.py_func, self._options, request
            )
            try:
                variant.compile(arguments)
            except BaseException:
                del self._variants[request]
                raise
        if not variant.is_compiling:
            return variant, variant.overloads[arguments].metadata[RETURNED]
        if caller.func_id.func is not self.py_func or caller.request != request:
            raise TypingError(f"{self.__name__} is recursive by way of another function or type")
        # The result of a function that calls itself is inferred from its other returns.
        if (returned := caller.inference.returned()) is None:
            raise TypingError(f"{self.__name__} never returns without calling itself")
        return variant, returned


def make_twin(function: FunctionType, model: Any, options: Options) -> Any:
    """Return a dispatcher with the options of `model`, if that is one of numba.njit.

    It checks indices as its caller does, unless it was told whether to.
    """
    if not isinstance(model, CPUDispatcher):
        model = CPUDispatcher(function, {}, {"nopython": True})
    settings, pipeline = dict(model.targetoptions), model._compiler.pipeline_class
    if settings.get("boundscheck") is None:
        settings["boundscheck"] = options.boundscheck
    pipeline = Pipeline if pipeline is Compiler else pipeline
    return CPUDispatcher(function, model.locals, settings, pipeline)
