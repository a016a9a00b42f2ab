# The structs of DLPack 1, and arrays on the tensors that they describe.
cimport numpy as cnp
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t


cdef enum:
    DL_COMPLEX = 5

cdef struct DLTensor:
    char* data
    int32_t device_type
    int32_t device_id
    int32_t ndim
    uint8_t code
    uint8_t bits
    uint16_t lanes
    int64_t* shape
    int64_t* strides  # in items; NULL for C order
    uint64_t byte_offset


cdef struct DLManagedTensorVersioned:
    uint32_t major
    uint32_t minor
    void* manager
    void* deleter
    uint64_t flags
    DLTensor tensor


ctypedef int (*Describe)(void* exporter, DLTensor* tensor) except -1

cdef struct DLPackExchangeAPI:
    uint32_t major
    uint32_t minor
    DLPackExchangeAPI* older
    void* allocate
    void* export_managed
    void* import_managed
    Describe describe  # may be NULL; what it stores holds until Python code next runs


# Asks `exporter` for its tensor, and returns the capsule that keeps `tensor` valid.
cdef object export_tensor(object exporter, const char* name, DLTensor* tensor, bint* writable)
cdef Describe find_describe(object kind) except? NULL  # NULL if the class has none
cdef cnp.ndarray array_on_tensor(const DLTensor* tensor, bint writable, object owner,
                                 const char* name)
# The name of the number format that `dtype` stands in for because NumPy lacks it, or None.
cdef str stood_in_for(cnp.dtype dtype)
