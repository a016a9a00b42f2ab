cimport cython

from hal.core.backend cimport Backend
from hal.core.batch cimport Batch
from hal.core.program cimport Program


@cython.final
cdef class CommandBuffer:
    cdef readonly Backend device
    cdef readonly object mode
    cdef readonly str label
    cdef bytes encoded_label
    cdef int category_bits
    cdef bint one_shot
    # Its critical section guards this. With no program it is initial; with a sealed one, ready.
    cdef Program program
    cdef object __weakref__


cdef CommandBuffer new_command_buffer(Backend device, object mode, object categories, object label)
# Checks everything about running these command buffers, and then uses up the one-shot ones. If it
# `waits`, queued work that conflicts with them has ended.
cdef Batch take_batch(Backend device, tuple command_buffers, object bindings, object repeat,
                      bint waits)
