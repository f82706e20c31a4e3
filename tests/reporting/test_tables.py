import csv
import json
import math
import os
import sqlite3
from contextlib import closing

import pytest
from rich.console import Console

from sot.reporting.files import replacing_text
from sot.reporting.plots import Plot
from sot.reporting.table_outputs import for_terminal, json_pieces, write_csv, write_sqlite
from sot.reporting.tables import Column, Table, time_table
from sot.reporting.text import printable


def one_column(*cells, name="t"):
    return Table(name, "Title", [name], [(cell,) for cell in cells])


def test_times_are_added_up_by_key_and_the_slowest_comes_first():
    timings = [(["add"], 1, 1.0), (["mul"], 2, 6.0), (["add"], 3, 1.0), (["never"], 0, 0.0)]
    table = time_table("t", "Time", ["op"], timings)
    assert table.headings == ["op", "count", "total_ms", "mean_ms", "share"]
    assert table.rows == [
        ("mul", 2, 6, 3, 0.75),
        ("add", 4, 2, 0.5, 0.25),
        ("never", 0, 0, None, 0),
    ]


def test_the_terminal_shows_text_as_it_is_and_says_what_it_left_out():
    columns = ["name", Column("share", ".0%"), Column("secret", brief=False)]
    table = Table("t", "[red]Title", columns, [("[/x] :smile: \x1b[2J", 0.5, 1)] * 3, ["[b]note"])
    console = Console(width=80, force_terminal=False)
    with console.capture() as capture:
        console.print(for_terminal(table, 2))
    text = capture.get()
    for part in ("[red]Title", "[/x] :smile: \\x1b[2J", "50%", "[b]note", "Showing 2 of 3 rows."):
        assert part in text
    assert "secret" not in text


def test_printable_keeps_every_script_and_spells_out_controls():
    assert printable("層 é\n\x9b\u202e\udcff") == "層 é\\n\\x9b\\u202e\\udcff"


def test_json_is_strict_and_whole():
    tables = [
        one_column(*range(2500), name="long"),
        one_column(name="empty"),
        one_column(-math.inf),
    ]
    assert json.loads("".join(json_pieces(tables))) == {
        "long": [{"long": i} for i in range(2500)],
        "empty": [],
        "t": [{"t": "-inf"}],
    }


def test_csv_disarms_formulas_and_leaves_numbers(tmp_path):
    write_csv(one_column("=A1", " \t@x", "-2+3", -2, 'a,"b"\r\n層', "\udcff"), tmp_path / "t.csv")
    with (tmp_path / "t.csv").open(newline="", encoding="utf-8") as file:
        cells = [cell for [cell] in csv.reader(file)]
    assert cells == ["t", "'=A1", "' \t@x", "'-2+3", "-2", 'a,"b"\r\n層', "\\udcff"]


def test_sqlite_takes_any_name_and_loses_no_digit(tmp_path):
    write_sqlite([one_column(2**64 - 1, "007", None, "\udcff", name='a"; --')], tmp_path / "t.db")
    with closing(sqlite3.connect(tmp_path / "t.db")) as database:
        cells = [cell for (cell,) in database.execute('SELECT * FROM "a""; --"')]
    assert cells == [str(2**64 - 1), "007", None, "\\udcff"]


def test_a_failed_write_leaves_the_old_output_and_no_draft(tmp_path):
    (tmp_path / "t.db").write_text("old")
    with pytest.raises(sqlite3.Error):
        write_sqlite([one_column(1), one_column(2)], tmp_path / "t.db")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_replacing_keeps_a_link_and_private_permissions(tmp_path):
    (tmp_path / "real").touch(0o600)
    (tmp_path / "link").symlink_to("real")
    with replacing_text(tmp_path / "link") as file:
        file.write("new")
    assert (tmp_path / "real").read_text() == "new"
    assert (tmp_path / "real").stat().st_mode & 0o777 == 0o600


def test_only_a_regular_file_is_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(OSError, match="Not a regular file"), replacing_text(tmp_path / "pipe"):
        pass


def test_a_long_series_is_thinned_but_keeps_its_spike():
    values = [0] * 100_000
    values[54_321] = 10
    [(_, points)] = Plot("Title", "x", 1, {"series": values}).lines(100, 50)
    heights = [point.split(",")[1] for point in points.split()]
    assert len(heights) < 300 and heights.count("0.0") == 1
