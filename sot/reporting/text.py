"""Making text from users' files and programs safe to show."""


def printable(text: str) -> str:
    """Spell out what a terminal would obey or hide: escapes, newlines, direction marks.

    Give the result to `rich` as `Text`, so that square brackets are not taken for markup.
    """
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def counted(count: int, noun: str) -> str:
    """`1 row`, `2,000 rows`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
