import json
import re
import struct
import sys
import tracemalloc

import numpy as np
import pytest

from sot import profiles
from sot.profiles import CutFileError, MalformedFileError, MissingFileError, UnsupportedFormatError
from tests.profiles.making import (
    SAMPLES,
    column,
    dump,
    error_types,
    field,
    new_record,
    opdebug,
    stamp,
    tensor,
    write,
)

OVERFLOW = SAMPLES / "ascend-overflow"
EVENT = f"Opdebug.Node_OpDebug.0.0.{stamp(50)}"
DUMP = f"Add.net_op.7.3.{stamp(1)}"


def read(folder, files, **options):
    return profiles.read_overflow(write(folder / "in", files), **options)


@pytest.mark.parametrize("layout", ["old-layout", "new-layout"])
def test_samples_give_the_vendors_events_tensors_and_records(layout, tmp_path):
    found = profiles.read_overflow(OVERFLOW / layout / "dump", save_tensors=tmp_path)
    summary = (OVERFLOW / layout / "expected/summary.txt").read_text()
    assert not found.errors

    events = list(found.tables["overflow_events"].dicts())
    for event, text in zip(events, re.split(r"=+\[\d\]=+", summary)[1:], strict=True):
        assert (
            "[{unit}][TaskId:{task_id}][StreamId:{stream_id}][Status:{status}]".format(**event)
            in text
        )
        assert f"[timestamp:{event['timestamp']}]" in text
        assert ("[{op_type}] {op_name}\n".format(**event) in text) == (".npy" in text)

    pattern = (
        r" (\S+npy)\n -\[Format: (\w+)\] \[Shape: (.*?)\] \[Dtype: (\w+)\]" + r" \[\w+: (.*?)\]" * 3
    )
    rows = found.tables["overflow_tensors"].dicts()
    for row, (file, form, shape, dtype, *figures) in zip(
        rows, re.findall(pattern, summary), strict=True
    ):
        saved = np.load(tmp_path / file)
        assert (row["format"], row["dtype"], str(saved.shape), saved.dtype) == (
            form,
            dtype,
            shape,
            dtype,
        )
        if "inf" in figures:
            assert (row["inf"], row["min"]) == (1, float(figures[1]))
        else:
            assert [row["max"], row["min"], row["mean"]] == pytest.approx(
                list(map(float, figures)), 1e-3
            )
            assert row["mean"] == saved.mean(dtype="float64")

    for record in (OVERFLOW / layout / "expected").glob("*.json"):
        assert json.loads((tmp_path / record.name).read_text()) == json.loads(record.read_text())


def test_status_bits_are_put_in_words(tmp_path):
    found = read(tmp_path, {EVENT: opdebug(new_record(7, status=0x421))})
    words = "floating-point arithmetic; matrix accumulation; undocumented bits 0x1"
    assert column(found, "overflow_events", "meaning") == [words]
    assert "found no dump of task 7 of stream 3" in found.warnings[0]


def test_nan_hides_no_overflow_in_the_float16_check():
    rows = profiles.inspect(OVERFLOW / "float16/dump").tables["float16_check"].dicts()
    vendor = json.loads((OVERFLOW / "float16/expected.json").read_text())
    words = {"YES": "overflow", "NO": "ok", "NaN": "not checked"}
    expected = {name: words[entry["upstream_verdict"]] for name, entry in vendor.items()}
    expected |= {"output:1": "NaN", "output:2": "overflow, NaN"}
    assert {row["tensor"]: row["float16"] for row in rows} == expected


def test_one_operator_is_checked_in_all_of_its_dumps():
    found = profiles.inspect(OVERFLOW / "old-layout/dump", op="Default/net/Mul-op7")
    assert set(column(found, "float16_check", "timestamp")) == {stamp(100), stamp(900)}
    absent = profiles.inspect(OVERFLOW / "old-layout/dump", op="Mul")
    assert error_types(absent) == [MissingFileError]


def test_top_takes_the_earliest_and_says_that_there_are_more():
    found = profiles.inspect(OVERFLOW / "new-layout/dump", top=2)
    assert column(found, "overflow_events", "timestamp") == [stamp(30), stamp(50)]
    assert "first 2 of 4" in found.tables["overflow_events"].notes[0]


