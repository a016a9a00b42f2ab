"""Keeps torch from freeing bytes that queued work is using.

`resize_` and `share_memory_` give a storage new bytes and free the old ones, whoever holds it, and
torch has no call that prevents both. It frees them by calling a function that the storage points
to. hal puts a function of its own there, which calls the original once the last pin has gone.
"""
cimport cython
from libc.stdint cimport int64_t
from libc.stdlib cimport free, malloc

from hal.native.sync cimport (
    add_seq, Atomic, LineGap, load_relaxed, pthread_atfork, store_relaxed,
)
from hal.runtime.lock cimport lock, Lock, unlock

from functools import cache

from hal.core.errors import FailedPreconditionError

cdef enum:
    BUCKET_BITS = 16  # pages of the table that no pin has used take no memory
    STRIPES = 64

ctypedef void (*Deleter)(void* context) noexcept nogil


# How c10::StorageImpl begins (c10/core/StorageImpl.h and c10/util/UniqueVoidPtr.h).
cdef struct StorageImpl:
    void* virtual_table
    int64_t reference_counts
    Atomic data
    Deleter deleter
    void* context


# A deleter that hal has replaced. The storage keeps hal's until it frees its bytes: another thread
# could be in the middle of that, so there is no safe moment to put the original back.
cdef struct Pin:
    Pin* next  # in its bucket, until torch has let go of the bytes
    Atomic references  # one for torch, and one for each user; sequentially consistent
    Deleter deleter
    void* context


cdef struct Stripe:
    Lock lock  # guards the buckets whose index is its own, modulo STRIPES
    LineGap gap

cdef Stripe stripes[STRIPES]
cdef Pin* buckets[1 << BUCKET_BITS]  # by context, which is all that a deleter is given


cdef inline uint64_t bucket_of(void* context) noexcept nogil:
    return (<uint64_t>context * 0x9E3779B97F4A7C15ULL) >> (64 - BUCKET_BITS)


cdef Pin** find(void* context) noexcept nogil:
    """Return the link to a pin that is listed. The bucket's lock is held."""
    cdef Pin** link = buckets + bucket_of(context)
    while link[0].context != context:
        link = &link[0].next
    return link


cdef void release_pin(Pin* pin) noexcept nogil:
    if pin != NULL and add_seq(&pin.references, -1) == 1:
        pin.deleter(pin.context)
        free(pin)


cdef void delete_when_unpinned(void* context) noexcept nogil:
    """torch calls this, on any thread, in place of the storage's deleter."""
    cdef Lock* bucket_lock = &stripes[bucket_of(context) % STRIPES].lock
    lock(bucket_lock)
    cdef Pin** link = find(context)
    cdef Pin* pin = link[0]
    link[0] = pin.next
    unlock(bucket_lock)
    release_pin(pin)


cdef StorageImpl* implementation_of(object storage) except NULL:
    return <StorageImpl*><uint64_t>storage._cdata


@cache
@cython.binding(True)
def has_known_layout(storage_class):
    """torch's own allocator gives the address of the bytes as their context too."""
    probe = storage_class(64, device="cpu")
    cdef const StorageImpl* impl = implementation_of(probe)
    return load_relaxed(&impl.data) == <int64_t>impl.context == probe.data_ptr()


cdef Pin* pin_storage(object storage, WatchedAddress* watched) except? NULL:
    if not has_known_layout(type(storage)):
        raise FailedPreconditionError("hal cannot keep this build of torch from freeing a tensor's "
                                      "memory while it is in use: pass tensor.numpy()")
    cdef StorageImpl* impl = implementation_of(storage)
    watched[0] = WatchedAddress(&impl.data, load_relaxed(&impl.data))
    # torch knows shared memory by its deleter, and does not move it.
    if impl.context == NULL or impl.deleter != delete_when_unpinned and storage.is_shared():
        return NULL
    cdef uint64_t bucket = bucket_of(impl.context)
    cdef Pin* pin
    lock(&stripes[bucket % STRIPES].lock)
    if impl.deleter == delete_when_unpinned:
        pin = find(impl.context)[0]
        add_seq(&pin.references, 1)
    else:
        pin = <Pin*>malloc(sizeof(Pin))
        if pin != NULL:
            pin.next, pin.deleter, pin.context = buckets[bucket], impl.deleter, impl.context
            store_relaxed(&pin.references, 2)
            buckets[bucket], impl.deleter = pin, delete_when_unpinned
    unlock(&stripes[bucket % STRIPES].lock)
    if pin == NULL:
        raise MemoryError()
    return pin


cdef void lock_all() noexcept nogil:
    cdef int index
    for index in range(STRIPES):
        lock(&stripes[index].lock)


cdef void unlock_all() noexcept nogil:
    cdef int index
    for index in range(STRIPES):
        unlock(&stripes[index].lock)


pthread_atfork(lock_all, unlock_all, unlock_all)
