"""Read a library's status enum, with its comments, from a C header."""

import re
from collections.abc import Iterator
from pathlib import Path

import attrs

from sot.gpu.libraries import LIBRARIES, StatusEntry

_COMMENT = r"/\*.*?(?:\*/|\Z)|//[^\n]*"
_ENUM = re.compile(
    rf"{_COMMENT}|\benum\b[\w\s]{{0,200}}\{{(?P<body>(?:{_COMMENT}|[^{{}}])*+)(?P<end>\}})?",
    re.DOTALL,
)
_TOKEN = re.compile(rf"(?P<comment>{_COMMENT})|(?P<directive>#[^\n]*)|\w+|\S", re.DOTALL | re.ASCII)
_DOC_OPENER = re.compile(r"/(?:\*[*!]|/[/!])(?P<trailing><?)")
_INTEGER = re.compile(r"(-?(?:0[xX][0-9a-fA-F]{1,8}|[1-9][0-9]{0,9}|0))[uUlL]*")
_COUNTS = {"ncclNumResults"}  # in the enum, but not a status


class HeaderError(ValueError):
    """A header has no status enum that can be read."""


@attrs.define
class _Enumerator:
    tokens: list[str]
    comments: list[str]


def read_header(library: str, path: Path) -> list[StatusEntry]:
    """The statuses that the header declares, in its order."""
    text, success = _text_of(path), LIBRARIES[library].success
    for enum in _ENUM.finditer(text):
        if success not in (enum["body"] or ""):
            continue
        enumerators = _enumerators(enum["body"])
        if not any(enumerator.tokens[0] == success for enumerator in enumerators):
            continue
        if not enum["end"]:
            raise HeaderError(f"{path}: the enum of {success} is cut short")
        version = _version(library, path, text)
        return [
            StatusEntry(library, version, name, code, _prose(enumerator.comments))
            for (name, code), enumerator in zip(
                _numbered(enumerators, path), enumerators, strict=True
            )
            if name not in _COUNTS
        ]
    raise HeaderError(f"{path}: no enum declares {success}")


def _text_of(path: Path) -> str:
    return path.read_text(encoding="utf-8", errors="replace")


def _enumerators(body: str) -> list[_Enumerator]:
    found: list[_Enumerator] = []
    leading: list[str] = []
    at_start = True
    for token in _TOKEN.finditer(body):
        if token["comment"]:
            if opener := _DOC_OPENER.match(token[0]):
                owner = found[-1].comments if opener["trailing"] and found else leading
                owner.append(token[0][opener.end() :].removesuffix("*/"))
        elif token[0] == ",":
            at_start = True
        elif token["directive"]:
            continue
        elif at_start:
            found.append(_Enumerator([token[0]], leading))
            leading, at_start = [], False
        else:
            found[-1].tokens.append(token[0])
    return found


def _numbered(enumerators: list[_Enumerator], path: Path) -> Iterator[tuple[str, int]]:
    codes: dict[str, int] = {}
    code = -1
    for enumerator in enumerators:
        name = enumerator.tokens[0]
        _, explicit, value = "".join(enumerator.tokens).partition("=")
        value = value.strip("()")
        if not name.isidentifier():
            raise HeaderError(f"{path}: expected the name of a status, found {name!r}")
        if not explicit:
            code += 1
        elif value in codes:
            code = codes[value]
        elif integer := _INTEGER.fullmatch(value):
            code = int(integer[1], 0)
        else:
            raise HeaderError(
                f"{path}: {name} is {value[:80]!r}, which is neither a number nor an earlier name"
            )
        if not -(2**31) <= code < 2**31:
            raise HeaderError(f"{path}: {name} is {code}, which does not fit a C int")
        codes[name] = code
        yield name, code


def _prose(comments: list[str]) -> str:
    """Doxygen comments as one line of plain text."""
    lines = "\n".join(comments).splitlines()
    text = " ".join(word for line in lines for word in line.strip().lstrip("*").split())
    text = re.sub(r"[\\@]since \w+ [\d.]+", "", text)
    text = re.sub(r"[\\@]deprecated\b", "Deprecated:", text)
    text = re.sub(r"(?<!\w)::|\\(?:ref|[abcep]) ", "", text)
    return "".join(filter(str.isprintable, text)).strip()


def _version(library: str, header: Path, text: str) -> str:
    about = LIBRARIES[library]
    macro = re.compile(rf"define\s+{about.version_macro}_(MAJOR|MINOR|VERSION)\s+(\d{{1,9}})\b")
    # cuDNN's `_v8` and `_v9` headers can share a folder, each with its own version header.
    twin = re.search(r"(_v\d+)?\.h$", header.name)
    names = (name.replace(".h", twin[0] if twin else ".h") for name in about.version_headers)
    beside = [path for path in map(header.with_name, names) if path.is_file()]
    for source in (text, *map(_text_of, beside)):
        macros = dict(macro.findall(source))
        if "MAJOR" in macros:
            return f"{macros['MAJOR']}.{macros.get('MINOR', 0)}"
        if "VERSION" in macros:
            major, rest = divmod(int(macros["VERSION"]), 1000)
            return f"{major}.{rest // 10}"
    return ""
