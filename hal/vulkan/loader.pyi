from typing import Never, final

FORKED: str
INSTALL: str
PREFERENCE: list[int]

@final
class Adapter:
    def __init__(self, *args: Never, **kwargs: Never) -> None: ...
    @property
    def description(self) -> str: ...

def find_adapters() -> tuple[tuple[Adapter, ...], str]: ...
def list_adapters() -> tuple[tuple[Adapter, ...], str]: ...
