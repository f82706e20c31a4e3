"""`nested_graph_breaks`: Dynamo resumes all the frames on the stack at once, still inlined."""

from __future__ import annotations

from typing import TYPE_CHECKING

from sot.graph.stretches import Cost
from sot.simulator import Frame
from sot.targets.dynamo import decorated, frames, settings
from sot.targets.events import Call
from sot.targets.rule import Rule

if TYPE_CHECKING:
    from sot.targets.dynamo.model import Dynamo


def _is_plumbing(frame: Frame) -> bool:
    return dict.get(frame.globals, "__name__") == "torch.nn.modules.module"


def resume(rule: Rule, call: Call[Dynamo], cost: Cost, stack: list[Frame]) -> bool:
    """Resume `stack`, outermost first, as one frame. False if any of it cannot be."""
    dynamo = call.model
    if not decorated.is_on(dynamo, call.frame, settings.NESTED):
        return False
    stack = [frame for frame in stack if not _is_plumbing(frame)]
    if len(stack) < 2 or not all(map(frames.can_stand_alone, stack)):
        return False
    *callers, innermost = stack
    ledgers = [dynamo.ledger(frame) for frame in stack]
    if ledgers[0].has_tensor is False or any(one.lost_to or one.is_faked for one in ledgers):
        return False
    if frames.loss(innermost, None, False, rule.resumes and not call.site) or any(
        frames.stuck_in_block(caller, None) for caller in callers
    ):
        return False
    dynamo.stretches.resume_nested(stack, call, cost)
    ledgers[0].is_own, ledgers[0].latest = True, cost
    ledgers[0].has_tensor = any(frames.resumes_with_tensor(call.arrays, f) for f in stack)
    return True
