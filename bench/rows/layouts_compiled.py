"""The compilers' sides of the headline rows in layouts.py."""

import numpy as np
from harness import declared_row
from peers import JaxCall, start_jax, torch_compiled
from rows.layouts import gathering, permuting, swapping

TILE = 128


def add_sides(title, make, sides):
    """Each side takes what `make` gives, less the expected result, and returns what is timed."""

    def add(name, prepare):
        @declared_row(title).side(name)
        def _(**case):
            *operands, expected = make(**case)
            run = prepare(*operands)
            yield run
            if isinstance(run, JaxCall):
                run.store()
            assert operands[0].tobytes() == expected().tobytes()

    for name, prepare in sides.items():
        add(name, prepare)


def numba_blocks(dst, src, to, at):
    import numba

    @numba.njit(parallel=True)
    def move(dst, src, to, at):
        for block in numba.prange(len(at)):
            target, source = dst[to[block]], src[at[block]]
            for i in range(len(source)):
                target[i] = source[i]

    to = np.arange(len(at)) if to is None else to
    return lambda: move(dst, src, to, at)


def jax_blocks(dst, src, to, at):
    def gather(dst, src, at):
        return [src.at[at].get(mode="promise_in_bounds")]

    def move(dst, src, to, at):  # `dst.at[to].set(src[at])` would go through a whole temporary
        def move_one(k, dst):
            return lax.dynamic_update_index_in_dim(dst, src[at[k]], to[k], 0)

        return [lax.fori_loop(0, len(at), move_one, dst)]

    lax = start_jax().lax
    # By default JAX has no 64-bit integers.
    indices = [each.astype(np.int32) for each in (to, at) if each is not None]
    function = gather if to is None else move
    return JaxCall(function, [dst.view(np.int32)], [src.view(np.int32), *indices])


def torch_blocks(dst, src, to, at):
    if to is None:
        return torch_compiled(lambda dst, src, at: dst.copy_(src[at]), dst, src, at)
    return torch_compiled(lambda dst, src, to, at: dst.index_put_((to,), src[at]), dst, src, to, at)


def numba_transpose(dst, src, *_):
    import numba

    @numba.njit(parallel=True)
    def transpose(dst, src):
        for band in numba.prange(dst.shape[0] // TILE):
            tile = np.empty((TILE, TILE), dst.dtype)  # so that both arrays are walked by rows
            for left in range(0, dst.shape[1], TILE):
                for j in range(TILE):
                    row = src[left + j, band * TILE :]
                    for i in range(TILE):
                        tile[j, i] = row[i]
                for i in range(TILE):
                    row = dst[band * TILE + i, left:]
                    for j in range(TILE):
                        row[j] = tile[j, i]

    return lambda: transpose(dst, src.T)


BLOCKS = {"numba prange": numba_blocks, "jax": jax_blocks, "torch.compile": torch_blocks}
add_sides("Gather 16,384 blocks of 32 KiB", gathering, BLOCKS)
add_sides("The same, indexed on both sides", swapping, BLOCKS)
add_sides(
    "Transposing copy, 4096×4096 float32",
    lambda: permuting((4096, 4096), (1, 0), np.float32),
    {
        "numba prange, tiled": numba_transpose,
        "jax": lambda dst, src, *_: JaxCall(lambda dst, src: [src.T], [dst], [src.T]),
        "torch.compile": lambda dst, src, *_: torch_compiled(lambda a, b: a.copy_(b), dst, src),
    },
)
