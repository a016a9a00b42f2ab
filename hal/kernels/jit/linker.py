"""Turns LLVM modules into an object file for this CPU, and loads such a file."""

import ctypes
from collections.abc import Mapping
from typing import Any, NamedTuple

import llvmlite.binding as llvm

from hal.kernels.elf import undefined_symbols
from hal.kernels.jit.stack import STACK_END_ADDRESS

ENTRY, STACK_END = "hal_entry", "hal_stack_end"

llvm.initialize_native_target()
llvm.initialize_native_asmprinter()
llvm.add_symbol(STACK_END, STACK_END_ADDRESS)


class ObjectCode(NamedTuple):
    """An object file that defines ENTRY, and what was learnt while compiling it."""

    content: bytes
    dtypes: tuple[str, ...]  # of an elementwise function's inputs, and then of its outputs
    bounded: bool  # the function has no loop
    portable: bool  # it holds no address and no object of this process


def host_cpu() -> tuple[str, str]:
    """Return the name and the features of the CPU that code is compiled for."""
    features = llvm.get_host_cpu_features().flatten()
    if "+avx512f" in features:  # LLVM would leave half of each register idle on some models
        features += ",-prefer-256-bit"
    return llvm.get_host_cpu_name(), features


def _target_machine() -> Any:
    name, features = host_cpu()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    return target.create_target_machine(name, features, opt=3, codemodel="jitdefault", jit=True)


def emit_object(module: Any, exported: set[str]) -> bytes:
    """Optimize a module as a whole, hiding all but ENTRY and `exported`."""
    for value in (*module.functions, *module.global_variables):
        if not value.is_declaration and value.name not in {ENTRY, *exported}:
            value.linkage = llvm.Linkage.internal
    module.verify()
    machine = _target_machine()
    tuning = llvm.create_pipeline_tuning_options(speed_level=3)
    tuning.loop_vectorization = tuning.slp_vectorization = True
    passes = llvm.create_pass_builder(machine, tuning)
    passes.getModulePassManager().run(module, passes)
    return bytes(machine.emit_object(module))


class Code:
    """Machine code, which lives as long as this object does."""

    def __init__(self, compiled: ObjectCode, frozen: object = None) -> None:
        self._frozen = frozen  # what the code points into
        self.address = 0
        self.bounded = compiled.bounded
        self.dtypes = compiled.dtypes
        self._content = compiled.content
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _target_machine())

    def missing(self) -> list[str]:
        """Return the symbols that it needs and this process lacks. LLVM would abort on them."""
        needed = undefined_symbols(self._content)
        return [name for name in needed if not llvm.address_of_symbol(name)]

    def link(self, environments: Mapping[str, object] | None = None) -> bool:
        """Set `address`, unless a symbol is missing. `environments` are numba's, by symbol."""
        if self.missing():
            return False
        self._engine.add_object_file(llvm.ObjectFileRef.from_data(self._content))
        self._engine.finalize_object()
        self._environments = environments or {}
        for name, environment in self._environments.items():
            place = self._engine.get_global_value_address(name)
            ctypes.c_void_p.from_address(place).value = id(environment)
        self.address = self._engine.get_function_address(ENTRY)
        return True
