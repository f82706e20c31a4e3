"""From an instruction to a place in the user's source."""

import linecache
import re
from types import CodeType

from sot.decode.flow import narrowest_span
from sot.errors.texts import code_and_comment, is_written, without_texts
from sot.records.places import Place
from sot.simulator.program import program_for

Site = tuple[CodeType, int]
"""An instruction: its code and its offset."""
MAX_SOURCE = 400
"""Characters of a line that a report keeps."""
MAX_LATER_LINES, _MAX_QUOTE = 30, 60
_BLOCK = r"(?:async|if|elif|while|for|with|try|except|class|def|match(?= )|case(?= ))\b"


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


def _lines_of(file: str, line: int, end_line: int, start: int) -> list[str]:
    """Of a statement with a body, which some instructions span whole, only the header."""
    lines = [text.rstrip() for text in linecache.getlines(file)[line - 1 : end_line]]
    if re.match(_BLOCK, lines[0][start:]):
        for count, text in enumerate(lines, 1):
            if code_and_comment(text)[0].rstrip().endswith(":"):
                return lines[:count]
    return lines


def place_at(code: CodeType, at: int) -> Place:
    line, end_line, start, end = narrowest_span(program_for(code).listing, at)
    file, source = code.co_filename, _source_line(code, line)
    if not source or start is None or end is None:
        return Place(file=file, line=line, function=short_name(code), source=source[:MAX_SOURCE])
    lines = _lines_of(file, line, end_line, start) if end_line > line else [source]
    if line + len(lines) <= end_line:
        end_line, end = line + len(lines) - 1, None
    later = lines[1 : MAX_LATER_LINES + 1]
    if later and not is_written(file):  # a literal over several lines cannot be blanked by line
        later = [] if re.search("['\"]", "".join(lines)) else [*map(without_texts, later)]
    return Place(
        file=file,
        line=line,
        column=column_at(source, start),
        end_line=end_line,
        end_column=column_at(lines[-1], end),
        function=short_name(code),
        source=source[:MAX_SOURCE],
        later_lines=tuple(text[:MAX_SOURCE] for text in later),
    )


def column_at(text: str, offset: int | None) -> int:
    """CPython counts bytes."""
    return len(text.encode()[:offset].decode(errors="ignore")) + 1


def quote(place: Place) -> str:
    """The source text of a place, on one line and shortened."""
    text = ""
    for _, line, start, end in place.pieces():
        part = line[start:end].removesuffix("\\").rstrip()
        is_tight = text[-1:] in "([{" or part[:1] in ")]}."
        text += part if is_tight else f" {part}"
    if len(text) > _MAX_QUOTE or place.line + len(place.later_lines) < place.end_line:
        return text[: _MAX_QUOTE - 3] + "..."
    return text
