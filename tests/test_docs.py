"""The code in the manual runs, its links lead somewhere, and every public name is documented."""

import inspect
import re
import subprocess
import sys
from pathlib import Path

import pytest

import kinestage
from kinestage import stage
from kinestage.solvers import SolverMuJoCo, mujoco

ROOT = Path(__file__).parent.parent
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
CODE = {page: re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.M | re.S) for page in PAGES}


@pytest.mark.parametrize("page", [page for page in PAGES if CODE[page]], ids=lambda page: page.name)
def test_the_code_of_a_page_runs(page, tmp_path):
    (tmp_path / "page.py").write_text("\n".join(CODE[page]), "utf-8")
    result = subprocess.run([sys.executable, "page.py"], cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr


def test_links_lead_somewhere():
    links = [(page, link) for page in PAGES for link in re.findall(r"\]\(([^)#:]+)[)#]", page.read_text("utf-8"))]
    assert [(page.name, link) for page, link in links if not (page.parent / link).exists()] == []


def test_links_name_a_heading():
    def anchors(page):
        titles = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.M)
        return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}

    links = [(page, *each) for page in PAGES for each in re.findall(r"\]\(([^)#:]*)#([^)]+)", page.read_text("utf-8"))]
    assert [(page.name, name) for page, to, name in links if name not in anchors(page.parent / (to or page.name))] == []


def test_every_diagnostic_code_is_listed():
    """A code is a string of lowercase words with hyphens between them. Outside `jit/`, few others are."""
    source = "".join(path.read_text("utf-8") for path in ROOT.glob("src/**/*.py") if "jit" not in path.parts[-3:])
    listed = re.findall(r"^\| (`[^|]*)", "".join(page.read_text("utf-8") for page in PAGES), re.M)
    unlisted = set(re.findall(r'"([a-z]+(?:-[a-z]+)+)"', source)) - set(re.findall(r"`([a-z-]+)`", " ".join(listed)))
    assert unlisted <= {"bottom-center", "non-negative"}


def test_public_names_have_docstrings():
    public = [getattr(module, name) for module in (kinestage, mujoco, stage) for name in module.__all__]
    public = [each for each in [*public, SolverMuJoCo] if callable(each)]
    for owner in filter(inspect.isclass, list(public)):
        members = inspect.getmembers(owner, inspect.isfunction)
        public += [each for name, each in members if name[0] != "_" and each.__module__.startswith("kinestage")]
    assert [each.__qualname__ for each in public if not inspect.getdoc(each)] == []
