"""From an instruction to a place in the user's source."""

import linecache
from types import CodeType

from sot.decode.flow import narrowest_span
from sot.errors.texts import is_written, without_texts
from sot.records.places import Place
from sot.simulator.program import program_for

Site = tuple[CodeType, int]
"""An instruction: its code and its offset."""
MAX_SOURCE = 400
"""Characters of a line that a report keeps."""


def line_at(code: CodeType, at: int) -> Place:
    """A place with no columns or text, for what is not worth reading the file for."""
    line = program_for(code).listing.line(at)
    return Place(file=code.co_filename, line=line, function=short_name(code))


def short_name(code: CodeType) -> str:
    return code.co_qualname.rpartition("<locals>.")[2]


def source_line(file: str, line: int) -> str:
    text = linecache.getline(file, line).rstrip()
    return without_texts(text) if text and not is_written(file) else text


def _source_line(code: CodeType, line: int) -> str:
    # Looking for a file that is not there is slow, and `linecache` looks again each time.
    derived = program_for(code).derived
    if _source_line in derived or not linecache.getlines(code.co_filename):
        derived[_source_line] = None
        return ""
    return source_line(code.co_filename, line)


def place_at(code: CodeType, at: int) -> Place:
    line, end_line, start, end = narrowest_span(program_for(code).listing, at)
    source = _source_line(code, line)
    column = end_column = 0
    if source and start is not None and end is not None:
        raw = source.encode()
        column = len(raw[:start].decode(errors="ignore")) + 1
        end_column = len(raw[: end if end_line == line else None].decode(errors="ignore")) + 1
    return Place(
        file=code.co_filename,
        line=line,
        column=column,
        end_column=end_column,
        function=short_name(code),
        source=source[:MAX_SOURCE],
    )
