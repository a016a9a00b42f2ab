"""Copy the installed hal's docstrings into docs/api.md, and into the stubs, where editors look.

Run it after changing a public docstring or signature. It needs ruff, to format the stubs.
"""

import ast
import inspect
import re
import subprocess
import sys
import textwrap
from collections.abc import Callable, Collection, Iterator
from enum import Enum
from pathlib import Path
from typing import Any

import hal

ROOT = Path(__file__).parents[1]
HEAD = "# API reference\n\n`scripts/reference.py` writes this page from the docstrings."
PUBLIC = {name: getattr(hal, name) for name in sorted(hal.__all__)}

Definition = ast.FunctionDef | ast.ClassDef


def docstring_of(value: object) -> str | None:
    return inspect.cleandoc(value.__doc__) if value.__doc__ else None


def signature(function: Callable[..., object]) -> str:
    """Return the parameters without `self` and annotations, as every Python version spells them."""
    if text := getattr(function, "__text_signature__", None):
        parameters = [part for part in text[1:-1].split(", ") if not part.startswith("$")]
    else:
        found = inspect.signature(function).parameters.values()
        plain = [each.replace(annotation=each.empty) for each in found]
        text = re.sub(r"<(\w+\.\w+): \w+>", r"\1", str(inspect.Signature(plain)))  # flags
        parameters = re.sub(r"<class 'numpy(.\w+)'>", r"np\1", text)[1:-1].split(", ")
    parameters = [part for part in parameters if part != "self"]
    return f"({', '.join(parameters[parameters[:1] == ['/'] :])})"


def describe(heading: str, name: str, value: Any) -> Iterator[str]:
    is_function = inspect.isroutine(value) and callable(value)
    yield f"{heading} `{name}{signature(value) if is_function else ''}`"
    if text := docstring_of(value):
        yield text


def listing(names: Collection[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def has_same_docstring(kind: type, base: type, member: str) -> bool:
    return hasattr(base, member) and getattr(base, member).__doc__ == getattr(kind, member).__doc__


def describe_class(name: str, kind: Any) -> Iterator[str]:
    yield from describe("###", name, kind)
    if issubclass(kind, Enum | tuple):
        yield listing(getattr(kind, "_fields", None) or kind.__members__)
        return
    if bases := [b for b in kind.__bases__ if b in PUBLIC.values() or issubclass(b, Exception)]:
        yield f"Derives from {listing([base.__name__ for base in bases])}."
    # What a class takes from a base without a public name is described with the class.
    inherited = {each for base in kind.mro()[1:] if base in PUBLIC.values() for each in base.mro()}
    owners = [b for b in kind.mro() if b not in inherited and b.__module__.startswith("hal")]
    members = sorted(
        member
        for member in {member for owner in owners for member in vars(owner) if member[0] != "_"}
        if not any(has_same_docstring(kind, base, member) for base in inherited)
    )
    if plain := [member for member in members if not getattr(kind, member).__doc__]:
        yield f"Read-only attributes: {listing(plain)}."
    for member in members:
        if member not in plain:
            yield from describe("####", f"{name}.{member}", getattr(kind, member))


def section_of(value: object) -> str:
    if not inspect.isclass(value):
        return "Functions"
    if issubclass(value, Enum):
        return "Flags"
    return "Errors" if issubclass(value, Exception) else "Classes"


def render() -> str:
    sections: dict[str, list[str]] = {"Functions": [], "Classes": [], "Flags": [], "Errors": []}
    for name, value in PUBLIC.items():
        sections[section_of(value)] += (
            describe_class(name, value)
            if inspect.isclass(value)
            else describe("###", f"hal.{name}", value)
        )
    blocks = [block for title, body in sections.items() for block in (f"## {title}", *body)]
    return "\n\n".join([HEAD, *blocks]) + "\n"


def public_stubs() -> list[Path]:
    modules = {value.__module__.replace(".", "/") for value in PUBLIC.values()}
    return sorted(path for module in modules if (path := ROOT / f"{module}.pyi").exists())


def public_definitions(stub: Path) -> Iterator[tuple[Definition, object]]:
    """Yield each public definition in a stub, with the object that it describes."""
    for node in ast.parse(stub.read_text()).body:
        if isinstance(node, Definition) and node.name in PUBLIC:
            yield node, PUBLIC[node.name]
            for member in node.body:
                if isinstance(member, Definition) and not member.name.startswith("_"):
                    yield member, getattr(PUBLIC[node.name], member.name)


def stale_definitions(stub: Path) -> Iterator[tuple[Definition, str]]:
    """Yield each public definition of a stub that lacks the real docstring, and that docstring."""
    for definition, value in public_definitions(stub):
        if (text := docstring_of(value)) and text != ast.get_docstring(definition):
            yield definition, text


def update_stub(stub: Path) -> None:
    lines = stub.read_text().splitlines(keepends=True)
    for definition, text in reversed(list(stale_definitions(stub))):
        quoted = f'"""{text}\n"""\n' if "\n" in text else f'"""{text}"""\n'
        quoted = textwrap.indent(quoted, " " * (definition.col_offset + 4))
        first = definition.body[0]
        if isinstance(first, ast.Expr):  # the old docstring, or ...
            before = lines[first.lineno - 1][: first.col_offset].rstrip()
            lines[first.lineno - 1 : first.end_lineno] = [before and f"{before}\n", quoted]
        else:
            start = min(node.lineno for node in [first, *getattr(first, "decorator_list", [])])
            lines.insert(start - 1, quoted)
    stub.write_text("".join(lines))


if __name__ == "__main__":
    (ROOT / "docs/api.md").write_text(render())
    for path in public_stubs():
        update_stub(path)
    subprocess.run([sys.executable, "-m", "ruff", "format", "--quiet", *public_stubs()], check=True)
