import json
import shutil

import pytest

from sot import profiles
from sot.profiles import (
    CutFileError,
    DeviceMismatchError,
    MalformedFileError,
    MissingFileError,
    MixedBackendError,
    UnsupportedFormatError,
)
from tests.profiles.making import SAMPLES, column, error_types, read_csv, write

MINDSPORE = SAMPLES / "mindspore"
TASKS = "Framework.host.vm.task_desc_info.{}.slice_0".format
GRAPH = (
    "op_name:Default/a/Mul-op1 op_type:Mul other:1 "
    'input_id:0 input_format:FracZ input_data_type:40 input_shape:"2,3"\n'
)
PIPELINE = "pipeline_profiling_0.json"
TYPES = "cpu_op_type_info_0.csv"


@pytest.fixture
def run(tmp_path):
    return shutil.copytree(MINDSPORE / "cpu-run", tmp_path / "run")


def expected(name):
    return json.loads((MINDSPORE / "cpu-run-expected" / name).read_text())


@pytest.mark.parametrize(
    ("folder", "table", "file"),
    [
        ("JOBGE", "framework_raw_2", "JOBGE.framework_raw_2.csv"),
        ("cpu-run", "minddata_pipeline_raw_0", "cpu-run-expected/minddata_pipeline_raw_0.csv"),
    ],
)
def test_samples_give_mindinsights_csv(tmp_path, folder, table, file):
    profiles.inspect(MINDSPORE / folder).write_csv(tmp_path)
    assert read_csv(tmp_path / f"{table}.csv") == read_csv(MINDSPORE / file)


def test_a_line_may_straddle_slices_which_are_in_numeric_order(tmp_path):
    stem = "Framework.vm_graph_desc_info.12.slice_"
    files = {f"{stem}9": GRAPH[:30], f"{stem}10": GRAPH[30:], f"{stem}10.done": "1"}
    files[TASKS(12)] = "Default/a/Mul-op1 1 5 2\nextra Default/a/Mul-op1 4 25000 2\n"
    files["Framework.host.vm.point.12.slice_0"] = "1 Default/a/Mul-op1\n"
    found = profiles.read_framework(write(tmp_path, files))
    info = '{"input_0": {"format": "FracZ", "data_type": "NUMBER_TYPE_FLOAT32", "shape": "2,3"}}'
    assert found.tables["framework_raw_12"].rows == [
        (25000, 2, 4, "Default/a/Mul-op1", "Mul-op1", "Mul", "Default", info),
        (5, 2, 1, "Default/a/Mul-op1", None, None, None, None),
    ]
    assert column(found, "framework_tasks_12", "task_key") == ["2_5", "25000"]
    assert found.tables["framework_points_12"].rows == [(1, "Default/a/Mul-op1")]
    assert (found.errors, found.warnings, found.unread) == ([], [], [])


def test_a_jobs_files_are_in_its_folder_or_its_data_and_in_containers(tmp_path, monkeypatch):
    files = {
        f"A/{TASKS(0)}": "own 1 1 1\n",
        f"A/data/{TASKS(0)}": "shadowed 1 1 1\n",
        f"B/data/{TASKS(0)}": "data 1 1 1\n",
        f"container/0/data/{TASKS('0.A')}": "contained 1 2 1\n",
        f"container/0/data/{TASKS('0.A')}.zip": "zipped",
    }
    found = profiles.read_framework(write(tmp_path, files))
    assert sorted(column(found, "framework_raw_0_A", "full_op_name")) == ["contained", "own"]
    assert column(found, "framework_raw_0_B", "full_op_name") == ["data"]
    assert "not read" in found.warnings[0] and not found.errors
    monkeypatch.chdir(tmp_path / "A")
    alone = profiles.read_framework(".")
    assert alone.tables["framework_raw_0"].rows == found.tables["framework_raw_0_A"].rows


@pytest.mark.parametrize(
    ("name", "options", "error"),
    [
        (f"A/{TASKS(1)}", {}, DeviceMismatchError),
        (f"B/{TASKS(1)}", {"device": 0}, DeviceMismatchError),
        (f"container/0/data/{TASKS('1.A')}", {}, DeviceMismatchError),
        (f"container/1/data/{TASKS('1.GONE')}", {}, MissingFileError),
        ("A/Framework.host.point.0.slice_0", {}, MixedBackendError),
        ("B/Framework.hash_dic.0.slice_0", {}, UnsupportedFormatError),
    ],
)
def test_framework_files_that_do_not_belong_together(tmp_path, name, options, error):
    write(tmp_path, {f"A/{TASKS(0)}": "op 1 1 1\n", name: "op 1 1 1\n"})
    assert error_types(profiles.read_framework(tmp_path, **options)) == [error]


def test_an_unreadable_or_absent_slice_leaves_the_others(tmp_path):
    stem = TASKS(0).removesuffix("0")
    write(tmp_path, {f"{stem}1": "a 1 1 1\n", f"{stem}3": "b 1 2 1\n"})
    (tmp_path / f"{stem}0").symlink_to("gone")
    found = profiles.read_framework(tmp_path)
    assert column(found, "framework_raw_0", "full_op_name") == ["a", "b"]
    assert error_types(found) == [MissingFileError]
    assert "follows slice 1" in found.warnings[0]


