"""Imports and cimports point down the layout, and never form a cycle."""

import re
from collections import defaultdict
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
LAYERS = ["", "kernels", "vulkan", "host", "core", "runtime", "native"]  # "" is hal/*.py

NOT_RUN = re.compile(
    r'""".*?"""|^if TYPE_CHECKING:\n(?:[ ]+[^\n]*\n|\n)+', re.DOTALL | re.MULTILINE
)
IMPORT = re.compile(r"^ *(?:from (\S+) )?c?import (\([^)]*\)|.*)", re.MULTILINE)


def module_of(path):
    return ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")


def layer_of(module):
    parts = module.split(".")
    return LAYERS.index(parts[1]) if parts[1:] and (ROOT / "hal" / parts[1]).is_dir() else 0


@pytest.fixture(scope="module")
def imports():
    """Map each module to those that it imports, inside functions too. A .pxd counts as its .pyx."""
    paths = [path for end in ("py", "pyx", "pxd") for path in ROOT.glob(f"hal/**/*.{end}")]
    modules = set(map(module_of, paths))
    graph = defaultdict(set)
    for path in paths:
        for source, names in IMPORT.findall(NOT_RUN.sub("", path.read_text())):
            assert not source.startswith("."), f"{path} has a relative import"
            for name in re.findall(r"[\w.]+", re.sub(r"#.*|\bas \w+", "", names)):
                whole = f"{source}.{name}" if source else name
                graph[module_of(path)] |= {whole if whole in modules else source} & modules
    assert "hal.native.sync" in graph["hal.runtime.pool"]
    return {module: targets - {module} for module, targets in graph.items()}


def test_imports_point_down(imports):
    edges = [(module, target) for module, targets in imports.items() for target in targets]
    assert [edge for edge in edges if layer_of(edge[1]) < layer_of(edge[0])] == []


def test_imports_form_no_cycle(imports):
    TopologicalSorter(imports).prepare()
