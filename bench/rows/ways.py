"""Each operation through each way in, against the NumPy line that it replaces.

A recorded operation is a command buffer of that one command, and a queued one is waited for.
"""

import numpy as np
from harness import Row, Size
from operands import blank

import hal

WIDTH = 13
SIZES = [{"size": Size(2 * rows * WIDTH)} for rows in (6, 1_747, 1_300_021)]


def make_variables(size):
    rows = size // (2 * WIDTH)
    rng = np.random.default_rng(0)
    dst, src = (blank(size, offset).view(np.int16).reshape(rows, WIDTH) for offset in (6, 10))
    src[...] = rng.integers(1, 1000, src.shape)
    target, source = map(hal.device().allocator.wrap, (dst, src))
    return {
        "dst": dst,
        "src": src,
        "target": target,
        "source": source,
        "turned": src.T.copy().T,
        "column": dst[:, 3],
        "order": rng.permutation(rows),
        "seven": np.int16(7),
        "data": src.tobytes(),
        "queue": hal.device().queue(),
        "np": np,
        "hal": hal,
    }


def compare(title, numpy, call=None, method=None):
    row = Row(title + ", {size}", 1, cases=SIZES)

    def add(name, statement):
        @row.side(name)
        def _(size):
            expected, variables = make_variables(size), make_variables(size)
            exec(numpy, expected)  # noqa: S102
            if name == "hal recorded":
                with hal.device().command_buffer() as cb:
                    eval(f"cb.{call}", variables, {"cb": cb})
                variables["cb"] = cb
            made = yield statement, variables
            assert np.array_equal(variables["dst"], expected["dst"])
            assert not isinstance(made, bytes) or made == variables["data"]

    add("numpy", numpy)
    if call:
        add("hal now", f"hal.{call}")
        add("hal recorded", "cb.run()")
        add("hal queued", f"queue.{call}.wait()")
    if method:
        add("hal Buffer method", method)


compare("Fill", "dst.fill(7)", "fill(dst, 7)", "target.fill(seven)")
compare("Copy", "dst[...] = src", "copy(dst, src)", "target.copy_from(source)")
compare("Write", "dst[...] = src", method="target.write(src)")
compare("Read into an array", "dst[...] = src", method="source.read_into(dst)")
compare("Read as bytes", "src.tobytes()", method="source.read()")
compare("Fill one column of 13", "column.fill(7)", "fill(column, 7)")
compare("Copy from Fortran order", "dst[...] = turned", "copy(dst, turned)")
compare("Gather rows", "src.take(order, 0, dst, 'clip')", "copy_blocks(dst, src, None, order)")
compare("Scatter rows", "dst[order] = src", "copy_blocks(dst, src, order)")
compare("`maximum`", "np.maximum(src, 500, out=dst)", "apply(np.maximum, src, 500, out=dst)")
