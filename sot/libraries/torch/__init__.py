"""PyTorch. This much tells which release is in use, without importing it."""

from __future__ import annotations

import re
import sys

OLDEST = 2, 6
"""The first release that is supported."""


def version() -> str:
    """Empty if PyTorch is not in use."""
    return str(getattr(sys.modules.get("torch"), "__version__", "")).partition("+")[0]


def release_of(version: str) -> tuple[int, int] | None:
    found = re.match(r"(\d+)\.(\d+)", version)
    return (int(found[1]), int(found[2])) if found else None


def refuse_old_release() -> None:
    if (release_of(version()) or OLDEST) < OLDEST:
        oldest = "{}.{}".format(*OLDEST)
        raise ImportError(
            f"sot needs torch {oldest} or later, and torch {version()} is in use: "
            f"upgrade with `pip install 'torch>={oldest}'`"
        )
