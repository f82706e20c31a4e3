"""`sot rules`: the rules, with their examples."""

import re
import shutil
import textwrap
from collections.abc import Iterator
from difflib import get_close_matches

import click

from sot.cli._delivery import Failure
from sot.targets import TARGETS, target_named
from sot.targets.rule import Rule, Target


@click.command("rules")
@click.argument("name", required=False)
@click.option("--target", type=click.Choice(list(TARGETS)), help="Only this compiler's rules.")
def command(name: str | None, target: str | None) -> None:
    """List the rules, or explain one with an example and its fix.

    \b
    sot rules
    sot rules branch-on-array
    """
    targets = [target_named(each) for each in ([target] if target else TARGETS)]
    if name is None:
        click.echo("\n\n".join("\n".join(_listed(each)) for each in targets))
        return
    found = [(each, rule) for each in targets for rule in each.rules if rule.name == name]
    if not found:
        names = {rule.name for each in targets for rule in each.rules}
        close = get_close_matches(name[:100], names, 3) or sorted(n for n in names if name in n)
        hint = f"the nearest are {', '.join(close)}" if close else "`sot rules` lists them"
        raise Failure(f"no rule is named {name!r}; {hint}")
    click.echo("\n\n".join(block for each, rule in found for block in _explained(each, rule)))


def _message(rule: Rule) -> str:
    return re.sub(r"\{\w+\}", "...", rule.message)


def _listed(target: Target) -> Iterator[str]:
    yield click.style(f"{target.compiler} (--target {target.name})", bold=True)
    messages = {rule.name: _message(rule) for rule in reversed(target.rules)}
    width = max(map(len, messages))
    yield from (f"  {name:{width}}  {messages[name]}" for name in sorted(messages))


def _explained(target: Target, rule: Rule) -> Iterator[str]:
    facts = {
        "compiler": target.compiler,
        "reason": rule.reason.__name__,
        "only with": rule.needs,
        "not with": rule.lifted_by,
        "help": rule.advice,
        "to allow": f"# sot: ignore[{rule.name}]",
    }
    wrapper = textwrap.TextWrapper(min(shutil.get_terminal_size().columns, 100), "", "  ")
    lines = [wrapper.fill(f"{label}: {text}") for label, text in facts.items() if text]
    yield "\n".join([click.style(f"{rule.name}: {_message(rule)}", bold=True), *lines])
    for title, example in (("This breaks:", rule.before), ("This does not:", rule.after)):
        if example:
            yield click.style(title, bold=True)
            yield textwrap.indent(target.script(example), "    ")
