"""Checks that bindings leave the outputs of each command apart."""
cimport numpy as cnp
from libc.stdint cimport int64_t

from hal.core.bits cimport WRITE
from hal.core.command cimport (
    APPLY, Command, DISPATCH, IN_SLOT, name_of, ON_DEVICE, Operation, Region, regions_of, shape_of,
    STRIDED, strides_of,
)
from hal.core.dispatch cimport outline, ranges_meet
from hal.core.memory cimport new_layout
from hal.core.operand cimport share_bytes

import numpy as np

from hal.core.errors import InvalidArgumentError

cnp.import_array()


cdef inline const Region* region_of(Program program, tuple output) except NULL:
    cdef const Command* command = program.commands + <int64_t>output[0]
    return regions_of(<Operation*>command.detail) + <int>output[1]


cdef cnp.ndarray layout_of(Program program, tuple output):
    """Return an array with the addresses of an output, never to be read."""
    cdef const Command* command = program.commands + <int64_t>output[0]
    cdef const Operation* operation = <Operation*>command.detail
    cdef const Region* region = region_of(program, output)
    if command.kind == DISPATCH:
        return outline(operation, output[1])
    return new_layout(region.address & ~ON_DEVICE, np.dtype(f"V{region.itemsize}"), operation.ndim,
                      <cnp.npy_intp*>shape_of(operation),
                      <cnp.npy_intp*>strides_of(operation, output[1]))


cdef bint overlap(Program program, tuple one, tuple other) except -1:
    cdef const Region* first = region_of(program, one)
    cdef const Region* second = region_of(program, other)
    return (ranges_meet(first, first.address, second, second.address)
            and share_bytes(layout_of(program, one), layout_of(program, other)))


cdef int require_disjoint_outputs(Program program) except -1:
    """A copy that takes a staged output back to its binding counts as part of its command."""
    cdef const Command* command
    cdef const Region* region
    cdef int64_t index, number, last_number = -1
    cdef int operand
    cdef list outputs = []  # (command, region) for the user's command in hand
    for index in range(program.count if program.has_kernels else 0):
        command = program.commands + index
        number = index if program.numbers is None else (<int64_t*>program.numbers.data)[index]
        if number != last_number:
            outputs.clear()
            last_number, name = number, None
        if command.kind >= APPLY:
            name = <bytes>name_of(command)
        elif command.kind != STRIDED or name is None:
            continue
        for operand in range((<Operation*>command.detail).region_count):
            region = regions_of(<Operation*>command.detail) + operand
            if region.access & WRITE and not region.address & IN_SLOT:
                for earlier in outputs:
                    if overlap(program, earlier, (index, operand)):
                        raise InvalidArgumentError(
                            f"two outputs of command {number} ({name.decode(errors='replace')}) "
                            "are bound to memory that overlaps")
                outputs.append((index, operand))
    return 0
