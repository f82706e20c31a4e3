"""What `torch.compile` breaks on."""

from sot.arrays.adapter import library_of
from sot.simulator import Frame
from sot.targets.dynamo import calls, data
from sot.targets.rules import Target

_QUESTIONS = (
    "torch.compiler.is_compiling",
    "torch.compiler.is_dynamo_compiling",
    "torch._utils.is_compiling",
    "torch._dynamo.external_utils.is_compiling",
)
_TRACED_TORCH = ("torch.nn.modules.", "torch.nn.utils.", "torch.nn.parameter")


def _overlooks(frame: Frame) -> bool:
    library = library_of(frame.code.co_filename)
    if library == "torch":
        return not frame.globals["__name__"].startswith(_TRACED_TORCH)
    return False


TARGET = Target(
    name="dynamo",
    compiler="torch.compile",
    rules=(*data.RULES, *calls.RULES),
    answers=dict.fromkeys(_QUESTIONS, True),
    overlooks=_overlooks,
)
