// Turns a grid of items in memory into a kernel's bounds and the workgroup counts of an indirect
// dispatch. A grid that is too large becomes an empty one.
#version 460
#extension GL_GOOGLE_include_directive : require
#include "memory.glsl"

layout(buffer_reference, buffer_reference_align = 16) writeonly buffer Launch {
    uvec4 offset;
    uvec4 size;
    uvec4 groups;
};
layout(push_constant) uniform Arguments {
    uvec4 offset;
    uvec4 workgroup;
    uvec4 most;
    uint64_t grid;
    uint64_t launch;
    uint64_t verdict;
};

void main() {
    if (gl_GlobalInvocationID.x != 0) {
        return;
    }
    uvec3 size;
    for (uint axis = 0; axis < 3; axis++) {
        size[axis] = uint(load_integer(grid + 4 * axis, 4, false));
    }
    bvec3 too_large = greaterThan(size, most.xyz);
    bool is_empty = any(equal(size, uvec3(0)));
    if (any(too_large) && !is_empty) {
        uint axis = too_large.x ? 0 : too_large.y ? 1 : 2;
        Verdict(verdict).position = axis;
        Verdict(verdict).value = size[axis];
        Verdict(verdict).detail = most[axis];
        is_empty = true;
    }
    Launch(launch).offset = offset;
    Launch(launch).size = uvec4(size, 0);
    Launch(launch).groups = is_empty ? uvec4(0) : uvec4((size - 1) / workgroup.xyz + 1, 0);
}
