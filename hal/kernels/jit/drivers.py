"""The loops that call a compiled function for each item of a hal_call, as LLVM IR."""

import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from llvmlite import ir as llvm
from numba.core import cgutils, types
from numba.np.arrayobj import populate_array

from hal.kernels import abi
from hal.kernels.jit import halves
from hal.kernels.jit.arithmetic import Arithmetic
from hal.kernels.jit.failures import (
    I8,
    I32,
    I64,
    MESSAGE_SIZE,
    emit_failure,
    emit_note,
    emit_noted_failure,
)
from hal.kernels.jit.kinds import HALF, dtype_of, is_number, lowered
from hal.kernels.jit.linker import ENTRY, host_cpu
from hal.kernels.jit.ranges import Claim, Guard, Interval

BYTES = I8.as_pointer()


class Routine:
    """An LLVM function under construction, whose first argument is the hal_call."""

    def __init__(self, context: Any, module: Any, name: str, extra: Sequence[Any] = ()) -> None:
        self.context = context
        self.function = llvm.Function(module, llvm.FunctionType(I32, [BYTES, *extra]), name)
        self.builder = llvm.IRBuilder(self.function.append_basic_block())
        self.call = self.function.args[0]
        self._note = cgutils.alloca_once_value(self.builder, I64(0))  # the greatest so far

    def pointer_to(self, kind: Any, base: Any, offset: Any) -> Any:
        """Return `base` plus `offset` bytes, as a pointer to `kind`."""
        offset = I64(offset) if isinstance(offset, int) else offset
        return self.builder.bitcast(self.builder.gep(base, [offset]), kind.as_pointer())

    def read(self, kind: Any, base: Any, offset: Any) -> Any:
        """Load what does not change during the call."""
        value = self.builder.load(self.pointer_to(kind, base, offset))
        value.set_metadata("invariant.load", self.builder.module.add_metadata([]))
        return value

    def field(self, name: str) -> Any:
        """Load one of the call's pointers."""
        return self.read(BYTES, self.call, getattr(abi.Call, name).offset)

    def span(self, axis: int) -> tuple[Any, Any]:
        """Load where the call begins and ends along an axis."""
        begin, end = abi.Call.begin.offset + 8 * axis, abi.Call.end.offset + 8 * axis
        return self.read(I64, self.call, begin), self.read(I64, self.call, end)

    def bindings(self, count: int) -> list[Any]:
        """Load the address of each binding."""
        return [self.read(BYTES, self.field("bindings"), 8 * index) for index in range(count)]

    @contextmanager
    def loop(self, begin: Any, end: Any, hint: tuple[str, Any] | None = None) -> Iterator[Any]:
        """Emit the block once, as the body of a loop whose index it is given."""
        builder = self.builder
        with builder.if_then(builder.icmp_signed("<", begin, end)):
            before = builder.block
            body, after = builder.append_basic_block(), builder.append_basic_block()
            builder.branch(body)
            builder.position_at_end(body)
            index = builder.phi(I64)
            yield index
            following = builder.add(index, I64(1), flags=["nsw"])
            index.add_incoming(begin, before)
            index.add_incoming(following, builder.block)
            latch = builder.cbranch(builder.icmp_signed("<", following, end), body, after)
            if hint is not None:
                module = builder.module
                node = [f"hal.loop.{len(module.metadata)}", module.add_metadata(list(hint))]
                latch.set_metadata("llvm.loop", module.add_metadata(node))
            builder.position_at_end(after)

    def assembly(self) -> str:
        """Return the module's text. llvmlite cannot spell distinct or self-referring metadata."""
        text = str(self.builder.module).replace('!{ !"hal.group" }', "distinct !{}")
        return re.sub(r'(!\d+) = !\{ !"hal.loop[^"]*"', r"\1 = distinct !{ \1", text)

    def invoke(self, compiled: Any, values: Sequence[Any], item: Sequence[Any] = ()) -> Any:
        """Call a function that numba compiled; return its result, or leave if it raises."""
        context, builder, signature = self.context, self.builder, compiled.signature
        callee = context.declare_function(builder.module, compiled.fndesc)
        status, result = context.call_conv.call_function(
            builder, callee, signature.return_type, signature.args, values, ["alwaysinline"]
        )
        note, known = (
            emit_note(builder, status, item[-1] if item else I64(0)),
            builder.load(self._note),
        )
        stops = builder.and_(status.is_error, builder.icmp_unsigned("==", note, I64(0)))
        with builder.if_then(stops, likely=False):
            emit_failure(context, builder, self.field("message"), status, item)
        builder.store(
            builder.select(builder.icmp_unsigned(">", note, known), note, known), self._note
        )
        return result

    def finish(self, outer: Sequence[Any] | None = None) -> None:
        """Return, with the failure that `invoke` has noted if any. `outer` are a row's indices."""
        builder, note = self.builder, self.builder.load(self._note)
        with builder.if_then(builder.icmp_unsigned("!=", note, I64(0)), likely=False):
            emit_noted_failure(builder, self.field("message"), note, outer)
        builder.ret(I32(0))


