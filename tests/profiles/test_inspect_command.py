import json
import os
import random
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
from click.testing import CliRunner

from sot import profiles
from sot.cli import inspect as front_end
from sot.cli import main
from tests.profiles.making import SAMPLES, dump, error_types, read_csv, stamp, tensor, write

FOLDERS = (
    "ascend-ccu/distinct-fields/data",
    "ascend-overflow/new-layout/dump",
    "ascend-overflow/old-layout/dump",
    "mindspore/cpu-run",
    "mindspore/JOBGE",
)


def sot_inspect(*arguments, **keywords):
    arguments = ["inspect", *map(str, arguments)]
    return CliRunner().invoke(main, arguments, catch_exceptions=False, **keywords)


def everything(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def all_outputs(folder):
    return "--html", folder / "o.html", "--csv", folder / "csv", "--sqlite", folder / "o.db"


def test_a_damaged_file_costs_exit_code_1_and_all_else_is_written(tmp_path):
    before = everything(SAMPLES)
    result = sot_inspect(SAMPLES, "--json", *all_outputs(tmp_path))
    report = json.loads(result.stdout)
    [error] = report["errors"]
    assert (result.exit_code, report["complete"]) == (1, False)
    assert (error["type"], error["place"]) == ("CutFileError", "byte 768")
    assert f"error: {error['file']}: byte 768: skipped 100 bytes" in result.stderr
    assert str(SAMPLES / "README.md") in report["unread"]

    page = (tmp_path / "o.html").read_text(encoding="utf-8")
    assert "<polyline" in page and "skipped 100 bytes" in page
    with closing(sqlite3.connect(tmp_path / "o.db")) as database:
        for name, rows in report["tables"].items():
            stored = database.execute(f"SELECT * FROM {name}").fetchall()
            assert stored == [tuple(row.values()) for row in rows]
            assert len(read_csv(tmp_path / "csv" / f"{name}.csv")) == len(rows) + 1
            assert name in page
    assert everything(SAMPLES) == before


def test_the_terminal_gives_the_answers():
    result = sot_inspect(SAMPLES / "mindspore/cpu-run", "--rows", 3)
    assert result.exit_code == 0
    assert "Bottleneck: GeneratorOp (op 2)" in result.stdout
    assert "Showing 3 of 18 rows." in result.stdout


def test_one_file_can_be_read_alone():
    result = sot_inspect(SAMPLES / "mindspore/cpu-run/cpu_op_type_info_0.csv", "--json")
    assert list(json.loads(result.stdout)["tables"]) == [
        "host_time_by_op_type_0",
        "cpu_op_type_info_0",
    ]


@pytest.mark.parametrize(("name", "message"), [("gone", "No such file"), ("in", "found no Ascend")])
def test_with_nothing_to_read_an_old_output_stays(tmp_path, name, message):
    write(tmp_path, {"in/notes.txt": "", "o.db": "old"})
    result = sot_inspect(tmp_path / name, "--sqlite", tmp_path / "o.db")
    assert (result.exit_code, (tmp_path / "o.db").read_text()) == (2, "old")
    assert message in result.stderr


@pytest.mark.parametrize("option", ["--html", "--csv", "--sqlite", "--save-tensors"])
def test_nothing_is_written_into_the_input(tmp_path, option):
    folder = shutil.copytree(SAMPLES / "ascend-overflow/old-layout/dump", tmp_path / "in")
    (tmp_path / "link").symlink_to(folder)
    before = everything(folder)
    result = sot_inspect(folder, option, tmp_path / "link/out")
    assert (result.exit_code, everything(folder)) == (2, before)


def test_a_table_cannot_replace_the_file_it_came_from(tmp_path):
    file = shutil.copy(SAMPLES / "mindspore/cpu-run/cpu_op_type_info_0.csv", tmp_path)
    with pytest.raises(ValueError, match="part of the input"):
        profiles.inspect(file).write_csv(tmp_path)


def test_an_output_that_cannot_be_written_gets_one_line(tmp_path):
    write(tmp_path, {"file": ""})
    result = sot_inspect(SAMPLES / "mindspore/JOBGE", "--html", tmp_path / "file/o.html")
    assert result.exit_code == 2 and "cannot write" in result.stderr


def test_names_stay_text_everywhere(tmp_path):
    name = "=1+1<script>[bold]\x1b[2J'\");--"
    files = {f"<b>[red]\x1b/A.a.1.1.{stamp(0)}": dump([tensor([1])], name=name.encode()) + b"x"}
    result = sot_inspect(write(tmp_path / "in", files), *all_outputs(tmp_path))
    assert "\x1b" not in result.output and "<script>[bold]\\x1b[2J" in result.stdout
    page = (tmp_path / "o.html").read_text(encoding="utf-8")
    assert "<script>" not in page and "<b>[red]" not in page
    assert read_csv(tmp_path / "csv/float16_check.csv")[1][1] == f"'{name}"
    with closing(sqlite3.connect(tmp_path / "o.db")) as database:
        assert database.execute("SELECT op_name FROM float16_check").fetchall() == [(name,)]


def test_linked_folders_are_read_once_and_a_pipe_is_not_opened(tmp_path):
    (tmp_path / "again").symlink_to(tmp_path)
    for name in ("job", "same"):
        (tmp_path / name).symlink_to(SAMPLES / "mindspore/JOBGE")
    os.mkfifo(tmp_path / "pipeline_profiling_0.json")
    found = profiles.inspect(tmp_path)
    assert "framework_raw_2" in found.tables
    assert error_types(found) == [profiles.UnreadableFileError]


def test_folders_whose_names_look_alike_keep_their_own_tables(tmp_path):
    folders = ("a-b", "a_b", "A.B")
    write(tmp_path / "in", {f"{f}/step_trace_point_info.json": {"fp_start": f} for f in folders})
    found = profiles.inspect(tmp_path / "in")
    found.write_sqlite(tmp_path / "o.db")
    assert {table.rows[0][1] for table in found.tables.values()} == set(folders)


@pytest.mark.parametrize("terminal", [True, False])
def test_a_long_read_shows_progress_on_a_terminal_alone(monkeypatch, terminal):
    monkeypatch.setattr(front_end, "_QUIET_SECONDS", -1)
    env = {"FORCE_COLOR": "1" if terminal else None, "TTY_COMPATIBLE": None, "TERM": "xterm"}
    result = sot_inspect(SAMPLES / "ascend-overflow/float16/dump", "--json", env=env)
    assert ("Probe.probe" in result.stderr) == terminal
    assert json.loads(result.stdout)["complete"]


def test_import_sot_loads_no_reader_and_the_readers_load_no_heavy_library():
    code = (
        "import sys, sot; assert 'sot.profiles' not in sys.modules; import sot.profiles; "
        "assert not {'numpy', 'rich', 'jinja2', 'google.protobuf'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def damage(content, rng):
    """The damaged bytes, and whether they may be a sound file that just has fewer records."""
    at = rng.randrange(len(content))
    start, is_text = content[:at], content.isascii() and b"\0" not in content
    return rng.choice(
        [
            (start, start.endswith(b"\n") if is_text and at else at % 256 == 0),
            (start + content[at + rng.randint(1, 40) :], is_text),
            (start + rng.randbytes(rng.randint(1, 9)) + content[at:], False),
            (
                start + rng.choice([rng.randbytes(1), b"-", b"0", b"\xff"]) + content[at + 1 :],
                False,
            ),
        ]
    )


def record_count(found):
    return sum(len(table.rows) for table in found.tables.values() if not table.brief)


def complaints(found):
    left_out = [n for table in found.tables.values() for n in table.notes if "Not shown" in n]
    return found.errors, found.warnings, left_out


@pytest.mark.parametrize("sample", FOLDERS)
def test_damage_never_crashes_and_never_loses_a_record_silently(tmp_path, sample):
    folder = shutil.copytree(SAMPLES / sample, tmp_path / "in")
    sound, files = profiles.inspect(folder), sorted(everything(folder).items())
    rng = random.Random(sample)
    for turn in range(150):
        file, content = rng.choice(files)
        damaged, may_be_sound = damage(content, rng)
        file.write_bytes(damaged)
        found = profiles.inspect(folder, float16="overflow" in sample)
        report = json.loads("".join(found.json_pieces()))
        assert all(error["file"] and error["cause"] for error in report["errors"])
        if record_count(found) < record_count(sound) and not may_be_sound:
            assert complaints(found) != complaints(sound), (file.name, damaged)
        if turn % 30 == 0:
            found.write_html(tmp_path / "o.html")
            found.write_sqlite(tmp_path / "o.db")
        file.write_bytes(content)
