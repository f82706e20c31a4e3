import json
import random
import sqlite3
from contextlib import closing
from itertools import pairwise

import pytest

from sot import profiles
from sot.profiles import CutFileError, MalformedFileError
from tests.profiles.making import SAMPLES, ccu_group, ccu_task, column, error_types, write

CCU = SAMPLES / "ascend-ccu"
GROUPS = "unaging.additional.ccu_group_info.slice_0"


def read_tasks(folder, data, cuts=(), prefix="unaging", first=0):
    pieces = enumerate(pairwise([0, *sorted(cuts), len(data)]), first)
    files = {f"{prefix}.additional.ccu_task_info.slice_{n}": data[a:b] for n, (a, b) in pieces}
    found = profiles.read_ccu(write(folder, files))
    return found, column(found, "CCUTaskInfo", "task_id") if "CCUTaskInfo" in found.tables else []


def tasks(count):
    return b"".join(map(ccu_task, range(count)))


@pytest.mark.parametrize("case", ["distinct-fields", "straddle", "aged-head", "cut-tail"])
def test_samples_give_msprofs_database(case, tmp_path):
    found = profiles.inspect(CCU / case)
    found.write_sqlite(tmp_path / "ccu.db")
    expected = json.loads((CCU / case / "expected.json").read_text())
    assert {name for name in found.tables if name.startswith("CCU")} == expected.keys()
    assert error_types(found) == ([CutFileError] if case == "cut-tail" else [])
    with closing(sqlite3.connect(tmp_path / "ccu.db")) as database:
        for name, rows in expected.items():
            assert list(found.tables[name].dicts()) == rows
            stored = database.execute(f"SELECT * FROM {name}").fetchall()
            assert stored == [tuple(row.values()) for row in rows]
            types = [info[1:3] for info in database.execute(f"PRAGMA table_info({name})")]
            hashes = ("item_id", "group_name")
            assert types == [(key, "TEXT" if key in hashes else "NUMERIC") for key in rows[0]]


def test_names_come_from_the_dictionary_and_oddities_are_warned_of():
    found = profiles.inspect(CCU / "distinct-fields")
    assert found.tables["ccu_traffic"].rows[0][1:] == (
        "group_a",
        "ccu:loop",
        5,
        "[0, 3]",
        1,
        2**33 + 5,
    )
    warnings = "\n".join(found.warnings)
    assert "stream 513, task 70002, instruction 302" in warnings
    assert "reduce_op_type has no name for 7" in warnings


def test_traffic_counts_a_record_once_and_exactly(tmp_path):
    large = 2**63 - 1
    records = ccu_group(large, [1, 2]) + ccu_group(large, [2, 1]) + ccu_group(5, [0], rank=1) * 5000
    found = profiles.read_ccu(write(tmp_path, {GROUPS: records}))
    traffic = [row[3:] for row in found.tables["ccu_traffic"].rows]
    assert traffic == [(0, "[1, 2]", 2, 2 * large), (1, "[0]", 5000, 25000)]
    assert column(found, "CCUGroupInfo", "remote_rank_id") == [1, 2, 2, 1] + [0] * 5000


def test_a_size_that_sqlite_cannot_hold_is_an_error(tmp_path):
    found = profiles.read_ccu(write(tmp_path, {GROUPS: ccu_group(2**63, [1]) + ccu_group(4, [1])}))
    assert error_types(found) == [MalformedFileError]
    assert column(found, "CCUGroupInfo", "data_size") == [None, 4]
    assert column(found, "ccu_traffic", "bytes") == [4]


def test_aging_and_unaging_slices_are_separate_streams(tmp_path):
    read_tasks(tmp_path, tasks(2), [100], "aging")
    found, ids = read_tasks(tmp_path, tasks(3), [300])
    assert (ids, found.errors) == ([0, 1, 0, 1, 2], [])


@pytest.mark.parametrize("seed", range(40))
def test_any_slicing_and_any_cut_ends_keep_every_whole_record(tmp_path, seed):
    rng = random.Random(seed)
    head, tail = (rng.choice([0, rng.randrange(1, 256)]) for _ in range(2))
    data = tasks(12)[head : 12 * 256 - tail]
    cuts = [rng.randrange(len(data)) for _ in range(rng.randrange(14))]
    found, ids = read_tasks(tmp_path, data, cuts, "aging", first=3)
    assert ids == list(range(bool(head), 12 - bool(tail)))
    assert error_types(found) == [CutFileError] * bool(tail)
    assert len(found.warnings) == bool(head)


def test_only_an_aging_stream_may_lose_its_head(tmp_path):
    found, ids = read_tasks(tmp_path, tasks(3)[10:])
    assert (ids, error_types(found)) == ([1, 2], [CutFileError])


@pytest.mark.parametrize("seed", range(40))
def test_bytes_lost_in_the_middle_cost_only_the_records_they_touch(tmp_path, seed):
    rng = random.Random(seed)
    start = rng.randrange(256, 5 * 256)
    end = start + rng.randrange(1, 256) + 256 * rng.randrange(3)
    whole = tasks(12)
    found, ids = read_tasks(tmp_path, whole[:start] + whole[end:])
    untouched = {i for i in range(12) if (i + 1) * 256 <= start or i * 256 >= end}
    # Where a header is gone, nothing shows that the record before it is whole.
    assert untouched - {start // 256 - 1} <= set(ids) <= untouched
    assert found.errors


def test_a_bad_header_costs_one_record_and_names_its_place(tmp_path):
    data = bytearray(tasks(4))
    data[512] = 0
    found, ids = read_tasks(tmp_path, bytes(data), [300])
    [error] = found.errors
    assert (ids, error.file.name[-7:], error.place) == ([0, 1, 3], "slice_1", "byte 212")


def test_a_missing_slice_is_never_spliced_into_a_record(tmp_path):
    read_tasks(tmp_path, tasks(6), [300, 900])
    (tmp_path / "unaging.additional.ccu_task_info.slice_1").unlink()
    found = profiles.read_ccu(tmp_path)
    assert column(found, "CCUTaskInfo", "task_id") == [0, 4, 5]
    assert found.errors and "slices may be missing" in found.warnings[0]
