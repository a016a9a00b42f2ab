"""Draw bandwidth by size, from the sweep's rows."""

from collections import defaultdict

from harness import Figure, Size

PANELS = {"Sweep: fill": "Fill, 4-byte pattern", "Sweep: copy": "Copy"}


def draw(cases, outcomes, path):
    import matplotlib.figure

    picture = matplotlib.figure.Figure(figsize=(10, 4), layout="constrained")
    panels = picture.subplots(1, len(PANELS), sharey=True)
    for axes, (prefix, title) in zip(panels, PANELS.items(), strict=True):
        curves = defaultdict(dict)
        for case in cases:
            for side in case.row.sides if case.title.startswith(prefix) else ():
                if isinstance(outcome := outcomes.get((case.name, side)), Figure):
                    curves[side][case.nbytes] = case.nbytes / outcome.value / 1e9
        for side, points in curves.items():
            width = 2.5 if side == "hal" else 1
            axes.plot(list(points), list(points.values()), ".-", label=side, linewidth=width)
        axes.set_xscale("log")
        ticks = [Size(1 << shift) for shift in range(6, 31, 4)]
        axes.set_xticks(ticks, map(format, ticks))
        axes.minorticks_off()
        axes.set_title(title)
        axes.grid(alpha=0.3)
    panels[0].set(ylabel="GB/s", ylim=0)
    panels[-1].legend()
    picture.savefig(path)
