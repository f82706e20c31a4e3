"""Small real code objects that carry the user's file, function name and line."""

import os
from types import CodeType, FrameType

from sot.decode import Span

PACKAGE_FOLDER = os.path.dirname(os.path.dirname(__file__)) + os.sep

# The last constant of a stub says whether tracebacks keep its frames.
SCAFFOLD = "<sot: scaffold>"
STAND_IN = "<sot: stand-in>"


def _varint(value: int) -> bytes:
    chunks = bytearray()
    while value >= 64:
        chunks.append(64 | value & 63)
        value >>= 6
    chunks.append(value)
    return bytes(chunks)


def _line_table(words: int, lines_down: int, span: Span) -> bytes:
    """Every word at `span`, in the long form of CPython's `Objects/locations.md`."""
    columns = (0 if column is None else column + 1 for column in span[2:])
    place = _varint(span.end_line - span.line) + b"".join(map(_varint, columns))
    delta = _varint(lines_down << 1 if lines_down >= 0 else -lines_down << 1 | 1)
    entries = []
    for start in range(0, words, 8):
        entries.append(bytes([0xF0 | min(8, words - start) - 1]) + delta + place)
        delta = b"\0"
    return b"".join(entries)


def disguised(template: CodeType, code: CodeType, span: Span, marker: str) -> CodeType:
    """`template`, looking like `code` stopped at `span`."""
    words = len(template.co_code) // 2
    return template.replace(
        co_filename=code.co_filename,
        co_name=code.co_name,
        co_qualname=code.co_qualname,
        co_firstlineno=code.co_firstlineno,
        co_linetable=_line_table(words, span.line - code.co_firstlineno, span),
        co_consts=(*template.co_consts, marker),
    )


def has_marker(code: CodeType, marker: str) -> bool:
    constants = code.co_consts
    return bool(constants) and constants[-1] is marker


def is_scaffold(frame: FrameType) -> bool:
    """Whether a real frame exists only because the program is being simulated."""
    code = frame.f_code
    return code.co_filename.startswith(PACKAGE_FOLDER) or has_marker(code, SCAFFOLD)
