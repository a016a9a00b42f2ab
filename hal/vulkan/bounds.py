"""Makes an entry point follow a grid of items, where Vulkan launches only whole workgroups.

The entry point is wrapped in what GLSL would write as

    layout(set = 0, binding = free) uniform Bounds { uvec3 offset; uvec3 size; };
    void wrapper() {
        if (all(lessThan(gl_GlobalInvocationID, size))) {
            id = gl_GlobalInvocationID + offset;
            entry();
        }
    }

and reads `id` wherever it read gl_GlobalInvocationID. One whose invocations cooperate is called
unconditionally, because all of a workgroup must reach each barrier.
"""

from collections import defaultdict

from hal.vulkan import spirv
from hal.vulkan.reflection import EntryPoint, Reflection, refusing_damage
from hal.vulkan.spirv import Decoration, Instruction, Module, Op, Storage, read_text

LISTS_ALL_GLOBALS = 0x10400  # from this version, an entry point lists more than its inputs
POINTER_MAKERS = Op.ACCESS_CHAIN, Op.IN_BOUNDS_ACCESS_CHAIN, Op.COPY_OBJECT


def free_binding(reflection: Reflection) -> int:
    """Return the lowest binding that the module does not use in set 0."""
    used = {
        found.get(Decoration.BINDING)
        for found in reflection.decorations.values()
        if found.get(Decoration.DESCRIPTOR_SET) == 0
    }
    return next(binding for binding in range(len(used) + 1) if binding not in used)


@refusing_damage
def bound_entry_point(reflection: Reflection, entry: EntryPoint) -> bytes:
    """Return a module whose only entry point is `entry`, wrapped."""
    return spirv.assemble(Rewriter(reflection, entry).rewrite())