@pytest.mark.parametrize(
    ("ids", "name", "matches"),
    [
        ({}, f"A.a.7.3.{stamp(1)}", True),
        ({}, f"A.a.7.4.{stamp(1)}", False),
        ({}, f"A.a.7.{stamp(1)}", True),
        ({}, f"A.a.99.7.3.{stamp(1)}.FFTSPLUS.1.2.0", True),
        ({}, f"A.a.7.3.{stamp(1)}.output.0.npy", False),
        ({}, f"below/A.a.7.3.{stamp(1)}", True),
        ({}, f"../beside/A.a.7.3.{stamp(1)}", False),
        ({"context": 0, "thread": 0}, f"A.a.7.3.{stamp(1)}", True),
        ({"context": 0, "thread": 0}, f"A.a.7.3.{stamp(1)}.4.1.0.0", False),
        ({"context": 1, "thread": 2}, f"A.a.7.3.{stamp(1)}.4.1.2.0", True),
        ({"context": 1, "thread": 2}, f"A.a.7.3.{stamp(1)}.4.1.3.0", False),
        ({"context": 1}, f"A.a.7.3.{stamp(1)}", False),
    ],
)
def test_an_event_is_matched_by_the_ids_in_its_record(tmp_path, ids, name, matches):
    found = read(tmp_path, {f"0/{EVENT}": opdebug(new_record(7, **ids)), f"0/{name}": dump()})
    assert column(found, "overflow_events", "op_type") == ["A" if matches else None]


def test_same_named_files_in_two_folders_are_both_read_and_saved(tmp_path):
    files = {}
    for step in (1, 2):
        files |= {
            f"{step}/{EVENT}": opdebug(new_record(7)),
            f"{step}/{DUMP}": dump([tensor([step])]),
        }
    found = read(tmp_path, files, save_tensors=tmp_path / "out")
    assert column(found, "overflow_tensors", "max") == [1, 2]
    assert [np.load(file)[0] for file in sorted((tmp_path / "out").rglob("*.npy"))] == [1, 2]


def test_long_names_are_found_through_the_mapping_and_saved(tmp_path):
    longest = f"Mul.{'n' * 228}.8.3.{stamp(2)}"
    files = {"123": dump([tensor([1])]), longest: dump([tensor([2])])}
    files["mapping.csv"] = f"\ufeff123,Add.{'x' * 300}.7.3.{stamp(1)}\r\n,\r\n456,{DUMP}\r\n"
    found = read(tmp_path, files, save_tensors=tmp_path / "out")
    assert column(found, "float16_check", "file") == ["123", longest]
    assert [(type(e), e.file.name) for e in found.errors] == [(MissingFileError, "456")]
    assert len(list((tmp_path / "out").iterdir())) == 2


def test_every_flagged_unit_is_reported_and_the_last_one_is_matched(tmp_path):
    record = bytearray(2048)
    for info, status, task in ((0, 512, 6), (256, 1040, 7)):
        struct.pack_into("<3Q", record, info, 1, 3, task)
        struct.pack_into("<Q", record, status, 8)
    found = read(tmp_path, {EVENT: opdebug(bytes(record)), DUMP: dump()})
    assert column(found, "overflow_events", "unit") == ["DHA Atomic Add", "AI Core"]
    assert column(found, "overflow_events", "dump") == [DUMP, DUMP]


def test_bad_and_blank_records_leave_the_others(tmp_path):
    records = (new_record(7, unit=9), new_record(7)[:-1], bytes(100), bytes(2048), new_record(7))
    found = read(tmp_path, {EVENT: opdebug(*records)})
    assert error_types(found) == [MalformedFileError, CutFileError, MalformedFileError]
    assert [error.place for error in found.errors] == ["output:0", "output:1", "output:2"]
    meanings = ["no overflow flagged", "floating-point arithmetic"]
    assert column(found, "overflow_events", "meaning") == meanings


