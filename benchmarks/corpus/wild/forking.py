"""A process for each workload, so that none sees what another left behind."""

import contextlib
import gc
import io
import multiprocessing
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


class Failed(Exception):
    """A forked job raised, died or ran out of time."""


def forked(job: Callable[[], T], seconds: float) -> T:
    """Run `job` silently in a process of its own, and return its result or raise Failed."""
    context = multiprocessing.get_context("fork")
    reader, writer = context.Pipe(duplex=False)

    def child() -> None:
        silence = io.StringIO()
        try:
            with contextlib.redirect_stdout(silence), contextlib.redirect_stderr(silence):
                writer.send((True, job()))
        except Exception as error:
            first = str(error).strip().partition("\n")[0]
            writer.send((False, f"{type(error).__name__}: {first[:200]}"))

    gc.freeze()  # or the child's first collection copies the whole heap
    process = context.Process(target=child)
    process.start()
    writer.close()
    try:
        ok, result = reader.recv() if reader.poll(seconds) else (False, "timed out")
    except EOFError:
        ok, result = False, "the process died"
    finally:
        process.kill()
        process.join()
        reader.close()
    if not ok:
        raise Failed(result)
    return result
