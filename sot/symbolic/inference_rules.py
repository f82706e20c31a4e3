"""The findings that come from inference itself, whatever the target."""

from __future__ import annotations

from attrs import evolve

from sot.errors import reasons
from sot.errors.texts import is_hidden, safe_message
from sot.targets.rule import Rule

_MAX_CAUSE = 200

NO_INFERENCE = Rule(
    name="no-inference",
    reason=reasons.InferMetaBreak,
    on="",
    message="the shape and dtype of `{source}` cannot be inferred without running it",
    help="give the op a kernel that infers its result, such as `torch.library.register_fake`",
)
NO_METADATA = Rule(
    name="no-metadata",
    reason=reasons.NullMetaBreak,
    on="",
    message="`{source}` uses an array that has no shape",
    help="pass a dense, initialised array: pad a nested one, and run lazy modules once first",
)
ONLY_ON_SYMBOLS = Rule(
    name="fails-on-symbols",
    reason=reasons.DygraphInconsistentWithStaticBreak,
    on="",
    message="`{source}` works on real arrays, but fails when traced",
    help="give it arguments that its shape inference accepts, or call it outside the compiled code",
)


def because_of(rule: Rule, error: Exception | None) -> Rule:
    text = cause(error) if error is not None else ""
    return evolve(rule, message=rule.message + text.replace("{", "{{").replace("}", "}}"))


def cause(error: BaseException) -> str:
    """A library's error can quote the op's arguments, so only a constant is passed on."""
    text = safe_message(error).partition("\n")[0][:_MAX_CAUSE]
    return f": {text}" if text and not is_hidden(text) else ""
