"""Writing Graphviz text."""

# Graphviz reads backslash sequences and HTML entities inside a quoted label.
_ESCAPES = {code: " " for code in [*range(32), 127]} | {
    ord("\\"): "\\\\",
    ord('"'): '\\"',
    ord("&"): "&amp;",
    ord("\n"): "\\n",
}


def quote(text: str) -> str:
    """Return `text` as a string that Graphviz shows just as it is."""
    return '"' + text.encode(errors="replace").decode().translate(_ESCAPES) + '"'


def digraph(label: str | None, statements: list[str]) -> str:
    """Return a graph of boxes made of `statements`."""
    title = [] if label is None else [f"label={quote(label)}"]
    lines = [f"  {statement};" for statement in [*title, "node [shape=box]", *statements]]
    return "\n".join(["digraph {", *lines, "}", ""])
