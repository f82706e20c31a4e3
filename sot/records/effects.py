"""Code that compiles without complaint, but then does something else."""

from __future__ import annotations

from collections.abc import Hashable

from attrs import frozen

from sot.records.places import Counted


@frozen(kw_only=True)
class Effect(Counted):
    """Code that compiles but then acts differently, like a `print` that `jax.jit` runs once."""

    rule: str
    target: str
    message: str
    help: str

    @property
    def key(self) -> Hashable:
        return self.file, self.line, self.rule, self.target
