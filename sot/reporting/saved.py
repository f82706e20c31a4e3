"""Records to JSON. Their fields are the schema, so a new one needs no work here."""

from __future__ import annotations

import json
from collections.abc import Mapping
from functools import cache
from types import NoneType
from typing import Any

import attrs

from sot.errors.reasons import BreakGraphReasonBase

_SCALARS = (str, int, float, bool, NoneType)


def to_plain(value: Any) -> object:
    cls = type(value)
    if cls in _SCALARS:
        return value
    if isinstance(value, tuple | list):
        return [to_plain(item) for item in value]
    if isinstance(value, dict):
        return {key: to_plain(item) for key, item in value.items()}
    if not attrs.has(cls):
        return value
    plain: dict[str, object] = {}
    for name in _field_names(cls):
        item = getattr(value, name)
        if type(item) in _SCALARS:
            plain[name] = item
        elif isinstance(item, BreakGraphReasonBase):
            implied = implied_by(getattr(value, "message", ""), value.file, value.line)
            details = {key: v for key, v in vars(item).items() if implied.get(key, ...) != v}
            plain[name], plain["reason_details"] = type(item).__name__, to_plain(details)
        else:
            plain[name] = to_plain(item)
    return plain


@cache
def _field_names(cls: type) -> tuple[str, ...]:
    return tuple(attrs.fields_dict(cls))


def implied_by(message: str, file: str, line: int) -> dict[str, object]:
    """The fields of a reason that its record has too, and that are saved only if they differ."""
    return {"reason_str": message, "file_path": file, "line_number": line}


def to_json(plain: Mapping[str, object]) -> str:
    """One record to a line, so that a change to a baseline reads well as a diff."""

    def spread(value: object) -> str:
        if type(value) is list and value:
            return "[\n    " + ",\n    ".join(map(json.dumps, value)) + "\n  ]"
        return json.dumps(value)

    members = (f"  {json.dumps(name)}: {spread(value)}" for name, value in plain.items())
    return "{\n" + ",\n".join(members) + "\n}\n"