def test_a_graph_line_cut_in_a_tensor_is_an_error_and_any_cut_is_noticed(tmp_path):
    for size in range(1, len(GRAPH)):
        write(tmp_path, {"Framework.host.vm.graph_desc_info.0.slice_0": GRAPH + GRAPH[:size]})
        found = profiles.read_framework(tmp_path)
        assert found.tables["framework_raw_0"].rows[0][4] == "Mul-op1"
        assert found.errors or found.warnings
        if GRAPH.index(" input_format") < size < len(GRAPH) - 1:
            assert [(type(e), e.place) for e in found.errors] == [(CutFileError, "line 2")]


def op(op_id, children=None, size=(5,), length=10):
    metrics = None if size is None else {"output_queue": {"size": size, "length": length}}
    return {
        "op_id": op_id,
        "op_type": "Op",
        "num_workers": 1,
        "children": children,
        "metrics": metrics,
    }


def pipeline(folder, *ops):
    return profiles.read_pipeline(
        write(folder, {PIPELINE: {"sampling_interval": 10, "op_info": ops}})
    )


def test_an_op_with_no_queue_sends_its_children_to_the_back(tmp_path):
    ops = [op(0, [1, 99, 2], size=None), op(1, [3], size=None), op(2), op(3, size=[]), op(4, [0])]
    found = pipeline(tmp_path, *ops)
    assert found.tables["minddata_pipeline_raw_0"].rows == [
        (0, "Op", 1, None, None, None, None, 10, None, "[2, 3]"),
        (2, "Op", 1, "[5]", 5.0, 10, 0.5, 10, 0, None),
        (3, "Op", 1, "[]", None, 10, None, 10, 0, None),
    ]
    assert "[99]" in found.warnings[0]
    assert "Op (op 1), Op (op 4)" in found.tables["pipeline_tree_0"].notes[-1]


@pytest.mark.parametrize(
    ("middle", "leaf", "flagged"),
    [(2, 9, [1]), (3, 3, [2]), (8, 10, [0]), (7, 7, []), (1, 5, [1, 2])],
)
def test_the_bottleneck_is_named(tmp_path, middle, leaf, flagged):
    found = pipeline(tmp_path, op(0, [1]), op(1, [2], [middle]), op(2, None, [leaf]))
    rows = found.tables["pipeline_tree_0"].dicts()
    assert [row["op_id"] for row in rows if row["bottleneck"]] == flagged


@pytest.mark.parametrize(
    ("ops", "message"),
    [
        ([], "op_info: is missing or empty"),
        ([op(1)], "no op 0"),
        ([op(0), op(0)], "op_info[1].op_id: op 0 is listed twice"),
        ([op(0, [1]), op(1, [2], None), op(2, [1], None)], "cycle"),
        ([op(0, length=0)], "length of 0"),
        ([op(0, size=[1, "2"])], "output_queue.size[1]: expected a number, found '2'"),
        ([op(0, size=[float("nan")])], "expected a number"),
        ([3], "op_info[0]: expected an object"),
    ],
)
def test_a_bad_pipeline_is_refused_with_its_place(tmp_path, ops, message):
    [error] = pipeline(tmp_path, *ops).errors
    assert isinstance(error, MalformedFileError) and message in str(error)


def test_a_deep_pipeline_with_shared_children_has_one_row_an_op(tmp_path):
    found = pipeline(tmp_path, *(op(i, [i + 1, i + 2]) for i in range(3000)))
    assert len(found.tables["pipeline_tree_0"].rows) == 3000


@pytest.mark.parametrize(
    ("content", "error"),
    [("", CutFileError), ('{"a": [1', CutFileError), ("<html>", MalformedFileError),
     ("{}", MalformedFileError), ("[" * 100_000 + "]" * 100_000, MalformedFileError)],
    ids=["empty", "cut", "html", "no keys", "deep"],
)  # fmt: skip
def test_what_is_not_the_json_wanted(tmp_path, content, error):
    assert error_types(profiles.inspect(write(tmp_path, {PIPELINE: content}))) == [error]


def test_cpu_utilization_is_mindinsights(run):
    found, theirs = profiles.read_cpu_utilization(run), expected("cpu_utilization.json")
    ours = {
        (scope, op_id, metric): {"metrics": json.loads(values), "avg_value": average}
        for scope, op_id, metric, average, values in found.tables["cpu_utilization_raw_0"].rows
    }
    groups = {(scope, None): theirs[scope] for scope in ("device_info", "process_info")}
    groups |= {("op_info", op["op_id"]): op["metrics"] for op in theirs["op_info"]["op_list"]}
    for group, metrics in groups.items():
        assert {metric: ours[*group, metric] for metric in metrics} == metrics
    assert ours["step_info", None, "step"]["metrics"] == list(map(int, theirs["step_info"]))
    assert column(found, "cpu_utilization_0", "num_workers")[2:5] == [1, 2, 1]
    assert found.tables["cpu_utilization_0"].rows[-1] == ("all ops", None, None, 1, 0, None, None)
    assert "8 to 18 samples" in found.warnings[0]


