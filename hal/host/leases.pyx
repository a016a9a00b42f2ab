"""The blocks of shared memory that this process has mapped, and what it tells their keepers.

A block has one address in a process, since overlap is judged by address. It stays mapped for a
while after its last user has gone, because mapping it costs more than filling it. The keeper gives
such a block back to its maker once no other process needs it.
"""
from libc.stdint cimport INT64_MAX, int64_t, uintptr_t
from libc.stdlib cimport calloc, free
from libc.string cimport memcmp, memmove
from posix.mman cimport MAP_FAILED, MAP_SHARED, PROT_READ, PROT_WRITE, mmap, munmap

from hal.host.eviction cimport (
    IdleStore, may_stay_idle, note_mapped_idle, raise_peak, set_other_store,
)
from hal.host.keeper_link cimport (
    ADDRESS_BYTES, ALLOCATE, CLAIM, CLAIM_HELD, RELEASE, SYNCHRONIZE, Link, Reply, Request, ask,
    close_link, finish_fork, is_open, prepare_fork, request, tell,
)
from hal.host.shelves cimport count_held, count_idle, current_epoch
from hal.native.sync cimport pthread_atfork
from hal.runtime.lock cimport Lock, lock, unlock
from hal.runtime.tuning cimport HEAP_BLOCK_LIMIT, MAX_IDLE_SHARED_BLOCKS, SHARED_WINDOW_BYTES


cdef extern from "<search.h>" nogil:
    ctypedef int (*Comparison)(const void*, const void*) noexcept nogil
    void* tsearch(const void* key, void** root, Comparison compare)
    void* tfind(const void* key, void** root, Comparison compare)
    void* tdelete(const void* key, void** root, Comparison compare)


# One keeper's memory.
cdef struct Store:
    Store* next
    Link link
    void* mappings  # a tree by range
    int64_t used_leases


cdef struct Mapping:
    int64_t offset, length
    char* data
    Store* store
    int64_t leases


# Guards all of these, and is held across each request, so that a keeper hears of changes in the
# order in which they happen. Its holder never needs the GIL.
cdef Lock registry_lock
cdef Store* stores = NULL
cdef Store* home = NULL  # where new blocks are made
cdef void* used = NULL  # the leases that have users, in a tree by address
cdef Lease* idle[MAX_IDLE_SHARED_BLOCKS]  # the others, oldest first
cdef int idle_count = 0
cdef int64_t forks = 0, generation = 0


cdef int compare_ranges(const void* left, const void* right) noexcept nogil:
    cdef const Mapping* a = <const Mapping*>left
    cdef const Mapping* b = <const Mapping*>right
    cdef int64_t difference = a.offset - b.offset if a.offset != b.offset else a.length - b.length
    return (difference > 0) - (difference < 0)


cdef int compare_addresses(const void* left, const void* right) noexcept nogil:
    """Leases that overlap are equal, so any byte of one finds it."""
    cdef const Lease* a = <const Lease*>left
    cdef const Lease* b = <const Lease*>right
    return (<uintptr_t>a.data >= <uintptr_t>b.data + b.capacity) - (
        <uintptr_t>b.data >= <uintptr_t>a.data + a.capacity)


cdef inline void* item_of(void* node) noexcept nogil:
    return NULL if node == NULL else (<void**>node)[0]


cdef Lease* used_at(const char* data) noexcept nogil:
    cdef Lease key
    key.data, key.capacity = <char*>data, 1
    return <Lease*>item_of(tfind(&key, &used, compare_addresses))


cdef Store* find_store(const char* address, Link* link) noexcept nogil:
    """Return the open store with that address, or the home for NULL. Take over `link`."""
    global stores, home
    cdef const char* wanted = address if link == NULL else link.address
    cdef Store* store = home if wanted == NULL else stores
    while wanted != NULL and store != NULL and (
            store.link.socket < 0 or memcmp(store.link.address, wanted, ADDRESS_BYTES) != 0):
        store = store.next
    if store != NULL and not is_open(&store.link):
        store = NULL
    if link == NULL:
        return store
    if store == NULL:
        store = <Store*>calloc(1, sizeof(Store))
        if store != NULL:
            store.link, store.next, stores = link[0], stores, store
            link.socket = link.file = -1
    close_link(link)
    if address == NULL:
        home = store
    return store


