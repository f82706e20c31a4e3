"""Bytes, lines and JSON from users' files. Every failure is a `ProfileError` with its place."""

import csv
import json
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from io import BufferedReader
from pathlib import Path
from typing import Any, TypeVar

from attrs import frozen

from sot.profiles.errors import (
    CutFileError,
    MalformedFileError,
    UnreadableFileError,
    from_os_error,
)
from sot.profiles.scan import Scan

T = TypeVar("T")
_LARGEST = 2**64  # the writers have no wider type, and sums of such numbers fit in a float


@contextmanager
def opened(file: Path) -> Iterator[BufferedReader]:
    try:
        if file.exists() and not file.is_file():  # opening a pipe would wait for ever
            raise UnreadableFileError(file, "", "not a regular file")
        with file.open("rb") as stream:
            yield stream
    except OSError as error:
        raise from_os_error(file, error) from None


def parse_lines(
    scan: Scan, slices: Sequence[Path], parse: Callable[[str], T], *, warn_if_open: bool = False
) -> list[T]:
    """Parse each line of text that runs through `slices`, except empty ones.

    A line for which `parse` raises `ValueError` is recorded as an error and skipped.
    """
    records = []
    for file, number, raw in _lines(scan, slices):
        ended = raw.endswith((b"\n", b"\r"))
        try:
            if b"\0" in raw:
                raise ValueError("holds zero bytes: it is damaged, or was not saved as UTF-8")
            line = raw.decode("utf-8-sig").strip()
            if not line.strip(", "):
                continue
            records.append(parse(line))
        except (ValueError, csv.Error) as error:
            kind = MalformedFileError if ended else CutFileError
            cause = (
                "is not UTF-8: save the file as UTF-8"
                if isinstance(error, UnicodeError)
                else str(error)
            )
            scan.errors.append(kind(file, f"line {number}", cause))
        else:
            if warn_if_open and not ended:
                scan.warn(file, f"line {number} has no line end, so its last field may be cut")
    return records


def _lines(scan: Scan, slices: Sequence[Path]) -> Iterator[tuple[Path, int, bytes]]:
    """A line that straddles slices has the place where it starts."""
    pieces: list[bytes] = []
    scan.warn_of_missing(slices)
    for file in slices:
        lines = []
        with scan.skipping_errors(), opened(file) as stream:
            lines = stream.read().splitlines(keepends=True)
        for number, piece in enumerate(lines, 1):
            if not pieces:
                start = file, number
            pieces.append(piece)
            if piece.endswith((b"\n", b"\r")):
                yield *start, b"".join(pieces)
                pieces.clear()
            if number % 4096 == 0:
                scan.options.progress(file.name, number, len(lines))
    if pieces:
        yield *start, b"".join(pieces)


def csv_cells(line: str) -> list[str]:
    """The cells of one row, without the empty ones that spreadsheets add at the end."""
    return [cell.strip() for cell in next(csv.reader([line.rstrip(", ")], skipinitialspace=True))]


def excerpt(value: object) -> str:
    text = repr(value)
    return text if len(text) <= 60 else f"{text[:57]}..."


def number(kind: Callable[[str], T], text: str, name: str) -> T:
    """`text` as an `int` or `float` that is finite and not negative."""
    try:
        value: Any = kind(text.removesuffix(".0"))
    except ValueError:
        value = math.nan
    if not 0 <= value < _LARGEST:
        wanted = "a whole number" if kind is int else "a number"
        raise ValueError(f"{name} is {excerpt(text)}, expected {wanted}, 0 or more")
    result: T = value
    return result


@frozen
class Json:
    """A value in a JSON file, which knows its place. An absent key reads as null."""

    file: Path
    place: str
    value: Any

    @classmethod
    def load(cls, file: Path) -> "Json":
        with opened(file) as stream:
            content = stream.read()
        try:
            return cls(file, "", json.loads(content, parse_float=_plain_number))
        except json.JSONDecodeError as error:
            cut = error.pos >= len(error.doc.rstrip()) or error.msg.startswith("Unterminated")
            raise (CutFileError if cut else MalformedFileError)(
                file,
                f"line {error.lineno}, column {error.colno}",
                "the JSON ends too soon" if cut else f"not JSON: {error.msg}",
            ) from None
        except RecursionError:
            raise MalformedFileError(file, "", "the JSON is nested too deeply") from None
        except ValueError as error:
            raise MalformedFileError(file, "", f"not JSON: {error}") from None

    def __bool__(self) -> bool:
        return self.value is not None

    def __getitem__(self, key: str) -> "Json":
        members = self._expect(dict, "an object") if self else {}
        return Json(self.file, f"{self.place}.{key}".lstrip("."), members.get(key))

    def members(self) -> dict[str, "Json"]:
        return {key: self[key] for key in sorted(self._expect(dict, "an object"))} if self else {}

    def items(self) -> list["Json"]:
        values = self._expect(list, "a list") if self else []
        return [Json(self.file, f"{self.place}[{i}]", value) for i, value in enumerate(values)]

    def text(self) -> str:
        return str(self._expect(str, "text"))

    def integer(self) -> int:
        if self.number() % 1:
            raise self._wanted("a whole number")
        return int(self.value)

    def number(self) -> float:
        if not _is_number(self.value):
            raise self._wanted("a number")
        value: float = self.value
        return value

    def numbers(self) -> list[float]:
        values: list[float] = self._expect(list, "a list")
        return values if all(map(_is_number, values)) else [item.number() for item in self.items()]

    def error(self, cause: str) -> MalformedFileError:
        return MalformedFileError(self.file, self.place, cause)

    def _expect(self, kind: type, wanted: str) -> Any:
        if not isinstance(self.value, kind):
            raise self._wanted(wanted)
        return self.value

    def _wanted(self, wanted: str) -> MalformedFileError:
        return self.error(f"expected {wanted}, found {excerpt(self.value) if self else 'nothing'}")


def _plain_number(text: str) -> float:
    value = float(text)
    return int(value) if value.is_integer() else value


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) < _LARGEST
