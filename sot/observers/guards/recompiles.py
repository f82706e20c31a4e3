"""Puts the changes that make a compiler start again into the user's words."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any

from sot.errors.texts import UNCHECKED, TracedSource, holds_field_names
from sot.graph.places import place_at
from sot.observers.guards.paths import Named, names_members
from sot.records.places import Place, at
from sot.records.recompiles import Recompile
from sot.targets.recompiling import Change, Fact, Forecast

_MAX_EXCERPT = 40


def place_of(fact: Fact) -> Place:
    return place_at(*fact.site) if fact.site else Place(file="<the traced call>", line=0)


def _spelt(value: object) -> str:
    if type(value) is int and value.bit_length() > 128:
        return "a very large integer"
    return str(value) if type(value) is Named else repr(value)


def _is_public(fact: Fact) -> bool:
    """Whether its texts are a library's words, like a device, or the names of parts of code."""
    if type(fact.value) is Named:
        return names_members(fact.source)
    if fact.cause in ("layout", "mode") or not isinstance(fact.value, str | bytes | tuple):
        return not holds_field_names(fact.value)
    return fact.source.endswith(".__name__")


def _shown(fact: Fact, source: TracedSource) -> str:
    text = _spelt(fact.value)
    text = text if _is_public(fact) else source.expression(text)
    return text if len(text) <= _MAX_EXCERPT else text[: _MAX_EXCERPT - 3] + "..."


def _is_counting(fact: Fact, values: list[Any]) -> bool:
    if fact.cause not in ("value", "length", "size") or len(values) < 3:
        return False
    last = values[-3:]
    steady = all(type(value) is int for value in last) and last in (
        sorted(last),
        sorted(last)[::-1],
    )
    return steady and fact.value == last[-1]


def explain_changes(
    changes: list[Change],
    values: Mapping[Hashable, list[Any]],
    forecast: Forecast,
    compiler: str,
    source: TracedSource,
) -> list[Recompile]:
    """One record for each cause. What changed alike, say in every layer, is one cause."""
    groups: dict[Hashable, list[Change]] = {}
    resized = {c.now.source[4:-1] for c in changes if c.now.cause == "length"}
    for change in changes:
        now = change.now
        if now.source.removeprefix("the keys of ") not in resized:
            ending = "" if now.cause == "size" else now.source.rpartition(".")[2]
            kind = now.cause, ending.rstrip(UNCHECKED), _spelt(change.was.value), _spelt(now.value)
            groups.setdefault(kind, []).append(change)

    limit, records = forecast.policy.limit, []
    for first, *alike in groups.values():
        now, notes = first.now, []
        # A size that is already general changes by itself only to or from 0 and 1.
        small = now.cause == "size" and any(map(forecast.policy.stays_apart, (now, first.was)))
        counts = not (first.generalised or small) and _is_counting(now, values[first.key])
        if alike:
            more = f" and {len(alike) - 1:,} more" if len(alike) > 1 else ""
            notes.append(f"so did `{source.expression(alike[0].now.source)}`{more}")
        if forecast.gave_up:
            notes.append(f"after {limit} variants, {compiler} runs each new one uncompiled")
        elif counts and limit:
            notes.append(
                f"at this rate {compiler} reaches its limit of {limit} variants, and gives up"
            )
        elif small and forecast.policy.generalises(now):
            notes.append(f"{compiler} compiles sizes 0 and 1 apart from all others")
        elif first.generalised:
            notes.append(f"{compiler} now treats it as dynamic, so other values need no compile")
        place = place_of(now)
        name = source.expression(now.source)
        where: dict[str, Any] = {**at(place), "source": name, "text": place.source}
        was, shown = _shown(first.was, source), _shown(now, source)
        records.append(
            Recompile(
                **where,
                was=was,
                now=f"another {shown}" if shown == was and not _is_public(now) else shown,
                cause=now.cause,
                help=forecast.policy.advice(now),
                notes=tuple(notes),
                reaches_limit=forecast.gave_up or bool(counts and limit),
            )
        )
    return records
