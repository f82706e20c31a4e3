"""List the statuses in a log of any size, holding one message in memory at a time."""

import re
from collections.abc import Iterable, Iterator

import attrs

from sot.gpu.errors import may_hold_status
from sot.gpu.messages import distinct_statuses
from sot.gpu.status import GpuStatus

# A line on which Paddle or PyTorch may say more about the error on the line before.
_SEQUEL = re.compile(r"\[Hint: '|Search for `cuda|\bnccl[A-Z]\w{0,30}: ")


@attrs.define
class Sighting:
    """A status, the line where it first appears, and how many messages have it."""

    status: GpuStatus
    line: int
    count: int = 0


def read_log(lines: Iterable[bytes]) -> list[Sighting]:
    """Each distinct status in order of first appearance, since later ones often just follow."""
    sightings: dict[tuple[str, str | int | None], Sighting] = {}
    for line, statuses in _messages(lines):
        for key, status in {(s.library, s.name or s.code): s for s in statuses}.items():
            sightings.setdefault(key, Sighting(status, line)).count += 1
    return list(sightings.values())


def _messages(lines: Iterable[bytes]) -> Iterator[tuple[int, list[GpuStatus]]]:
    """The statuses of each line that has some, read together with its sequel if it has one."""
    start, before, held = 0, "", list[GpuStatus]()
    for number, line in _numbered_text(lines):
        statuses = distinct_statuses(line) if may_hold_status(line) else []
        if held and statuses and held[0].library == statuses[0].library and _SEQUEL.search(line):
            yield start, distinct_statuses(f"{before}\n{line}")
            held = []
            continue
        if held:
            yield start, held
        start, before, held = number, line, statuses
    if held:
        yield start, held


def _numbered_text(lines: Iterable[bytes]) -> Iterator[tuple[int, str]]:
    for number, raw in enumerate(lines, 1):
        # Statuses are ASCII, so without the NULs this also reads what PowerShell's `>` writes.
        text = raw.replace(b"\0", b"").decode("utf-8", "replace")
        # A progress bar's carriage return starts a message, though `grep -n` counts no new line.
        for line in text.rstrip().split("\r"):
            yield number, line
