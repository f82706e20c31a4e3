"""From an instruction to a place in the user's source."""

import linecache
from types import CodeType

from sot.decode.flow import narrowest_span
from sot.records.places import Place
from sot.simulator.program import program_for

Site = tuple[CodeType, int]
"""An instruction: its code and its offset."""
MAX_SOURCE = 400
"""Characters of a line that a report keeps."""


def place_at(code: CodeType, at: int) -> Place:
    line, end_line, start, end = narrowest_span(program_for(code).listing, at)
    source = linecache.getline(code.co_filename, line).rstrip()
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
        function=code.co_qualname.rpartition("<locals>.")[2],
        source=source[:MAX_SOURCE],
    )
