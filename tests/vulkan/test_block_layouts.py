"""A typed operand has its items where the shader's block has them, or is refused."""

import numpy as np
import pytest

import hal

HEAD = """#extension GL_EXT_scalar_block_layout : require
    layout(binding = 0) buffer Out { float result[]; };
    struct Body { float mass; vec3 at; };
    struct Tagged { float value; int tag; };
    struct Pair { float a; vec2 b; };
"""


def record(itemsize, **fields):
    formats, offsets = zip(*fields.values(), strict=True)
    return np.dtype(
        {"names": list(fields), "formats": formats, "offsets": offsets, "itemsize": itemsize}
    )


BODY = record(32, mass=("f4", 0), at=("3f4", 16))
TAGGED = np.dtype([("value", "f4"), ("tag", "i4")])
XYZ = np.dtype([("x", "f4"), ("y", "f4"), ("z", "f4")])
COUNTED = np.dtype([("count", "u4"), ("x", "f4", 1000)])

# A block, an expression of it, and for some operands the offset that it reads or why it cannot.
BLOCKS = [
    (
        "std430) buffer X { vec3 x[]; }",
        "x[1].y",
        [
            ("f4", (4, 4), 20),
            ("f4", (2, 3, 4), 20),
            (record(16, p=("3f4", 0)), 4, 20),
            (record(16, x=("f4", 0), y=("f4", 4), z=("f4", 8), tag=("i4", 12)), (2, 2), 20),
            *(("f4", shape, "steps by the 16 bytes") for shape in [(4, 3), (5, 3), 12, (3, 8)]),
            (XYZ, 4, "steps by the 16 bytes"),
            (record(16, p=("3f4", 4)), 4, "does not have 3 float32 at 0"),
        ],
    ),
    (
        "scalar) buffer X { vec3 x[]; }",
        "x[1].y",
        [("f4", (5, 3), 16), ("f4", 6, 16), (XYZ, 2, 16), ("f4", (3, 4), "steps by the 12")],
    ),
    ("std430) buffer X { dvec3 x[]; }", "x[1].y", [("f8", (4, 4), 40), ("f8", (4, 3), "32 bytes")]),
    (
        "std430) buffer X { vec4 x[]; }",
        "x[1].y",
        [
            *(("f4", shape, 20) for shape in [8, (3, 8), (2, 2, 2)]),
            ("f4", 10, "end within"),
            ("f4", (4, 3), "steps by the 16"),
            (XYZ, 4, "steps by the 16"),
        ],
    ),
    ("std140) buffer X { float x[]; }", "x[1]", [("f4", (8, 4), 16), ("f4", 8, "steps by the 16")]),
    (
        "std140) uniform X { float x[4]; }",
        "x[1]",
        [("f4", (4, 4), 16), ("f4", 16, 16), ("f4", 4, "declares"), ("f4", 64, "steps by")],
    ),
    (
        "std140) uniform X { mat3 x; }",
        "x[1][2]",
        [("f4", (3, 4), 24), ("f4", 12, 24), ("f4", (3, 3), "44"), ("f4", (4, 3), "at 16")],
    ),
    (
        "std430) buffer X { mat3 x[]; }",
        "x[1][1][1]",
        [
            *(("f4", shape, 68) for shape in [(4, 3, 4), (4, 12), (6, 4)]),
            *(("f4", shape, "steps by the 48") for shape in [(4, 3, 3), (3, 4, 4), (4, 9)]),
            ("f4", (4, 4, 3), "does not have 3 float32 at 16"),
            ("f4", (7, 4), "end within"),
        ],
    ),
    (
        "std430, row_major) buffer X { mat3x2 x[]; }",
        "x[1][2][1]",
        [("f4", (4, 2, 4), 56), ("f4", (4, 3, 2), "steps by the 32")],
    ),
    (
        "std430) buffer X { Body x[]; }",
        "x[1].at.z",
        [
            (BODY, 3, 56),
            ("f4", (3, 8), 56),
            ("f4", (4, 4), "steps by the 32"),
            ([("mass", "f4"), ("at", "3f4")], 4, "steps by the 32"),
            (record(32, mass=("f4", 0), at=("3f4", 4)), 3, r"3 float32 at 16 \(x\[0\].at\)"),
        ],
    ),
    (
        "std430) buffer X { Pair x[]; }",
        "x[1].b.x",
        [
            ([("a", "f4"), ("pad", "f4"), ("b", "2f4")], 2, 24),
            ([("a", "f4"), ("b", "2f4"), ("pad", "f4")], 2, "does not have 2 float32 at 8"),
        ],
    ),
    (
        "std430) buffer X { Tagged x[]; }",
        "x[1].value",
        [
            (TAGGED, 3, 8),
            ([("inner", TAGGED)], (3, 2), 8),
            ("u1", 24, 8),
            ("V8", 3, 8),
            ("f4", (3, 2), "does not have int32 at 4"),
            ("f8", 3, "does not have float32 at 0"),
            ([("tag", "i4"), ("value", "f4")], 3, "does not have float32 at 0"),
            (TAGGED.newbyteorder(), 3, "does not have float32 at 0"),
            ([("value", "f8"), ("tag", "i8")], 3, "steps by the 8"),
        ],
    ),
    (
        "std430) buffer X { uint count; float x[]; }",
        "x[999]",
        [
            (COUNTED, (), 4000),
            (COUNTED, 1, 4000),
            ([("count", "u4"), ("x", "f8", 1000)], 1, "steps by the 4"),
            ("f4", 1001, "does not have uint32 at 0"),
        ],
    ),
    (
        "std140) uniform X { float a; vec3 x; }",
        "x.y",
        [(BODY, (), 20), ("f4", 8, 20), ([("a", "f4"), ("x", "3f4")], (), "declares")],
    ),
]