class Rewriter:
    """Builds the wrapper, and then copies the module around it."""

    def __init__(self, reflection: Reflection, entry: EntryPoint) -> None:
        self.reflection = reflection
        self.entry = entry
        self.bound = reflection.module.bound
        self.decorations: list[Instruction] = []
        self.globals: list[Instruction] = []
        self.body: list[Instruction] = []
        self.types = {(each.opcode, each.words): n for n, each in reflection.types.items()}
        # The variables that stood for gl_GlobalInvocationID, which become private.
        self.old_ids = reflection.built_ins(spirv.GLOBAL_INVOCATION_ID)
        # By a pointer type into Input storage: the id of its Private twin.
        self.twins: dict[int, int] = defaultdict(self.new_id)

        self.uint = self.type(Op.TYPE_INT, 32, 0)
        self.uvec3 = self.type(Op.TYPE_VECTOR, self.uint, 3)
        self.true_id = self.variable(Storage.INPUT, self.uvec3)
        self.decorate(self.true_id, Decoration.BUILT_IN, spirv.GLOBAL_INVOCATION_ID)
        self.bounds = self.declare_bounds()
        self.wrapper = self.write_wrapper()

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
        number = self.new_id()
        section.append(Instruction(opcode, (kind, number, *words)))
        return number

    def variable(self, storage: int, pointee: int) -> int:
        pointer = self.type(Op.TYPE_POINTER, storage, pointee)
        return self.define(self.globals, Op.VARIABLE, pointer, storage)

    def decorate(self, *words: int) -> None:
        self.decorations.append(Instruction(Op.DECORATE, words))

    def emit(self, opcode: int, *words: int) -> None:
        self.body.append(Instruction(opcode, words))

    def declare_bounds(self) -> int:
        block = self.type(Op.TYPE_STRUCT, self.uvec3, self.uvec3)
        self.decorate(block, Decoration.BLOCK)
        for member in range(2):
            words = block, member, Decoration.OFFSET, 16 * member
            self.decorations.append(Instruction(Op.MEMBER_DECORATE, words))
        bounds = self.variable(Storage.UNIFORM, block)
        self.decorate(bounds, Decoration.DESCRIPTOR_SET, 0)
        self.decorate(bounds, Decoration.BINDING, free_binding(self.reflection))
        return bounds

    def load_bound(self, member: int) -> int:
        index = self.define(self.globals, Op.CONSTANT, self.uint, member)
        pointer = self.type(Op.TYPE_POINTER, Storage.UNIFORM, self.uvec3)
        address = self.define(self.body, Op.ACCESS_CHAIN, pointer, self.bounds, index)
        return self.define(self.body, Op.LOAD, self.uvec3, address)

    def write_wrapper(self) -> int:
        header = self.reflection.functions[self.entry.function][0].words
        void, signature = header[0], header[3]
        wrapper = self.define(self.body, Op.FUNCTION, void, 0, signature)
        self.emit(Op.LABEL, self.new_id())
        index = self.define(self.body, Op.LOAD, self.uvec3, self.true_id)
        shifted = self.define(self.body, Op.I_ADD, self.uvec3, index, self.load_bound(0))
        for variable in sorted(self.old_ids):
            kind = self.reflection.variables[variable][1]
            self.emit(Op.STORE, variable, self.define(self.body, Op.BITCAST, kind, shifted))
        inside, end = self.new_id(), self.new_id()
        if not self.entry.cooperates:
            boolean = self.type(Op.TYPE_BOOL)
            bvec3 = self.type(Op.TYPE_VECTOR, boolean, 3)
            below = self.define(self.body, Op.U_LESS_THAN, bvec3, index, self.load_bound(1))
            is_inside = self.define(self.body, Op.ALL, boolean, below)
            self.emit(Op.SELECTION_MERGE, end, 0)
            self.emit(Op.BRANCH_CONDITIONAL, is_inside, inside, end)
            self.emit(Op.LABEL, inside)
        self.define(self.body, Op.FUNCTION_CALL, void, self.entry.function)
        self.emit(Op.BRANCH, end)
        self.emit(Op.LABEL, end)
        self.emit(Op.RETURN)
        self.emit(Op.FUNCTION_END)
        return wrapper

    def new_entry_point(self, words: tuple[int, ...]) -> Instruction:
        start = 2 + read_text(words[2:])[1]
        interface = [number for number in words[start:] if number not in self.old_ids]
        interface.append(self.true_id)
        if self.reflection.module.version >= LISTS_ALL_GLOBALS:
            interface += [self.bounds, *sorted(self.old_ids)]
        return Instruction(Op.ENTRY_POINT, (words[0], self.wrapper, *words[2:start], *interface))

    def convert(self, instruction: Instruction, private: set[int]) -> Instruction | None:
        """Return what becomes of an instruction. `private` gathers the pointers into `old_ids`."""
        opcode, words = instruction
        if opcode == Op.ENTRY_POINT:
            is_ours = words[:2] == (spirv.GL_COMPUTE, self.entry.function)
            is_ours = is_ours and read_text(words[2:])[0] == self.entry.name
            return self.new_entry_point(words) if is_ours else None
        if opcode in (Op.EXECUTION_MODE, Op.EXECUTION_MODE_ID):
            is_ours = words[0] == self.entry.function
            return Instruction(opcode, (self.wrapper, *words[1:])) if is_ours else None
        if opcode == Op.DECORATE and words[0] in self.old_ids:
            return None
        if opcode == Op.VARIABLE and words[1] in self.old_ids:
            return Instruction(opcode, (self.twins[words[0]], words[1], Storage.PRIVATE))
        if opcode in POINTER_MAKERS and words[2] in private:
            private.add(words[1])
            return Instruction(opcode, (self.twins[words[0]], *words[1:]))
        return instruction

    def rewrite(self) -> Module:
        private = set(self.old_ids)
        converted = [self.convert(each, private) for each in self.reflection.module.instructions]
        result: list[Instruction] = []
        decorations, new_globals = self.decorations, self.globals
        for instruction in filter(None, converted):
            opcode, words = instruction
            if Op.TYPE_VOID <= opcode <= Op.TYPE_FUNCTION:
                result += decorations
                decorations = []
            elif opcode == Op.FUNCTION:
                result += new_globals
                new_globals = []
            result.append(instruction)
            if opcode == Op.TYPE_POINTER and words[0] in self.twins:
                twin = self.twins[words[0]], Storage.PRIVATE, words[2]
                result.append(Instruction(opcode, twin))
        return Module(self.reflection.module.version, self.bound, result + self.body)
