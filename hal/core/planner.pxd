from libc.stdint cimport int64_t

from hal.core.command cimport Command
from hal.core.plan cimport Planned


# `slots` lists the Slot of each index; distinct slots are taken not to overlap anything.
# With `tiled`, as for the host, it forms chains. The plan points into `commands`.
cdef Planned make_plan(const Command* commands, int64_t count, list slots, bint tiled)
