"""Reading and importing logs of nccl-tests."""

import csv
import dataclasses
import json
import random
import re

import pytest

from scalemark.analysis.report import probe_section
from scalemark.errors import BadInput
from scalemark.importers import nccl_tests
from scalemark.importers.command import import_paths
from scalemark.inspection.fabric import capacity, logs
from scalemark.inspection.fabric.judge import judge
from scalemark.protocol.fabric import bus_factor
from scalemark.store import measurements, tracking
from scalemark.store.records import Store
from support.made_network import log

LOG = log(["a", "b"], 375)


def parse(text, origin="x.log", collective=None):
    return nccl_tests.parse(text.split("\n"), origin, collective)


def test_the_samples_give_their_averages_and_our_formulas_their_busbw(samples):
    folder = samples / "samples/nccl_tests"
    for row in csv.DictReader((folder / "expected.csv").read_text().splitlines()):
        runs = nccl_tests.read(folder / row["file"])
        assert [run.avg_busbw for run in runs] == list(map(float, row["avg_busbw_gb_s"].split()))
        for run in runs:
            assert (run.outcome, run.wrong) == ("ok", 0) and run.collective != "unknown" and len(run.sizes) >= 3
            for size in run.sizes:
                ours = size["bytes"] / size["microseconds"] / 1e3 * bus_factor(run.collective, run.gpus)
                assert ours == pytest.approx(size["bus_gb_s"], rel=0.002, abs=0.011)


def test_a_collective_is_inferred_rightly_or_not_at_all(samples):
    text = (samples / "samples/nccl_tests/one_node.log").read_text()
    inferred = [run.collective for run in parse(re.sub(".*Collective test.*", "", text))]
    assert inferred == ["all_reduce", "all_gather", "reduce_scatter", "alltoall", "sendrecv"]
    old = (samples / "samples/nccl_tests/old_columns_alltoall.log").read_text()
    assert parse(old)[0].collective == "unknown"
    assert parse(old, "all_reduce.log")[0].collective == "unknown"
    assert parse(old, collective="alltoall")[0].collective == "alltoall"


@pytest.mark.parametrize(
    "text",
    [
        log(["a", "b"], 375, program=None),
        LOG.replace("      -1", "      -1a:12:34 [0] NCCL INFO Launch mode Parallel\n"),
        LOG.replace("       0\n", "       0  2026-01-02 03:04:05\n"),
        LOG.replace("       0", "       0  11.0  12.5  12.4  0.52").replace("#wrong", "#wrong i_min i_max i_p99 i_cv%"),
    ],
    ids=["unnamed", "debug output inside rows", "timestamps", "each iteration timed"],
)
def test_other_layouts_give_the_same_run(text):
    [run] = parse(text)
    assert (run.collective, run.hosts, run.gpus, run.peak_busbw, run.wrong) == ("all_reduce", ("a", "b"), 16, 375, 0)
    assert [size["bytes"] for size in run.sizes] == [2**31, 2**32, 2**33]


def test_how_a_test_ended_is_kept():
    cut = log(["a", "b"], 375, finished=False)
    crash = "a: Test NCCL failure common.cu:401 'remote process exited'\n"
    runs = parse(cut + cut + crash + cut + "Test timeout (600s) common.cu:1\n" + LOG)
    assert [run.outcome for run in runs] == ["incomplete", "failed", "hung", "ok"]
    assert parse(log(["a"], 375, wrong=2e6))[0].wrong == 12e6
    assert parse(LOG.replace(": 0 OK", ": 3 FAILED"))[0].wrong == 3


@pytest.mark.parametrize(
    ("line", "hosts"),
    [
        ("b: Test CUDA failure common.cu:9 'out of memory'\n .. a pid 7: Test failure common.cu:8", ("b", "a")),
        ("  8  2  float  sum  -1b: Test NCCL failure common.cu:9 'internal error'", ("b",)),
        ("Invalid number of GPUs: 8 requested but only 7 were found.\n .. c pid 7: Test failure util.cu:8", ("c",)),
        ("Invalid number of GPUs: 8 requested but only 7 were found.", ()),
        (" .. pid 7: Test failure common.cu:8", ()),
        ("# Avg bus bandwidth    : 375 FAILED", ()),
        ("# Bitwise mismatches   : 2 FAILED\n# Avg bus bandwidth    : 375 OK", ()),
    ],
)
def test_a_failure_keeps_the_hosts_that_printed_it(line, hosts):
    [run] = parse(log(["a", "b"], 375, finished=False) + line)
    stored = measurements.measurement_of(measurements.record(run, "e", "s", "imported"))
    assert (stored.outcome, stored.failed_on, stored.wrong) == ("failed", hosts, 0)
    assert [run.outcome for run in parse(line)] == ["failed"]


