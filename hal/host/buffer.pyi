from typing import final

from hal.core.buffer import Buffer

@final
class Ledger: ...

@final
class HostBuffer(Buffer):
    def __sizeof__(self) -> int: ...
