"""Keeps a shader within its bindings, where Vulkan would not.

Buffers share a VkBuffer, so the bytes around a binding are another's. VK_EXT_robustness2 checks
each access, but may first round a storage buffer's size up to 4 bytes and a uniform buffer's to
256. Where that is not exact, or is absent, `x[i]` becomes a call to what GLSL would write as

    T load(uint i) { return i < limit ? x[i] : T(0); }

and a store or an atomic likewise. A function leaves the caller's blocks as they are, and drivers
inline it. `x.length()` always comes from the binding's true size, since no range can be empty.
"""

import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

from hal.vulkan.builder import Builder
from hal.vulkan.reflection import Descriptor, EntryPoint, Reflection
from hal.vulkan.spirv import POINTER_MAKERS, Instruction, Op

ATOMICS = frozenset([*range(227, 243), 5614, 5615, 6035])
STORES = Op.STORE, Op.ATOMIC_STORE
# A module may load and store a narrow number without the capability that lets a function take it.
ARITHMETIC_CAPABILITIES: dict[tuple[int, ...], int] = {
    (Op.TYPE_INT, 8): 39,
    (Op.TYPE_INT, 16): 22,
    (Op.TYPE_FLOAT, 16): 9,
}


class Target(NamedTuple):
    """What a device does for a shader by itself."""

    capabilities: frozenset[int]
    is_robust: bool  # it has robustBufferAccess2 and nullDescriptor


class Pointer(NamedTuple):
    """A place in a binding."""

    variable: int
    indices: tuple[int, ...]
    kind: int  # the pointer's type


class Check(NamedTuple):
    """An index, and a function that computes the limit that it must stay below."""

    index_id: int
    limit: Callable[[], int]


def needs_checks(descriptor: Descriptor, target: Target) -> bool:
    return not target.is_robust or descriptor.is_uniform or descriptor.granule < 4


