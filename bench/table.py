"""Turn the sides' outcomes into the table of hal, its peers, the ratio and the target."""

from harness import Figure, library_of

HEADER = ("Work", "hal", "Peers", "Ratio", "Target")
SCALES = {
    "s": ((1, "s"), (1e-3, "ms"), (1e-6, "µs"), (1e-9, "ns")),
    "B": ((1 << 30, "GiB"), (1 << 20, "MiB"), (1 << 10, "KiB"), (1, "B")),
}


def show(figure):
    scales = SCALES.get(figure.unit, ((1, figure.unit),))
    scale, unit = next((pair for pair in scales if abs(figure.value) >= pair[0]), scales[-1])
    value = figure.value / scale
    return f"{value:,.0f} {unit}" if abs(value) >= 100 else f"{value:.3g} {unit}"


def show_outcome(case, outcome):
    if not isinstance(outcome, Figure):
        return outcome
    if case.nbytes and outcome.unit == "s":
        rate = Figure(case.nbytes / case.row.per / outcome.value / 1e9, "GB/s")
        return f"{show(outcome)} ({show(rate)})"
    return show(outcome)


def judge(row, own, peers):
    """Return the Ratio cell, which is against the fastest peer, and the Target cell."""
    if not isinstance(own, Figure):
        return "", ""
    if row.limit is not None:
        verdict = "" if own.value <= row.limit else " MISSED"
        return "", f"at most {show(Figure(row.limit, own.unit))}{verdict}"
    ratios = {
        side: outcome.value / own.value
        for side, outcome in peers
        if isinstance(outcome, Figure) and own.value
    }
    named = [r for side, r in ratios.items() if {side, library_of(side)} & set(row.against)]
    judged = min(named if row.against else ratios.values(), default=None)
    target = "" if row.target is None else f"{row.target:g}x {', '.join(row.against)}".strip()
    if target and judged is not None:
        target += f": {judged:.2f}x" * bool(row.against)
        target += " MISSED" * (round(judged, 2) < row.target)
    return f"{min(ratios.values()):.2f}x" if ratios else "", target


def lines_of(case, outcomes):
    """Yield the cells of each of hal's sides. An outcome is a Figure, "missing" or "FAILED"."""
    ran = [(s, outcomes[case.name, s]) for s in case.row.sides if (case.name, s) in outcomes]
    peers = [pair for pair in ran if library_of(pair[0]) != "hal"]
    peers.sort(key=lambda pair: getattr(pair[1], "value", float("inf")))
    shown = ", ".join(
        f"{side} {show(outcome) if isinstance(outcome, Figure) else outcome}"
        for side, outcome in peers
    )
    for side, own in [pair for pair in ran if pair not in peers] or [("hal", "")]:
        variant = side.removeprefix("hal").strip()
        title = f"{case.title} ({variant})" if variant else case.title
        yield title, show_outcome(case, own), shown, *judge(case.row, own, peers)


def as_markdown(lines):
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (HEADER, ["---"] * 5, *lines))


def as_text(lines):
    # The peers' cell is the longest and most ragged, so it goes last.
    lines = [(work, own, *verdict, peers) for work, own, peers, *verdict in (HEADER, *lines)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, cells, widths)).rstrip() for cells in lines)
