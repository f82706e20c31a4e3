"""Names for the lines of installed libraries that are the same on every machine."""

import ast
import functools
import re
import sysconfig
from collections.abc import Iterable
from pathlib import Path

import torch

NOWHERE = "outside"  # the site of a break with only torch and the standard library on its stack


@functools.cache
def _definitions(path: Path) -> list[ast.FunctionDef | ast.ClassDef]:
    body = ast.parse(path.read_text()).body
    return [node for node in body if isinstance(node, ast.FunctionDef | ast.ClassDef)]


@functools.cache
def site(file: str, line: int) -> str:
    """`package/relative/file.py:line`, or NOWHERE for torch and the standard library.

    A line of a set itself is `file.py:function+offset`, so that adding a
    workload does not move the labels of the others.
    """
    path = Path(file)
    if file.startswith("<") or path.is_relative_to(Path(torch.__file__).parent):
        return NOWHERE
    if "site-packages" in path.parts:
        return f"{path.as_posix().rpartition('/site-packages/')[2]}:{line}"
    if path.is_relative_to(sysconfig.get_path("stdlib")):
        return NOWHERE
    if path.parent == Path(__file__).parent:
        for node in _definitions(path):
            if node.lineno <= line <= (node.end_lineno or 0):
                return f"{path.name}:{node.name}+{line - node.lineno}"
    # torch_geometric writes each layer's `propagate` to a temporary file with a random suffix.
    generated = re.fullmatch(r"(torch_geometric\..*)_\w{8}\.py", path.name)
    return f"{generated[1]}.py:{line}" if generated else f"{path.name}:{line}"


def innermost(stack: Iterable[tuple[str, int]]) -> str:
    """The innermost site of a stack outside torch and the standard library."""
    sites = [site(file, line) for file, line in stack]
    return next((place for place in reversed(sites) if place != NOWHERE), NOWHERE)
