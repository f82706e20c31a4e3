"""What the oracles share: holding the markers of case files against a real compiler."""

import argparse
import contextlib
import io
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TypedDict

from ..cases import MarkedCase, load, markers

OUTSIDE = 0  # stands for the line of a break that has no frame in the case's file


class Break(TypedDict):
    """One break of a real compiler."""

    stack: list[tuple[str, int]]  # (file, line), outermost first
    type: str  # the compiler's own name for it
    reason: str  # the class that a marker gives it
    message: str


Observe = Callable[[MarkedCase], dict[int, Break]]


def by_line(case: MarkedCase, breaks: Iterable[Break]) -> dict[int, Break]:
    """The first break on each line. A break's line is its innermost one in the case's file."""
    first: dict[int, Break] = {}
    for found in breaks:
        lines = [line for file, line in found["stack"] if file == case.__code__.co_filename]
        first.setdefault(lines[-1] if lines else OUTSIDE, found)
    return first


def run_plainly(case: MarkedCase) -> None:
    """Run a case with no compiler, so that an error of its own is not taken for a break."""
    fn, args = case()
    fn(*args)


def mismatches(path: Path, name: str, case: MarkedCase, observe: Observe) -> Iterator[str]:
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            breaks = observe(case)
    except Exception as error:
        yield f"{path}: {name}: does not run: {type(error).__name__}: {error}"
        return
    marked = markers(case)
    for line in sorted(marked.keys() | breaks.keys()):
        written, found = marked.get(line, "no break"), breaks.get(line)
        if found is None or found["reason"] != written:
            real = f"{found['reason']} ({found['type']})" if found else "no break"
            yield f"{path}:{line}: {name}: marked {written}, the compiler gives {real}"


def check_files(observe: Observe) -> int:
    """An oracle's command: print each mismatch, and return 1 if there is one."""
    parser = argparse.ArgumentParser(description="Check markers against the real compiler.")
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE", help="a case file")
    failed = False
    for path in parser.parse_args().files:
        cases = load(path)
        problems = [] if cases else [f"{path}: no cases"]
        for name, case in cases.items():
            problems += mismatches(path, name, case, observe)
        print(*problems, f"{path}: {len(cases)} cases, {len(problems)} mismatches", sep="\n")
        failed |= bool(problems)
    return int(failed)
