cimport cython
from libc.stdint cimport int64_t, uint64_t

from hal.core.command cimport IN_SLOT, Region, slot_index


# Where the bytes of a slot really lie. Commands are recorded as if they lay side by side. The axes
# run from the outermost, and the last is always one of bytes that do lie side by side.
@cython.final
cdef class SlotLayout:
    cdef uint64_t origin  # the address of the slot's first byte
    cdef int ndim
    cdef int64_t* extents  # owns all three arrays
    cdef int64_t* packed  # the strides as recorded
    cdef int64_t* strides


cdef SlotLayout new_slot_layout(uint64_t origin, int ndim, const int64_t* shape,
                                const int64_t* strides, int64_t itemsize)
# If a recorded dimension runs through one axis several times, returns how many of its items make
# one turn. Otherwise 0.
cdef int64_t find_split(SlotLayout layout, int64_t extent, int64_t stride) noexcept
# Turns a recorded region and its strides into the real ones. Returns false, and leaves both of no
# use, if the view runs off the end of an axis.
cdef bint map_view(SlotLayout layout, Region* region, int ndim, const int64_t* shape,
                   int64_t* strides) noexcept


cdef inline SlotLayout layout_at(dict layouts, uint64_t address):
    """Return the layout of the slot that an address is in, or None. `layouts` is by slot index."""
    return layouts.get(slot_index(address)) if address & IN_SLOT else None
