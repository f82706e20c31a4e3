"""Whether a real compiler or exporter is recording this call. It must not record `sot`."""

from collections.abc import Callable

QUESTIONS: list[Callable[[], bool]] = []
"""An adapter adds its library's. They are asked on every traced call."""
