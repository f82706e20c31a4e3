"""What one traced call has found so far. A place's text is worked out on its first hit only."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable

from attrs import evolve

from sot.errors.reasons import BreakGraphReasonBase
from sot.graph.places import place_at
from sot.records.breaks import MAX_STACKS, Break, CallPath
from sot.records.places import Place, at
from sot.reporting.report import Tally
from sot.targets.events import Call
from sot.targets.rules import Rule, Target
from sot.tracing.sites import Site, user_place

_MAX_QUOTE = 60


def _reason(rule: Rule, call: Call, message: str, place: Place) -> BreakGraphReasonBase:
    types = tuple(type(arg).__name__ for arg in call.args)
    known = {
        "fn_name": call.callee.name,
        "arg_types": types,
        "operator": call.callee.name,
        **dict(zip(("left_type", "right_type"), types, strict=False)),
    }
    details = {name: value for name, value in known.items() if name in rule.reason.details}
    return rule.reason(message, place.file, place.line, **details)


def describe_break(rule: Rule, call: Call, target: Target) -> Break:
    place = user_place(call.frame)
    quote = place.source[place.column - 1 : place.end_column - 1] if place.column else ""
    if len(quote) > _MAX_QUOTE:
        quote = quote[: _MAX_QUOTE - 3] + "..."
    message = rule.message.format(source=quote or call.callee.name, callee=call.callee.name)
    return Break(
        **at(place),
        reason=_reason(rule, call, message, place),
        rule=rule.name,
        target=target.name,
        message=message,
        help=rule.help,
    )


class _Hits:
    def __init__(self, first: Break) -> None:
        self.first = first
        self.count = 0
        self.paths: Counter[tuple[Site, ...]] = Counter()

    def record(self) -> Break:
        stacks = tuple(
            CallPath(frames=tuple(place_at(*site) for site in path), count=count)
            for path, count in self.paths.items()
        )
        return evolve(self.first, count=self.count, stacks=stacks)


class Findings:
    def __init__(self) -> None:
        self.tally = Tally()
        self._hits: dict[Hashable, _Hits] = {}

    def hit(self, key: Hashable, found: Break, path: tuple[Site, ...]) -> None:
        hits = self._hits.get(key) or self._hits.setdefault(key, _Hits(found))
        hits.count += 1
        if path in hits.paths or len(hits.paths) < MAX_STACKS:
            hits.paths[path] += 1

    def close(self) -> Tally:
        for hits in self._hits.values():
            self.tally.note("breaks", hits.record())
        self._hits.clear()
        return self.tally
