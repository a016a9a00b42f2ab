"""Makes an entry point follow a grid of items, where Vulkan launches only whole workgroups.

The entry point is wrapped in what GLSL would write as

    layout(set = 0, binding = free) uniform Bounds { uvec3 offset; uvec3 size; ... };
    void wrapper() {
        if (all(lessThan(gl_GlobalInvocationID, size))) {
            id = gl_GlobalInvocationID + offset;
            entry();
        }
    }

and reads `id` wherever it read gl_GlobalInvocationID. One whose invocations cooperate is called
unconditionally, because all of a workgroup must reach each barrier. The block ends with the size of
each binding, for robustness.py.
"""

from collections import defaultdict

from hal.vulkan import spirv
from hal.vulkan.builder import Builder
from hal.vulkan.reflection import EntryPoint, Reflection, refusing_damage
from hal.vulkan.robustness import AccessChecker, Target
from hal.vulkan.spirv import POINTER_MAKERS, Decoration, Instruction, Module, Op, Storage, read_text

LISTS_ALL_GLOBALS = 0x10400  # from this version, an entry point lists more than its inputs
SIZES_OFFSET = 48  # as in Bounds in dispatch.pyx


def free_binding(reflection: Reflection) -> int:
    """Return the lowest binding that the module does not use in set 0."""
    used = {
        found.get(Decoration.BINDING)
        for found in reflection.decorations.values()
        if found.get(Decoration.DESCRIPTOR_SET) == 0
    }
    return next(binding for binding in range(len(used) + 1) if binding not in used)


@refusing_damage
def bound_entry_point(reflection: Reflection, entry: EntryPoint, target: Target) -> bytes:
    """Return a module whose only entry point is `entry`, wrapped."""
    return spirv.assemble(Rewriter(reflection, entry).rewrite(target))


class Rewriter(Builder):
    """Builds the wrapper, and then copies the module around it."""

    def __init__(self, reflection: Reflection, entry: EntryPoint) -> None:
        super().__init__(reflection)
        self.reflection = reflection
        self.entry = entry
        # The variables that stood for gl_GlobalInvocationID, which become private.
        self.old_ids = reflection.built_ins(spirv.GLOBAL_INVOCATION_ID)
        # By a pointer type into Input storage: the id of its Private twin.
        self.twins: dict[int, int] = defaultdict(self.new_id)

        self.uvec3 = self.type(Op.TYPE_VECTOR, self.uint, 3)
        self.true_id = self.variable(Storage.INPUT, self.uvec3)
        self.decorate(self.true_id, Decoration.BUILT_IN, spirv.GLOBAL_INVOCATION_ID)
        self.bounds = self.declare_bounds()
        self.wrapper = self.write_wrapper()

    def declare_bounds(self) -> int:
        count = len(self.entry.descriptors)
        block = self.type(Op.TYPE_STRUCT, self.uvec3, self.uvec3, *[self.uint] * count)
        self.decorate(block, Decoration.BLOCK)
        for member, offset in enumerate([0, 16, *range(SIZES_OFFSET, SIZES_OFFSET + 4 * count, 4)]):
            words = block, member, Decoration.OFFSET, offset
            self.decorations.append(Instruction(Op.MEMBER_DECORATE, words))
        bounds = self.variable(Storage.UNIFORM, block)
        self.decorate(bounds, Decoration.DESCRIPTOR_SET, 0)
        self.decorate(bounds, Decoration.BINDING, free_binding(self.reflection))
        return bounds

    def load_bound(self, section: list[Instruction], member: int, kind: int) -> int:
        pointer = self.type(Op.TYPE_POINTER, Storage.UNIFORM, kind)
        address = self.define(section, Op.ACCESS_CHAIN, pointer, self.bounds, self.constant(member))
        return self.define(section, Op.LOAD, kind, address)

    def load_size(self, section: list[Instruction], binding: int) -> int:
        return self.load_bound(section, 2 + binding, self.uint)

    def write_wrapper(self) -> int:
        header = self.reflection.functions[self.entry.function][0].words
        void, signature = header[0], header[3]
        wrapper = self.compute(Op.FUNCTION, void, 0, signature)
        self.emit(Op.LABEL, self.new_id())
        index = self.compute(Op.LOAD, self.uvec3, self.true_id)
        offset = self.load_bound(self.functions, 0, self.uvec3)
        shifted = self.compute(Op.I_ADD, self.uvec3, index, offset)
        for variable in sorted(self.old_ids):
            kind = self.reflection.variables[variable][1]
            self.emit(Op.STORE, variable, self.compute(Op.BITCAST, kind, shifted))
        if self.entry.cooperates:
            self.compute(Op.FUNCTION_CALL, void, self.entry.function)
        else:
            boolean = self.type(Op.TYPE_BOOL)
            size = self.load_bound(self.functions, 1, self.uvec3)
            below = self.compute(Op.U_LESS_THAN, self.type(Op.TYPE_VECTOR, boolean, 3), index, size)
            _, end = self.begin_if(self.compute(Op.ALL, boolean, below))
            self.compute(Op.FUNCTION_CALL, void, self.entry.function)
            self.end_if(end)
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

    def rewrite(self, target: Target) -> Module:
        private = set(self.old_ids)
        checker = AccessChecker(self.reflection, self.entry, target, self, self.load_size)
        converted: list[Instruction | None] = []
        in_functions = False
        for each in self.reflection.module.instructions:
            in_functions |= each.opcode == Op.FUNCTION
            replacements = checker.rewrite(each) if in_functions else [each]
            converted += [self.convert(replacement, private) for replacement in replacements]
        result = [Instruction(Op.CAPABILITY, (number,)) for number in sorted(self.capabilities)]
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
        return Module(self.reflection.module.version, self.bound, result + self.functions)