class KernelRoutine(Routine):
    """A routine that knows the arguments of a dispatched kernel, by their position."""

    def load_arguments(self, kinds: Sequence[Any], first: int, pointers: Sequence[Any]) -> None:
        """Set `values`, and `shapes` for arrays. `first` is the number of indices."""
        context, builder = self.context, self.builder
        self.values: dict[int, Any] = {}
        self.shapes: dict[int, list[Any]] = {}
        offset = 0
        for position, kind in list(enumerate(kinds))[first:]:
            if isinstance(kind, types.Array):
                binding = len(self.shapes)
                self.values[position] = self._load_array(position, kind, binding, pointers[binding])
                continue
            stored = context.get_data_type(kind)
            offset += -offset % context.get_abi_alignment(stored)
            data = self.read(stored, self.field("constants"), offset)
            self.values[position] = context.data_model_manager[kind].from_data(builder, data)
            offset += context.get_abi_sizeof(stored)

    def _load_array(self, position: int, kind: Any, binding: int, pointer: Any) -> Any:
        context, builder, geometry = self.context, self.builder, self.field("geometry")
        form = builder.gep(geometry, [builder.mul(self.read(I64, geometry, 8 * binding), I64(8))])
        numbers = [self.read(I64, form, 8 + 8 * index) for index in range(2 * kind.ndim)]
        shape, strides = numbers[: kind.ndim], numbers[kind.ndim :]
        stored = context.get_data_type(kind.dtype)
        stride = itemsize = I64(context.get_abi_sizeof(stored))
        if kind.layout == "C":  # so that views of it have strides that LLVM knows
            for axis in reversed(range(kind.ndim)):
                strides[axis], stride = stride, builder.mul(stride, shape[axis])
        array = context.make_array(kind)(context, builder)
        data = builder.bitcast(pointer, stored.as_pointer())
        populate_array(array, data, shape, strides, itemsize, meminfo=None)
        self.shapes[position] = shape
        return array._getvalue()


def _emit_row(context: Any, module: Any, compiled: Any, index_count: int, fast: bool) -> Any:
    """Emit a function of the bindings, the outer indices, and the range of the last index."""
    kinds = compiled.signature.args
    count = sum(isinstance(kind, types.Array) for kind in kinds)
    extra = [BYTES] * count + [I64] * (index_count + 1)
    row = KernelRoutine(context, module, module.get_unique_name("row"), extra)
    # Not alwaysinline: `noalias` is lost if the row is inlined before the function that it calls.
    row.function.attributes.add("inlinehint" if fast else "noinline")
    pointers = row.function.args[1 : 1 + count]
    *outer, begin, end = row.function.args[1 + count :]
    for pointer in pointers:  # what overlaps an output is given a temporary
        pointer.add_attribute("noalias")
    row.load_arguments(kinds, index_count, pointers)
    loops: list[tuple[Any, Any, Any]] = [(begin, end, None)]
    if fast and index_count > 1 and "+avx512f" in host_cpu()[1]:
        # Every row has a remainder, and masked vectors do it faster than single items.
        rest = row.builder.sub(end, row.builder.and_(row.builder.sub(end, begin), I64(63)))
        masked = ("llvm.loop.vectorize.predicate.enable", cgutils.true_bit)
        loops = [(begin, rest, None), (rest, end, masked)]
    for loop in loops:
        with row.loop(*loop) as index:
            row.invoke(compiled, [*outer, index, *row.values.values()], [*outer, index])
    row.finish(outer)
    return row.function


