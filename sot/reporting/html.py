"""Self-contained pages. Each template extends `base.html`; `parts.html` has tables and plots."""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING

from sot.reporting.text import counted, printable

if TYPE_CHECKING:
    from jinja2 import Environment


def render(template: str, **context: object) -> str:
    """Fill in a page from `templates/`. Every value is escaped."""
    return _environment().get_template(template).render(context)


@cache
def _environment() -> Environment:
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("sot.reporting"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(counted=counted, printable=printable)
    return environment
