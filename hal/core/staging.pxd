from hal.core.command cimport Command
from hal.core.program cimport Program


# Appends a command that works on packed temporaries, between the copies that fill them from its
# strided bindings and take its outputs back. `layouts` has a SlotLayout by the index of each.
cdef int add_staged(Program program, dict layouts, const Command* command) except -1
