"""The reference page of the rules: `python -m sot.targets.reference > docs/rules.md`."""

from __future__ import annotations

from collections.abc import Iterator

from sot.targets import TARGETS, target_named
from sot.targets.rule import Rule, Target

_OPENING = """# Rules

This page is generated from the rules by `python -m sot.targets.reference`.

In each example `f` is the function that is compiled, and `x` is a 4 by 4 array of floats. Where
there is a `main`, it is the uncompiled caller of `f`. The tests run every example that needs no GPU
under the real compiler: the first form breaks or raises, the second does not, and their results
agree.
"""


def _entry(target: Target, rule: Rule) -> Iterator[str]:
    yield f"### {rule.name}"
    yield f"`{rule.reason.__name__}`: {rule.message.format(source='...', callee='...')}."
    yield f"Fix: {rule.help}."
    yield f"What changes: {rule.changes}." if rule.changes else "Behaviour does not change."
    if rule.raises:
        yield "The compiler raises an error here, and does not break the graph."
    if rule.on_numpy:
        yield f"On NumPy arrays: {rule.on_numpy.advice}."
    if rule.lifted_by:
        yield f"It does not break with `{rule.lifted_by}` on."
    if rule.needs:
        yield f"It applies only with `{rule.needs}` on."
    if rule.needs_gpu:
        yield "It is written from the compiler's source. These examples were not run on a GPU."
    if releases := target.model.releases_with(rule):
        yield f"It applies only in releases {releases}."
    for title, example in (("Before", rule.before), ("After", rule.after)):
        if example:
            yield f"{title}:\n\n```py\n{target.script(example)}\n```"


def markdown() -> str:
    parts = [_OPENING.strip()]
    for target in map(target_named, TARGETS):
        parts.append(f"## {target.compiler}")
        for rule in sorted(target.rules, key=lambda rule: rule.name):
            parts += _entry(target, rule)
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    print(markdown(), end="")