@pytest.mark.parametrize(("old", "new"), [(": 0 OK", ": 3 FAILED"), (r"(Avg bus.*: \S+)", r"\1 FAILED")])
def test_the_ranks_of_a_test_that_failed_its_own_check_add_no_test(old, new):
    failed = re.sub(old, new, LOG)
    echoes = " .. a pid 7: Test failure common.cu:9\n .. b pid 7: Test failure common.cu:9\n"
    assert parse(failed + echoes + LOG) == parse(failed + LOG)
    assert parse(failed + "b: Test CUDA failure common.cu:9 'busy'\n")[1].failed_on == ("b",)


def test_a_script_that_prints_its_time_limit_has_not_hung():
    assert parse(f"Test timeout: 600 s\n{LOG}") == parse(LOG)


@pytest.mark.parametrize("program", [None, "all_reduce_perf"])
@pytest.mark.parametrize("kept", [range(1), range(8), range(16), (0, 1, 31), (*range(8), *range(24, 32))])
def test_a_shortened_list_of_ranks_gives_no_shape(program, kept):
    whole = log(["a", "b", "c", "d"], 190, program)
    [run] = parse(re.sub(r".*Rank +(\d+).*", lambda line: line[0] if int(line[1]) in kept else "...", whole))
    assert (run.hosts, run.gpus, run.peak_busbw) == ((), 0, 190)
    assert judge([run], links=capacity.parse("4x400G")).verdict == "inconclusive"


def test_one_lost_rank_line_changes_nothing():
    assert parse(re.sub(".*Rank +3 .*", "", LOG)) == parse(LOG)


def test_the_tag_of_mpirun_may_fall_anywhere_in_a_line(tmp_path):
    tag, rng, path = "[1,0]<stdout>:", random.Random(0), tmp_path / "x.log"
    for _ in range(20):
        cuts = [(line, rng.randint(0, len(line))) for line in LOG.splitlines()]
        path.write_text("".join(f"{tag}{line[:cut]}{tag}{line[cut:]}\n" for line, cut in cuts))
        assert nccl_tests.read(path) == parse(LOG, str(path))


def test_a_long_algorithm_name_is_joined_to_the_cell_before():
    text = re.sub("#wrong *\n", "#wrong  algo  proto  nchannels\n", LOG)
    assert parse(re.sub("(float.*)\n", r"\1COLLNET_DIRECT    SIMPLE  32\n", text)) == parse(LOG)


@pytest.mark.parametrize("left", ["", '{"version":1,"start_time":"2026-01-02 03:04:05","args":["x"],"env":["PATH=\\/u'])
def test_the_json_of_a_killed_run_is_missed(tmp_path, left):
    (tmp_path / "ab.log").write_text(LOG)
    (tmp_path / "cd.json").write_text(left)
    [reason] = logs.read([tmp_path], None).unreadable
    assert "cd.json" in reason


def test_a_report_does_not_hide_a_slow_cycle():
    def section(*runs):
        cycles = [each for hosts, *rates in runs for rate in rates for each in parse(log(hosts, rate))]
        return probe_section.probes([measurements.record(each, "e", "s", "imported") for each in cycles])

    one = section((["a", "b"], 46, 3, 46))
    assert re.search(r"peaks at 3(\.0*)? GB/s .* the slowest of 3 tests", one.asides[0])
    row = dict(zip(one.blocks[-1].header, one.blocks[-1].rows[0], strict=True))
    assert [float(cell) for cell in (row["Median"], *row["Range"].split(" to "))] == [3, 3, 46]
    many = section((["a", "b"], 46, 3), (["c", "d"], 46, 46), (["e", "f"], 46))
    assert re.search(r"peaks at 46.* the slowest gave 3(\.0*)? GB/s on a", many.asides[0])


def test_a_log_with_no_row_is_not_ok():
    [run] = parse(log(["a", "b"], 375, sizes=()))
    assert (run.outcome, run.avg_busbw) == ("incomplete", None)


@pytest.mark.parametrize("rate", ["0.00", "inf"])
def test_a_row_with_no_time_still_counts_its_wrong_values(rate):
    [run] = parse(
        LOG.replace("# Out", f"  8  2  float  sum  -1  0.0  {rate}  {rate}  5  0.0  {rate}  {rate}  4\n# Out")
    )
    assert (run.wrong, len(run.sizes), run.peak_busbw) == (9, 3, 375)


def test_a_row_that_lost_a_column_is_left_out():
    [run] = parse(LOG.replace("# Out", "  8  2  float  sum  0  9.5  7.00  8.00  9.5  7.00  8.00  0\n# Out"))
    assert (run.wrong, len(run.sizes)) == (0, 3)