def test_cpu_utilization_is_cut_to_the_steps_asked_for(run):
    found = profiles.read_cpu_utilization(run, steps=(3, 6))
    assert found.plots["cpu_utilization_0"].series["process sys"] == [11, 18, 12, 12, 12]
    assert "no sample falls" in profiles.read_cpu_utilization(run, steps=(50, 60)).warnings[-1]


def test_the_device_queue_has_the_steps_and_they_are_renumbered(run):
    write(run, {"device_queue_profiling_0.txt": "1 8 41 0 813300\n1 8 42 0 814100\n"})
    steps = profiles.read_cpu_utilization(run).tables["cpu_utilization_raw_0"].rows[-1][-1]
    assert steps == "[1, 1, 1, 1, 1, 2, 2]"


def test_cpu_utilization_is_still_read_without_its_companions(run):
    (run / PIPELINE).unlink()
    (run / "dataset_iterator_profiling_0.txt").unlink()
    found = profiles.read_cpu_utilization(run)
    assert [(type(e), e.file.name) for e in found.errors] == [(MissingFileError, PIPELINE)]
    assert len(found.plots["cpu_utilization_0"].series["machine user"]) == 9
    assert set(column(found, "cpu_utilization_0", "num_workers")) == {None}


@pytest.mark.parametrize(("kind", "share_unit"), [("type", 100), ("detail", 1)])
def test_host_ops_are_mindinsights_in_milliseconds_and_fractions(run, kind, share_unit):
    found, theirs = profiles.read_host_ops(run), expected("host_cpu_ops.json")[f"op_{kind}"]
    table = found.tables[f"cpu_op_{kind}_info_0"]
    assert table.headings == theirs["col_name"]
    units = [share_unit if "proportion" in name else 1000 for name in table.headings]
    for ours, row in zip(table.rows, theirs["object"], strict=True):
        for cell, unit, wanted in zip(ours, units, row, strict=True):
            if isinstance(cell, float):
                assert cell * unit == pytest.approx(wanted, rel=1e-3)
            else:
                assert cell == wanted
    slowest = found.tables["host_time_by_op_type_0"].rows[0]
    assert slowest[:2] == ("MatMul", 40)
    assert slowest[2:] == pytest.approx((52.5822, 1.31456, 0.970977), rel=1e-5)
    assert not found.warnings


@pytest.mark.parametrize(
    "row", ["Bad,1,1", ",1,1,1,1,0", "Bad,x,1,1,1,0", "Bad,1,1,nan,1,0", "B,1,1,1,1,1,0", '"B,1']
)
def test_a_bad_host_row_is_named_and_the_rest_are_kept(run, row):
    header, rest = (run / TYPES).read_text().split("\n", 1)
    found = profiles.read_host_ops(write(run, {TYPES: f"{header}\n{row}\n{rest}"}))
    assert [(type(e), e.place) for e in found.errors] == [(MalformedFileError, "line 2")]
    assert len(found.tables["cpu_op_type_info_0"].rows) == 8


@pytest.mark.parametrize(
    "change",
    [
        lambda text: "",
        lambda text: text.split("\n", 1)[1],
        lambda text: text.replace(",", ";"),
        lambda text: text.replace(
            "total_compute_time,avg_time(ms)", "avg_time(ms),total_compute_time"
        ),
    ],
)
def test_a_host_table_with_another_header_is_refused(run, change):
    write(run, {TYPES: change((run / TYPES).read_text())})
    assert error_types(profiles.read_host_ops(run)) == [MalformedFileError]


def test_missing_host_rows_and_files_are_warned_of(run):
    write(run, {TYPES: (run / TYPES).read_text().partition("MatMul")[0]})
    (run / "cpu_op_detail_info_0.csv").unlink()
    first, second = profiles.read_host_ops(run).warnings
    assert "rows may be missing" in first and "detail_info_0.csv: is missing" in second


def test_files_that_were_saved_again_read_the_same(run):
    before = profiles.inspect(run)
    for file in run.iterdir():
        blank = ",,,,,\r\n" if file.suffix == ".csv" else "\r\n"
        write(run, {file.name: "\ufeff" + file.read_text().replace("\n", f"\r\n{blank}") + blank})
    assert profiles.inspect(run) == before


def test_a_devices_own_step_trace_points_come_before_the_common_ones(tmp_path):
    common, own = (
        {"fp_start": "a", "bp_end": "b"},
        [{"fp_start": "c"}, 5, {"fp_start": "d", "bp_end": "e"}],
    )
    write(tmp_path, {"step_trace_point_info.json": common, "step_trace_point_info_1.json": own})
    [table] = profiles.read_step_trace_points(tmp_path, device=0).tables.values()
    assert table.rows == [(None, "a", "b")]
    found = profiles.read_step_trace_points(tmp_path, device=1)
    [table] = found.tables.values()
    assert table.rows == [(1, "c", None), (3, "d", "e")]
    assert [error.place for error in found.errors] == ["[1]"]
