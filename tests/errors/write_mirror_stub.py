"""Prints sot/errors/builtin_mirrors.pyi. Run it with the newest Python that sot supports."""

import builtins

from sot.errors.captured import PREFIX, builtin_mirror, builtin_mirror_names

print("# For type checkers. Written by tests/errors/write_mirror_stub.py.\n")
print("from sot.errors.captured import SotCapturedBaseException\n")
mirrors = {name: builtin_mirror(name) for name in builtin_mirror_names()}
for name, mirror in sorted(mirrors.items(), key=lambda item: (len(item[1].__mro__), item[0])):
    if name == mirror.__name__ and getattr(builtins, name[len(PREFIX) :]) is not BaseException:
        print(f"class {name}({', '.join(base.__name__ for base in mirror.__bases__)}): ...")
print()
for name, mirror in mirrors.items():
    if name != mirror.__name__:
        print(f"{name} = {mirror.__name__}")
