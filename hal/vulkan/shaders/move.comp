// Copies or fills ranges of bytes: one given outright, or one row of a table for each y.
#version 460
#extension GL_GOOGLE_include_directive : require
#include "memory.glsl"

struct Row {
    uint64_t dst;
    uint64_t src;
    uint size;
    uint period;  // not 0: src is a pattern of this length, followed by its first 16 bytes again
};

layout(buffer_reference, buffer_reference_align = 8) readonly buffer Table { Row rows[]; };
layout(push_constant) uniform Arguments {
    Row only;
    uint64_t table;
};

// Reads only words that hold at least one of the 16 bytes.
uvec4 load_unaligned(uint64_t address) {
    if ((uint(address) & 15u) == 0) {
        return FourWords(address).value;
    }
    uint shift = 8 * (uint(address) & 3u);
    uint64_t start = address & ~3ul;
    uvec4 low = uvec4(Word(start).value, Word(start + 4).value, Word(start + 8).value,
                      Word(start + 12).value);
    if (shift == 0) {
        return low;
    }
    return low >> shift | uvec4(low.yzw, Word(start + 16).value) << 32 - shift;
}

uint64_t source_of(Row row, uint at) {
    return row.src + (row.period == 0 ? at : at % row.period);
}

void main() {
    Row row = only;
    if (table != 0) {
        row = Table(table).rows[gl_WorkGroupID.y];
    }
    uint thread = gl_GlobalInvocationID.x;
    uint head = min(row.size, -uint(row.dst) & 15u);
    uint tail = head + (row.size - head & ~15u);
    if (thread < head) {
        copy_byte(row.dst + thread, source_of(row, thread));
    }
    if (tail + thread < row.size) {
        copy_byte(row.dst + tail + thread, source_of(row, tail + thread));
    }
    for (uint at = head + 16 * thread; at < tail; at += 16 * thread_count()) {
        FourWords(row.dst + at).value = load_unaligned(source_of(row, at));
    }
}