@pytest.fixture
def load(gpu, glsl):
    def load(block, expression):
        main = f"void main() {{ result[0] = float({expression}); }}"
        return gpu.load_executable(glsl(f"{HEAD} layout(binding = 1, {block}; {main}"))["main"]

    return load


@pytest.mark.parametrize(("block", "expression", "cases"), BLOCKS, ids=[b[0] for b in BLOCKS])
def test_an_operand_matches_or_is_refused(load, upload, block, expression, cases):
    kernel = load(block, expression)
    scalar = np.dtype("f8" if "dvec" in block else "f4")
    for dtype, shape, outcome in cases:
        array, result = np.zeros(shape, dtype), np.zeros(1, np.float32)
        raw = array.reshape(-1).view(scalar)
        raw[...] = np.arange(raw.size)
        for operand in array, upload(array):
            if isinstance(outcome, str):
                with pytest.raises(hal.InvalidArgumentError, match=outcome):
                    hal.dispatch(kernel, 1, result, operand)
            else:
                hal.dispatch(kernel, 1, result, operand)
                assert result[0] == outcome // scalar.itemsize, (dtype, shape)


def test_every_way_in_refuses_and_names_the_way_out(gpu, load):
    kernel = load("std430) buffer X { vec3 x[]; }", "x[1].y")
    result, points = np.zeros(1, np.float32), np.arange(16, dtype=np.float32).reshape(4, 4)
    message = r"x of .* is float32 of shape \(4, 3\).* float32 of shape \(n, 4\).*layout\(scalar\)"
    with gpu.command_buffer() as cb:
        slot = cb.slot("x", (4, 3), np.float32)
        for dispatch, operand in [
            (hal.dispatch, points[:, :3]),
            (gpu.queue().dispatch, points[:, :3].copy()),
            (cb.dispatch, points[:, 1:]),
            (cb.dispatch, slot),
        ]:
            with pytest.raises(hal.InvalidArgumentError, match=message):
                dispatch(kernel, 1, result, operand)
    assert len(cb) == 0
    with pytest.raises(TypeError, match="dtype uint8, not float32"):
        hal.dispatch(kernel, 1, result, points.view(np.uint8))


def test_untyped_strided_and_empty_operands_still_work(gpu, load):
    kernel = load("std430) buffer X { vec3 x[]; }", "x.length() + x[1].y")
    result, points = np.zeros(1, np.float32), np.arange(16, dtype=np.float32).reshape(4, 4)
    buffer = gpu.allocator.allocate(64)
    buffer.write(points)
    wrapped = hal.device().allocator.wrap(points)
    for operand, expected in [
        *((each, 9) for each in (buffer, wrapped, bytearray(points), np.asfortranarray(points))),
        (points[::2], 11),
        (points[:0], 0),
    ]:
        hal.dispatch(kernel, 1, result, operand)
        assert result[0] == expected


def test_a_shared_binding_takes_what_any_of_its_blocks_does(load):
    blocks = "std430) buffer X { vec3 x[]; }; layout(binding = 1) buffer Y { Tagged y[]; }"
    kernel, result = load(blocks, "x.length() + y.length()"), np.zeros(1, np.float32)
    for operand in np.zeros((2, 4), np.float32), np.zeros(4, TAGGED):
        hal.dispatch(kernel, 1, result, operand)
        assert result[0] == 6
    with pytest.raises(hal.InvalidArgumentError, match="steps by"):
        hal.dispatch(kernel, 1, result, np.zeros((4, 3), np.float32))
