"""The report as one HTML page that needs nothing else."""

from __future__ import annotations

import base64
import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from html import escape
from importlib.resources import files as resources
from typing import TYPE_CHECKING, NamedTuple

from sot.records.origins import SourceFile, Timeline
from sot.reporting import entries as wording
from sot.reporting import gate, html
from sot.reporting.entries import Entry
from sot.reporting.gate import Review
from sot.reporting.sources import CONTEXT, source_files

if TYPE_CHECKING:
    from sot.reporting.report import Report

MAX_CARDS = 300
"""Later entries get one row each, so that the page still opens at once."""
MAX_TIMELINES = 12
MAX_LISTED = 200
_QUOTED = re.compile("`([^`]+)`")
_Cards = dict[tuple[str, int], list[tuple[int, Entry]]]
"""By file and line: the entries that begin there, with their numbers."""


class Line(NamedTuple):
    """A line in the page's listing of a file, with the entries that begin on it."""

    number: int
    text: str
    marks: list[tuple[int, int]]
    follows_gap: bool
    colored_as: Entry | None
    entries: list[tuple[int, Entry]]


class Stretch(NamedTuple):
    """One graph in a timeline, and the break that ends it."""

    ops: int
    number: int | None
    """That of the entry for the break that ends it."""
    entry: Entry | None


def render(report: Report, review: Review) -> str:
    found, files = wording.entries(report, review), source_files(report)
    cards = list(enumerate(found[:MAX_CARDS], 1))
    at_line: _Cards = defaultdict(list)
    for number, entry in cards:
        at_line[entry.place.file, entry.place.line].append((number, entry))
    shown = (files[file] for file in dict.fromkeys(file for file, _ in at_line))
    timelines = sorted(report.timelines, key=lambda timeline: -timeline.graphs)[:MAX_TIMELINES]
    script = (resources("sot.reporting") / "templates/report.js").read_text("utf-8")
    return html.render(
        "report.html",
        verdict=wording.verdict(report).removeprefix("sot: ").split("; "),
        tone=wording.tone(report),
        review=review,
        notices=list(wording.notices(report, found)),
        cards=cards,
        rows=list(enumerate(found, 1))[MAX_CARDS:],
        tags=Counter(tag for entry in found for tag in _tags(entry)),
        tags_of=_tags,
        timelines=[(timeline, list(_stretches(timeline, at_line))) for timeline in timelines],
        sources=[(source, list(_lines(source, at_line))) for source in shown if source.lines],
        listings=wording.listings(report),
        tables=report.filled_tables,
        max_listed=MAX_LISTED,
        where=lambda place: f"{files[place.file].path}:{place.line}",
        split=_split,
        pieces=_QUOTED.split,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def inline(report: Report) -> str:
    """For a notebook: in a frame, so that its styles and the notebook's stay apart."""
    review = gate.review(report)
    height = min(640, 260 + 190 * len(wording.entries(report, review)))
    return (
        f'<iframe title="sot report" sandbox="allow-scripts" width="100%" height="{height}" '
        f'style="border: 0; resize: vertical" srcdoc="{escape(render(report, review))}"></iframe>'
    )


def _tags(entry: Entry) -> list[str]:
    name = entry.name if entry.kind.endswith("break") else entry.kind
    tags = (name, entry.status, "hidden" * entry.kind.startswith("hidden"))
    return [tag for tag in (*tags, "some ranks only" * entry.uneven) if tag]


def _split(text: str, marks: list[tuple[int, int]]) -> Iterator[tuple[str, str]]:
    """`text` in pairs: a part that is not marked, and the marked one after it."""
    done = 0
    for start, end in sorted(marks):
        yield text[done:start], text[max(done, start) : end]
        done = max(done, end)
    yield text[done:], ""


def _stretches(timeline: Timeline, at_line: _Cards) -> Iterator[Stretch]:
    for ops, file, line in timeline.segments:
        breaks = (card for card in at_line.get((file, line), ()) if "break" in card[1].kind)
        yield Stretch(ops, *next(breaks, (None, None)))


def _lines(source: SourceFile, at_line: _Cards) -> Iterator[Line]:
    marks: dict[int, list[tuple[int, int]]] = defaultdict(list)
    covering: dict[int, Entry] = {}
    for (file, line), cards in at_line.items():
        for _, entry in cards if file == source.file else ():
            covering.setdefault(line, entry)
            for marked in entry.excerpt:
                covering.setdefault(marked.number, entry)
                marks[marked.number] += marked.marks
    previous = None
    for number, text in source.lines:
        if any(number + step in covering for step in range(-CONTEXT, CONTEXT + 1)):
            follows_gap = previous is not None and number > previous + 1
            cards = at_line.get((source.file, number), [])
            first = cards[0][1] if cards else covering.get(number)
            yield Line(number, text, marks[number], follows_gap, first, cards)
            previous = number
