"""No output costs the user a file, and no terminal costs an output."""

import os
import shlex
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from click.testing import CliRunner

from sot import Report
from sot.cli import main

PROFILE = Path(__file__).parents[1] / "profiles/samples/mindspore/JOBGE"
TABLE = "framework_raw_2"


def sot(*words):
    return CliRunner().invoke(main, [*map(str, words)], catch_exceptions=False)


def execute(file, statement):
    with closing(sqlite3.connect(file, isolation_level=None)) as database:
        return database.execute(statement).fetchall()


def test_a_database_keeps_all_that_is_the_users(tmp_path):
    file = tmp_path / "o.db"
    execute(file, "CREATE TABLE notes AS SELECT 'mine' AS text")
    assert sot("inspect", PROFILE, "--sqlite", file).exit_code == 0
    rows = execute(file, f"SELECT * FROM {TABLE}")
    execute(file, f"CREATE INDEX mine ON {TABLE} (task_id)")
    execute(file, f"CREATE VIEW seen AS SELECT * FROM {TABLE}")
    assert sot("inspect", PROFILE, "--sqlite", file).exit_code == 0
    assert execute(file, "SELECT * FROM notes") == [("mine",)]
    assert execute(file, "SELECT * FROM seen") == rows != []
    assert ("mine",) in execute(file, "SELECT name FROM sqlite_master")


@pytest.mark.parametrize(
    "make",
    [
        lambda file: execute(file, f"CREATE TABLE {TABLE.upper()} AS SELECT 1"),
        lambda file: execute(file, f"CREATE VIEW {TABLE} AS SELECT 1"),
        lambda file: (
            sot("inspect", PROFILE, "--sqlite", file),
            execute(file, f"ALTER TABLE {TABLE} ADD COLUMN remark"),
        ),
        lambda file: file.write_text("my notes"),
        lambda file: file.write_text("x"),
    ],
)
def test_a_database_that_would_lose_something_is_refused(tmp_path, make):
    make(file := tmp_path / "o.db")
    before = file.read_bytes()
    result = sot("inspect", PROFILE, "--sqlite", file)
    assert (result.exit_code, file.read_bytes(), result.stderr.count("\n")) == (2, before, 1)


def test_a_csv_file_is_replaced_only_if_it_is_ours(tmp_path):
    assert [sot("inspect", PROFILE, "--csv", tmp_path).exit_code for _ in range(2)] == [0, 0]
    (file := tmp_path / f"{TABLE}.csv").write_text("my,own")
    assert (sot("inspect", PROFILE, "--csv", tmp_path).exit_code, file.read_text()) == (2, "my,own")


@pytest.mark.parametrize(
    "words",
    [
        "report r.json -o ./r.json",
        "run -o r.json main.py --config=r.json",
        "inspect linked --html r.json",
    ],
)
def test_an_input_is_never_an_output(project, words):
    Report(calls=1).save(file := project.folder / "r.json")
    project.write("main.py", "")
    (project.folder / "linked").mkdir()
    (project.folder / "linked/step_trace_point_info.json").symlink_to(file)
    before = file.read_bytes()
    done = project.python("-m", "sot", *words.split())
    assert (done.returncode, file.read_bytes()) == (2, before) and "input" in done.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
@pytest.mark.parametrize(("how", "status"), [("/dev/full", 2), ("&-", 2), ("&0", 0)])
@pytest.mark.parametrize(
    "words",
    [
        "run --trace model:smooth --fail-on-break -o out.html main.py 2",
        "report r.json -o out.html 1",
        "report r.json -o out.html 2",
        f"inspect {shlex.quote(str(PROFILE))} --json --html out.html 1",
        "rules 1",
        "gpu-error cublas 13 1",
        "--help 1",
    ],
)
def test_a_terminal_that_cannot_be_written_is_no_failed_gate(project, words, how, status):
    Report(calls=1).save(project.folder / "r.json")
    project.write("main.py", "import model\nmodel.smooth(model.X)")
    reading, broken = os.pipe()
    os.close(reading)
    command = f"{shlex.quote(sys.executable)} -m sot {words}>{how}"
    done = subprocess.run(
        command, shell=True, cwd=project.folder, stdin=broken, capture_output=True, text=True
    )
    os.close(broken)
    assert done.returncode == status and "Traceback" not in done.stderr
    assert (project.folder / "out.html").exists() == ("out.html" in words)


def test_the_report_is_not_written_into_a_file_that_took_the_place_of_standard_error(project):
    project.write("main.py", "import os\nos.close(2)\ndata = open('data', 'w')\ndata.write('mine')")
    project.run("main.py")
    assert (project.folder / "data").read_text() == "mine"
