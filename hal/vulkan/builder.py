"""Writes the instructions that hal adds to a SPIR-V module."""

from hal.vulkan.reflection import Reflection
from hal.vulkan.spirv import Instruction, Op


class Builder:
    """New instructions, gathered by the section of the module that they belong in."""

    def __init__(self, reflection: Reflection) -> None:
        self.bound = reflection.module.bound
        self.capabilities: set[int] = set()
        self.decorations: list[Instruction] = []
        self.globals: list[Instruction] = []
        self.functions: list[Instruction] = []
        self.types = {(each.opcode, each.words): n for n, each in reflection.types.items()}
        self.constants: dict[int, int] = {}
        self.uint = self.type(Op.TYPE_INT, 32, 0)

    def new_id(self) -> int:
        self.bound += 1
        return self.bound - 1

    def type(self, opcode: int, *words: int) -> int:
        """Return a type's id. SPIR-V lets only a struct be declared twice, and here it must be."""
        if opcode == Op.TYPE_STRUCT or (opcode, words) not in self.types:
            self.types[opcode, words] = self.new_id()
            self.globals.append(Instruction(opcode, (self.types[opcode, words], *words)))
        return self.types[opcode, words]

    def define(self, section: list[Instruction], opcode: int, kind: int, *words: int) -> int:
        """Add an instruction with a result of type `kind`, and return the result's id."""
        number = self.new_id()
        section.append(Instruction(opcode, (kind, number, *words)))
        return number

    def constant(self, value: int) -> int:
        """Return the id of a uint, which wraps as the shader's arithmetic does."""
        value &= 0xFFFFFFFF
        if value not in self.constants:
            self.constants[value] = self.define(self.globals, Op.CONSTANT, self.uint, value)
        return self.constants[value]

    def variable(self, storage: int, pointee: int) -> int:
        pointer = self.type(Op.TYPE_POINTER, storage, pointee)
        return self.define(self.globals, Op.VARIABLE, pointer, storage)

    def decorate(self, *words: int) -> None:
        self.decorations.append(Instruction(Op.DECORATE, words))

    def compute(self, opcode: int, kind: int, *words: int) -> int:
        """Add an instruction with a result to the function in progress."""
        return self.define(self.functions, opcode, kind, *words)

    def emit(self, opcode: int, *words: int) -> None:
        """Add any other instruction to it."""
        self.functions.append(Instruction(opcode, words))

    def begin_if(self, condition: int) -> tuple[int, int]:
        """Open the block that runs if `condition` holds. Return its label, and the one after."""
        inside, end = self.new_id(), self.new_id()
        self.emit(Op.SELECTION_MERGE, end, 0)
        self.emit(Op.BRANCH_CONDITIONAL, condition, inside, end)
        self.emit(Op.LABEL, inside)
        return inside, end

    def end_if(self, end: int) -> None:
        self.emit(Op.BRANCH, end)
        self.emit(Op.LABEL, end)
