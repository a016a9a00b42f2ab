from typing import final

FORKED: str
INSTALL: str
PREFERENCE: list[int]

@final
class Adapter:
    @property
    def description(self) -> str: ...

def find_adapters() -> tuple[tuple[Adapter, ...], str]: ...
def list_adapters() -> tuple[tuple[Adapter, ...], str]: ...
