"""List the statuses in a log of any size, holding one message in memory at a time."""

import re
from collections.abc import Iterable, Iterator

import attrs

from sot.gpu.errors import may_hold_status
from sot.gpu.messages import statuses_in
from sot.gpu.status import GpuStatus

# A line on which Paddle or PyTorch says more about the error on the line before.
_SEQUEL = re.compile(r"\[Hint: |Search for `cuda|\bnccl[A-Z]\w{0,30}(?:Error|Usage|Argument): ")


@attrs.define
class Sighting:
    """A status, the line where it first appears, and how many messages have it."""

    status: GpuStatus
    line: int
    count: int = 0


def read_log(lines: Iterable[bytes]) -> list[Sighting]:
    """Each distinct status in order of first appearance, since later ones often just follow."""
    sightings: dict[tuple[str, str | int | None], Sighting] = {}
    for line, message in _messages(lines):
        statuses = {(s.library, s.name or s.code): s for s in statuses_in(message)}
        for key, status in statuses.items():
            sightings.setdefault(key, Sighting(status, line)).count += 1
    return list(sightings.values())


def _messages(lines: Iterable[bytes]) -> Iterator[tuple[int, str]]:
    """Each line that may hold a status, by number, joined to its sequel if it has one."""
    held: tuple[int, str] | None = None
    for number, raw in enumerate(lines, 1):
        # Statuses are ASCII, so without the NULs this also reads what PowerShell's `>` writes.
        text = raw.replace(b"\0", b"").decode("utf-8", "replace")
        # A progress bar's carriage return starts a message, though editors count no new line.
        for line in text.rstrip().split("\r"):
            if held and _SEQUEL.search(line) and any(statuses_in(held[1])):
                yield held[0], f"{held[1]}\n{line}"
                held = None
                continue
            if held:
                yield held
            held = (number, line) if may_hold_status(line) else None
    if held:
        yield held
