"""Lowers copies and fills, plain and strided, staging what is in plain host memory."""
from libc.stdint cimport int64_t, uint32_t, uint64_t
from libc.string cimport memcpy

from hal.core.command cimport Command, Operation, regions_of, resolve_region, shape_of, strides_of
from hal.core.dispatch cimport ranges_meet
from hal.core.run cimport Pass
from hal.runtime.nest cimport (
    MOST_AXES, Cursor, Nest, count_items, open_nest, push_axes, seek, simplify,
)
from hal.runtime.sides cimport DST_SIDE, SRC_SIDE
from hal.runtime.strided cimport copy_strided
from hal.vulkan.api cimport VK_SUCCESS, VkResult
from hal.vulkan.encoder cimport embed, encode_copy, encode_fill, launch, reserve_staging
from hal.vulkan.heap cimport Heap, Place, device_address_of, locate, shifted
from hal.vulkan.stream cimport (
    HostMove, Stream, add_load, advance, await_host_bytes, barrier, defer_download, defer_upload,
    make_room, settle, take_scratch,
)
from hal.vulkan.tuning cimport (
    LARGEST_PIECE, MOST_EMBEDDED, MOST_EMBEDDED_ONCE, MOST_TABLED, OVERLAP_PIECE,
    SMALLEST_PIECE,
)


cdef struct Dimension:  # this and the next are as in strided.comp
    uint64_t size
    int64_t dst_stride
    int64_t src_stride


cdef struct StridedArguments:
    uint64_t dst
    uint64_t src
    uint64_t dimensions
    uint64_t pairs
    uint64_t count
    uint32_t ndim
    uint32_t unit
    uint32_t dst_is_paired
    uint32_t src_is_paired


cdef struct Extent:  # around the first item
    int64_t low
    int64_t high


cdef Place place_of(Heap* heap, const Operation* operation, int region,
                    const uint64_t* slots) noexcept nogil:
    return locate(heap, resolve_region(operation, region, slots))


cdef inline void set_side(Route* route, int side, Place place) noexcept nogil:
    route.chunks[side], route.nest.starts[side] = place.chunk, <char*>place.address


cdef bint read_route(Route* route, Heap* heap, const Operation* operation,
                     const uint64_t* slots) noexcept nogil:
    open_nest(&route.nest, NULL, NULL, regions_of(operation).itemsize)
    set_side(route, DST_SIDE, place_of(heap, operation, DST_SIDE, slots))
    set_side(route, SRC_SIDE, place_of(heap, operation, SRC_SIDE, slots))
    push_axes(&route.nest, operation.ndim, shape_of(operation), strides_of(operation, DST_SIDE),
              strides_of(operation, SRC_SIDE))
    if count_items(&route.nest) * route.nest.itemsize == 0:
        return False
    simplify(&route.nest)
    return True


cdef void pack_side(Route* route, int side, Place place) noexcept nogil:
    cdef int64_t stride = route.nest.itemsize
    cdef int axis
    for axis in range(route.nest.ndim - 1, -1, -1):
        route.nest.strides[side][axis] = stride
        stride *= route.nest.shape[axis]
    set_side(route, side, place)
    simplify(&route.nest)


cdef Extent extent_of(const Nest* nest, int side) noexcept nogil:
    cdef Extent extent = Extent(0, nest.itemsize)
    cdef int64_t reach
    cdef int axis
    for axis in range(nest.ndim):
        reach = (nest.shape[axis] - 1) * nest.strides[side][axis]
        extent.low += min(reach, 0)
        extent.high += max(reach, 0)
    return extent


cdef inline bint is_embedded(const Stream* stream, int64_t length) noexcept nogil:
    return length <= (MOST_EMBEDDED if stream.encoder.is_reusable else MOST_EMBEDDED_ONCE)


