"""`SOT_LOG_LEVEL`: what the simulator does, told to the logger `sot`."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Final

from sot.collect.breakpoints import ACTIVE
from sot.reporting.text import printable

if TYPE_CHECKING:
    from logging import Logger

FINDINGS: Final = 1
"""Traced calls, breaks and fallbacks."""
CALLS: Final = 2
"""Also each simulated call and exception."""
INSTRUCTIONS: Final = 3
"""Also each instruction, with the stack."""
_SEVERITIES = {0: 0, FINDINGS: 20, CALLS: 10, INSTRUCTIONS: 5}


class _Log:
    def __init__(self) -> None:
        self.level = 0
        self._followed = ""
        self._logger: Logger | None = None

    def follow(self) -> None:
        """Take the level from the environment."""
        text = os.environ.get("SOT_LOG_LEVEL", "").strip()
        if text == self._followed:
            return
        if text and not text.isdecimal():
            raise ValueError(f"SOT_LOG_LEVEL must be 0, 1, 2 or 3, not {text!r}")
        self._followed, self.level = text, min(int(text or 0), INSTRUCTIONS)
        self._logger = self._logger or _new_logger()
        self._logger.setLevel(_SEVERITIES[self.level])
        while self in ACTIVE:
            ACTIVE.remove(self)
        if self.level == INSTRUCTIONS:
            ACTIVE.append(self)

    def write(self, level: int, text: str) -> None:
        if self._logger is not None:
            self._logger.log(_SEVERITIES[level], "%s", printable(text))


def _new_logger() -> Logger:
    import logging

    logger, handler = logging.getLogger("sot"), logging.StreamHandler()
    handler.setFormatter(logging.Formatter("sot: %(message)s"))
    # Only for as long as the program has no handlers of its own.
    handler.addFilter(lambda _: not logging.root.handlers and logger.handlers == [handler])
    logger.addHandler(handler)
    return logger


LOG = _Log()
