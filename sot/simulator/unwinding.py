"""Finding the handler of an exception, frame by frame."""

from sot.errors.exceptions import inner_error
from sot.simulator.frame import Frame
from sot.simulator.mirror import add_to_traceback, leave_locals_in_traceback, strip_scaffolding
from sot.simulator.thrown import Thrown, is_asynchronous


def as_thrown(frame: Frame, error: BaseException) -> Thrown:
    """What the user's frames get to see of something that a handler raised."""
    if type(error) is Thrown:
        # A new one: the old one's traceback holds the handler's operands.
        return Thrown(error.error, error.again)
    if is_asynchronous(error):
        return Thrown(error)
    if error.__traceback__ is not None:  # the loop's own frame would close a cycle
        error.__traceback__ = error.__traceback__.tb_next
    return frame.machine.abort(inner_error(error, f"{frame.code.co_filename}:{frame.line}"))


def unwind(frame: Frame, thrown: Thrown) -> Frame | None:
    """Move to the handler of `thrown` and return its frame; None if the entry frame is left."""
    machine, error = frame.machine, thrown.error
    strip_scaffolding(error)
    if not thrown.again and machine.unwinding != id(error) and error is not machine.fatal:
        machine.unwinding = id(error)
        machine.world.raised(frame, error)
    while True:
        if not thrown.again:
            add_to_traceback(frame, error)
        thrown.again = False
        entry = frame.program.listing.handler_at(frame.at)
        if entry is not None:
            del frame.stack[entry.stack_depth :]
            if entry.push_lasti:
                frame.stack.append(frame.at)
            frame.stack.append(error)
            frame.cursor = iter(frame.blocks[entry.target])
            return frame
        leave_locals_in_traceback(frame, error)
        frame.release()
        if frame.on_exit is not None:
            on_exit, frame.on_exit = frame.on_exit, None
            on_exit(None, error)
        if frame.is_entry or frame.parent is None:
            return None
        machine.top = frame = frame.parent
