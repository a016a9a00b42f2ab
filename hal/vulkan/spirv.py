"""Splits a SPIR-V module into instructions and puts it together again."""

import struct
from collections.abc import Iterable, Sequence
from enum import IntEnum
from typing import NamedTuple

from hal.core.errors import InvalidArgumentError

MAGIC = 0x07230203
NEWEST_VERSION = 0x10500  # what Vulkan 1.2 takes
MOST_IDS = 4_194_303 - 100  # SPIR-V's own limit, less room for the ids that hal adds


class Op(IntEnum):
    """The opcodes that hal reads or writes."""

    NAME = 5
    MEMBER_NAME = 6
    EXTENSION = 10
    MEMORY_MODEL = 14
    ENTRY_POINT = 15
    EXECUTION_MODE = 16
    CAPABILITY = 17
    TYPE_VOID = 19
    TYPE_BOOL = 20
    TYPE_INT = 21
    TYPE_FLOAT = 22
    TYPE_VECTOR = 23
    TYPE_MATRIX = 24
    TYPE_ARRAY = 28
    TYPE_RUNTIME_ARRAY = 29
    TYPE_STRUCT = 30
    TYPE_POINTER = 32
    TYPE_FUNCTION = 33
    TYPE_FORWARD_POINTER = 39
    CONSTANT = 43
    CONSTANT_COMPOSITE = 44
    CONSTANT_NULL = 46
    SPEC_CONSTANT_TRUE = 48
    SPEC_CONSTANT_FALSE = 49
    SPEC_CONSTANT = 50
    SPEC_CONSTANT_COMPOSITE = 51
    SPEC_CONSTANT_OP = 52
    FUNCTION = 54
    FUNCTION_PARAMETER = 55
    FUNCTION_END = 56
    FUNCTION_CALL = 57
    VARIABLE = 59
    LOAD = 61
    STORE = 62
    COPY_MEMORY = 63
    ACCESS_CHAIN = 65
    IN_BOUNDS_ACCESS_CHAIN = 66
    PTR_ACCESS_CHAIN = 67
    ARRAY_LENGTH = 68
    DECORATE = 71
    MEMBER_DECORATE = 72
    DECORATION_GROUP = 73
    COMPOSITE_EXTRACT = 81
    COPY_OBJECT = 83
    U_CONVERT = 113
    S_CONVERT = 114
    F_CONVERT = 115
    BITCAST = 124
    I_ADD = 128
    I_SUB = 130
    I_MUL = 132
    U_DIV = 134
    S_DIV = 135
    ALL = 155
    LOGICAL_AND = 167
    SELECT = 169
    U_LESS_THAN = 176
    SHIFT_RIGHT_LOGICAL = 194
    SHIFT_RIGHT_ARITHMETIC = 195
    SHIFT_LEFT_LOGICAL = 196
    CONTROL_BARRIER = 224
    ATOMIC_STORE = 228
    PHI = 245
    SELECTION_MERGE = 247
    LABEL = 248
    BRANCH = 249
    BRANCH_CONDITIONAL = 250
    RETURN = 253
    RETURN_VALUE = 254
    EXECUTION_MODE_ID = 331


class Decoration(IntEnum):
    """The decorations that hal reads or writes."""

    SPEC_ID = 1
    BLOCK = 2
    BUFFER_BLOCK = 3
    ROW_MAJOR = 4
    ARRAY_STRIDE = 6
    MATRIX_STRIDE = 7
    BUILT_IN = 11
    NON_WRITABLE = 24
    NON_READABLE = 25
    BINDING = 33
    DESCRIPTOR_SET = 34
    OFFSET = 35


class Storage(IntEnum):
    """The storage classes that hal tells apart."""

    UNIFORM_CONSTANT = 0
    INPUT = 1
    UNIFORM = 2
    WORKGROUP = 4
    PRIVATE = 6
    PUSH_CONSTANT = 9
    STORAGE_BUFFER = 12


POINTER_MAKERS = Op.ACCESS_CHAIN, Op.IN_BOUNDS_ACCESS_CHAIN, Op.COPY_OBJECT
GL_COMPUTE = 5  # an execution model
LOCAL_SIZE, LOCAL_SIZE_ID = 17, 38  # execution modes
WORKGROUP_SIZE, GLOBAL_INVOCATION_ID = 25, 28  # built-ins


class Instruction(NamedTuple):
    """An opcode and the words that follow it."""

    opcode: int
    words: tuple[int, ...]


class Module(NamedTuple):
    """A module's instructions. Every id in it is below `bound`."""

    version: int
    bound: int
    instructions: Sequence[Instruction]


def malformed(reason: str) -> InvalidArgumentError:
    """Return the error for a module that breaks SPIR-V's rules."""
    return InvalidArgumentError(f"the SPIR-V module is damaged: {reason}")


def parse(code: bytes) -> Module:
    """Return the module in `code`, which may be in either byte order."""
    order = next((each for each in "<>" if code[:4] == struct.pack(f"{each}I", MAGIC)), None)
    if order is None:
        raise InvalidArgumentError(
            f"the source is not SPIR-V: it starts with {code[:4]!r}, not with the magic number"
        )
    if len(code) % 4 or len(code) < 20:
        raise malformed(f"it is truncated at {len(code)} bytes")
    words = struct.unpack(f"{order}{len(code) // 4}I", code)
    version, bound = words[1], words[3]
    if not 0x10000 <= version <= NEWEST_VERSION or version & 0xFF:
        raise InvalidArgumentError(
            f"the module is SPIR-V {version >> 16}.{version >> 8 & 0xFF} and hal takes 1.0 to 1.5: "
            "compile it with --target-env vulkan1.2"
        )
    if not 0 < bound <= MOST_IDS:
        raise malformed(f"it claims {bound} ids; the limit is {MOST_IDS}")
    instructions = []
    at = 5
    while at < len(words):
        count = words[at] >> 16
        if not 0 < count <= len(words) - at:
            raise malformed(f"the instruction at byte {4 * at} is truncated")
        instructions.append(Instruction(words[at] & 0xFFFF, words[at + 1 : at + count]))
        at += count
    return Module(version, bound, instructions)


def assemble(module: Module) -> bytes:
    """Return the bytes of a module, in this machine's order."""
    words = [MAGIC, module.version, 0, module.bound, 0]
    for opcode, operands in module.instructions:
        if len(operands) >= 0xFFFF:
            raise malformed(f"an instruction has {len(operands)} operands")
        words += [(len(operands) + 1) << 16 | opcode, *operands]
    return struct.pack(f"={len(words)}I", *words)


def read_text(words: Iterable[int]) -> tuple[str, int]:
    """Return the string that `words` start with, and how many of them it takes."""
    text, end, _ = b"".join(word.to_bytes(4, "little") for word in words).partition(b"\0")
    if not end:
        raise malformed("a string has no end")
    try:
        return text.decode(), len(text) // 4 + 1
    except UnicodeDecodeError:
        raise malformed(f"the string {text!r} is not UTF-8") from None
