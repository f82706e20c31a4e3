"""The manual's examples run, and its links lead somewhere."""

import importlib.util
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.M | re.S)


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python")], ids=lambda p: p.name)
def test_the_examples_of_a_page_run(page, tmp_path):
    source = "\n".join(blocks(page, "python"))
    for library in re.findall(r"^(?:import|from) (torch|paddle|jax)\b", source, re.M):
        if importlib.util.find_spec(library) is None:
            pytest.skip(f"needs {library}")
    (tmp_path / "page.py").write_text(source)
    run = [sys.executable, "page.py"]
    done = subprocess.run(run, cwd=tmp_path, capture_output=True, text=True, input="", timeout=300)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_within_the_project_lead_to_files(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.S)
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in readme] == []


def test_the_readme_shows_the_example_and_what_it_prints():
    example = Path("examples/normalize.py")
    printed = subprocess.check_output([sys.executable, example], cwd=ROOT, text=True)
    assert printed == blocks(PAGES[0], "text")[0]
    assert (ROOT / example).read_text().endswith(blocks(PAGES[0], "python")[0])