cdef inline int64_t piece_of(int64_t length) noexcept nogil:
    """Cut even a short transfer into a few pieces, so that the host and the device overlap."""
    return min(max(length // 4, <int64_t>SMALLEST_PIECE), <int64_t>LARGEST_PIECE) & -4096


cdef VkResult embed_host(Stream* stream, Place* place, int64_t low, int64_t high) noexcept nogil:
    """Move `place` to a copy of the host bytes around it, in the current frame."""
    cdef uint64_t start = place.address + low
    cdef VkResult result = (await_host_bytes(stream, start, start + high - low) or make_room(stream)
                            or embed(stream.encoder, <char*>start, high - low, place))
    place.address -= low
    add_load(stream, high - low)
    return result


cdef VkResult open_staging(Stream* stream, int64_t size, Place* staging) noexcept nogil:
    cdef VkResult result = make_room(stream) or reserve_staging(stream.encoder, size, staging)
    add_load(stream, size)
    return result


cdef VkResult stage_bytes(Stream* stream, Place dst, Place src, int64_t size) noexcept nogil:
    cdef Place staging
    if dst.chunk != NULL:
        return (await_host_bytes(stream, src.address, src.address + size)
                or open_staging(stream, size, &staging)
                or defer_upload(stream, staging, <char*>src.address, size)
                or encode_copy(stream.encoder, dst, staging, size))
    return (open_staging(stream, size, &staging) or encode_copy(stream.encoder, staging, src, size)
            or defer_download(
                stream, HostMove(<char*>dst.address, <char*>staging.address, size, 0, 0, NULL),
                dst.address, dst.address + size))


cdef VkResult transfer_bytes(Stream* stream, Place dst, Place src, int64_t length) noexcept nogil:
    if length == 0:
        return VK_SUCCESS
    if dst.chunk != NULL and src.chunk != NULL:
        return make_room(stream) or encode_copy(stream.encoder, dst, src, length)
    if src.chunk == NULL and is_embedded(stream, length):
        return embed_host(stream, &src, 0, length) or encode_copy(stream.encoder, dst, src, length)
    cdef int64_t done = 0, piece = piece_of(length)
    cdef VkResult result = VK_SUCCESS
    while done < length and not result:
        result = (done and advance(stream)
                  or stage_bytes(stream, shifted(dst, done), shifted(src, done),
                                 min(piece, length - done)))
        done += piece
    return result


cdef VkResult fetch(Stream* stream, char* dst, Place src, int64_t length) noexcept nogil:
    cdef VkResult result, settled
    if src.chunk == NULL:
        result = await_host_bytes(stream, src.address, src.address + length)
        memcpy(dst, <char*>src.address, length)
        return result
    result = transfer_bytes(stream, Place(NULL, <uint64_t>dst), src, length)
    settled = settle(stream)  # even after a failure: `dst` will not last
    return result or settled


cdef VkResult bring(Stream* stream, Place* place, int64_t low, int64_t high) noexcept nogil:
    if place.chunk != NULL:
        return VK_SUCCESS
    cdef Place scratch, start = shifted(place[0], low)
    cdef VkResult result = take_scratch(stream, high - low, &scratch)
    place[0] = shifted(scratch, -low)
    return result or transfer_bytes(stream, scratch, start, high - low) or barrier(stream)


cdef VkResult encode_route(Stream* stream, const Route* route,
                           const Repeats* repeats) noexcept nogil:
    cdef const Nest* nest = &route.nest
    if nest.ndim == 0 and repeats == NULL:
        return encode_copy(stream.encoder, start_of(route, DST_SIDE), start_of(route, SRC_SIDE),
                           nest.itemsize)
    cdef StridedArguments arguments = StridedArguments(
        device_address_of(start_of(route, DST_SIDE)), device_address_of(start_of(route, SRC_SIDE)),
        0, 0, 1, 1, 0, False, False)
    cdef Dimension[MOST_AXES + 2] dimensions
    cdef int axis
    for axis in range(nest.ndim - 1, -1, -1):
        dimensions[arguments.ndim] = Dimension(nest.shape[axis], nest.strides[DST_SIDE][axis],
                                               nest.strides[SRC_SIDE][axis])
        arguments.ndim += 1
    if repeats != NULL:
        dimensions[arguments.ndim] = Dimension(repeats.count, repeats.strides[DST_SIDE],
                                               repeats.strides[SRC_SIDE])
        arguments.ndim += 1
        arguments.pairs = repeats.pairs
        arguments.dst_is_paired = repeats.is_paired[DST_SIDE]
        arguments.src_is_paired = repeats.is_paired[SRC_SIDE]
    cdef uint64_t steps = arguments.dst | arguments.src | nest.itemsize | 16
    for axis in range(1, arguments.ndim):
        steps |= dimensions[axis].dst_stride | dimensions[axis].src_stride
        arguments.count *= dimensions[axis].size
    arguments.unit = steps & -steps
    dimensions[0] = Dimension(nest.itemsize // arguments.unit, arguments.unit, arguments.unit)
    arguments.count *= dimensions[0].size
    cdef bint is_one_unit = dimensions[0].size == 1
    arguments.ndim -= is_one_unit
    cdef Place table
    cdef VkResult result = embed(stream.encoder, &dimensions[is_one_unit],
                                 arguments.ndim * sizeof(Dimension), &table)
    if result:
        return result
    arguments.dimensions = device_address_of(table)
    return launch(stream.encoder, stream.toolkit.strided, &arguments, arguments.count)


cdef VkResult stage_piece(Stream* stream, const Route* piece, int host_side) noexcept nogil:
    """The host packs or unpacks its side, and the device does the rest."""
    cdef const Nest* nest = &piece.nest
    cdef int64_t size = count_items(nest) * nest.itemsize, layout_at = (size + 7) & -8
    cdef Extent extent = extent_of(nest, host_side)
    cdef uint64_t start = <uint64_t>nest.starts[host_side]
    cdef Place staging
    cdef VkResult result = (
        host_side == SRC_SIDE and await_host_bytes(stream, start + extent.low, start + extent.high)
        or open_staging(stream, layout_at + 16 * nest.ndim, &staging))
    if result:
        return result
    cdef Route packed = piece[0]
    pack_side(&packed, host_side, staging)
    if host_side == SRC_SIDE:
        copy_strided(&stream.staging, <char*>staging.address, NULL, <char*>start,
                     nest.strides[SRC_SIDE], nest.ndim, nest.shape, nest.itemsize)
        return encode_route(stream, &packed, NULL)
    cdef int64_t* layout = <int64_t*>(staging.address + layout_at)
    memcpy(layout, nest.shape, 8 * nest.ndim)
    memcpy(layout + nest.ndim, nest.strides[DST_SIDE], 8 * nest.ndim)
    return encode_route(stream, &packed, NULL) or defer_download(
        stream, HostMove(<char*>start, <char*>staging.address, nest.itemsize, 0, nest.ndim, layout),
        start + extent.low, start + extent.high)


cdef VkResult stage_route(Stream* stream, const Route* route, int host_side) noexcept nogil:
    """Cut a route into pieces: whole inner axes, and a stretch of the one outside them."""
    cdef const Nest* nest = &route.nest
    cdef int64_t total = count_items(nest), most = piece_of(total * nest.itemsize)
    cdef int64_t count, position = 0, inner = 1
    cdef int side, axis = nest.ndim - 1
    while axis > 0 and inner * nest.shape[axis] * nest.itemsize <= most:
        inner *= nest.shape[axis]
        axis -= 1
    cdef Route piece = route[0]
    piece.nest.ndim = 0
    push_axes(&piece.nest, nest.ndim - axis, &nest.shape[axis], &nest.strides[DST_SIDE][axis],
              &nest.strides[SRC_SIDE][axis])
    cdef Cursor cursor
    cdef VkResult result = VK_SUCCESS
    while position < total and not result:
        seek(&cursor, nest, position)
        for side in range(2):
            piece.nest.starts[side] = nest.starts[side] + cursor.offsets[side]
        if nest.itemsize > MOST_TABLED:
            result = transfer_bytes(stream, start_of(&piece, DST_SIDE), start_of(&piece, SRC_SIDE),
                                    nest.itemsize)
            position += 1
        else:
            count = min(most // (inner * nest.itemsize), nest.shape[axis] - cursor.index[axis])
            piece.nest.shape[0] = count
            result = position and advance(stream) or stage_piece(stream, &piece, host_side)
            position += count * inner
    return result


cdef VkResult transfer_route(Stream* stream, const Route* route) noexcept nogil:
    cdef const Nest* nest = &route.nest
    cdef Place src = start_of(route, SRC_SIDE)
    if nest.ndim == 0:
        return transfer_bytes(stream, start_of(route, DST_SIDE), src, nest.itemsize)
    if route.chunks[DST_SIDE] == NULL:
        return stage_route(stream, route, DST_SIDE)
    if src.chunk != NULL:
        return make_room(stream) or encode_route(stream, route, NULL)
    cdef Extent extent = extent_of(nest, SRC_SIDE)
    cdef VkResult result
    if is_embedded(stream, extent.high - extent.low):
        result = embed_host(stream, &src, extent.low, extent.high)
    elif extent.high - extent.low < count_items(nest) * nest.itemsize:  # it is broadcast
        result = bring(stream, &src, extent.low, extent.high) or make_room(stream)
    else:
        return stage_route(stream, route, SRC_SIDE)
    cdef Route brought = route[0]
    set_side(&brought, SRC_SIDE, src)
    return result or encode_route(stream, &brought, NULL)


cdef VkResult perform_copy(Stream* stream, Place dst, Place src, int64_t length) noexcept nogil:
    cdef uint64_t distance = max(dst.address, src.address) - min(dst.address, src.address)
    if distance >= <uint64_t>length:
        return transfer_bytes(stream, dst, src, length)
    if distance == 0:
        return VK_SUCCESS
    # Piece by piece through scratch, from the end at which no source is overwritten too soon.
    cdef int64_t size, at, done = 0
    cdef Place scratch
    cdef VkResult result = take_scratch(stream, min(length, <int64_t>OVERLAP_PIECE), &scratch)
    while done < length and not result:
        size = min(length - done, <int64_t>OVERLAP_PIECE)
        at = done if dst.address < src.address else length - done - size
        result = (done and barrier(stream)
                  or transfer_bytes(stream, scratch, shifted(src, at), size) or barrier(stream)
                  or transfer_bytes(stream, shifted(dst, at), scratch, size))
        done += size
    return result


cdef VkResult perform_fill(Stream* stream, Place dst, const Command* command) noexcept nogil:
    cdef int64_t done = command.detail_size
    if done <= MOST_EMBEDDED:
        return make_room(stream) or encode_fill(stream.encoder, dst, command.length,
                                                <char*>command.detail, done)
    cdef VkResult result = transfer_bytes(stream, dst, Place(NULL, <uint64_t>command.detail), done)
    while done < command.length and not result:
        result = barrier(stream) or transfer_bytes(stream, shifted(dst, done), dst,
                                                   min(done, command.length - done))
        done *= 2
    return result


cdef VkResult perform_strided(Stream* stream, const Pass* current,
                              const Command* command) noexcept nogil:
    cdef const Operation* operation = <Operation*>command.detail
    cdef Route route, gather
    if not read_route(&route, stream.toolkit.heap, operation, current.slots):
        return VK_SUCCESS
    if not ranges_meet(regions_of(operation), resolve_region(operation, DST_SIDE, current.slots),
                       regions_of(operation) + 1,
                       resolve_region(operation, SRC_SIDE, current.slots)):
        return transfer_route(stream, &route)
    cdef Place scratch
    cdef VkResult result = take_scratch(stream, count_items(&route.nest) * route.nest.itemsize,
                                        &scratch)
    if result:
        return result
    gather = route
    pack_side(&gather, DST_SIDE, scratch)
    pack_side(&route, SRC_SIDE, scratch)
    return transfer_route(stream, &gather) or barrier(stream) or transfer_route(stream, &route)
