"""Find NVIDIA's headers on this machine."""

import contextlib
import functools
import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from sot.gpu.headers import HeaderError, read_header
from sot.gpu.libraries import LIBRARIES, StatusEntry

ROOT_VARIABLES = ("CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX")
SYSTEM_ROOTS = ("/usr/local/cuda", "/usr")

# Where headers lie under a root, if not right in it: a toolkit, conda's toolkit, Debian's cuDNN,
# and `site-packages` or its `nvidia` folder.
_LAYOUTS = (
    "include/",
    "targets/*/include/",
    "include/*-linux-gnu/",
    "nvidia/*/include/",
    "*/include/",
)


def wheel_roots() -> list[str]:
    return [os.path.join(folder, "nvidia") for folder in sys.path if isinstance(folder, str)]


def default_roots() -> tuple[str, ...]:
    """Wheels come first, because they are what a framework in this environment loads."""
    chosen = filter(None, map(os.environ.get, ROOT_VARIABLES))
    return (*wheel_roots(), *chosen, *SYSTEM_ROOTS)


def headers_under(roots: Iterable[str | Path], library: str) -> Iterator[Path]:
    """The library's headers under each root, which may also be a header itself."""
    names = LIBRARIES[library].headers
    for root in map(Path, roots):
        if os.path.isdir(root):
            folders = [root, *(f for layout in _LAYOUTS for f in sorted(root.glob(layout)))]
            # A toolkit's `include` is a link into `targets`.
            for folder in dict.fromkeys(map(os.path.realpath, folders)):
                yield from filter(os.path.isfile, (Path(folder, name) for name in names))
        elif root.name in names:
            yield root


def installed_entries(library: str) -> tuple[StatusEntry, ...]:
    """What the installed headers declare. They are an extra: a broken one is passed over."""
    return _entries_under(default_roots(), library)


@functools.lru_cache(maxsize=32)
def _entries_under(roots: tuple[str, ...], library: str) -> tuple[StatusEntry, ...]:
    entries: list[StatusEntry] = []
    for header in headers_under(roots, library):
        with contextlib.suppress(OSError, HeaderError):
            entries += read_header(library, header)
    return tuple(entries)


def read_headers(roots: Iterable[str | Path]) -> dict[Path, list[StatusEntry]]:
    """Every status header under the roots, with its entries. Here a broken one is an error."""
    roots = list(roots)
    return {
        header: read_header(library, header)
        for library in LIBRARIES
        for header in headers_under(roots, library)
    }