def test_sizes_that_are_rounded_alike_and_other_types_are_no_cycles():
    once = log(["a"], 375, sizes=(0, 0, 64, 64, 128), finished=False).replace(" 0.0 ", " 9.5 ")
    [run] = parse(once + "".join(re.findall(".*float.*\n", once)).replace("float", "half"))
    assert len(run.sizes) == 10


def test_one_device_under_two_ranks_leaves_the_shape_in_doubt():
    [run] = parse(log(["a", "a"], 190))
    assert (run.doubt, run.hosts, run.gpus, run.peak_busbw) == ("shared_name", ("a",), 16, 190)
    one_visible_each = re.sub(r"device  (\d) \[0x1b", r"device  0 [0x1\1", LOG)
    assert parse(one_visible_each)[0].doubt is None


@pytest.mark.parametrize(
    ("program", "origin", "collective"),
    [
        ("alltoallv_perf", "x.log", "alltoallv"),
        ("all_gatherv_perf", "x.log", "unknown"),
        (None, "alltoallv-n1.log", "alltoallv"),
        (None, "alltoall_v100.log", "alltoall"),
    ],
)
def test_a_collective_of_uneven_sizes_is_not_its_namesake(program, origin, collective):
    row = "  4096  512  float  none  -1  9.5  8.00  4.00  0  9.5  8.00  4.00  N/A"
    assert parse(log(["a", "b"], 1, program, 1, sizes=(), finished=False) + row, origin)[0].collective == collective


@pytest.mark.parametrize(
    ("old", "new", "advice"), [("375.00", "375,00", "comma"), (" 1 Group  0", " 1 Group  1", "NCCL_TESTS_SPLIT")]
)
def test_what_would_be_misread_is_refused(old, new, advice):
    with pytest.raises(BadInput, match=advice):
        parse(LOG.replace(old, new))


def test_a_damaged_log_is_judged_or_refused():
    rng, outcomes = random.Random(0), set()
    junk = ["", "\n", "0", "0.00", "nan", "inf", "-1", "1e+999", "9" * 400, "N/A", "1,5", "\x1b", "Test timeout", LOG]
    for _ in range(300):
        words = re.split(r"(\s+)", log(["a", "b"], 375, per_node=1, program=rng.choice([None, "all_reduce_perf"])))
        for _ in range(rng.randint(1, 8)):
            words[rng.randrange(len(words))] = rng.choice(junk)
        try:
            runs = parse("".join(words[: rng.choice([None, rng.randrange(len(words))])]))
        except BadInput:
            continue
        json.dumps([[run.sizes, run.avg_busbw] for run in runs], allow_nan=False)
        peers = parse(log(["c", "d"], 375, per_node=1))
        outcomes.add(judge(runs + peers, links=capacity.parse("1x3200G")).verdict)
        outcomes.add(judge(runs + peers).verdict)
    assert outcomes == {"pass", "fail", "inconclusive"}


def test_a_log_is_imported_once(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(tracking, "sync", lambda store: None)
    store = Store(tmp_path / "store")
    for name in ("first.log", "copy.log"):
        (tmp_path / name).write_text(LOG + log(["a", "c"], 300))
        assert import_paths([tmp_path / name], store, ["experiment=burn-in"]) == 0
    records = store.load(store.ids())
    assert sorted(measurements.measurement_of(record).peak_busbw for record in records) == [300, 375]
    assert {record.experiment for record in records} == {"burn-in"}
    assert capsys.readouterr().out.endswith("Already in the store: 2 runs.\n")


@pytest.mark.parametrize(
    ("name", "stored_id", "misreading"),
    [
        ("mpich_rank_prefix", "nccl-b65abf196fdd5973", {"sizes": [], "collective": "unknown"}),
        ("rccl_algo_columns", "nccl-ae3e78405a0b22be", {"sizes": []}),
        ("two_nodes_one_name", "nccl-7c1c1a2b735ae0d4", {"doubt": None}),
    ],
)
def test_a_log_that_0_2_0_misread_is_corrected_and_not_added(
    samples, tmp_path, monkeypatch, name, stored_id, misreading
):
    monkeypatch.setattr(tracking, "sync", lambda _: None)
    path, store = samples / f"cases/files/{name}.log", Store(tmp_path)
    [run] = nccl_tests.read(path)
    store.add(measurements.record(dataclasses.replace(run, **misreading), "old", "s", "imported", id=stored_id))
    for _ in range(2):
        import_paths([path], store, [])
        [stored] = store.load(store.ids())
        assert (measurements.measurement_of(stored), stored.experiment) == (run, "old")
    assert store.revisions() == {stored_id: 1}