class KernelEntry(KernelRoutine):
    """The entry point of a kernel.

    Each row of the box runs `fast` wherever the claims hold, and `checked` on the margins, where an
    index may be out of range, count from the end, or be guarded by the kernel's own test.
    """

    def __init__(self, context: Any, fast: Any, index_count: int) -> None:
        super().__init__(context, context.create_module(ENTRY), ENTRY)
        self._fast = fast
        self._kinds = fast.signature.args
        self._index_count = index_count
        self._pointers = self.bindings(sum(isinstance(kind, types.Array) for kind in self._kinds))
        self.load_arguments(self._kinds, index_count, self._pointers)

    def emit(self, checked: Any, claims: Sequence[Claim], indirect: bool) -> str:
        """Return the assembly. Without claims, `checked` is not used."""
        builder, module, count = self.builder, self.builder.module, self._index_count
        if indirect:
            self._require_unused_axes()
        fast_row = _emit_row(self.context, module, self._fast, count, fast=True)
        spans = [self.span(axis) for axis in range(count)]
        begin, end = spans[-1]
        everywhere = self._holds(claims, [(low, builder.sub(high, I64(1))) for low, high in spans])
        with ExitStack() as loops:
            outer = [loops.enter_context(self.loop(*span)) for span in spans[:-1]]
            if claims:
                checked_row = _emit_row(self.context, module, checked, count, fast=False)
                low, high = self._find_middle(claims, everywhere, outer, begin, end)
                self._run(checked_row, outer, begin, low)
                self._run(fast_row, outer, low, high)
                self._run(checked_row, outer, high, end)
            else:
                self._run(fast_row, outer, begin, end)
        builder.ret(I32(0))
        return self.assembly()

    def _require_unused_axes(self) -> None:
        builder = self.builder
        for axis in range(self._index_count, 3):
            size = self.read(I64, self.field("grid"), abi.Grid.size.offset + 8 * axis)
            with builder.if_then(builder.icmp_signed("!=", size, I64(1)), likely=False):
                text = (
                    f"the grid has size %lld along axis {axis}, for which the kernel has no index"
                )
                cgutils.snprintf(builder, self.field("message"), MESSAGE_SIZE, text, size)
                builder.ret(I32(1))

    def _holds(self, claims: Sequence[Claim], indices: Sequence[Interval]) -> Any:
        def interval_of(position: int) -> Interval:
            if position < self._index_count:
                return indices[position]
            kind = self._kinds[position]
            value = self.context.cast(self.builder, self.values[position], kind, types.int64)
            return value, value

        guard = Guard(self.builder, interval_of, lambda position, axis: self.shapes[position][axis])
        return guard.test(claims)

    def _find_middle(
        self, claims: Sequence[Claim], everywhere: Any, outer: Sequence[Any], begin: Any, end: Any
    ) -> tuple[Any, Any]:
        """Double a margin at both ends of a row until the claims hold between them."""
        builder = self.builder
        margin = cgutils.alloca_once_value(builder, I64(0))
        builder.store(I64(0), margin)
        attempt, widen, found = (builder.append_basic_block() for _ in range(3))
        builder.cbranch(everywhere, found, attempt)
        builder.position_at_end(attempt)
        width = builder.load(margin)
        first, last = builder.add(begin, width), builder.sub(end, builder.add(width, I64(1)))
        holds = self._holds(claims, [*((index, index) for index in outer), (first, last)])
        builder.cbranch(builder.or_(holds, builder.icmp_signed(">", first, last)), found, widen)
        builder.position_at_end(widen)
        is_first = builder.icmp_signed("==", width, I64(0))
        builder.store(builder.select(is_first, I64(1), builder.add(width, width)), margin)
        builder.branch(attempt)
        builder.position_at_end(found)
        width = builder.load(margin)
        low, high = builder.add(begin, width), builder.sub(end, width)
        is_empty = builder.icmp_signed(">=", low, high)
        return builder.select(is_empty, end, low), builder.select(is_empty, end, high)

    def _run(self, row: Any, outer: Sequence[Any], begin: Any, end: Any) -> None:
        builder = self.builder
        with builder.if_then(builder.icmp_signed("<", begin, end)):
            status = builder.call(row, [self.call, *self._pointers, *outer, begin, end])
            with builder.if_then(builder.icmp_signed("!=", status, I32(0)), likely=False):
                builder.ret(status)


