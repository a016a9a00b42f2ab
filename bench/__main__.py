"""Time hal and its peers, each in a process of its own, and print the table."""

import argparse
import json
import subprocess
import sys
import tempfile
from collections import defaultdict
from itertools import groupby
from pathlib import Path

from harness import Figure, library_of, load_cases
from plot import draw
from table import as_markdown, as_text, lines_of

# The rows behind the README's table.
HEADLINES = (
    "^(small: Copy, 64 B|large: (Fill, 4-byte|Copy, 256|Allocate, copy)"
    "|layouts: (The same, indexed|Transposing copy)|ufuncs: 8 ufuncs|kernels: Replay"
    "|queued: One of 1,000 copies)"
)


def parse_options():
    parser = argparse.ArgumentParser(prog="python bench", description=__doc__)
    add = parser.add_argument
    add("rows", nargs="?", default="", help='a regular expression, searched in "file: title"')
    add("--headlines", action="store_true", help="run the rows of the README's table instead")
    add("-p", "--peers", help='libraries to run beside hal, such as "numpy,torch"; "" for none')
    add("-s", "--seconds", type=float, default=0.2, help="how long to time each side")
    add(
        "-r", "--repeat", type=int, default=1, help="give each side its best time of this many runs"
    )
    add("--markdown", action="store_true", help="print the table as Markdown")
    add("--plot", metavar="FILE", help="draw the sweep's bandwidth by size, as .png or .svg")
    add("--list", action="store_true", help="name the rows and their sides, and run nothing")
    options = parser.parse_args()
    options.rows = HEADLINES if options.headlines else options.rows
    return options


def run_library(library, options):
    """Return what one library's sides reported. Idle peers spin, so each runs alone."""
    with tempfile.NamedTemporaryFile("r") as outcomes:
        finished = subprocess.run(
            [
                *(sys.executable, "-P", "-m", "pytest", Path(__file__).parent),
                *("-q", "--tb=short", "--import-mode=prepend", "--benchmark-quiet"),
                *("-p", "no:hypothesispytest", "-p", "no:cacheprovider"),
                "--benchmark-columns=median",
                f"--benchmark-max-time={options.seconds}",
                f"--rows={options.rows}",
                f"--library={library}",
                f"--outcomes={outcomes.name}",
            ],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            check=False,
        )
        if finished.returncode:
            print(finished.stdout, file=sys.stderr)
        return [json.loads(line) for line in outcomes]


def summarize(reports, repeat):
    """A side that failed its check, or took its process down, has left no report."""
    if len(reports) < repeat:
        return "FAILED"
    if any("missing" in report for report in reports):
        return "missing"
    unit = reports[0]["unit"]
    choose = min if unit == "s" else max  # noise only adds time, and only hides memory
    return Figure(choose(report["value"] for report in reports), unit)


def main():
    options = parse_options()
    cases = list(load_cases(options.rows))
    if not cases:
        sys.exit(f"no row matches {options.rows!r}; --list names them")
    if options.list:
        print("\n".join(f"{case.name}  [{', '.join(case.row.sides)}]" for case in cases))
        return

    libraries = {library_of(side) for case in cases for side in case.row.sides}
    if options.peers is not None:
        libraries &= {"hal", *options.peers.split(",")}
    reports, missing = defaultdict(list), set()
    for library in sorted(libraries) * options.repeat:
        for report in run_library(library, options):
            reports[report["case"], report["side"]].append(report)
            if "missing" in report:
                missing.add(f"Missing: {library} ({report['missing']})")
    outcomes = {
        (case.name, side): summarize(reports[case.name, side], options.repeat)
        for case in cases
        for side in case.row.sides
        if library_of(side) in libraries
    }

    render = as_markdown if options.markdown else as_text
    for topic, group in groupby(cases, lambda case: case.topic):
        lines = [line for case in group for line in lines_of(case, outcomes)]
        print(f"### {topic}\n\n{render(lines)}\n")
    for line in sorted(missing):
        print(line)
    if options.plot:
        draw(cases, outcomes, options.plot)
    sys.exit("FAILED" in outcomes.values())


main()
