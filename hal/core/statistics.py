"""What an allocator reports."""

from typing import NamedTuple


class AllocatorStatistics(NamedTuple):
    """A snapshot of an allocator's memory, in bytes."""

    live_bytes: int
    """In the buffers that it allocated and that are still in use. Wrapped memory is left out."""
    peak_bytes: int
    """The most that `live_bytes` has been."""
    pooled_bytes: int
    """Idle, and kept for reuse."""
    pool_limit: int
    """The most that `pooled_bytes` can be."""


class Profile(NamedTuple):
    """The times of one submission, in nanoseconds on the clock of `time.monotonic_ns`."""

    queued: int
    submitted: int
    start: int
    end: int
