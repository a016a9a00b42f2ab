"""Draws the commands of a recording, what each must follow, and the chains that they form."""
cimport cython
from libc.stdint cimport int64_t

from hal.core.apply cimport application_of
from hal.core.command cimport (
    Access, APPLY, BARRIER, Command, DISPATCH, IN_SLOT, list_accesses, MOST_REGIONS, name_of,
    NOTHING, Operation, slot_index,
)
from hal.core.dispatch cimport dispatch_of
from hal.core.memory cimport Slot
from hal.core.plan cimport Chain, Planned
from hal.core.program cimport Program

from bisect import bisect_right

from hal.core.dot import digraph, quote


# The last command that wrote each byte, and those that have read it since.
@cython.final
@cython.internal
cdef class History:
    cdef list starts  # of each segment, which ends where the next starts
    cdef list writers  # None if there is none
    cdef list readers

    def __cinit__(self):
        self.starts, self.writers, self.readers = [0], [None], [[]]

    cdef Py_ssize_t cut(self, object address) except -1:
        """Return the segment that starts at `address`, splitting one if need be."""
        cdef Py_ssize_t after = bisect_right(self.starts, address)
        if self.starts[after - 1] == address:
            return after - 1
        self.starts.insert(after, address)
        self.writers.insert(after, self.writers[after - 1])
        self.readers.insert(after, list(self.readers[after - 1]))
        return after

    cdef set add(self, object number, const Access* accesses, int count):
        """Note a command's accesses, and return the commands that it directly follows."""
        cdef set earlier = set()
        cdef Py_ssize_t first, end, segment
        cdef int index
        for index in range(count):
            first, end = self.cut(accesses[index].start), self.cut(accesses[index].end)
            for segment in range(first, end):
                readers = self.readers[segment]
                # Whatever follows a reader follows its writer too.
                if accesses[index].writes and readers and readers != [number]:
                    earlier.update(readers)
                else:
                    earlier.add(self.writers[segment])
                readers.append(number)
            if accesses[index].writes:
                self.starts[first + 1:end] = []
                self.writers[first:end] = [number]
                self.readers[first:end] = [[]]
        return earlier - {None, number}


cdef list list_edges(Program program):
    cdef Access accesses[MOST_REGIONS]
    cdef History history = History()
    cdef const Command* command
    cdef int64_t number
    cdef dict unfollowed = {}
    cdef list edges = [], barrier = []  # the last one, if any
    for number in range(program.count):
        command = program.commands + number
        if command.kind == NOTHING:
            continue
        if command.kind == BARRIER:
            earlier, history, barrier = list(unfollowed), History(), [number]
        else:
            earlier = history.add(number, accesses, list_accesses(command, accesses)) or barrier
        for each in sorted(earlier):
            unfollowed.pop(each, None)
            edges.append(f"c{each} -> c{number}")
        unfollowed[number] = None
    return edges


cdef str describe_size(const Command* command):
    cdef const Operation* operation = <Operation*>command.detail
    if command.kind == APPLY:
        return f"{application_of(operation).items:,} items"
    if command.kind == DISPATCH:
        if dispatch_of(operation).indirect:
            return "a grid from memory"
        return f"{dispatch_of(operation).items:,} items"
    return f"{command.length:,} bytes"


cdef str style_of(Program program, int64_t number):
    cdef const Command* command = program.commands + number
    cdef Access accesses[MOST_REGIONS]
    cdef int index
    title = f"{number}: {name_of(command).decode(errors='replace')}"
    if command.kind in (BARRIER, NOTHING):
        return f"label={quote(title)}, style=dashed"
    lines = dict.fromkeys([title, describe_size(command)])
    for index in range(list_accesses(command, accesses)):
        if accesses[index].start & IN_SLOT:
            name = (<Slot>program.slots[slot_index(accesses[index].start)]).name
            if name is not None:
                lines[f"{'writes' if accesses[index].writes else 'reads'} {name}"] = None
    return "label=" + quote("\n".join(lines))


cdef str program_to_dot(Program program, bint tiled, object label):
    cdef Planned planned = program.plan(True) if tiled else None
    cdef const Chain* chain
    cdef int64_t index, link
    cdef dict nodes = {index: f"c{index} [{style_of(program, index)}]"
                       for index in range(program.count)}
    cdef list clusters = []
    for index in range(planned.step_count if tiled else 0):
        chain = planned.plan.steps[index].chain
        if chain != NULL:
            title = quote(f"chain, in tiles of {min(chain.tile, chain.items):,} items")
            members = [nodes.pop(chain.links[link].command - program.commands)
                       for link in range(chain.link_count)]
            clusters.append(";\n    ".join([f"subgraph cluster{index} {{ label={title}",
                                            "style=rounded", *members]) + " }")
    return digraph(label, [*clusters, *nodes.values(), *list_edges(program)])
