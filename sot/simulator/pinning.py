"""Keeping `sot` out of reach of the traced code's changes to `builtins`, like `mock.patch`."""

import builtins
import sys

# Input and output are for the user to redirect.
_LEFT_ALONE = ("print", "input", "open")


def pin_builtins() -> None:
    """Make the builtins globals of each module of `sot` that has been loaded."""
    pinned = {k: v for k, v in vars(builtins).items() if k[0] != "_" and k not in _LEFT_ALONE}
    for name, module in sys.modules.copy().items():
        if name.startswith("sot.") and not hasattr(module, "__path__"):
            vars(module).update(pinned | vars(module))
