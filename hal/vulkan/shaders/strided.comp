// Copies units of 1 to 16 bytes between two layouts. With `pairs`, the outermost dimension counts
// blocks, and a side that is paired finds its blocks there.
#version 460
#extension GL_GOOGLE_include_directive : require
#include "memory.glsl"

struct Dimension {
    uint64_t size;
    int64_t dst_stride;
    int64_t src_stride;
};

layout(buffer_reference, buffer_reference_align = 8) readonly buffer Dimensions {
    Dimension innermost_first[];
};
layout(push_constant) uniform Arguments {
    uint64_t dst;
    uint64_t src;
    uint64_t dimensions;
    uint64_t pairs;
    uint64_t count;
    uint ndim;
    uint unit;
    uint dst_is_paired;
    uint src_is_paired;
};

void copy_unit(uint64_t to, uint64_t from) {
    if (unit == 16) {
        FourWords(to).value = FourWords(from).value;
    } else if (unit == 8) {
        TwoWords(to).value = TwoWords(from).value;
    } else if (unit == 4) {
        Word(to).value = Word(from).value;
    } else {
        copy_byte(to, from);
        if (unit == 2) {
            copy_byte(to + 1, from + 1);
        }
    }
}

void main() {
    for (uint64_t item = gl_GlobalInvocationID.x; item < count; item += thread_count()) {
        uint64_t to = dst, from = src, rest = item;
        for (uint axis = 0; axis + 1 < ndim; axis++) {
            Dimension dimension = Dimensions(dimensions).innermost_first[axis];
            uint64_t outer = rest / dimension.size;
            int64_t index = int64_t(rest - outer * dimension.size);
            to += uint64_t(index * dimension.dst_stride);
            from += uint64_t(index * dimension.src_stride);
            rest = outer;
        }
        Dimension outermost = Dimensions(dimensions).innermost_first[ndim - 1];
        int64_t dst_start = int64_t(rest) * outermost.dst_stride;
        int64_t src_start = int64_t(rest) * outermost.src_stride;
        if (pairs != 0) {
            Pair pair = Pair(pairs + 16 * rest);
            if (pair.dst == LEFT_OUT) {
                continue;
            }
            dst_start = dst_is_paired != 0 ? pair.dst : dst_start;
            src_start = src_is_paired != 0 ? pair.src : src_start;
        }
        copy_unit(to + uint64_t(dst_start), from + uint64_t(src_start));
    }
}
