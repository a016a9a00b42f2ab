from libc.stdint cimport uint64_t

from hal.core.run cimport WatchedAddress


cdef struct Pin

# Keeps the bytes of a torch.UntypedStorage allocated until `release_pin`, even if torch replaces
# them. Returns NULL if they need no pin. `watched` is valid for as long as the storage lives.
cdef Pin* pin_storage(object storage, WatchedAddress* watched) except? NULL
cdef void release_pin(Pin* pin) noexcept nogil  # NULL is ignored