cdef void close_unused_stores(bint home_too) noexcept nogil:
    global home
    cdef Store** link = &stores
    cdef Store* store
    while link[0] != NULL:
        store = link[0]
        if store.mappings != NULL or (store == home and not home_too):
            link = &store.next
            continue
        if store == home:
            home = NULL
        link[0] = store.next
        close_link(&store.link)
        free(store)


cdef Mapping range_for(int64_t offset, int64_t capacity) noexcept nogil:
    """A small block is mapped with the window that it starts in, which overlaps the next one."""
    if capacity > HEAP_BLOCK_LIMIT:
        return Mapping(offset, capacity, NULL, NULL, 0)
    return Mapping(offset - offset % SHARED_WINDOW_BYTES, SHARED_WINDOW_BYTES + HEAP_BLOCK_LIMIT,
                   NULL, NULL, 0)


cdef Mapping* find_mapping(Store* store, int64_t offset, int64_t capacity) noexcept nogil:
    cdef Mapping key = range_for(offset, capacity)
    return <Mapping*>item_of(tfind(&key, &store.mappings, compare_ranges))


cdef Mapping* new_mapping(Store* store, int64_t offset, int64_t capacity) noexcept nogil:
    cdef Mapping* mapping = <Mapping*>calloc(1, sizeof(Mapping))
    if mapping == NULL:
        return NULL
    mapping[0] = range_for(offset, capacity)
    mapping.store = store
    mapping.data = <char*>mmap(NULL, mapping.length, PROT_READ | PROT_WRITE, MAP_SHARED,
                               store.link.file, mapping.offset)
    if mapping.data != MAP_FAILED:
        if tsearch(mapping, &store.mappings, compare_ranges) != NULL:
            return mapping
        munmap(mapping.data, mapping.length)
    free(mapping)
    return NULL


cdef void destroy(Lease* lease) noexcept nogil:
    """Free a lease that is neither used nor idle. The caller has told the keeper."""
    cdef Mapping* mapping = lease.mapping
    mapping.leases -= 1
    if mapping.leases == 0:
        tdelete(mapping, &mapping.store.mappings, compare_ranges)
        munmap(mapping.data, mapping.length)
        free(mapping)
    if lease.is_counted:
        count_held(-lease.capacity)
    free(lease)


cdef inline bint is_own(const Lease* lease) noexcept nogil:
    return lease.made_in == generation


cdef Lease* take_idle(int index) noexcept nogil:
    global idle_count
    cdef Lease* lease = idle[index]
    idle_count -= 1
    memmove(idle + index, idle + index + 1, (idle_count - index) * sizeof(Lease*))
    if lease.is_counted:
        count_idle(-lease.capacity)
    return lease


cdef void evict_idle(int index) noexcept nogil:
    cdef Lease* lease = take_idle(index)
    cdef Link* link = &lease.mapping.store.link
    cdef int64_t serial = lease.serial
    cdef bint was_own = is_own(lease)
    destroy(lease)
    if was_own:
        tell(link, request(RELEASE, serial, False), -1)


cdef void wait_for_keeper() noexcept nogil:
    """Return once the pages of the evicted blocks that nobody needs are free."""
    cdef Reply reply
    if home != NULL:
        ask(&home.link, request(SYNCHRONIZE, 0, 0), &reply)


