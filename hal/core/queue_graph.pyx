"""Draws the work of a queue and what each piece waits for."""
from libc.stdint cimport int64_t

from hal.core.graph cimport name_of_node, Node
from hal.core.ledger cimport Handle, Ledger
from hal.core.outlook cimport key_of, sources_of
from hal.core.payload cimport Payload
from hal.native.sync cimport load_seq

from hal.core.dot import digraph, quote
from hal.core.flags import EventStatus


cdef str identifier(tuple name):
    return f"n{name[0]}_{name[1]}"


cdef str style_outside(Ledger ledger, tuple source):
    (owner, position), is_timepoint, is_gate = source
    if is_timepoint:
        text = f"semaphore {owner} at {position}"
    elif is_gate:
        text = f"user event {owner}"
    else:
        text = f"#{position}" + ("" if owner == ledger.line.serial else f" of queue {owner}")
    return f"label={quote(text)}, style=dashed"


def draw_queue(Ledger ledger, label, list history):
    """Return the Graphviz text for the pending work and for `history`'s (handle, description)."""
    cdef Handle handle
    cdef Payload payload
    cdef Node* node
    cdef int64_t index
    cdef dict work = {}, nodes = {}, edges = {}
    cdef list unfollowed = []
    for handle in ledger.unsettled(0):
        payload = handle.payload()
        work[handle.node.sequence] = handle, None if payload is None else payload.describe()
    for handle, description in history:
        work[handle.node.sequence] = handle, description
    for _, (handle, description) in sorted(work.items()):
        node = handle.node
        name = key_of(name_of_node(node))
        status = EventStatus(load_seq(&node.status)).name
        what = description or ("barrier" if node.holds_back_later else "marker")
        nodes[name] = "label=" + quote(f"#{node.sequence} {what}\n{status}")
        if node.needs_head:
            for earlier in unfollowed:
                edges[earlier, name] = None
            unfollowed.clear()
        unfollowed.append(name)
        for source in sources_of(node, False):
            nodes.setdefault(source[0], style_outside(ledger, source))
            edges[source[0], name] = None
        for index in range(node.signal_count):
            point = key_of(node.signals[index].point)
            nodes.setdefault(point, style_outside(ledger, (point, True, True)))
            edges[name, point] = None
    return digraph(label, [f"{identifier(name)} [{style}]" for name, style in nodes.items()]
                   + [f"{identifier(tail)} -> {identifier(head)}" for tail, head in edges])
