"""The README's and the manual's snippets run, the examples run, and the reference is current."""

import inspect
import re
import runpy
import shutil
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import pytest

import hal

ROOT = Path(__file__).parents[1]
SNIPPET = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
OPTIONAL = {
    "cffi",
    "dask",
    "distributed",
    "iree",
    "llvmlite",
    "ml_dtypes",
    "mpi4py",
    "mpich",
    "numba",
    "scipy",
    "torch",
}


def run_or_skip(run_script, source):
    """Fail unless the source runs, or stops at an optional package that is not installed."""
    finished = run_script(source, returncode=None, timeout=110)
    named = (
        set(re.findall(r"(?:No module named '|was found for )(\w+)", finished.stderr)) & OPTIONAL
    )
    if finished.returncode and (absent := [name for name in named if not find_spec(name)]):
        pytest.skip(f"needs {absent}")
    assert finished.returncode == 0, finished.stdout + finished.stderr


@pytest.mark.parametrize(
    "page", [page for page in PAGES if SNIPPET.search(page.read_text())], ids=lambda path: path.name
)
def test_the_snippets_of_a_page_run_in_order(run_script, page):
    if page.stem == "vulkan" and not (hal.devices()[1:] and shutil.which("glslangValidator")):
        pytest.skip("needs a Vulkan device and glslang")
    run_or_skip(run_script, "\n".join(SNIPPET.findall(page.read_text())))


@pytest.mark.parametrize("example", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.name)
def test_an_example_runs(run_script, example):
    run_or_skip(run_script, example.read_text())


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", SNIPPET.sub("", page.read_text()))
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.fixture(scope="module")
def reference():
    return SimpleNamespace(**runpy.run_path(str(ROOT / "scripts/reference.py")))


def test_the_reference_and_the_stubs_have_the_current_docstrings(reference):
    assert (ROOT / "docs/api.md").read_text() == reference.render(), "run scripts/reference.py"
    stubs = reference.public_stubs()
    stale = [node.name for stub in stubs for node, _ in reference.stale_definitions(stub)]
    assert stale == [], "run scripts/reference.py"


def test_the_stubs_have_every_public_method_and_attribute(reference):
    stubbed = [
        value
        for stub in reference.public_stubs()
        for _, value in reference.public_definitions(stub)
    ]
    assert hal.Queue in stubbed
    missing = [
        f"{kind.__name__}.{name}"
        for kind in filter(inspect.isclass, stubbed)
        for name in dir(kind)
        if not name.startswith("_")
        and not any(getattr(base, name, None) in stubbed for base in kind.mro())
    ]
    assert missing == []


def test_help_shows_each_signature(reference):
    """A method whose default is no literal needs `@cython.binding(True)` for that."""
    stubs = reference.public_stubs()
    values = [value for stub in stubs for _, value in reference.public_definitions(stub)]
    signatures = [
        inspect.signature(each) for each in filter(inspect.isroutine, filter(callable, values))
    ]
    assert "(self, mode=<QueueMode.IN_ORDER: 1>, profile=False, *, label=None)" in map(
        str, signatures
    )
