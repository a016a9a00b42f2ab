"""Writes what each thread did as a Chrome trace."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from hal.core.errors import FailedPreconditionError
from hal.runtime import trace as recorder


@contextmanager
def trace(path: str | os.PathLike[str]) -> Iterator[None]:
    """Record a span for each command that ends inside the block, for Perfetto to show.

    The file is written when the block ends, also by an exception.
    """
    import json  # only those who trace pay for importing it

    process = os.getpid()
    if not recorder.start():
        raise FailedPreconditionError("a trace is being recorded already")
    try:
        file = open(os.fspath(path), "w", encoding="utf-8")  # noqa: SIM115
    except BaseException:
        recorder.stop()
        raise
    with file:
        try:
            yield
        finally:
            if os.getpid() == process:
                json.dump({"traceEvents": _events(recorder.stop(), process)}, file)


def _events(spans: list[tuple[str, int, int, int, int]], process: int) -> list[dict[str, object]]:
    names = {thread.native_id: thread.name for thread in threading.enumerate()}
    lanes: list[dict[str, object]] = [
        {
            "ph": "M",
            "name": "thread_name",
            "pid": process,
            "tid": thread,
            "args": {"name": names.get(thread, f"hal thread {thread}")},
        }
        for thread in sorted({span[1] for span in spans})
    ]
    return lanes + [
        {
            "ph": "X",
            "name": name,
            "pid": process,
            "tid": thread,
            "ts": start / 1000,
            "dur": (end - start) / 1000,
            "args": {"bytes": size} if size else {},
        }
        for name, thread, start, end, size in sorted(spans, key=lambda span: span[2])
    ]
