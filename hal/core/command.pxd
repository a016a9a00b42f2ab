# The plain form of every operation. Nothing here refers to a Python object.
#
# An address is one of three things, so that overlap is always a comparison of numbers:
#   a host pointer;
#   ON_DEVICE | a number that the owning back end chose, unique in the process;
#   IN_SLOT | slot index << SLOT_SHIFT | offset, known only when the command runs.
from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t, uint64_t

from hal.core.bits cimport READ, WRITE


cdef extern from *:
    const uint64_t ON_DEVICE "(1ULL << 63)"
    const uint64_t IN_SLOT "(1ULL << 62)"

cdef enum:
    SLOT_SHIFT = 40
    MOST_SLOTS = 1 << 22
    MOST_DIMENSIONS = 64
    MOST_REGIONS = 80
    DETAIL_ALIGNMENT = 16

cdef enum Kind:
    COPY     # `length` bytes from `src` to `dst`
    UPDATE   # `length` bytes from `detail` to `dst`
    FILL     # `length` bytes at `dst`, from the pattern of `detail_size` bytes in `detail`
    BARRIER  # nothing after it starts until everything before it has ended
    NOTHING  # checked when it was recorded, with nothing left to do
    # From here on, `detail` is an Operation and `length` is the cost in bytes.
    STRIDED  # region 0 from region 1, item by item; a strided fill has a source of zero strides
    BLOCKS
    APPLY
    DISPATCH


cdef struct Command:
    uint8_t kind
    uint32_t detail_size
    uint64_t dst
    uint64_t src
    int64_t length
    void* detail  # holds no pointer into itself, so it may be moved


# One operand of an Operation. It touches only bytes in [address + low, address + high).
cdef struct Region:
    uint64_t address  # of the first item
    int64_t low
    int64_t high
    int64_t itemsize
    int32_t access  # READ and WRITE; 0 for captured data, whose address is an offset in the detail


# Followed by Region[region_count], shape[ndim], strides[region_count][ndim] in bytes, and then
# the parameters of its kind, which hold no operand address.
cdef struct Operation:
    int32_t region_count
    int32_t ndim
    const char* name  # UTF-8, static or kept alive with the command


cdef struct Access:
    uint64_t start
    uint64_t end
    bint writes


cdef inline Region* regions_of(const Operation* operation) noexcept nogil:
    return <Region*>(operation + 1)


cdef inline int64_t* shape_of(const Operation* operation) noexcept nogil:
    return <int64_t*>(regions_of(operation) + operation.region_count)


cdef inline int64_t* strides_of(const Operation* operation, int region) noexcept nogil:
    return shape_of(operation) + (1 + region) * operation.ndim


cdef inline void* parameters_of(const Operation* operation) noexcept nogil:
    return strides_of(operation, operation.region_count)


cdef inline void cover_dimensions(Region* region, int ndim, const int64_t* shape,
                                  const int64_t* strides) noexcept nogil:
    """Set `low` and `high` for a region that is not empty."""
    cdef int axis
    region.low, region.high = 0, region.itemsize
    for axis in range(ndim):
        region.low += min(strides[axis], 0) * (shape[axis] - 1)
        region.high += max(strides[axis], 0) * (shape[axis] - 1)


cdef inline uint64_t slot_address(int64_t index) noexcept nogil:
    return IN_SLOT | (<uint64_t>index << SLOT_SHIFT)


cdef inline int64_t slot_index(uint64_t address) noexcept nogil:
    return (address & ~IN_SLOT) >> SLOT_SHIFT


cdef inline uint64_t resolve(uint64_t address, const uint64_t* slots) noexcept nogil:
    if address & IN_SLOT:
        return slots[slot_index(address)] + (address & ((<uint64_t>1 << SLOT_SHIFT) - 1))
    return address


cdef inline uint64_t resolve_region(const Operation* operation, int index,
                                    const uint64_t* slots) noexcept nogil:
    cdef const Region* region = regions_of(operation) + index
    if region.access == 0:
        return <uint64_t>operation + region.address
    return resolve(region.address, slots)


cdef inline int list_accesses(const Command* command, Access* accesses) noexcept nogil:
    """Store the byte ranges that a command touches, at most MOST_REGIONS, and count them."""
    cdef const Region* region
    cdef int index, count = 0
    if command.kind >= STRIDED:
        for index in range((<Operation*>command.detail).region_count):
            region = regions_of(<Operation*>command.detail) + index
            if region.access & (READ | WRITE) and region.high > region.low:
                accesses[count] = Access(region.address + region.low, region.address + region.high,
                                         region.access & WRITE != 0)
                count += 1
        return count
    if command.kind > FILL or command.length == 0:
        return 0
    accesses[0] = Access(command.dst, command.dst + command.length, True)
    if command.kind != COPY:
        return 1
    accesses[1] = Access(command.src, command.src + command.length, False)
    return 2


cdef inline bint is_transfer(const Command* command) noexcept nogil:
    """Whether `length` truly bounds the command's time, as it cannot for a kernel."""
    return command.kind < APPLY


cdef inline const char* name_of(const Command* command) noexcept nogil:
    if command.kind >= STRIDED:
        return (<Operation*>command.detail).name
    if command.kind == COPY:
        return "copy"
    if command.kind == UPDATE:
        return "update"
    if command.kind == FILL:
        return "fill"
    if command.kind == BARRIER:
        return "barrier"
    return "nothing"
