"""Dynamo makes an op of `assert value, "text"`, which fails unless the value is a number."""

from __future__ import annotations

import operator
from collections.abc import Iterator

from sot.decode import flow
from sot.errors.reasons import UnsupportedOperationBreak
from sot.libraries.callees import identify
from sot.simulator import Frame
from sot.simulator.instrument import OP_OF, Instrument
from sot.simulator.kinds import SCALARS
from sot.simulator.program import Program, Stack, Step
from sot.targets import syntax
from sot.targets.dynamo.rules.objects import objects_in
from sot.targets.events import Call
from sot.targets.rule import Rule


class Assertions(Instrument):
    """Shows the rule what is asserted. The simulator tests a container without making a call."""

    @classmethod
    def weave(cls, program: Program, start: int) -> Iterator[Step]:
        steps = program.blocks[start]
        ops = [OP_OF.get(step[0]) for step in steps]
        test = len(ops) - 1 - (ops[-2:] == ["TO_BOOL", "BRANCH"])
        at = steps[test][2]
        yield from steps[:test]
        if ops[-1] == "BRANCH" and flow.assertion_at(program.listing, at) == "constant":
            yield _judge, None, at
        yield from steps[test:]


def _judge(frame: Frame, stack: Stack, _: object) -> None:
    """(condition -- condition)"""
    model = getattr(frame.machine.world, "model", None)  # any world may resume a generator
    if id(type(stack[-1])) not in SCALARS and model and ASSERTED_OBJECT in model.host.target.rules:
        call = model.event(identify(operator.truth), operator.truth, stack[-1:], None, frame)
        if model.is_in_force(ASSERTED_OBJECT):
            model.host.safely(frame, model.host.judge, [ASSERTED_OBJECT], call)


def _is_no_constant(call: Call) -> bool:
    is_plain = not call.is_array(call.args[0]) and syntax.is_plain_assertion(call.frame)
    return is_plain and bool(objects_in(call, call.args))


ASSERTED_OBJECT = Rule(
    name="assert-on-object",
    reason=UnsupportedOperationBreak,
    on="",
    when=_is_no_constant,
    resumes=False,
    message="torch.compile makes an op of this `assert`, and `{source}` is no constant or tensor",
    help="assert a comparison, such as `len(items) > 0` or `value is not None`",
    before='rows = x.unbind()\nassert rows, "no rows"\nreturn rows[0] * 2',
    after='rows = x.unbind()\nassert len(rows) > 0, "no rows"\nreturn rows[0] * 2',
)

RULES = (ASSERTED_OBJECT,)
