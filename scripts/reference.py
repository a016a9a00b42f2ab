"""Write docs/api.md from the docstrings of the installed hal."""

import inspect
from enum import Enum
from pathlib import Path

import hal

HEAD = "# API reference\n\n`scripts/reference.py` writes this page from the docstrings."


def signature(function):
    """Return the parameters without `self` and annotations, as every Python version spells them."""
    if text := getattr(function, "__text_signature__", None):
        parameters = [part for part in text[1:-1].split(", ") if not part.startswith("$")]
    else:
        bare = inspect.signature(function)
        plain = [
            p.replace(annotation=p.empty) for p in bare.parameters.values() if p.name != "self"
        ]
        parameters = str(inspect.Signature(plain))[1:-1].split(", ")
    return f"({', '.join(parameters[parameters[:1] == ['/'] :])})"


def describe(heading, name, value):
    yield f"{heading} `{name}{signature(value) if inspect.isroutine(value) and callable(value) else ''}`"
    if value.__doc__:
        yield inspect.cleandoc(value.__doc__)


def describe_class(name, kind, public):
    yield from describe("###", name, kind)
    if issubclass(kind, Enum):
        yield ", ".join(f"`{member}`" for member in kind.__members__)
        return
    if bases := [b for b in kind.__bases__ if b in public or issubclass(b, Exception)]:
        yield f"Derives from {' and '.join(f'`{base.__name__}`' for base in bases)}."
    # What a class takes from a base without a public name is described with the class.
    inherited = {ancestor for base in kind.__mro__[1:] if base in public for ancestor in base.mro()}
    owners = [b for b in kind.mro() if b not in inherited and b.__module__.startswith("hal")]
    for member in sorted({member for owner in owners for member in vars(owner)}):
        if not member.startswith("_"):
            yield from describe("####", f"{name}.{member}", getattr(kind, member))


def section_of(value):
    if not inspect.isclass(value):
        return "Functions"
    if issubclass(value, Enum):
        return "Flags"
    return "Errors" if issubclass(value, Exception) else "Classes"


def render():
    public = {name: getattr(hal, name) for name in sorted(hal.__all__)}
    sections = {"Functions": [], "Classes": [], "Flags": [], "Errors": []}
    for name, value in public.items():
        sections[section_of(value)] += (
            describe_class(name, value, public.values())
            if inspect.isclass(value)
            else describe("###", f"hal.{name}", value)
        )
    blocks = [block for title, body in sections.items() for block in (f"## {title}", *body)]
    return "\n\n".join([HEAD, *blocks]) + "\n"


if __name__ == "__main__":
    (Path(__file__).parents[1] / "docs/api.md").write_text(render())
