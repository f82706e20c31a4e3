"""Write `sot/targets/dynamo/releases.json`, by running the examples on each release of PyTorch.

    python -m benchmarks.releases.update ENVIRONMENTS [VERSION...] [--missing] [--only NAME...]

`uv` installs each release into ENVIRONMENTS/tVERSION, unless it is there already or is the one that
runs this command. A VERSION that the table lacks is added; with none, all are done.
"""

from __future__ import annotations

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from importlib import metadata
from pathlib import Path

from sot.libraries.torch import OLDEST, release_of
from sot.targets.dynamo import releases
from sot.targets.dynamo.releases import BREAKS, TRACES, UNKNOWN

ROOT = Path(__file__).resolve().parents[2]
Column = dict[str, dict[str, str]]
"""For one release: by part of the table and by name, a mark."""


def _is_installed(version: str) -> bool:
    try:
        return metadata.version("torch").partition("+")[0] == version
    except metadata.PackageNotFoundError:
        return False


def interpreter(environments: Path, version: str) -> Path:
    """A Python that has this version of PyTorch, and what `sot` needs."""
    if _is_installed(version):
        return Path(sys.executable)
    home = environments / f"t{version}"
    python = home / "bin" / "python"
    uv = shutil.which("uv") or sys.exit("`uv` is not on the PATH: `pip install uv`")
    if not python.exists():
        subprocess.run([uv, "venv", "-q", "--python", sys.executable, home], check=True)
    wanted = [f"torch=={version}", "-r", ROOT / "pyproject.toml"]
    subprocess.run([uv, "pip", "install", "-q", "--python", python, *wanted], check=True)
    return python


def ask(python: Path, known: Column, only: list[str]) -> Column:
    """The release's marks. Those in `known` are kept, and their examples not run."""
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "column.json")
        file.write_text(json.dumps(known))
        command = [python, "-m", "benchmarks.releases.examples", file, *only]
        subprocess.run(command, check=True, cwd=ROOT, env=os.environ | {"PYTHONPATH": str(ROOT)})
        return json.loads(file.read_text())


def columns_of(table: releases.Table) -> dict[str, Column]:
    return {
        version: {
            part: {name: marks[n] for name, marks in table[part].items() if marks[n] != UNKNOWN}
            for part in releases.PARTS
        }
        for n, version in enumerate(table["versions"])
    }


def table_of(columns: dict[str, Column]) -> dict[str, object]:
    versions = sorted(columns, key=release_of)
    table: dict[str, object] = {
        "about": f"Written by benchmarks.releases.update. One mark for each version: {BREAKS} the"
        f" example breaks, {TRACES} it is traced, {UNKNOWN} it was not run.",
        "versions": versions,
    }
    for part in releases.PARTS:
        marks = [columns[version].get(part, {}) for version in versions]
        names = sorted(set().union(*marks))
        table[part] = {name: "".join(each.get(name, UNKNOWN) for each in marks) for name in names}
    return table


def _version(text: str) -> str:
    if text.count(".") < 2 or (release_of(text) or (0, 0)) < OLDEST:
        oldest = "{}.{}.0".format(*OLDEST)
        raise argparse.ArgumentTypeError(f"{text!r} is not a full version, {oldest} or later")
    return text


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("environments", type=Path, metavar="ENVIRONMENTS")
    parser.add_argument("versions", nargs="*", type=_version, metavar="VERSION")
    parser.add_argument("--missing", action="store_true", help="run only what the table lacks")
    parser.add_argument("--only", nargs="+", default=[], metavar="NAME", help="redo only these")
    options = parser.parse_args()
    columns = columns_of(releases.TABLE)
    for version in options.versions or list(columns):
        known = columns.get(version, {}) if options.missing or options.only else {}
        column = ask(interpreter(options.environments.resolve(), version), known, options.only)
        columns = {v: each for v, each in columns.items() if release_of(v) != release_of(version)}
        columns[version] = column
        releases.FILE.write_text(json.dumps(table_of(columns), indent=1) + "\n")
        print(f"torch {version}: {sum(map(len, column.values()))} examples", flush=True)


if __name__ == "__main__":
    main()
