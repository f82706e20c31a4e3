"""Tests of whether a real compiler or exporter is at work, which must not record `sot` itself."""

from collections.abc import Callable

QUESTIONS: list[Callable[[], bool]] = []
"""An adapter adds its library's. They are asked on every traced call."""
