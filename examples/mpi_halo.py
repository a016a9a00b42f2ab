"""Exchange halo columns between two MPI ranks, packed into hal buffers by recorded commands.

mpi4py sends and receives a Buffer directly. Run it as `mpiexec -n 2 python mpi_halo.py`, or
alone to have it start two ranks on this machine. Needs `pip install mpi4py mpich`.
"""

import os
import subprocess
import sys
from importlib.metadata import files

import mpi4py
import numpy as np

import hal

ROWS, COLUMNS, STEPS = 256, 128, 20


def smooth(grid: np.ndarray) -> None:
    grid[:, 1:-1] = (grid[:, :-2] + grid[:, 2:]) / 2


def run_rank() -> None:
    from mpi4py import MPI

    world = MPI.COMM_WORLD
    assert world.size == 2, "run this on two ranks"
    other = 1 - world.rank
    whole = np.random.default_rng(0).random((ROWS, 2 * COLUMNS + 2))
    mine = np.s_[:, world.rank * COLUMNS : (world.rank + 1) * COLUMNS + 2]
    grid = hal.clone(whole[mine])
    edge, halo = (-2, -1) if world.rank == 0 else (1, 0)

    device = hal.device()
    outgoing, incoming = (device.allocator.allocate(grid[:, 0].nbytes) for _ in range(2))
    with device.command_buffer() as pack:
        pack.copy(outgoing, grid[:, edge])
    with device.command_buffer() as unpack:
        unpack.copy(grid[:, halo], incoming)

    for _ in range(STEPS):
        smooth(grid)
        pack.run()
        world.Sendrecv(outgoing, other, recvbuf=incoming, source=other)
        unpack.run()

    for _ in range(STEPS):
        smooth(whole)
    np.testing.assert_array_equal(grid, whole[mine])
    # The lowercase calls pickle, which a Buffer also does.
    assert world.sendrecv(outgoing, other, source=other).read() == incoming.read()
    print(f"rank {world.rank} matches the undivided grid after {STEPS} steps")


def start_ranks() -> None:
    # This launcher only forks, and these transports only share memory: nothing uses the network.
    launcher = next(file.locate() for file in files("mpich") if file.name == "mpiexec.gforker")
    local = {"MPIR_CVAR_CH4_NETMOD": "ucx", "UCX_TLS": "self,sm", "HAL_NUM_THREADS": "1"}
    # Under `-m mpi4py` a rank that raises ends the other, which would otherwise wait for ever.
    command = [launcher, "-n", "2", sys.executable, "-m", mpi4py.__name__, __file__]
    subprocess.run(command, env=os.environ | local, check=True)


if __name__ == "__main__":
    if {"PMI_RANK", "PMIX_RANK"} & os.environ.keys():
        run_rank()
    else:
        start_ranks()
