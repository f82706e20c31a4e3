"""The report as Markdown, for a pull request or a job summary. Users' text is only ever code."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from sot.records.places import Place
from sot.reporting.entries import MAX_LISTED, entries, listings, notices, verdict
from sot.reporting.gate import Review
from sot.reporting.sources import source_files
from sot.reporting.terminal import entry_text, plain, table_text
from sot.reporting.text import printable

if TYPE_CHECKING:
    from sot.reporting.report import Report

MAX_ENTRIES = 100
"""About what fits in a comment on a pull request."""
_TICKS = re.compile("`+")


def render(report: Report, review: Review) -> str:
    return "\n\n".join(_blocks(report, review)) + "\n"


def _blocks(report: Report, review: Review) -> Iterator[str]:
    files = source_files(report)

    def where(place: Place) -> str:
        function = f" in {place.function}" if place.function else ""
        return printable(f"{files[place.file].path}:{place.line}{function}")

    found = entries(report, review)
    yield f"## {_prose(verdict(report))}"
    if review.summary:
        yield f"**{review.summary}**"
    yield from (f"> {_prose(notice)}" for notice in notices(report, found))
    for entry in found[:MAX_ENTRIES]:
        yield f"### {_code(entry.title)} at {_code(where(entry.place))}"
        yield _block(entry_text(entry, where(entry.place), plain))
    if len(found) > MAX_ENTRIES:
        yield f"And {len(found) - MAX_ENTRIES:,} more, which the HTML and JSON reports list."
    for title, rows in listings(report).items():
        lines = [f"- {_code(where(place))}: {_code(text)}" for place, text in rows[:MAX_LISTED]]
        if len(rows) > MAX_LISTED:
            lines.append(f"- and {len(rows) - MAX_LISTED:,} more")
        yield from (f"### {title.capitalize()}", "\n".join(lines))
    for table in report.filled_tables:
        title, _, text = table_text(table, plain).partition("\n")
        yield from (f"### {title}", _block(text))


def _fence(text: str, shortest: int) -> str:
    return "`" * max([shortest, *(len(ticks) + 1 for ticks in _TICKS.findall(text))])


def _code(text: str) -> str:
    fence, space = _fence(text, 1), " " * ("`" in text)
    return f"{fence}{space}{printable(text) or ' '}{space}{fence}"


def _block(text: str) -> str:
    return f"{_fence(text, 3)}text\n{text}\n{_fence(text, 3)}"


def _prose(text: str) -> str:
    return re.sub(r"[\\`*_<>\[\]&~$@#|]", r"\\\g<0>", printable(text))
