from collections.abc import Callable
from typing import Any

from hal._types import Operand

def apply(
    function: Callable[..., Any],
    *inputs: object,
    out: Operand | tuple[Operand | None, ...] | None = None,
    wait: bool = True,
) -> Any:
    """Run a ufunc or a `@hal.elementwise` function on every core, and return its output.

    Inputs broadcast and promote as in NumPy, and may overlap `out`. For a function with several
    outputs, `out` and the result are tuples. An output that is None is a new array.
    """