class ElementwiseEntry(Routine):
    """The entry point of an elementwise function. Contiguous and scalar operands get a loop."""

    def __init__(
        self, context: Any, compiled: Any, outputs: Sequence[Any], is_python: Sequence[bool]
    ) -> None:
        """`is_python` tells which inputs are Python numbers, and so the same for every item."""
        super().__init__(context, context.create_module(ENTRY), ENTRY)
        self._compiled = compiled
        self._input_count = len(compiled.signature.args)
        self._is_python = is_python
        kinds = [*compiled.signature.args, *outputs]
        self._kinds = [lowered(kind) for kind in kinds]
        self._stored = [
            halves.STORED if kind == HALF else context.get_data_type(kind) for kind in kinds
        ]
        self._pointers = self.bindings(len(self._kinds))
        self._group = self.builder.module.add_metadata(["hal.group"])

    def emit(self) -> str:
        """Return the assembly."""
        builder = self.builder
        steps = [self.read(I64, self.field("steps"), 8 * k) for k in range(len(self._kinds))]
        sizes = [I64(self.context.get_abi_sizeof(stored)) for stored in self._stored]
        scalars = [
            cgutils.true_bit if is_python else builder.icmp_signed("==", step, I64(0))
            for step, is_python in zip(steps, self._is_python, strict=False)
        ]
        regular = cgutils.true_bit
        for position, (step, size) in enumerate(zip(steps, sizes, strict=True)):
            fits = builder.icmp_signed("==", step, size)
            if position < self._input_count:
                fits = builder.or_(fits, scalars[position])
            regular = builder.and_(regular, fits)
        # No item depends on another, so LLVM need not test for overlap: in place, that would fail.
        independent = ("llvm.loop.parallel_accesses", self._group)
        count = self.span(0)[1]
        with builder.if_then(builder.icmp_signed("==", count, I64(0)), likely=False):
            builder.ret(I32(0))
        firsts = [self._load(position, 0) for position in range(self._input_count)]
        with builder.if_else(regular) as (contiguous, strided):
            with contiguous, self.loop(I64(0), count, independent) as index:
                offsets = [builder.mul(index, size, flags=["nsw"]) for size in sizes]
                inputs = [
                    self._load_unless(scalars[position], first, position, offsets[position])
                    for position, first in enumerate(firsts)
                ]
                self._compute(inputs, offsets)
            with strided, self.loop(I64(0), count, independent) as index:
                offsets = [builder.mul(index, step, flags=["nsw"]) for step in steps]
                inputs = [
                    first if self._is_python[position] else self._load(position, offsets[position])
                    for position, first in enumerate(firsts)
                ]
                self._compute(inputs, offsets)
        self.finish()
        return self.assembly()

    def _load(self, position: int, offset: Any) -> Any:
        pointer = self.pointer_to(self._stored[position], self._pointers[position], offset)
        data = self.builder.load(pointer)
        data.set_metadata("llvm.access.group", self._group)
        return data

    def _load_unless(self, is_scalar: Any, first: Any, position: int, offset: Any) -> Any:
        """LLVM makes a loop for each outcome of these tests, or masks the loads if too many."""
        builder = self.builder
        before = builder.block
        with builder.if_then(builder.not_(is_scalar)):
            loaded, inside = self._load(position, offset), builder.block
        data = builder.phi(first.type)
        data.add_incoming(first, before)
        data.add_incoming(loaded, inside)
        return data

    def _compute(self, inputs: Sequence[Any], offsets: Sequence[Any]) -> None:
        context, builder = self.context, self.builder
        models = [context.data_model_manager[kind] for kind in self._kinds]
        values = [models[k].from_data(builder, data) for k, data in enumerate(inputs)]
        result, returned = self.invoke(self._compiled, values), self._compiled.signature.return_type
        results = [(result, returned)]
        if isinstance(returned, types.BaseTuple):
            results = list(zip(cgutils.unpack_tuple(builder, result), returned, strict=True))
        for position, (value, kind) in enumerate(results, self._input_count):
            target = self._kinds[position]
            if is_number(kind) and is_number(target):
                value = Arithmetic(context, builder, None).cast(value, kind, dtype_of(target))
            else:
                value = context.cast(builder, value, kind, target)
            place = self._stored[position], self._pointers[position], offsets[position]
            data = models[position].as_data(builder, value)
            if place[0] != data.type:
                data = halves.encode_half(builder, data)
            builder.store(data, self.pointer_to(*place)).set_metadata(
                "llvm.access.group", self._group
            )
