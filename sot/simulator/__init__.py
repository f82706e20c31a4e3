"""A Python interpreter on ordinary objects. It knows no array library and no compiler."""

from sot.simulator import handlers, introspection  # noqa: F401  (they register routes)
from sot.simulator.frame import Context, Frame
from sot.simulator.machine import Machine, this_thread
from sot.simulator.native import Keywords, Route, enter
from sot.simulator.pinning import pin_builtins
from sot.simulator.thrown import Thrown
from sot.simulator.world import Reader, World

__all__ = [
    "Context",
    "Frame",
    "Keywords",
    "Machine",
    "Reader",
    "Route",
    "Thrown",
    "World",
    "enter",
    "pin_builtins",
    "this_thread",
]

pin_builtins()