cdef Lease* start_using(Store* store, int64_t serial, int64_t offset,
                        int64_t capacity) noexcept nogil:
    """Map a block that the keeper has just let this process hold, or release it again."""
    cdef Lease* lease = NULL
    cdef Mapping* mapping
    cdef int index
    for index in reversed(range(idle_count)):
        if (idle[index].offset == offset and idle[index].capacity == capacity
                and idle[index].mapping.store == store):
            lease = take_idle(index)
            break
    if lease == NULL:
        lease = <Lease*>calloc(1, sizeof(Lease))
        mapping = find_mapping(store, offset, capacity)
        if lease != NULL and mapping == NULL:
            mapping = new_mapping(store, offset, capacity)
        if lease == NULL or mapping == NULL:
            free(lease)
            lease = NULL
        else:
            mapping.leases += 1
            lease.mapping, lease.data = mapping, mapping.data + (offset - mapping.offset)
            lease.offset, lease.capacity, lease.made_in = offset, capacity, -1
    if lease != NULL:
        lease.serial, lease.private_since = serial, -1
        if add_first_user(lease):
            return lease
        destroy(lease)
    tell(&store.link, request(RELEASE, serial, False), -1)
    return NULL


cdef bint add_first_user(Lease* lease) noexcept nogil:
    if tsearch(lease, &used, compare_addresses) == NULL:
        return False
    lease.users, lease.is_held = 1, False
    lease.mapping.store.used_leases += 1
    return True


cdef Lease* reuse_private(int64_t capacity) noexcept nogil:
    cdef Lease* lease = NULL
    cdef int index
    lock(&registry_lock)
    for index in reversed(range(idle_count)):
        if (idle[index].is_held and idle[index].capacity == capacity
                and idle[index].mapping.store.link.socket >= 0):
            if add_first_user(idle[index]):
                lease = take_idle(index)
                lease.private_since = forks
            break
    unlock(&registry_lock)
    return lease


cdef Outcome allocate_in(Store* store, Allocation* result, int64_t capacity,
                         bint may_grow) noexcept nogil:
    cdef Reply reply
    cdef int64_t released_bytes = 0  # made here, and either idle at the keeper or live elsewhere
    cdef bint has_candidate = False
    cdef int index
    for index in range(idle_count):
        if is_own(idle[index]) and not idle[index].is_held:
            released_bytes += idle[index].capacity
            has_candidate |= idle[index].capacity == capacity
    if not (may_grow or has_candidate):
        return ABSENT
    if store == NULL or not ask(&store.link, request(ALLOCATE, capacity, may_grow), &reply):
        return NEEDS_LINK
    if reply.serial == 0:
        return ABSENT
    cdef Lease* lease = start_using(store, reply.serial, reply.offset, capacity)
    if lease == NULL:
        return NO_MEMORY
    if not lease.is_counted:
        count_held(capacity)
    lease.is_counted, lease.made_in, lease.private_since = True, generation, forks
    raise_peak(released_bytes - reply.fourth)  # under the lock, or a block could be sent meanwhile
    result[0] = Allocation(lease, reply.third, store.link.file)
    return DONE


cdef Outcome allocate(Allocation* result, int64_t capacity, bint may_grow,
                      Link* link) noexcept nogil:
    lock(&registry_lock)
    cdef Outcome outcome = allocate_in(find_store(NULL, link), result, capacity, may_grow)
    unlock(&registry_lock)
    return outcome


cdef Outcome claim_in(Store* store, Lease** result, int64_t serial, int64_t ticket, int64_t offset,
                      int64_t capacity) noexcept nogil:
    cdef Reply reply
    cdef Mapping* mapping = find_mapping(store, offset, capacity)
    cdef Lease* lease = NULL if mapping == NULL else used_at(mapping.data + offset - mapping.offset)
    if lease != NULL and lease.serial == serial:
        tell(&store.link, request(CLAIM_HELD, serial, ticket), -1)
        lease.users += 1
    elif not ask(&store.link, request(CLAIM, serial, ticket), &reply) or reply.serial == 0:
        return ABSENT
    else:
        lease = start_using(store, serial, reply.offset, reply.third)
    result[0] = lease
    return NO_MEMORY if lease == NULL else DONE


cdef Outcome claim(Lease** result, const char* address, int64_t serial, int64_t ticket,
                   int64_t offset, int64_t capacity, Link* link) noexcept nogil:
    cdef Outcome outcome = NEEDS_LINK
    lock(&registry_lock)
    cdef Store* store = find_store(address, link)
    if store != NULL:
        outcome = claim_in(store, result, serial, ticket, offset, capacity)
    if outcome != DONE:
        close_unused_stores(False)
    unlock(&registry_lock)
    return outcome


