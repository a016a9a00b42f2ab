cimport cython
cimport numpy as cnp

from hal.core.memory cimport Revocable
from hal.core.run cimport WatchedAddress
from hal.core.storage_pins cimport Pin


# Keeps a torch tensor's storage alive. torch may still replace the bytes in it.
@cython.final
cdef class TensorStorage(Revocable):
    cdef object tensor
    cdef object storage
    cdef bint is_detached  # it was given under torch.no_grad(), although it requires grad
    # Set once, by pin(), under the object's critical section.
    cdef Pin* pinned
    cdef WatchedAddress watched


cdef bint is_tensor(object operand) except -1
cdef cnp.ndarray adopt_tensor(object tensor, const char* name)
# Returns `value` as an array of a number format that NumPy lacks, rounded as torch rounds it.
cdef cnp.ndarray convert_with_torch(object value, str format_name)
