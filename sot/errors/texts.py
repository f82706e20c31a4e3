"""Which texts a report may hold: those that the traced source spells.

Any other was made or read at run time and may be a secret, so it is told by its type and length.
"""

from __future__ import annotations

import ast
import linecache
import os
import re
import stat
from collections.abc import Iterable, Iterator
from traceback import walk_tb
from types import CodeType

UNCHECKED = "\0"
"""In an expression, follows a name that was found at run time."""
PUBLIC = "\1"
"""In an expression, follows a literal that may always be shown, like the name of a submodule."""

_LITERAL = r"""(?:\bb)?(?:'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*")"""
_IN_EXPRESSION = re.compile(rf"({_LITERAL})({PUBLIC})?|\b(\w+){UNCHECKED}")
_IN_LINE = re.compile(r"""(['"]|#)((?<=#).*|(?:\\.?|(?!\1).)*)(\1?)""")
_WORD = re.compile(r"\w+")
_HIDDEN = re.compile(r"<\w+ of length \d+>")
# Where a person types code that is in no file: notebooks, prompts and doctests.
_TYPED = re.compile(r"<(?:python-input|stdin|doctest|console)|.*\b(?:ipython-input-|ipykernel_)\d")
_traceback_of = vars(BaseException)["__traceback__"].__get__
_args_of = vars(BaseException)["args"].__get__


def hidden(text: str | bytes) -> str:
    return f"<{type(text).__name__} of length {len(text)}>"


def is_hidden(shown: str) -> bool:
    return _HIDDEN.fullmatch(shown) is not None


def keyword(name: str) -> str:
    """For `TracedSource.expression`: a name that may have come from a `**` mapping."""
    return name + UNCHECKED if name.isidentifier() and _WORD.fullmatch(name) else repr(name)


def attribute(name: object) -> str:
    """The same, for the step to an attribute that may have been set with `setattr`."""
    spelt = keyword(name) if type(name) is str else "..."
    return f".{spelt}" if spelt.endswith(UNCHECKED) else f"[{spelt}]"


def label(key: object) -> str:
    """The same, for a key of a dict."""
    return repr(key) if type(key) in (str, bytes, int, float, bool, type(None)) else "..."


def is_written(file: str) -> bool:
    """Whether code from `file` is source, and not made by the program for `exec`."""
    # Not `os.path.isfile`, which would swallow a signal handler's `TimeoutError`.
    exists = file.isprintable() and os.access(file, os.F_OK)
    return (exists and stat.S_ISREG(os.stat(file).st_mode)) or _TYPED.match(file) is not None


def without_texts(line: str) -> str:
    """A line of generated code with its literals and comment blanked, and its columns kept."""
    return _IN_LINE.sub(lambda found: found[1] + "*" * len(found[2]) + found[3], line)


def code_and_comment(line: str) -> tuple[str, str]:
    for found in _IN_LINE.finditer(line) if "#" in line else ():
        if found[1] == "#":
            return line[: found.start()], line[found.start() :]
    return line, ""


def _constants(values: Iterable[object]) -> Iterator[str | bytes]:
    for value in values:
        if type(value) is str or type(value) is bytes:
            yield value
        elif type(value) is tuple or type(value) is frozenset:
            yield from _constants(value)
        elif type(value) is CodeType:
            yield from _constants(value.co_consts)


def _has_words(file: str, text: str | bytes) -> bool:
    """`compile` takes any file's name, so a constant counts only if the file has it."""
    source = "".join(linecache.getlines(file)) if is_written(file) else ""
    words = _WORD.findall(text if isinstance(text, str) else text.decode("latin-1"))
    return all(word in source for word in words)


class TracedSource:
    """The code objects that a call has run, which decide whether a report may show a text.

    Nothing is looked up in them until a text is to be shown.
    """

    def __init__(self, codes: Iterable[CodeType] = ()) -> None:
        self.codes = {id(code): code for code in codes}

    def has_constant(self, text: str | bytes) -> bool:
        return not text or any(
            any(type(found) is type(text) and found == text for found in _constants([code]))
            and _has_words(code.co_filename, text)
            for code in list(self.codes.values())
        )

    def has_name(self, name: str) -> bool:
        """Whether the code uses it, or its files have it as an attribute, a field or a keyword."""
        codes = list(self.codes.values())
        if self.has_constant(name) or any(
            name in (*code.co_names, *code.co_varnames, *code.co_cellvars, *code.co_freevars)
            and _has_words(code.co_filename, name)
            for code in codes
        ):
            return True
        files = filter(is_written, {code.co_filename for code in codes})
        spelt = re.compile(rf"\.{re.escape(name)}\b|\b{re.escape(name)} ?[=:]")
        return name.isidentifier() and any(
            name in line and spelt.search(without_texts(line))
            for file in files
            for line in linecache.getlines(file)
        )

    def text(self, text: str) -> str:
        return text if self.has_constant(text) else hidden(text)

    def name(self, name: str) -> str:
        return name if self.has_name(name) else hidden(name)

    def expression(self, spelt: str) -> str:
        """For what quotes its texts as `repr` does, and marks names with `UNCHECKED`."""
        return _IN_EXPRESSION.sub(self._part, spelt)

    def _part(self, found: re.Match[str]) -> str:
        literal, is_public, name = found.groups()
        if name:
            return self.name(name)
        text = ast.literal_eval(literal)
        return literal if is_public or self.has_constant(text) else hidden(text)


def safe_message(error: BaseException) -> str:
    """Its first argument, if that is a text, as a report may hold it when `sot` has caught it."""
    source = TracedSource(frame.f_code for frame, _ in walk_tb(_traceback_of(error)))
    return next((source.text(arg) for arg in _args_of(error)[:1] if type(arg) is str), "")


def holds_field_names(value: object) -> bool:
    """Whether it is a structured dtype, whose fields may be named for the columns of a file."""
    return type(value).__name__ == "VoidDType"
