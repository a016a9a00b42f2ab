// The built-in shaders reach memory by device address, so they need no descriptors and have no
// limit of alignment or range. The code that runs each one repeats its structs.
#extension GL_EXT_buffer_reference : require
#extension GL_EXT_shader_8bit_storage : require
#extension GL_EXT_shader_explicit_arithmetic_types_int64 : require

layout(local_size_x = 128) in;  // GROUP_SIZE: the most that every device allows

layout(buffer_reference, buffer_reference_align = 1) buffer Byte { uint8_t value; };
layout(buffer_reference, buffer_reference_align = 4) buffer Word { uint value; };
layout(buffer_reference, buffer_reference_align = 8) buffer TwoWords { uvec2 value; };
layout(buffer_reference, buffer_reference_align = 16) buffer FourWords { uvec4 value; };

// Where one block starts on each side, in bytes.
layout(buffer_reference, buffer_reference_align = 16) buffer Pair { int64_t dst; int64_t src; };
const int64_t LEFT_OUT = 0x7fffffffffffffffl;  // as Pair.dst

// What a check found. The host sets `position` to PASSED, and reads it when the work is over.
layout(buffer_reference, buffer_reference_align = 8) buffer Verdict {
    uint64_t value;
    uint position;
    uint detail;  // the side of an index, the limit of a grid
};
const uint PASSED = 0xffffffffu;

uint thread_count() {
    return gl_NumWorkGroups.x * gl_WorkGroupSize.x;
}

void copy_byte(uint64_t dst, uint64_t src) {
    Byte(dst).value = uint8_t(uint(Byte(src).value));
}

// An integer of `size` bytes at any address.
uint64_t load_integer(uint64_t address, uint size, bool is_swapped) {
    uint64_t value = 0;
    for (uint k = 0; k < size; k++) {
        value |= uint64_t(uint(Byte(address + k).value)) << 8 * (is_swapped ? size - 1 - k : k);
    }
    return value;
}