class AccessChecker:
    """Rewrites the instructions of a module's functions, which it must be given in order."""

    def __init__(
        self,
        reflection: Reflection,
        entry: EntryPoint,
        target: Target,
        builder: Builder,
        load_size: Callable[[list[Instruction], int], int],
    ) -> None:
        """`load_size(section, k)` adds the instructions that give the bytes in binding k."""
        self.reflection, self.target, self.builder = reflection, target, builder
        self.descriptors, self.load_size = entry.descriptors, load_size
        self.bindings = {v: k for k, each in enumerate(entry.descriptors) for v in each.blocks}
        self.pointers = {variable: Pointer(variable, (), 0) for variable in self.bindings}
        self.local_types: dict[int, int] = {}  # of the values that functions compute

    def rewrite(self, instruction: Instruction) -> list[Instruction]:
        opcode, words = instruction
        if len(words) >= 2 and words[0] in self.reflection.types:
            self.local_types[words[1]] = words[0]
        if opcode in POINTER_MAKERS and words[2] in self.pointers:
            variable, indices, _ = self.pointers[words[2]]
            self.pointers[words[1]] = Pointer(variable, indices + words[3:], words[0])
        elif opcode == Op.ARRAY_LENGTH and words[2] in self.pointers:
            section: list[Instruction] = []
            length = self.count_items(section, self.pointers[words[2]].variable, words[3], None)
            return [*section, Instruction(Op.COPY_OBJECT, (*words[:2], length))]
        elif opcode == Op.COPY_MEMORY and len(words) == 2:
            for pointer in self.pointers.keys() & words:
                return self.split_copy(words[0], words[1], self.pointers[pointer])
        elif opcode in (Op.LOAD, Op.STORE) or opcode in ATOMICS:
            found = self.pointers.get(words[0 if opcode in STORES else 2])
            if found is not None and (checks := list(self.checks_of(found))):
                return self.call_checked(instruction, found, checks)
        return [instruction]

    def split_copy(self, dst: int, src: int, known: Pointer) -> list[Instruction]:
        if not known.indices:
            return [Instruction(Op.COPY_MEMORY, (dst, src))]
        kind, value = self.reflection.types[known.kind].words[1], self.builder.new_id()
        load, store = Instruction(Op.LOAD, (kind, value, src)), Instruction(Op.STORE, (dst, value))
        return self.rewrite(load) + self.rewrite(store)

    def count_items(
        self, section: list[Instruction], variable: int, member: int, needed: int | None
    ) -> int:
        """Count the items of a block's array of which `needed` bytes are bound, or else all."""
        builder, binding = self.builder, self.bindings[variable]
        _, offset, array = self.descriptors[binding].blocks[variable].members[member]
        padding = 0 if needed is None else array.stride - needed
        size, start = self.load_size(section, binding), builder.constant(offset - padding)
        room = builder.define(section, Op.I_SUB, builder.uint, size, start)
        return builder.define(section, Op.U_DIV, builder.uint, room, builder.constant(array.stride))

    def literal(self, number: int) -> int | None:
        opcode, words = self.reflection.constants.get(number, (None, ()))
        return words[2] if opcode == Op.CONSTANT and not any(words[3:]) else None

    def checks_of(self, pointer: Pointer) -> Iterator[Check]:
        """The block's fixed part is known to be bound, so a literal within it needs no check."""
        builder, descriptor = self.builder, self.descriptors[self.bindings[pointer.variable]]
        if not needs_checks(descriptor, self.target):
            return
        layout, member = descriptor.blocks[pointer.variable], 0
        number = self.reflection.variables[pointer.variable][1]
        for depth, index in enumerate(pointer.indices):
            opcode, words, *_ = self.reflection.types[number]
            if opcode == Op.TYPE_STRUCT:
                member = self.reflection.constants[index].words[2]
                number, layout = words[member], layout.members[member].layout
                continue
            count = layout.count if opcode in (Op.TYPE_ARRAY, Op.TYPE_RUNTIME_ARRAY) else words[1]
            number, layout = words[0], layout.item or layout
            literal = self.literal(index)
            if literal is not None and literal < count:
                continue
            if opcode in (Op.TYPE_VECTOR, Op.TYPE_MATRIX):
                yield Check(index, functools.partial(builder.constant, count))
            elif depth == 1:
                place = builder.functions, pointer.variable, member, layout.extent
                yield Check(index, functools.partial(self.count_items, *place))
            else:
                yield Check(index, functools.partial(self.as_unsigned, words[1], words[1], 32))

    def as_unsigned(self, original: int, value: int, bits: int) -> int:
        """Return `value`, which has the type of `original`, with at least this many bits."""
        if self.width_of(original) >= bits:
            return value
        return self.builder.compute(Op.S_CONVERT, self.builder.type(Op.TYPE_INT, bits, 0), value)

    def width_of(self, number: int) -> int:
        kind = self.local_types.get(number) or self.reflection.constants[number].words[0]
        return self.reflection.types[kind].words[0]

    def is_within(self, check: Check, index: int) -> int:
        """Compared as unsigned, a negative index is too large."""
        builder, limit = self.builder, check.limit()
        if self.width_of(check.index_id) == 64:
            limit = builder.compute(Op.U_CONVERT, builder.type(Op.TYPE_INT, 64, 0), limit)
        index = self.as_unsigned(check.index_id, index, 32)
        return builder.compute(Op.U_LESS_THAN, builder.type(Op.TYPE_BOOL), index, limit)

    def carrier_of(self, kind: int) -> int:
        """Return the type in which a function can take or return a value of type `kind`."""
        opcode, words, *_ = self.reflection.types[kind]
        if opcode == Op.TYPE_VECTOR:
            return self.builder.type(opcode, self.carrier_of(words[0]), words[1])
        capability = ARITHMETIC_CAPABILITIES.get((opcode, *words[:1]))
        if capability is None or capability in self.reflection.capabilities:
            return kind
        if capability in self.target.capabilities:
            self.builder.capabilities.add(capability)
            return kind
        return self.builder.type(opcode, 32, *words[1:])

    def convert(self, section: list[Instruction], value: int, kind: int, *, widens: bool) -> int:
        """Convert a value to or from the carrier of type `kind`."""
        carrier = self.carrier_of(kind)
        if carrier == kind:
            return value
        is_float = any(dtype.kind == "f" for dtype in self.reflection.types[kind].dtypes)
        opcode = Op.F_CONVERT if is_float else Op.S_CONVERT
        return self.builder.define(section, opcode, carrier if widens else kind, value)

    def call_checked(
        self, access: Instruction, pointer: Pointer, checks: list[Check]
    ) -> list[Instruction]:
        """Write the function that makes one access, and return the call to it."""
        builder, (opcode, words) = self.builder, access
        has_result = opcode not in STORES
        operands = words[3:] if has_result else words[1:]
        # After its ids, a load or a store has only literals and constants.
        id_count = len(operands) if opcode in ATOMICS else int(opcode == Op.STORE)
        used = dict.fromkeys([*pointer.indices, *operands[:id_count]])
        passed = {number: self.local_types[number] for number in used if number in self.local_types}
        returned = self.carrier_of(words[0]) if has_result else builder.type(Op.TYPE_VOID)
        carriers = [self.carrier_of(kind) for kind in passed.values()]
        signature = builder.type(Op.TYPE_FUNCTION, returned, *carriers)

        function = builder.compute(Op.FUNCTION, returned, 0, signature)
        parameters = [builder.compute(Op.FUNCTION_PARAMETER, kind) for kind in carriers]
        start = builder.new_id()
        builder.emit(Op.LABEL, start)
        own = {
            number: self.convert(builder.functions, parameter, kind, widens=False)
            for (number, kind), parameter in zip(passed.items(), parameters, strict=True)
        }
        tests = [self.is_within(each, own.get(each.index_id, each.index_id)) for each in checks]
        both = functools.partial(builder.compute, Op.LOGICAL_AND, builder.type(Op.TYPE_BOOL))
        inside, end = builder.begin_if(functools.reduce(both, tests))
        indices = [own.get(number, number) for number in pointer.indices]
        address = builder.compute(Op.ACCESS_CHAIN, pointer.kind, pointer.variable, *indices)
        rest = *(own.get(number, number) for number in operands[:id_count]), *operands[id_count:]
        if has_result:
            value = builder.compute(opcode, words[0], address, *rest)
            value = self.convert(builder.functions, value, words[0], widens=True)
            builder.end_if(end)
            zero = builder.define(builder.globals, Op.CONSTANT_NULL, returned)
            value = builder.compute(Op.PHI, returned, value, inside, zero, start)
            builder.emit(Op.RETURN_VALUE, value)
        else:
            builder.emit(opcode, address, *rest)
            builder.end_if(end)
            builder.emit(Op.RETURN)
        builder.emit(Op.FUNCTION_END)

        call: list[Instruction] = []
        arguments = [self.convert(call, *each, widens=True) for each in passed.items()]
        value = builder.define(call, Op.FUNCTION_CALL, returned, function, *arguments)
        if has_result:  # the last instruction takes over the id of the access
            self.convert(call, value, words[0], widens=False)
            call[-1] = Instruction(call[-1].opcode, (*words[:2], *call[-1].words[2:]))
        return call
