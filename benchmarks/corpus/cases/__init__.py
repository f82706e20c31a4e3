"""The cases, in a folder for each library, and how to read them.

A case is a function `case_NAME()` that returns `(fn, args)`, with fresh state. A trailing
`# break: ReasonClass` marks each line of it on which the real compiler breaks.
"""

import importlib.util
import inspect
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

MarkedCase = Callable[[], tuple[Callable[..., Any], tuple[Any, ...]]]

MARKER = re.compile(r"#\s*break:\s*(\w+)\s*$")


def files(library: str) -> list[Path]:
    """The case files of "torch", "paddle" or "jax"."""
    return sorted((Path(__file__).parent / library).glob(f"{library}_*cases.py"))


def load(path: Path) -> dict[str, MarkedCase]:
    """The cases of a file, by name. The file may lie anywhere."""
    spec = importlib.util.spec_from_file_location(f"corpus_{path.stem}", path.resolve())
    if spec is None or spec.loader is None:
        raise ImportError(f"{path} is not a Python file")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return {name: case for name, case in vars(module).items() if name.startswith("case_")}


def markers(case: MarkedCase) -> dict[int, str]:
    """The reason class written on each marked line of a case."""
    lines, first = inspect.getsourcelines(case)
    return {n: m[1] for n, line in enumerate(lines, first) if (m := MARKER.search(line))}
