from hal._types import Waits

def wait_all(items: Waits, timeout: float | None = None) -> None:
    """Block until every event and timepoint in `items` is done, or one of them has failed."""

def wait_any(items: Waits, timeout: float | None = None) -> int:
    """Block until an event or timepoint in `items` is done, and return the first such index.

    If that one failed, raise its ExecutionError.
    """
