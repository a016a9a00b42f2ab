"""Lets the garbage collector free a queued call that can never run.

An object may hold a user event, and queue one of its own methods to wait for it. The collector
cannot see through the graph, so if the graph held the method, the object would never go. Until the
event or semaphore is signalled, or work is queued that will signal it, it holds the method instead.
"""
cimport cython

from hal.native.sync cimport add_seq

from heapq import heappop, heappush
from weakref import ref


@cython.final
cdef class Closure:
    """A function, its arguments, and the context of the thread that queued it."""


@cython.final
cdef class Holder:
    """Where a call finds its closure."""

    cdef int open_gate(self, Closure closure) except -1:
        if add_seq(&self.shut_gates, -1) == 1:
            with cython.critical_section(self):
                self.closure = closure
        return 0

    cdef Closure get(self):
        with cython.critical_section(self):
            return self.closure


@cython.final
cdef class GatedCalls:
    """The calls that cannot run until a user event or semaphore is signalled."""

    cdef bint is_held(self, int64_t value) noexcept:
        with cython.critical_section(self):
            return value > self.released_through

    cdef int hold(self, Holder holder, Closure closure, int64_t value) except -1:
        entry = (value, id(holder), holder, closure)
        held = []  # made outside the critical section, since a collection would interrupt that
        with cython.critical_section(self):
            if value > self.released_through:
                self.held = self.held or held
                heappush(self.held, entry)
                add_seq(&holder.shut_gates, 1)
        return 0

    cdef int release(self, int64_t value) except -1:
        with cython.critical_section(self):
            self.released_through = max(self.released_through, value)
            while self.held and self.held[0][0] <= value:
                _, _, holder, closure = heappop(self.held)
                (<Holder>holder).open_gate(closure)
        return 0


@cython.final
@cython.freelist(8)
@cython.no_gc
cdef class Gate:
    """What some work is waiting for."""


cdef Gate new_gate(GatedCalls calls, int64_t value):
    cdef Gate gate = Gate.__new__(Gate)
    gate.calls, gate.value = ref(calls), value
    return gate
