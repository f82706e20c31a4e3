"""Saved JSON to records. `cattrs` follows their annotations; the hooks here make it strict.

Left alone it converts, so that `null` would become the text "None" and a text a tuple of letters.
It passes over keys that it does not know, which are those of a later release.
"""

from __future__ import annotations

import json
import os
import reprlib
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal, get_args, get_origin

import attrs
from cattrs import BaseValidationError, Converter, transform_error
from cattrs.cols import list_structure_factory
from cattrs.gen import make_dict_structure_fn_from_attrs

from sot.errors.reasons import REASONS, BreakGraphReasonBase
from sot.records.numerics import NumericsFinding
from sot.records.times import BreakTime, OpTime, Spans
from sot.reporting.saved import implied_by

if TYPE_CHECKING:
    from sot.reporting.report import Report

_LOADED_LATE = {cls.__name__: cls for cls in (NumericsFinding, OpTime, BreakTime, Spans)}
_MAX_INTEGER = 2**63
_Hook = Callable[[object, object], object]


def read_json(path: str | os.PathLike[str]) -> object:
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


def from_plain(cls: type[Report], plain: object) -> Report:
    """The report with this JSON form, which is of the format of `cls` or an earlier one."""
    fields = plain if type(plain) is dict else {}
    version = fields.get("format")
    if type(version) is int and version > cls.format:
        raise ValueError(
            f"the report has format {version}, and this sot reads up to {cls.format}: upgrade sot"
        )
    if version is None or not {"calls", "breaks"} <= fields.keys():
        raise ValueError("not a JSON report of sot")
    if type(version) is not int or version < 1:
        raise ValueError(f"the report is damaged: format {_refusal(version, 'a version number')}")
    try:
        return _CONVERTER.structure(plain, cls)
    except BaseValidationError as errors:
        fault, _, path = transform_error(errors, "", _in_words)[0].rpartition(" @ .")
        raise ValueError(f"the report is damaged: {path} {fault}") from None


def _in_words(error: BaseException, hint: object) -> str:
    return "is missing" if isinstance(error, KeyError) else str(error)


def _refusal(value: object, wanted: str) -> ValueError:
    return ValueError(f"should be {wanted}, not {reprlib.repr(value)}")


def _scalar(value: object, cls: type) -> object:
    if type(value) is int:
        if cls is float or (cls is int and abs(value) <= _MAX_INTEGER):
            return value
    elif type(value) is cls:
        return value
    raise _refusal(value, f"of type {cls.__name__}")


def _mapping(values: object, hint: object) -> object:
    if type(values) is not dict:
        raise _refusal(values, "an object")
    return {key: _CONVERTER.structure(value, get_args(hint)[1]) for key, value in values.items()}


def _sequence_hook(hint: type) -> _Hook:
    cls, parts = get_origin(hint) or hint, get_args(hint)
    is_fixed = cls is tuple and ... not in parts
    items = list_structure_factory(hint, _CONVERTER)

    def read(values: object, _: object) -> object:
        if type(values) is not list or (is_fixed and len(values) != len(parts)):
            raise _refusal(values, f"a list of {len(parts)}" if is_fixed else "a list")
        return cls(map(_CONVERTER.structure, values, parts) if is_fixed else items(values, hint))

    return read


def _record_hook(cls: type) -> _Hook:
    fields = attrs.fields_dict(attrs.resolve_types(cls, localns=_LOADED_LATE))
    saved = [field for field in fields.values() if "unsaved" not in field.metadata]
    record: Callable[..., object] = make_dict_structure_fn_from_attrs(saved, cls, _CONVERTER)
    has_reason = "reason" in fields

    def read(plain: object, _: object) -> object:
        if type(plain) is not dict:
            raise _refusal(plain, "an object")
        return record({**plain, "reason": plain} if has_reason else plain, cls)

    return read


def _reason(record: dict[str, Any], _: object) -> BreakGraphReasonBase:
    """It gets its whole record, where most of its fields are."""
    name, details = record["reason"], record.get("reason_details", {})
    if type(name) is not str or name not in REASONS:
        raise _refusal(name, "a reason class that this release has")
    if type(details) is not dict:
        raise ValueError(f"has details that {_refusal(details, 'an object')}")
    values: dict[str, Any] = implied_by(record.get("message", ""), record["file"], record["line"])
    for key, value in details.items():
        if key in values or key in REASONS[name].details:
            values[key] = tuple(value) if type(value) is list else value
    return REASONS[name](**values)


def _made_from(*origins: object) -> Callable[[object], bool]:
    return lambda hint: get_origin(hint) in origins


_CONVERTER = Converter()
for _cls in (str, int, float, bool):
    _CONVERTER.register_structure_hook(_cls, _scalar)
_CONVERTER.register_structure_hook(BreakGraphReasonBase, _reason)
_CONVERTER.register_structure_hook_func(_made_from(dict), _mapping)
# Any text will do for a `Literal`: a later release may have more kinds.
_CONVERTER.register_structure_hook_func(_made_from(Literal), lambda value, _: _scalar(value, str))
_CONVERTER.register_structure_hook_factory(_made_from(list, tuple), _sequence_hook)
_CONVERTER.register_structure_hook_factory(attrs.has, _record_hook)