@pytest.mark.parametrize("packed", [True, False])
@pytest.mark.parametrize(
    ("entry", "values"),
    [
        (tensor(3), 3),
        (tensor(np.empty((0, 2))), np.empty((0, 2))),
        (tensor([2**64 - 1], "uint64"), [2**64 - 1]),
        (tensor([True, False], "bool"), [True, False]),
        (tensor([3 + 4j], "complex64"), [3 + 4j]),
        ((1, (1,), struct.pack("<2f", 1, 9)), [1]),
        ((0, (7, 7), b"\xff\x01"), [-1, 1]),
        ((27, (2,), b"\x80\x3f\x80\xff"), [1, -np.inf]),
        ((29, (3,), b"\xbf"), [1, 0, 1]),
        ((33, (6,), b"\x08\x6e\x6f\x80\x01\x98"), [1, 32768, np.inf, np.nan, 2**-22, -0.5]),
        ((34, (4,), b"\x7b\xfc\x7e\x01"), [57344, -np.inf, np.nan, 2**-16]),
        ((35, (3,), b"\x7e\x7f\x81"), [448, np.nan, -(2**-9)]),
    ],
)
def test_each_data_type_is_saved_with_its_values(tmp_path, entry, values, packed):
    found = read(tmp_path, {DUMP: dump([entry], packed=packed)}, save_tensors=tmp_path / "out")
    saved = np.load(tmp_path / "out" / f"{DUMP}.input.0.npy")
    assert not found.errors
    assert saved.shape == np.shape(values)
    np.testing.assert_array_equal(saved, values)


def test_a_type_with_no_values_is_listed_without_statistics(tmp_path):
    found = read(tmp_path, {DUMP: dump([(13, (1,), b"text")])})
    [row] = found.tables["float16_check"].dicts()
    assert (row["dtype"], row["max"], found.errors) == ("type 13", None, [])


@pytest.mark.parametrize(
    ("content", "error", "cause"),
    [
        (b"", CutFileError, "ends before"),
        (struct.pack("<Q", 2**63) + bytes(50), CutFileError, "length is 9,223"),
        (bytes(64), MalformedFileError, "length is 0"),
        (struct.pack("<Q", 2) + b"\xff\xff", MalformedFileError, "protobuf"),
        (b"ZZZZ" + bytes(50), UnsupportedFormatError, "nano"),
        (field(1, b"1.0") + bytes(50), UnsupportedFormatError, "version 1"),
        (dump(extra=field(7, field(2, b'{"threadMode": 1}'))), UnsupportedFormatError, "sliced"),
        (dump(extra=field(5, field(3, 10))), CutFileError, "buffer:0"),
        (dump([(2, (2**40, 2**40), b"ab")]), MalformedFileError, "but has 2"),
        (dump([(2, (1,) * 99, b"ab")]), MalformedFileError, "dimensions"),
    ],
)
def test_a_bad_dump_is_named_and_the_next_is_read(tmp_path, content, error, cause):
    found = read(tmp_path, {DUMP: content, f"B.b.8.3.{stamp(2)}": dump([tensor([5])])})
    assert error_types(found) == [error]
    assert DUMP in str(found.errors[0]) and cause in str(found.errors[0])
    assert column(found, "float16_check", "max") == [5]


def test_a_dump_cut_anywhere_keeps_its_whole_tensors(tmp_path):
    whole = dump([tensor([1]), tensor([2])], [tensor([3])])
    for size in range(len(whole)):
        found = read(tmp_path, {DUMP: whole[:size]})
        kept = max(0, 3 - (len(whole) - size + 1) // 2)
        assert column(found, "float16_check", "max") == [1, 2, 3][:kept]
        assert set(error_types(found)) == {CutFileError}


def test_a_large_tensor_is_summarised_and_saved_in_little_memory(tmp_path):
    values = np.ones(8_000_001, "float16")
    values[-1] = np.inf
    write(tmp_path / "in", {DUMP: dump([tensor(values)])})
    read(tmp_path / "warm", {DUMP: dump([tensor([1])])}, save_tensors=tmp_path / "out")
    tracemalloc.start()
    found = read(tmp_path, {}, save_tensors=tmp_path / "out")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert column(found, "float16_check", "inf") == [1]
    assert peak < values.nbytes / 4
    assert np.array_equal(np.load(tmp_path / "out" / f"{DUMP}.input.0.npy"), values)


def test_without_protobuf_the_error_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "google.protobuf.message", None)
    [error] = read(tmp_path, {DUMP: dump()}).errors
    assert "sot-trace[protobuf]" in error.cause
