from typing import Self, final

from hal.core.loop import Loop

@final
class Policy:
    def __new__(cls, loop: Loop) -> Self: ...
    def __call__(self, flags: int) -> None: ...
