"""An operation as a callee in numba's IR: numba types its call, and hal emits it."""

from types import SimpleNamespace
from typing import Any, NamedTuple

from numba.core import cgutils, types
from numba.core.datamodel import models
from numba.extending import register_model, typeof_impl
from numba.np.arrayobj import _array_copy, extents_may_overlap, get_array_memory_extents
from numba.np.npyimpl import numpy_ufunc_kernel

from hal.kernels.jit.arithmetic import Arithmetic, Operation
from hal.kernels.jit.kinds import dtype_of, is_tuple, kind_of, lowered, variable

CONVERT = Operation("convert", (), ())  # a number, or each in a tuple, to the type of the result


class Step(NamedTuple):
    """An operation, with the types that hal inferred for its operands and its result."""

    operation: Operation
    operands: tuple[Any, ...]
    result: Any

    def emit(self, context: Any, builder: Any, values: list[Any], place: Any) -> Any:
        """Return the result. `place` is where in the source an error is reported."""
        arithmetic, operation = Arithmetic(context, builder, place), self.operation

        def convert(value: Any, source: Any, target: Any) -> Any:
            if is_tuple(target):
                items = map(convert, cgutils.unpack_tuple(builder, value), source, target)
                return context.make_tuple(builder, lowered(target), list(items))
            if lowered(source) == lowered(target) and not isinstance(lowered(target), types.Number):
                context.nrt.incref(builder, lowered(target), value)
                return value
            if operation.is_exact:
                arithmetic.require_fit(value, source, dtype_of(target))
            return arithmetic.cast(value, source, dtype_of(target))

        if operation.function == CONVERT.function:
            return convert(values[0], self.operands[0], self.result)
        if any(isinstance(each, types.Array) for each in self.operands):
            return self._emit_over_arrays(context, builder, values, arithmetic)
        results = arithmetic.compute(operation, values, self.operands)
        if is_tuple(self.result):
            return context.make_tuple(builder, lowered(self.result), results)
        return results[0]

    def _emit_over_arrays(
        self, context: Any, builder: Any, values: list[Any], arithmetic: Arithmetic
    ) -> Any:
        operation, kinds = self.operation, [lowered(each) for each in self.operands]
        if operation.out == 0:
            values, kinds = [*values, values[0]], [*kinds, kinds[0]]
        copies = []
        if operation.out is not None:
            values = list(values)
            for position in range(operation.out == 0, len(operation.inputs)):
                if isinstance(kinds[position], types.Array):
                    pair = [values[position], values[-1]], [kinds[position], kinds[-1]]
                    values[position] = _apart(context, builder, *pair)
                    copies.append((kinds[position], values[position]))
        items = [getattr(each, "dtype", each) for each in kinds[: len(operation.inputs)]]

        def generate(*inputs: Any) -> Any:
            results = arithmetic.compute(operation, inputs, items)
            if operation.out is not None:
                kind = kind_of(operation.outputs[0])
                return arithmetic.cast(results[0], kind, dtype_of(self.result))
            return cgutils.make_anonymous_struct(builder, results) if results[1:] else results[0]

        ufunc = SimpleNamespace(nin=len(items), nout=len(operation.outputs), __name__="a ufunc")
        signature, kernel = lowered(self.result)(*kinds), SimpleNamespace(generate=generate)
        result = numpy_ufunc_kernel(context, builder, signature, values, ufunc, lambda *_: kernel)
        for copy in copies:
            context.nrt.decref(builder, *copy)
        return result


def _apart(context: Any, builder: Any, arrays: list[Any], kinds: list[Any]) -> Any:
    """Return a new reference to an input, or to a copy if it may overlap the output after it."""
    extents = []
    for array, kind in zip(arrays, kinds, strict=True):
        fields = context.make_array(kind)(context, builder, array)
        shape, strides = (
            cgutils.unpack_tuple(builder, each) for each in (fields.shape, fields.strides)
        )
        extents += get_array_memory_extents(
            context, builder, kind, fields, shape, strides, fields.data
        )
    kind, result = kinds[0], cgutils.alloca_once(builder, arrays[0].type)
    with builder.if_else(extents_may_overlap(context, builder, *extents), False) as (
        overlaps,
        other,
    ):
        with overlaps:
            dense = kind.copy(layout="F" if kind.layout == "F" else "C", readonly=False)
            builder.store(_array_copy(context, builder, dense(kind), arrays[:1]), result)
        with other:
            context.nrt.incref(builder, kind, arrays[0])
            builder.store(arrays[0], result)
    return builder.load(result)


class StepType(types.Callable, types.Dummy):
    """numba's type for a Step."""

    def __init__(self, step: Step) -> None:
        self.step = step
        super().__init__(repr(step))

    def get_call_type(self, context: Any, arguments: Any, keywords: Any) -> Any:
        step = self.step
        return types.Type.__call__(lowered(step.result), *map(lowered, step.operands))

    def get_call_signatures(self) -> tuple[list[Any], bool]:
        return [], True

    def get_impl_key(self, signature: Any) -> Any:
        return self


def make_step(operation: Operation, operands: list[Any], result: Any) -> Step:
    """Return a step whose operands are all variables."""
    return Step(operation, tuple(map(variable, operands)), variable(result))


register_model(StepType)(models.OpaqueModel)
typeof_impl.register(Step)(lambda step, _: StepType(step))