cdef Lease* find_by_address(const char* data) noexcept nogil:
    lock(&registry_lock)
    cdef Lease* lease = used_at(data)
    if lease != NULL:
        lease.users += 1
    unlock(&registry_lock)
    return lease


cdef const char* announce(Lease* lease, Request send, int descriptor) noexcept nogil:
    cdef Link* link = &lease.mapping.store.link
    lock(&registry_lock)
    lease.private_since = -1
    cdef bint was_heard = tell(link, send, descriptor)
    unlock(&registry_lock)
    return link.address if was_heard else NULL


cdef bint has_room_for_mapping(int64_t capacity) noexcept nogil:
    """The pages of others' blocks are not this pool's, but their addresses are kept to its cap."""
    cdef int index
    for index in range(idle_count):
        if not idle[index].is_counted:
            capacity += idle[index].capacity
    return may_stay_idle(capacity)


cdef void drop_user(Lease* lease, bint may_keep) noexcept nogil:
    global idle_count
    lock(&registry_lock)
    lease.users -= 1
    if lease.users:
        unlock(&registry_lock)
        return
    cdef Store* store = lease.mapping.store
    tdelete(lease, &used, compare_addresses)
    store.used_leases -= 1
    if lease.is_counted and not is_own(lease):  # inherited
        count_held(-lease.capacity)
        lease.is_counted = False
    may_keep = may_keep and store.link.socket >= 0 and (
        may_stay_idle(lease.capacity) if is_own(lease) else has_room_for_mapping(lease.capacity))
    lease.is_held = may_keep and is_own(lease) and lease.private_since == forks
    if not lease.is_held:
        tell(&store.link, request(RELEASE, lease.serial, may_keep), -1)
    if may_keep:
        if idle_count == MAX_IDLE_SHARED_BLOCKS:
            evict_idle(0)
        idle[idle_count], lease.epoch = lease, current_epoch()
        idle_count += 1
        if lease.is_counted:
            count_idle(lease.capacity)
    else:
        destroy(lease)
    close_unused_stores(False)
    unlock(&registry_lock)
    if may_keep:
        note_mapped_idle()


cdef bint sweep(int64_t before) noexcept nogil:
    lock(&registry_lock)
    while idle_count and idle[0].epoch < before:
        evict_idle(0)
    if before > 0:
        wait_for_keeper()
    close_unused_stores(before == INT64_MAX)  # a pause in sharing does not cost a new keeper
    cdef bint left = idle_count > 0
    unlock(&registry_lock)
    return left


cdef int64_t evict(int64_t before) noexcept nogil:
    cdef int64_t capacity = 0
    cdef int index
    lock(&registry_lock)
    for index in range(idle_count):
        if idle[index].is_counted and idle[index].epoch < before:
            capacity = idle[index].capacity
            evict_idle(index)
            wait_for_keeper()
            break
    unlock(&registry_lock)
    return capacity


cdef void before_fork() noexcept nogil:
    global forks
    lock(&registry_lock)
    forks += 1
    cdef Store* store = stores
    while store != NULL:
        if store.used_leases:
            prepare_fork(&store.link)
        store = store.next


cdef void finish_forks(bint is_child) noexcept nogil:
    cdef Store* store = stores
    while store != NULL:
        finish_fork(&store.link, is_child)
        store = store.next


cdef void after_fork_in_parent() noexcept nogil:
    finish_forks(False)
    unlock(&registry_lock)


cdef void after_fork_in_child() noexcept nogil:
    global generation, idle_count
    cdef Lease* lease
    generation += 1
    finish_forks(True)
    while idle_count:
        idle_count -= 1
        lease = idle[idle_count]
        if lease.is_held:
            tell(&lease.mapping.store.link, request(RELEASE, lease.serial, False), -1)
        lease.is_counted = False  # the pool has already taken its idle bytes off both counts
        destroy(lease)
    close_unused_stores(True)
    unlock(&registry_lock)


cdef IdleStore idle_store
idle_store.sweep = sweep
idle_store.evict = evict
set_other_store(&idle_store)
pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child)
