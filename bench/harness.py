"""What a file in rows/ needs to add a row to the benchmark table.

A row is one piece of work, and a side is one library's way of doing it:

    clear = Row("Clear 1 MiB", target=2, nbytes=MiB)

    @clear.side("numpy")
    def _():
        x = np.ones(MiB, np.uint8)  # set up
        yield "x.fill(0)"           # what is timed
        assert not x.any()          # check

A side yields a statement over its own variables, which is compiled into the timing loop, or a
statement and a dict of variables, or a function without arguments. The value of the last call
comes back as the value of `yield`.
A side that measures something itself yields a `Figure`.
"""

import importlib
import re
import sys
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

KiB, MiB, GiB = 1 << 10, 1 << 20, 1 << 30

Steps = Callable[..., Generator[Any, Any, None]]


class Unavailable(Exception):
    """A side cannot run on this machine. A peer's ImportError means the same."""


class Size(int):
    """A number of bytes that reads as "64 KiB" in a title."""

    def __format__(self, spec: str) -> str:
        for unit, name in (GiB, "GiB"), (MiB, "MiB"), (KiB, "KiB"):
            if self and self % unit == 0:
                return f"{self // unit} {name}"
        return f"{int(self):,} B"


@dataclass(frozen=True)
class Figure:
    """A measurement of which less is better. "s" and "B" are scaled when they are printed."""

    value: float
    unit: str = "s"


@dataclass
class Row:
    """One piece of work, or one for each of `cases`.

    title: formatted with the case's values.
    target: the ratio to reach: the fastest peer's figure over hal's.
    against: the peers or sides that the target is set against; all of them by default. The
        table's ratio is always that of the fastest peer.
    limit: for a row without peers, the largest acceptable figure.
    nbytes: the bytes that one call moves, or a function of the case; adds GB/s to the table.
    per: how many operations one call makes; the table gives the time of one.
    cases: keyword arguments for the sides.
    """

    title: str
    target: float | None = None
    against: tuple[str, ...] = ()
    limit: float | None = None
    nbytes: int | Callable[..., int] | None = None
    per: int = 1
    cases: Iterable[Mapping[str, Any]] = ({},)
    sides: dict[str, Steps] = field(default_factory=dict, init=False)

    def side(self, name: str) -> Callable[[Steps], Steps]:
        """Add a side. The first word of `name` is its library, which has a process to itself.

        Each of hal's sides ("hal", "hal queued") has its own line in the table.
        """

        def add(steps: Steps) -> Steps:
            if name in self.sides:
                raise ValueError(f"{self.title!r} already has a side named {name!r}")
            self.sides[name] = steps
            return steps

        return add

    def __post_init__(self) -> None:
        self.cases = tuple(self.cases)
        _declared.append((_importing_topic(), self))


@dataclass(frozen=True)
class Case:
    """A row with one set of arguments, and the name of the file that declared it."""

    topic: str
    row: Row
    arguments: Mapping[str, Any]

    @property
    def title(self) -> str:
        return self.row.title.format(**self.arguments)

    @property
    def name(self) -> str:
        return f"{self.topic}: {self.title}"

    @property
    def nbytes(self) -> int | None:
        nbytes = self.row.nbytes
        return nbytes(**self.arguments) if callable(nbytes) else nbytes


_declared: list[tuple[str, Row]] = []


def _importing_topic() -> str:
    """Return the name of the innermost file of rows/ that is being imported."""
    frame = sys._getframe()
    while frame.f_code.co_name != "<module>":
        frame = frame.f_back
    return frame.f_globals["__name__"].removeprefix("rows.")


def declared_row(title: str) -> Row:
    """Return a row of a file that has been imported, to add sides to it."""
    (row,) = (row for _, row in _declared if row.title == title)
    return row


def library_of(side: str) -> str:
    return side.split()[0]


def load_cases(pattern: str = "") -> Iterator[Case]:
    """Import rows/*.py and yield the cases whose "file: title" matches `pattern`."""
    for path in sorted(Path(__file__).with_name("rows").glob("*.py")):
        importlib.import_module(f"rows.{path.stem}")
    for topic, row in sorted(_declared, key=lambda pair: pair[0]):
        cases = [Case(topic, row, arguments) for arguments in row.cases]
        yield from (case for case in cases if re.search(pattern, case.name, re.IGNORECASE))
