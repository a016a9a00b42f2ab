// Turns the indices of a copy_blocks into pairs, in three steps with barriers between them.
// If any index is bad, every pair is left out, so nothing is written.
#version 460
#extension GL_GOOGLE_include_directive : require
#include "memory.glsl"

const uint CHECK = 0, CLAIM = 1, PAIR = 2;
const uint VACANT = 0xffffffffu;

struct Side {
    uint64_t block_count;
    int64_t block_stride;
    int64_t index_stride;
    uint64_t skip;
    uint index_size;
    uint is_signed;
    uint is_swapped;
    uint skips;
};

layout(buffer_reference, buffer_reference_align = 8) readonly buffer Sides { Side sides[2]; };
layout(push_constant) uniform Arguments {
    uint64_t sides;
    uint64_t dst_indices;
    uint64_t src_indices;
    uint64_t pairs;
    uint64_t winners;  // a hash table of the last position that names each destination; may be 0
    uint64_t verdict;
    uint count;
    uint step;
    uint winner_bits;  // the table has 2 ** winner_bits entries, and is at most half full
};

uint64_t index_at(Side side, uint64_t indices, uint position) {
    if (side.index_size == 0) {
        return position;
    }
    uint64_t address = indices + uint64_t(int64_t(position) * side.index_stride);
    uint64_t index = load_integer(address, side.index_size, side.is_swapped != 0);
    uint spare = 64 - 8 * side.index_size;
    return side.is_signed != 0 ? uint64_t(int64_t(index << spare) >> spare) : index;
}

// Returns the entry of destination `to`. If it has none, `position` takes a vacant one, unless that
// is VACANT too. An entry changes only among positions that name one destination.
Word find_entry(Side dst, uint64_t to, uint position) {
    uint64_t last = (1ul << winner_bits) - 1;
    for (uint64_t at = to * 0x9e3779b97f4a7c15ul >> 64 - winner_bits;; at = at + 1 & last) {
        Word entry = Word(winners + 4 * at);
        uint holder = atomicCompSwap(entry.value, VACANT, position);
        if (holder == VACANT || index_at(dst, dst_indices, holder) == to) {
            return entry;
        }
    }
}

void visit(uint position) {
    Side dst = Sides(sides).sides[0], src = Sides(sides).sides[1];
    uint64_t to = index_at(dst, dst_indices, position);
    uint64_t from = index_at(src, src_indices, position);
    bool dst_skips = dst.skips != 0 && to == dst.skip;
    bool src_skips = src.skips != 0 && from == src.skip;
    bool dst_is_bad = !dst_skips && to >= dst.block_count;
    bool is_bad = dst_is_bad || !src_skips && from >= src.block_count;
    bool is_skipped = dst_skips || src_skips;
    bool competes = !is_skipped && !is_bad && winners != 0;
    if (step == CHECK) {
        if (is_bad) {
            atomicMin(Verdict(verdict).position, position);
        }
        for (uint64_t at = position; winners != 0 && at >> winner_bits == 0; at += count) {
            Word(winners + 4 * at).value = VACANT;
        }
    } else if (step == CLAIM) {
        if (competes) {
            Word entry = find_entry(dst, to, position);
            atomicMax(entry.value, position);
        }
    } else {
        uint first_bad = Verdict(verdict).position;
        if (first_bad == position) {
            Verdict(verdict).detail = dst_is_bad ? 0 : 1;
            Verdict(verdict).value = dst_is_bad ? to : from;
        }
        bool is_copied = !is_skipped && !is_bad && first_bad == PASSED;
        if (is_copied && competes) {
            is_copied = find_entry(dst, to, VACANT).value == position;
        }
        Pair pair = Pair(pairs + 16 * uint64_t(position));
        pair.dst = is_copied ? int64_t(to) * dst.block_stride : LEFT_OUT;
        pair.src = int64_t(from) * src.block_stride;
    }
}

void main() {
    for (uint64_t at = gl_GlobalInvocationID.x; at < count; at += thread_count()) {
        visit(uint(at));
    }
}
