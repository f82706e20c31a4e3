"""The report as text for a terminal: a verdict, then one short entry for each place."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

from attrs import evolve
from rich.cells import cell_len
from rich.console import Console
from rich.style import Style

from sot.records.breaks import Break
from sot.records.exceptions import Raised
from sot.records.places import Counted, Place
from sot.reporting.text import counted, printable

if TYPE_CHECKING:
    from sot.reporting.report import Report

Paint = Callable[[str, str], str]
_MAX_LISTED = 5


def render(report: Report, color: bool | None = None) -> str:
    if color is None:
        console = Console()
        color = console.is_terminal and bool(console.color_system) and not console.no_color

    def paint(text: str, style: str) -> str:
        return Style.parse(style).render(text) if color else text

    style = "bold green" if report.clean else "bold red" if report.breaks else "bold yellow"
    if not all(raised.handled for raised in report.exceptions):
        style = "bold red"
    entries = [paint(verdict(report), style), *_entries(report, paint)]
    return "\n\n".join(entries)


def verdict(report: Report) -> str:
    if not report.calls:
        return "sot: nothing was traced: no traced function has been called"
    if not report.instructions and report.fallbacks:
        return f"sot: nothing was examined in {counted(report.calls, 'call')}"
    found = counted(len(report.breaks), "graph break") if report.breaks else "no graph breaks"
    hidden = sum(entry.hidden for entry in report.breaks)
    if hidden:
        found += f" ({hidden:,} hidden)"
    if report.recompiles:
        found += f", {counted(len(report.recompiles), 'cause')} of recompiles"
    compilers = (f"{c.name} {c.version}".strip() + f" ({c.mode})" for c in report.compilers)
    if report.compilers:
        found += f" under {printable(' and '.join(compilers))}"
    if not report.complete:
        found = f"incomplete; in the code that was examined, {found}"
    size = f"{counted(report.ops, 'op')} in {counted(report.graphs, 'graph')}"
    escaped = sum(not raised.handled for raised in report.exceptions)
    ending = f"; {counted(escaped, 'unhandled exception')}" if escaped else ""
    return f"sot: {found}; {size}; {counted(report.calls, 'call')}{ending}"


def _entries(report: Report, paint: Paint) -> Iterator[str]:
    yield from (_exception(e, paint) for e in report.exceptions if e.gpu or not e.handled)
    for found in report.breaks:
        yield _break(found, paint)
    for change in report.recompiles:
        message = f"`{change.source}` was {change.was}, now {change.now}"
        remarks = [*(("note", note) for note in change.notes), ("help", change.help)]
        place = evolve(change, source=change.text)
        yield entry(f"recompile[{change.cause}]", "magenta", message, place, remarks, paint)
    for compiler in report.compilers:
        if compiler.checked:
            installed = f"{compiler.name} {compiler.version}"
            yield printable(f"note: the rules were checked on {compiler.checked}, not {installed}")
    for fallback in report.fallbacks:
        yield entry(f"fallback[{fallback.error}]", "yellow", fallback.message, fallback, (), paint)
    handled = [e for e in report.exceptions if e.handled and not e.routine and not e.gpu]
    yield from _listed(
        "handled exceptions", [(e, _headline(e) + _times(e)) for e in handled], paint
    )
    yield from _listed("not examined", [(arm, arm.why) for arm in report.unexamined], paint)
    hits = [(hit, hit.breakpoint + _times(hit)) for hit in report.breakpoints]
    yield from _listed("breakpoints", hits, paint)


def _listed(title: str, rows: Sequence[tuple[Place, str]], paint: Paint) -> Iterator[str]:
    if rows:
        lines = [paint(f"{title}:", "bold")]
        lines += [f"  {location(place)}: {printable(text)}" for place, text in rows[:_MAX_LISTED]]
        if len(rows) > _MAX_LISTED:
            lines.append(f"  and {len(rows) - _MAX_LISTED:,} more")
        yield "\n".join(lines)


def _times(record: Counted) -> str:
    return f" ({record.count:,} times)" if record.count > 1 else ""


def _headline(raised: Raised) -> str:
    return f"{raised.original}: {raised.message}" if raised.message else raised.original


def _exception(raised: Raised, paint: Paint) -> str:
    remarks = [("note", f"raised by `{raised.op}`")] if raised.op else []
    remarks += [("note", note) for note in raised.notes]
    if raised.gpu:
        remarks += [("note", raised.gpu.title), ("note", raised.gpu.note)]
        remarks.append(("help", raised.gpu.advice))
    title = f"{'handled' if raised.handled else 'unhandled'} exception"
    return entry(title, "red", _headline(raised), raised, remarks, paint)


def _break(found: Break, paint: Paint) -> str:
    costs = [counted(found.graphs, "more graph")] * (found.graphs > 0)
    costs += [counted(found.uncompiled_ops, "uncompiled op")] * (found.uncompiled_ops > 0)
    remarks = [("note", note) for note in found.notes]
    remarks += [("cost", " and ".join(costs))] * bool(costs) + [("help", found.help)]
    title = f"{'hidden ' * found.hidden}break[{found.rule}]"
    return entry(title, "red", found.message, found, remarks, paint)


def entry(
    title: str,
    color: str,
    message: str,
    place: Counted,
    remarks: Iterable[tuple[str, str]],
    paint: Paint,
) -> str:
    lines = [
        paint(title, f"bold {color}") + paint(f": {printable(message)}", "bold"),
        f"  {paint('-->', 'blue')} {location(place)}{_times(place)}",
        *_excerpt(place, color, paint),
        *(f"{paint(kind + ':', 'bold cyan')} {printable(text)}" for kind, text in remarks),
    ]
    return "\n".join(lines)


def location(place: Place) -> str:
    file = place.file.removeprefix(os.getcwd() + os.sep)
    column = f":{place.column}" if place.column else ""
    function = f" in {place.function}" if place.function else ""
    return printable(f"{file}:{place.line}{column}{function}")


def _shown(source: str) -> str:
    return printable(source.replace("\t", "    "))


def _excerpt(place: Place, color: str, paint: Paint) -> Iterator[str]:
    if place.source:
        yield f"{paint(f'{place.line} |', 'blue')} {_shown(place.source)}"
    if 0 < place.column <= len(place.source):
        indent = cell_len(_shown(place.source[: place.column - 1]))
        width = cell_len(_shown(place.source[place.column - 1 : place.end_column - 1]))
        margin = paint(f"{' ' * len(str(place.line))} |", "blue")
        yield f"{margin} {' ' * indent}{paint('^' * max(1, width), f'bold {color}')}"
