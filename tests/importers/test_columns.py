"""Which of a table's extra columns are settings. Most headings here are ones that the code does not know."""

import pytest

from scalemark.analysis import scaling
from scalemark.cli import main
from scalemark.errors import BadInput

SCALING = [(1, 4000.5), (2, 7600.5), (4, 14400.5)]
REPEATS = [(1, 4010.5), (1, 4032.1), (1, 3998.7), (2, 7610.2), (2, 7655.9), (2, 7590.4)]
UNLIKE = [(1, 200), (1, 400), (1, 800)]
ALIKE = [(1, 800), (1, 808), (1, 816)]
CROSSED = [(1, 800), (1, 810), (2, 1590), (2, 1600)]


def table(figures, **columns):
    rows = [
        ["V100", "resnet18", 128, *figure, *cells] for figure, *cells in zip(figures, *columns.values(), strict=True)
    ]
    header = ["device", "model", "batch", "gpus", "throughput", *columns]
    return "".join(",".join(map(str, row)) + "\n" for row in [header, *rows])


def kept(results):
    return {key.removeprefix("table.") for result in results for key in result.spec if key.startswith("table.")}


def points(results):
    return [(point.gpus, len(point.runs)) for point in scaling.measurements(scaling.curves(results))]


@pytest.mark.parametrize(
    ("figures", "heading", "cells"),
    [
        (SCALING, "avg_epoch_s", [12.5, 6.6, 3.5]),
        (SCALING, "epoch", [40, 21, 11]),
        (SCALING, "lost", [0.0, 5.0, 10.0]),
        (SCALING, "lost", ["0%", "5%", "10%"]),
        (SCALING, "gain", ["1.0x", "1.9x", "3.6x"]),
        (SCALING, "cuda_time_ms", [28.1, 28.4, 28.2]),
        (SCALING, "mem", [10234, 10461, 10457]),
        (SCALING, "Unnamed: 0", [0, 1, 2]),
        (SCALING, "job", ["job-48213", "job-48219", "job-48302"]),
        (SCALING, "file", ["a.log", "b.log", "c.log"]),
        (SCALING, "remark_2", ["", "slow", ""]),
        (REPEATS, "repetition", [1, 2, 3, 1, 2, 3]),
        (REPEATS, "durchlauf", [1, 2, 3, 1, 2, 3]),
        (REPEATS, "take", ["t0", "t1", "t2", "t0", "t1", "t2"]),
        (REPEATS, "no", [1, 2, 3, 4, 5, 6]),
        (REPEATS, "seed", [42, 7, 99, 42, 7, 99]),
        (REPEATS, "when", [f"2024-03-0{day} 10:00" for day in range(1, 7)]),
        (REPEATS, "power_w", [291, 288, 300, 580, 577, 590]),
        ([(1, 800), (1, 750), (1, 790)], "epoch", [64, 68, 65]),
        (REPEATS, "run_name", ["a1f9", "77be", "c3d0", "9e2a", "b1b1", "0f4c"]),
        (UNLIKE, "repetition", [1, 2, 3]),
    ],
)
def test_text_an_index_or_an_outcome_is_not_a_setting(read, figures, heading, cells):
    assert kept(read(table(figures, **{heading: cells}))) == set()


@pytest.mark.parametrize(
    ("figures", "heading", "cells"),
    [
        (UNLIKE, "workers", [2, 4, 8]),
        (UNLIKE, "loaders", [2, 4, 8]),
        (UNLIKE, "loaders", [1, 2, 3]),
        (ALIKE, "loaders", [2, 4, 8]),
        (ALIKE, "workers", [1, 2, 3]),
        (SCALING, "loaders", [4, 8, 16]),
        (SCALING, "lr", [0.1, 0.2, 0.4]),
        (ALIKE, "tdp", [200, 250, 300]),
        (ALIKE, "power_w", [200, 250, 300]),
        (UNLIKE, "Power limit (W)", ["212.50", "263.00", "301.00"]),
        (UNLIKE, "clock", [1005, 1200, 1410]),
        (UNLIKE, "clock", [1012, 1207, 1417]),
        ([*UNLIKE, (1, 900)], "clock", [303, 607, 1213, 1417]),
        ([*UNLIKE, (1, 900)], "model_id", ["r152.a1", "r101.a1", "r50.a1", "r50.tv2"]),
        ([*UNLIKE, (1, 900)], "description", [f"the loader is number {word}" for word in "abcd"]),
        (CROSSED, "xla", [0, 1, 0, 1]),
        (CROSSED, "ngc", [23.11, 24.04, 23.11, 24.04]),
        (CROSSED, "how", ["eager with the default layout", "compiled with channels last"] * 2),
        (UNLIKE, "how", ["eager with the default layout", "eager with channels last", "compiled with channels last"]),
        (REPEATS, "source", [f"https://example.org/{page}" for page in "abcdef"]),
        (REPEATS, "note", ["first try", "", "after reboot", "", "rerun", "warm room"]),
        (REPEATS, "story", [f"run by Kim on rack {rack}" for rack in "abcdef"]),
        (REPEATS, "run", ["tuned", "stock", "eager"] * 2),
        (UNLIKE, "run", ["bs64", "bs128", "bs256"]),
        (UNLIKE, "run_time_s", [400, 200, 100]),
        (CROSSED, "shards", [1, 2, 1, 2]),
        (SCALING, "recipe", ["mlperf", "timm-nchw", "timm-nhwc"]),
        (SCALING, "cuda", [11.8, 12.1, 12.4]),
    ],
)
def test_a_setting_is_kept_even_if_it_moves_with_the_rate(read, figures, heading, cells):
    results = read(table(figures, **{heading: cells}))
    assert len(kept(results)) == 1 and {runs for _, runs in points(results)} == {1}


