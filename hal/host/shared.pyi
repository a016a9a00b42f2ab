from collections.abc import Callable
from typing import Any, final

IMPORTER: int

type _Connection = tuple[int, int, bytes]

@final
class SharedBlock:
    @property
    def size(self) -> int: ...
    def send(
        self, kind: int, number: int, parent: int, descriptor: int
    ) -> tuple[bytes, int, int, int, int]: ...
    def __buffer__(self, flags: int, /) -> memoryview: ...

def describe_socket(descriptor: int) -> tuple[int, int]: ...
def create_memory_file(name: bytes) -> int: ...
def allocate_block(size: int, connect: Callable[[int], _Connection]) -> SharedBlock: ...
def claim_block(
    address: bytes,
    serial: int,
    ticket: int,
    offset: int,
    capacity: int,
    connect: Callable[[bytes], _Connection | None],
) -> SharedBlock: ...
def intercept_shared(
    reduce: Callable[[Any, Any, SharedBlock, int], Any], otherwise: Callable[[Any, Any], Any] | None
) -> Callable[[Any, Any], Any]: ...
