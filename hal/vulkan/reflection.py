"""Finds out what the entry points of a SPIR-V module take. This is not a full validation."""

import functools
import operator
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from hal.core.errors import InvalidArgumentError, OutOfRangeError
from hal.core.flags import MemoryAccess
from hal.core.layout import Constant
from hal.vulkan import spirv
from hal.vulkan.block_layout import Layout, Member, array_of, struct_of
from hal.vulkan.spirv import Decoration, Instruction, Module, Op, Storage, malformed, read_text

MOST_MEMBERS = 256  # scalars in a push-constant block: more than any device has room for
DEEPEST_TYPE = 64
HIGHEST_BINDING = 0xFFFF  # drivers may keep an entry for each number up to the highest
SUBGROUP_OPCODES = range(333, 367)
# The operands through which an instruction can name a buffer or a built-in, or call a function.
MENTIONS: dict[int, slice] = {
    Op.LOAD: slice(2, 3),
    Op.STORE: slice(0, 2),
    Op.COPY_MEMORY: slice(0, 2),
    Op.ACCESS_CHAIN: slice(2, 3),
    Op.IN_BOUNDS_ACCESS_CHAIN: slice(2, 3),
    Op.PTR_ACCESS_CHAIN: slice(2, 3),
    Op.ARRAY_LENGTH: slice(2, 3),
    Op.COPY_OBJECT: slice(2, 3),
    Op.FUNCTION_CALL: slice(2, None),
    Op.SELECT: slice(2, None),
    Op.PHI: slice(2, None),
    Op.RETURN_VALUE: slice(0, 1),
}
# What the length of an array is usually computed with, from numbers that are not negative.
ARITHMETIC: dict[int, Callable[[int, int], int]] = {
    Op.I_ADD: operator.add,
    Op.I_SUB: operator.sub,
    Op.I_MUL: operator.mul,
    Op.SHIFT_LEFT_LOGICAL: lambda a, b: a << min(b, 32),
    **dict.fromkeys([Op.U_DIV, Op.S_DIV], lambda a, b: a // b if b else -1),
    **dict.fromkeys([Op.SHIFT_RIGHT_LOGICAL, Op.SHIFT_RIGHT_ARITHMETIC], operator.rshift),
}


class Type(NamedTuple):
    """A type, with what can be known of it from those that it is made of."""

    opcode: int
    words: tuple[int, ...]  # after its id
    dtypes: frozenset[np.dtype[Any]]  # of its scalars
    depth: int


class Descriptor(NamedTuple):
    """A buffer that an entry point takes."""

    set: int
    binding: int
    name: str
    access: MemoryAccess
    dtypes: frozenset[np.dtype[Any]]  # of its scalars
    is_uniform: bool
    blocks: Mapping[int, Layout]  # by variable; several may share one binding

    @property
    def dtype(self) -> np.dtype[Any] | None:
        """The type of all its scalars, or None if they differ."""
        return next(iter(self.dtypes)) if len(self.dtypes) == 1 else None

    @property
    def granule(self) -> int:
        """The bytes in its narrowest scalar."""
        return min((dtype.itemsize for dtype in self.dtypes), default=1)

    @property
    def least_size(self) -> int:
        """The bytes in the part that is not a run-time array."""
        return max(block.extent for block in self.blocks.values())


class SpecConstant(NamedTuple):
    """A constant that may be given when the module is loaded."""

    name: str
    dtype: np.dtype[Any]


class EntryPoint(NamedTuple):
    """What it takes to make and call the pipeline of one compute entry point."""

    name: str
    function: int
    workgroup_size: tuple[int, ...]
    descriptors: tuple[Descriptor, ...]  # in (set, binding) order
    constants: tuple[Constant, ...]
    shared_size: int  # a lower bound
    cooperates: bool  # its invocations meet at barriers or in subgroup operations
    reads_global_id: bool


def refusing_damage[**Arguments, Result](
    function: Callable[Arguments, Result],
) -> Callable[Arguments, Result]:
    """Report a missing operand or an undefined id as damage, wherever it is met."""

    @functools.wraps(function)
    def guarded(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        try:
            return function(*arguments, **keywords)
        except OutOfRangeError:
            raise
        except IndexError as error:
            raise malformed("an instruction lacks an operand") from error
        except KeyError as error:
            raise malformed(f"it uses {error}, which it does not define") from error

    return guarded


class Reflection:
    """The tables of one module."""

    @refusing_damage
    def __init__(self, module: Module) -> None:
        self.module = module
        self.capabilities: set[int] = set()
        self.extensions: set[str] = set()
        self.entries: list[tuple[str, int]] = []
        self.local_sizes: dict[int, tuple[int, ...]] = {}
        # By (id, member); the member is None for the thing itself.
        self.names: dict[tuple[int, int | None], str] = {}
        self.decorations: dict[tuple[int, int | None], dict[int, int]] = defaultdict(dict)
        self.types: dict[int, Type] = {}
        self.constants: dict[int, Instruction] = {}
        self.variables: dict[int, tuple[int, int]] = {}  # storage class and the type pointed at
        self.functions: dict[int, list[Instruction]] = {}
        self._read()
        self.spec_constants = dict(self._find_spec_constants())

    def _read(self) -> None:
        body = None
        for instruction in self.module.instructions:
            if instruction.opcode == Op.FUNCTION:
                body = self.functions[self._new_id(instruction.words[1])] = []
            if body is None:
                self._read_global(instruction)
            else:
                body.append(instruction)
            if instruction.opcode == Op.FUNCTION_END:
                body = None
        if body is not None or not self.functions:
            raise malformed("it is truncated before the end of a function")
        if sum(each.opcode == Op.MEMORY_MODEL for each in self.module.instructions) != 1:
            raise malformed("it must have one memory model")
        for body in self.functions.values():
            for opcode, words in body:
                if opcode == Op.FUNCTION_CALL and words[2] not in self.functions:
                    raise malformed(f"it is truncated before function {words[2]}")

    def _new_id(self, number: int) -> int:
        tables = self.types, self.constants, self.variables, self.functions
        if not 0 < number < self.module.bound or any(number in table for table in tables):
            raise malformed(f"id {number} is out of range or defined twice")
        return number

    def _read_global(self, instruction: Instruction) -> None:
        opcode, words = instruction
        if opcode == Op.CAPABILITY:
            self.capabilities.add(words[0])
        elif opcode == Op.EXTENSION:
            self.extensions.add(read_text(words)[0])
        elif opcode == Op.ENTRY_POINT and words[0] == spirv.GL_COMPUTE:
            self.entries.append((read_text(words[2:])[0], words[1]))
        elif opcode == Op.EXECUTION_MODE and words[1] == spirv.LOCAL_SIZE:
            self.local_sizes[words[0]] = words[2], words[3], words[4]
        elif opcode == Op.EXECUTION_MODE_ID and words[1] == spirv.LOCAL_SIZE_ID:
            raise InvalidArgumentError(
                "the module uses LocalSizeId, which Vulkan 1.2 lacks: "
                "compile it with --target-env vulkan1.2"
            )
        elif opcode == Op.NAME:
            self.names[words[0], None] = read_text(words[1:])[0]
        elif opcode == Op.MEMBER_NAME:
            self.names[words[0], words[1]] = read_text(words[2:])[0]
        elif opcode == Op.DECORATE:
            self.decorations[words[0], None][words[1]] = words[2] if words[2:] else 0
        elif opcode == Op.MEMBER_DECORATE:
            self.decorations[words[0], words[1]][words[2]] = words[3] if words[3:] else 0
        elif opcode == Op.DECORATION_GROUP:
            raise InvalidArgumentError(
                "the module uses decoration groups: pass it through spirv-opt --flatten-decorations"
            )
        elif Op.TYPE_VOID <= opcode <= Op.TYPE_FUNCTION:
            self.types[self._new_id(words[0])] = self._new_type(opcode, words[1:])
        elif Op.CONSTANT <= opcode <= Op.SPEC_CONSTANT_OP:
            self.constants[self._new_id(words[1])] = instruction
        elif opcode == Op.VARIABLE:
            pointer = self.types[words[0]]
            if pointer.opcode != Op.TYPE_POINTER:
                raise malformed(f"variable {words[1]} is not a pointer")
            self.variables[self._new_id(words[1])] = words[2], pointer.words[1]

    def _new_type(self, opcode: int, words: tuple[int, ...]) -> Type:
        if opcode in (Op.TYPE_INT, Op.TYPE_FLOAT):
            kind = "f" if opcode == Op.TYPE_FLOAT else "i" if words[1] else "u"
            if words[0] not in (8, 16, 32, 64) or (kind, words[0]) == ("f", 8):
                raise malformed(f"it has a number of {words[0]} bits")
            return Type(opcode, words, frozenset([np.dtype(f"{kind}{words[0] // 8}")]), 0)
        if opcode == Op.TYPE_STRUCT:
            parts = [self.types[member] for member in words]
        elif opcode in (Op.TYPE_VECTOR, Op.TYPE_MATRIX, Op.TYPE_ARRAY, Op.TYPE_RUNTIME_ARRAY):
            parts = [self.types[words[0]]]
        else:
            parts = []
        depth = 1 + max((part.depth for part in parts), default=0)
        if depth > DEEPEST_TYPE:
            raise OutOfRangeError(f"the module nests types more than {DEEPEST_TYPE} deep")
        return Type(opcode, words, frozenset().union(*(part.dtypes for part in parts)), depth)

    def _scalar(self, number: int) -> np.dtype[Any]:
        if self.types[number].opcode not in (Op.TYPE_INT, Op.TYPE_FLOAT):
            raise malformed(f"type {number} is not a number")
        return next(iter(self.types[number].dtypes))

    def _find_spec_constants(self) -> Iterator[tuple[int, SpecConstant]]:
        for number, (opcode, words) in self.constants.items():
            spec_id = self.decorations[number, None].get(Decoration.SPEC_ID)
            if spec_id is not None:
                is_bool = opcode in (Op.SPEC_CONSTANT_TRUE, Op.SPEC_CONSTANT_FALSE)
                dtype = np.dtype(bool) if is_bool else self._scalar(words[0])
                yield spec_id, SpecConstant(self.names.get((number, None), ""), dtype)

    def built_ins(self, which: int) -> set[int]:
        """Return the ids that stand for a built-in."""
        marked = self.decorations.items()
        return {key[0] for key, found in marked if found.get(Decoration.BUILT_IN) == which}

    @refusing_damage
    def entry_points(self, specialization: Mapping[int, bytes]) -> list[EntryPoint]:
        """Return the compute entry points, as they are with these values, by SpecId."""
        if not self.entries:
            raise InvalidArgumentError("the module has no compute entry point")
        sizes = Sizes(self, specialization)
        return [self._entry_point(name, function, sizes) for name, function in self.entries]

    def _entry_point(self, name: str, function: int, sizes: "Sizes") -> EntryPoint:
        mentioned, opcodes = self._walk(function)
        # A lone entry point takes what is declared, so its arguments do not depend on its body.
        taken = self.variables.keys() & (mentioned if len(self.entries) > 1 else self.variables)
        descriptors: dict[tuple[int, int], Descriptor] = {}
        blocks = []
        shared_size = 0
        for variable in sorted(taken):
            storage, pointee = self.variables[variable]
            if storage in (Storage.UNIFORM_CONSTANT, Storage.UNIFORM, Storage.STORAGE_BUFFER):
                found = self._descriptor(variable, sizes)
                descriptors[found[:2]] = merge(descriptors.get(found[:2], found), found)
            elif storage == Storage.PUSH_CONSTANT:
                blocks.append((variable not in mentioned, pointee))
            elif storage == Storage.WORKGROUP and variable in mentioned:
                shared_size += sizes.layout(pointee).extent
        return EntryPoint(
            name,
            function,
            self._workgroup_size(function, sizes),
            tuple(descriptors[key] for key in sorted(descriptors)),
            self._push_constants(min(blocks)[1], sizes) if blocks else (),
            shared_size,
            Op.CONTROL_BARRIER in opcodes or not opcodes.isdisjoint(SUBGROUP_OPCODES),
            not mentioned.isdisjoint(self.built_ins(spirv.GLOBAL_INVOCATION_ID)),
        )

    def _walk(self, entry: int) -> tuple[set[int], set[int]]:
        """Return the ids and the opcodes that a function uses, with all that it calls."""
        mentioned, opcodes, waiting = {entry}, set(), [entry]
        while waiting:
            for opcode, words in self.functions[waiting.pop()]:
                opcodes.add(opcode)
                for number in words[MENTIONS.get(opcode, slice(0))]:
                    if number in self.functions and number not in mentioned:
                        waiting.append(number)
                    mentioned.add(number)
        return mentioned, opcodes

    def _workgroup_size(self, function: int, sizes: "Sizes") -> tuple[int, ...]:
        if marked := self.built_ins(spirv.WORKGROUP_SIZE):
            words = self.constants[min(marked)].words
            size = tuple(sizes.values.get(part, 0) for part in (words[2], words[3], words[4]))
        else:
            size = self.local_sizes[function]
        if 0 in size:
            raise InvalidArgumentError(
                f"the workgroup size is {size}: each axis must be a positive constant"
            )
        return size

    def _descriptor(self, variable: int, sizes: "Sizes") -> Descriptor:
        storage, pointee = self.variables[variable]
        block = self.types[pointee]
        own = self.decorations[variable, None]
        name = self.names.get((variable, None)) or self.names.get((pointee, 0), "")
        if block.opcode != Op.TYPE_STRUCT:
            raise InvalidArgumentError(
                f"binding {name or own.get(Decoration.BINDING)!r} is an image, a sampler or an "
                "array of buffers; hal binds single storage and uniform buffers"
            )
        if Decoration.BINDING not in own or Decoration.DESCRIPTOR_SET not in own:
            raise malformed(f"buffer {name or variable!r} has no set or no binding")
        if own[Decoration.BINDING] > HIGHEST_BINDING:
            raise OutOfRangeError(
                f"the module uses binding {own[Decoration.BINDING]}; the limit is {HIGHEST_BINDING}"
            )
        members = [self.decorations[pointee, member] for member in range(len(block.words))]
        is_uniform = (
            storage == Storage.UNIFORM
            and Decoration.BUFFER_BLOCK not in self.decorations[pointee, None]
        )

        def marked(decoration: int) -> bool:
            return decoration in own or all(decoration in member for member in members)

        access = MemoryAccess.READ | MemoryAccess.WRITE
        if is_uniform or marked(Decoration.NON_WRITABLE):
            access = MemoryAccess.READ
        elif marked(Decoration.NON_READABLE):
            access = MemoryAccess.WRITE
        where = own[Decoration.DESCRIPTOR_SET], own[Decoration.BINDING]
        blocks = {variable: sizes.layout(pointee)}
        return Descriptor(*where, name, access, block.dtypes, is_uniform, blocks)

    def _push_constants(self, block: int, sizes: "Sizes") -> tuple[Constant, ...]:
        """Flatten a block into its scalars."""
        found: list[Constant] = []
        waiting = [(block, 0, "")]
        for _ in range(MOST_MEMBERS):
            number, offset, name = waiting.pop()
            opcode, words, *_ = self.types[number]
            if opcode == Op.TYPE_STRUCT:
                parts = [
                    (
                        member,
                        offset + self.decorations[number, k][Decoration.OFFSET],
                        f"{name}.{self.names.get((number, k), k)}".lstrip("."),
                    )
                    for k, member in enumerate(words)
                ]
            elif opcode in (Op.TYPE_VECTOR, Op.TYPE_ARRAY):
                whole, part = sizes.layout(number), sizes.layout(words[0])
                count = whole.count if opcode == Op.TYPE_ARRAY else words[1]
                stride = whole.stride or part.extent
                if count == 0:
                    raise InvalidArgumentError(f"push constant {name!r} has a computed length")
                items = range(min(count, MOST_MEMBERS))
                parts = [(words[0], offset + k * stride, f"{name}[{k}]") for k in items]
            elif opcode in (Op.TYPE_INT, Op.TYPE_FLOAT):
                parts = []
                found.append(Constant(self._scalar(number), offset, name))
            else:
                raise InvalidArgumentError(
                    f"push constant {name!r} is not made of numbers, vectors, arrays and structs"
                )
            waiting += reversed(parts)
            if not waiting:
                return tuple(found)
        raise OutOfRangeError(f"the push constants have more than {MOST_MEMBERS} members")


class Sizes:
    """The values of constants and the layouts of types, under one specialization."""

    def __init__(self, reflection: Reflection, specialization: Mapping[int, bytes]) -> None:
        self.reflection = reflection
        self.layouts: dict[tuple[int, int, bool], Layout] = {}
        self.values: dict[int, int] = {}  # the first word of each constant that can be worked out
        for number, (opcode, words) in reflection.constants.items():
            spec_id = reflection.decorations[number, None].get(Decoration.SPEC_ID, -1)
            if spec_id in specialization:
                self.values[number] = int.from_bytes(specialization[spec_id][:4], sys.byteorder)
            elif opcode in (Op.CONSTANT, Op.SPEC_CONSTANT):
                self.values[number] = words[2]
            elif opcode == Op.SPEC_CONSTANT_OP and (value := self._compute(words[2:])) >= 0:
                self.values[number] = value & 0xFFFFFFFF

    def _compute(self, words: tuple[int, ...]) -> int:
        """Return a negative number for what cannot be worked out."""
        if words[0] == Op.COMPOSITE_EXTRACT and words[1] in self.reflection.constants:
            opcode, composite = self.reflection.constants[words[1]]
            if opcode in (Op.CONSTANT_COMPOSITE, Op.SPEC_CONSTANT_COMPOSITE):
                return self.values.get(composite[2 + words[2]], -1)
        elif words[0] in ARITHMETIC:
            left, right = self.values.get(words[1], -1), self.values.get(words[2], -1)
            if 0 <= left < 1 << 31 and 0 <= right < 1 << 31:
                return ARITHMETIC[words[0]](left, right)
        return -1

    def layout(self, number: int, matrix_stride: int = 0, is_row_major: bool = False) -> Layout:
        """Return where a type's scalars lie. The struct that holds a matrix says how that does."""
        key = number, matrix_stride, is_row_major
        if key not in self.layouts:
            self.layouts[key] = self._lay_out(*key)
        return self.layouts[key]

    def _lay_out(self, number: int, matrix_stride: int, is_row_major: bool) -> Layout:
        opcode, words, dtypes, _ = self.reflection.types[number]
        if opcode in (Op.TYPE_INT, Op.TYPE_FLOAT, Op.TYPE_VECTOR) and len(dtypes) == 1:
            (dtype,) = dtypes
            width = words[1] if opcode == Op.TYPE_VECTOR else 1
            return Layout(width * dtype.itemsize, dtype=dtype)
        if opcode == Op.TYPE_MATRIX:
            line, count = self.layout(words[0]), words[1]
            if is_row_major and line.dtype is not None:
                size = line.dtype.itemsize
                line, count = Layout(count * size, dtype=line.dtype), line.extent // size
            return array_of(line, count, matrix_stride or line.extent)
        if opcode in (Op.TYPE_ARRAY, Op.TYPE_RUNTIME_ARRAY):
            item = self.layout(words[0], matrix_stride, is_row_major)
            count = self.values.get(words[1], 0) if opcode == Op.TYPE_ARRAY else 0
            stride = self.reflection.decorations[number, None].get(Decoration.ARRAY_STRIDE)
            return array_of(item, count, stride or item.extent)
        members, end = [], 0
        for k, member in enumerate(words if opcode == Op.TYPE_STRUCT else ()):
            marks = self.reflection.decorations[number, k]
            matrix = marks.get(Decoration.MATRIX_STRIDE, 0), Decoration.ROW_MAJOR in marks
            start, part = marks.get(Decoration.OFFSET, end), self.layout(member, *matrix)
            members.append(Member(self.reflection.names.get((number, k), ""), start, part))
            end = max(end, start + part.extent)
        return struct_of(members)


def merge(first: Descriptor, second: Descriptor) -> Descriptor:
    """Return the descriptor that two variables with one set and binding share."""
    if first.is_uniform != second.is_uniform:
        raise malformed(f"binding {first.binding} is both a uniform and a storage buffer")
    return first._replace(
        access=first.access | second.access,
        dtypes=first.dtypes | second.dtypes,
        blocks={**first.blocks, **second.blocks},
    )