def test_a_setting_is_told_from_the_index_and_the_outcome_beside_it(read):
    figures = [(1, rate) for rate in (200, 202, 199, 400, 396, 403)]
    columns = {"n": range(1, 7), "loaders": [2] * 3 + [4] * 3, "take": [1, 2, 3] * 2, "epoch": [64, 63, 64, 32, 32, 32]}
    results = read(table(figures, **columns))
    assert (kept(results), points(results)) == ({"loaders"}, [(1, 3), (1, 3)])


def test_outcomes_leave_one_scaling_group(read):
    results = read(table(SCALING, avg_epoch_s=[12.5, 6.6, 3.5], parallel_overhead_percent=[0.0, 5.0, 10.0]))
    [curve] = scaling.curves(results)
    assert [round(point.efficiency.value, 1) for point in curve.points] == [100, 95.0, 90.0]


def test_repetitions_give_intervals(read):
    [curve] = scaling.curves(read(table(REPEATS, repetition=[1, 2, 3] * 2)))
    assert [(len(point.runs), point.total_ips.low is not None) for point in curve.points] == [(3, True), (3, True)]


def test_the_decision_is_printed_and_can_be_overruled_either_way(write, importing, store):
    path = write(table(REPEATS, Take=[1, 2, 3] * 2, cabinet=["kim", "lee", "kim"] * 2))
    text = importing(path)[1]
    assert "are not pooled): cabinet" in text and "Not settings (an index or a date): take" in text
    text = importing(path, keep=["Take"], ignore=["table.cabinet"])[1]
    assert "Corrected 6 runs" in text and "(by --ignore-column): cabinet" in text
    assert "Already in the store: 6 runs" in importing(path)[1] and kept(store.load()) == {"take"}
    importing(path, ignore=["take"])
    assert points(store.load()) == [(1, 3), (2, 3)]


def test_repeats_that_are_far_apart_are_pointed_out(write, importing):
    assert "Check repetition: in 1 set of rows" in importing(write(table(UNLIKE, repetition=[1, 2, 3])))[1]


def test_a_flag_for_no_such_column_or_for_both_roles_is_refused(write, importing, store, capsys):
    path = write(table(SCALING, note=["a", "b", "c"]))
    assert main(["import", str(path), "--store", str(store.path), "--keep-column", "nite"]) == 2
    assert "named 'nite'. Choose from note." in capsys.readouterr().err
    with pytest.raises(BadInput, match="both kept and ignored"):
        importing(path, keep=["note"], ignore=["Note"])
    assert not store.ids()


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("GPU,ips\n1,800.5\n2,1570.1\n4,3080.9\n", [(None, 1), (None, 2), (None, 4)]),
        ("GPU,ips/GPU\n1,800\n8,790\n", [(None, 1), (None, 8)]),
        ("device,GPU,ips\nL4,1,800\nL4,2,1570\n", [("L4", 1), ("L4", 2)]),
        ("card,GPU,ips\nL4,1,800\nL4,2,1570\n", [("L4", 1), ("L4", 2)]),
        ("GPU,ips\n3090,800\n4090,1570\n", [("3090", None), ("4090", None)]),
        ("GPU,ips\n0,800\n1,801\n", [(None, None), (None, None)]),
        ("GPU,ips\n1,800\n2,801\n3,799\n", [(None, None)] * 3),
        ("GPU,gpus,ips\n1,1,800\n4,1,801\n", [(None, 1), (None, 1)]),
    ],
)
def test_a_gpu_column_holds_names_counts_or_indices(read, content, expected):
    assert [(result.system["device"], result.spec["gpus"]) for result in read(content)] == expected


@pytest.mark.parametrize(
    ("figures", "heading", "cells"),
    [
        ([(gpus, gpus * rate) for gpus in (1, 2) for rate in (400, 650, 900)], "config_id", [1, 2, 3] * 2),
        ([(gpus, gpus * rate) for gpus in (1, 2) for rate in (700, 780, 830)], "power_w", [220, 260, 300] * 2),
        ([(1, 800), (1, 520), (1, 350), (1, 200)], "injected_latency_ms", [0, 10, 20, 40]),
        ([(1, 780), (1, 810)], "rocm", [5.7, 6.1]),
    ],
)
def test_a_setting_with_a_misleading_heading_or_values_is_kept(read, figures, heading, cells):
    assert kept(read(table(figures, **{heading: cells}))) == {heading}
