"""Records to JSON values and back. Their annotations are the schema, so new fields need no work."""

from __future__ import annotations

import json
import os
import reprlib
from collections.abc import Callable
from functools import cache
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

import attrs

from sot.errors.reasons import REASONS, BreakGraphReasonBase
from sot.records.numerics import NumericsFinding
from sot.records.times import BreakTime, OpTime, Spans

_LOADED_LATE = {cls.__name__: cls for cls in (NumericsFinding, OpTime, BreakTime, Spans)}

Reader = Callable[[Any], Any]
_SCALARS = (str, int, float, bool, NoneType)
_MAX_INTEGER = 2**63


def to_plain(value: Any) -> Any:
    cls = type(value)
    if cls in _SCALARS:
        return value
    if isinstance(value, tuple | list):
        return [to_plain(item) for item in value]
    if isinstance(value, dict):
        return {key: to_plain(item) for key, item in value.items()}
    if not attrs.has(cls):
        return value
    plain = {}
    for name in _field_names(cls):
        item = getattr(value, name)
        if type(item) in _SCALARS:
            plain[name] = item
        elif isinstance(item, BreakGraphReasonBase):
            implied = _implied_by(getattr(value, "message", ""), value.file, value.line)
            details = {key: v for key, v in vars(item).items() if implied.get(key, ...) != v}
            plain[name], plain["reason_details"] = type(item).__name__, to_plain(details)
        else:
            plain[name] = to_plain(item)
    return plain


@cache
def _field_names(cls: type) -> tuple[str, ...]:
    return tuple(attrs.fields_dict(cls))


def _implied_by(message: str, file: str, line: int) -> dict[str, Any]:
    return {"reason_str": message, "file_path": file, "line_number": line}


def to_json(plain: dict[str, Any]) -> str:
    """One record to a line, so that a change to a baseline reads well as a diff."""

    def spread(value: Any) -> str:
        if type(value) is list and value:
            return "[\n    " + ",\n    ".join(map(json.dumps, value)) + "\n  ]"
        return json.dumps(value)

    members = (f"  {json.dumps(name)}: {spread(value)}" for name, value in plain.items())
    return "{\n" + ",\n".join(members) + "\n}\n"


def read_json(path: str | os.PathLike[str]) -> Any:
    with open(path, "rb") as file:
        start = file.read(1024)
        if not start:
            raise ValueError("the file is empty")
        if b"{" not in start:  # before reading all of a checkpoint that was named by mistake
            raise ValueError("not a JSON report of sot")
        try:
            return json.loads(start + file.read())
        except json.JSONDecodeError as error:
            if error.pos == 0:
                raise ValueError("not a JSON report of sot") from None
            raise ValueError(f"the JSON is cut short or damaged at line {error.lineno}") from None
        except (ValueError, RecursionError):
            raise ValueError("not a JSON report of sot") from None


def _refusal(value: Any, wanted: str) -> ValueError:
    return ValueError(f" should be {wanted}, not {reprlib.repr(value)}")


@cache
def reader_for(hint: Any) -> Reader:
    """Checks and converts a JSON value. Its `ValueError` starts with the path to what is wrong."""
    origin, parts = get_origin(hint), get_args(hint)
    if hint is Any:
        return lambda value: value
    if hint in _SCALARS:
        return _scalar_reader(hint)
    if origin is Literal:
        return _scalar_reader(type(parts[0]))
    if origin in (Union, UnionType):
        return _union_reader([reader_for(part) for part in parts])
    if origin is list or origin is tuple:
        return _sequence_reader(origin, parts)
    if origin is dict:
        return _mapping_reader(reader_for(parts[1]))
    if _is_reason(hint):
        return reader_for(str)
    return _record_reader(hint)


def _is_reason(hint: Any) -> bool:
    return isinstance(hint, type) and issubclass(hint, BreakGraphReasonBase)


def _scalar_reader(cls: type) -> Reader:
    accepted = (int, float) if cls is float else (cls,)

    def read(value: Any) -> Any:
        if type(value) not in accepted or (cls is int and abs(value) > _MAX_INTEGER):
            raise _refusal(value, "null" if cls is NoneType else f"of type {cls.__name__}")
        return value

    return read


def _union_reader(readers: list[Reader]) -> Reader:
    def read(value: Any) -> Any:
        refusals = []
        for reader in readers:
            try:
                return reader(value)
            except ValueError as refusal:
                refusals.append(refusal)
        raise refusals[0]

    return read


def _sequence_reader(cls: type, parts: tuple[Any, ...]) -> Reader:
    readers = [reader_for(part) for part in parts if part is not ...]
    is_fixed = cls is tuple and ... not in parts

    def read(values: Any) -> Any:
        if type(values) is not list or (is_fixed and len(values) != len(readers)):
            raise _refusal(values, f"a list of {len(readers)}" if is_fixed else "a list")
        items: list[Any] = []
        try:
            for value in values:
                items.append(readers[len(items) if is_fixed else 0](value))
        except ValueError as error:
            raise ValueError(f"[{len(items)}]{error}") from None
        return cls(items)

    return read


def _mapping_reader(reader: Reader) -> Reader:
    def read(values: Any) -> Any:
        if type(values) is not dict:
            raise _refusal(values, "an object")
        return {key: reader(value) for key, value in values.items()}

    return read


def _record_reader(cls: type, names: tuple[str, ...] = ()) -> Reader:
    hints, fields = get_type_hints(cls, localns=_LOADED_LATE), attrs.fields_dict(cls)
    readers = {name: reader_for(hints[name]) for name in names or fields}
    required = {name for name in readers if fields[name].default is attrs.NOTHING}
    has_reason = _is_reason(hints.get("reason"))

    def read(plain: Any) -> Any:
        if type(plain) is not dict:
            raise _refusal(plain, "an object")
        if not required <= plain.keys():
            raise ValueError(f".{min(required - plain.keys())} is missing")
        values = {}
        try:
            for name, value in plain.items():
                if name in readers:  # any other key is a later release's
                    values[name] = readers[name](value)
        except ValueError as error:
            raise ValueError(f".{name}{error}") from None
        if has_reason:
            values["reason"] = _reason(plain)
        return cls(**values)

    return read


def _reason(plain: dict[str, Any]) -> BreakGraphReasonBase:
    cls, details = REASONS.get(plain["reason"]), plain.get("reason_details", {})
    if cls is None:
        raise _refusal(plain["reason"], "of a reason class that this release has")
    if type(details) is not dict:
        raise ValueError(f".reason_details{_refusal(details, 'an object')}")
    values = _implied_by(plain.get("message", ""), plain["file"], plain["line"])
    for name, value in details.items():
        if name in values or name in cls.details:
            values[name] = tuple(value) if type(value) is list else value
    return cls(**values)


_versioned_reader = cache(_record_reader)


def from_plain(cls: Any, names: tuple[str, ...], plain: Any) -> Any:
    """An instance of `cls`, of its `format` or an earlier one, with the fields in `names`."""
    version = plain.get("format") if type(plain) is dict else None
    if type(version) is int and version > cls.format:
        raise ValueError(
            f"the report has format {version}, and this sot reads up to {cls.format}: upgrade sot"
        )
    if version is None or not {"calls", "breaks"} <= plain.keys():
        raise ValueError("not a JSON report of sot")
    if type(version) is not int or version < 1:
        raise ValueError(f"the report is damaged: format{_refusal(version, 'a version number')}")
    try:
        return _versioned_reader(cls, names)(plain)
    except ValueError as error:
        raise ValueError(f"the report is damaged: {str(error).removeprefix('.')}") from None
