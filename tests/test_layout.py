import ast
import subprocess
import sys
from pathlib import Path

import pytest

import sot

PACKAGE = Path(sot.__file__).parent
# A row imports only from itself and from rows above it.
ROWS = [
    ["errors"],
    ["records"],
    ["decode"],
    ["simulator"],
    ["graph"],
    ["libraries"],
    ["targets"],
    ["numerics", "gpu"],
    ["reporting"],
    ["collect"],
    ["engine", "observers", "symbolic", "tracing", "psdb"],
    ["profiles"],
    ["__init__"],
    ["cli", "pytest_plugin", "__main__"],
]
ROW_OF = {name: number for number, row in enumerate(ROWS) for name in row}
ARRAY_LIBRARIES = {"numpy", "torch", "paddle", "jax"}


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def part_of(path):
    return path.relative_to(PACKAGE).parts[0].removesuffix(".py")


def test_each_part_imports_only_from_the_rows_above_it():
    upward = [
        f"{path.relative_to(PACKAGE)} imports {name}"
        for path in PACKAGE.rglob("*.py")
        for name in imports(path)
        if name.startswith("sot.")
        and ROW_OF.get(name.split(".")[1], ROW_OF["__init__"]) > ROW_OF[part_of(path)]
    ]
    assert upward == []


@pytest.mark.parametrize("part", ["decode", "simulator"])
def test_the_simulator_knows_no_array_library(part):
    used = {name.split(".")[0] for path in (PACKAGE / part).rglob("*.py") for name in imports(path)}
    assert not used & ARRAY_LIBRARIES


def test_importing_and_tracing_load_no_heavy_library():
    script = "import sys, sot; sot.trace(lambda: 1)(); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {*ARRAY_LIBRARIES, "rich", "click", "jinja2", "sot.profiles"} & set(loaded)
