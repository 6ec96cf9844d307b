import math
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from scalemark import names
from scalemark.analysis import contrasts, grouping, projection, scaling, selection, statistics
from scalemark.analysis.compare import costs, published
from scalemark.errors import BadInput
from support.cli import rows
from support.made import result

SAMPLES = st.lists(st.floats(50, 200), min_size=2, max_size=8)


def points(*results):
    return scaling.measurements(scaling.curves(results))


def ratios(contrast, key):
    return {point.conditions[key]: pytest.approx(contrast.ratio(point).value) for point in contrast.points}


@pytest.mark.parametrize(("runs", "other_noise"), [(3, 0.02), (5, 0.06)])
def test_a_ratios_interval_covers_the_truth_95_times_in_100(runs, other_noise):
    noise = random.Random(1)

    def covered():
        top = [380 * noise.gauss(1, 0.02) for _ in range(runs)]
        return statistics.ratio(top, [100 * noise.gauss(1, other_noise) for _ in range(runs)]).covers(3.8)

    assert 0.935 < sum(covered() for _ in range(3000)) / 3000 < 0.975


@given(SAMPLES, SAMPLES)
def test_inverting_a_ratio_inverts_its_interval(a, b):
    forward, back = statistics.ratio(a, b), statistics.ratio(b, a)
    assert forward.low <= forward.value <= forward.high
    assert (back.low, back.high) == pytest.approx((1 / forward.high, 1 / forward.low))
    assert statistics.ratio(a, b[:1]).low is None


def test_cards_are_compared_at_the_same_batch_and_at_their_best():
    runs = [("A100", 128, 90), ("A100", 256, 100), ("H100", 256, 200), ("H100", 512, 230)]
    measured = points(*(result(1, ips, device=device, batch=batch) for device, batch, ips in runs))
    (same,), (best,) = (contrasts.hardware(measured, "a100", best_batch=best) for best in (False, True))
    assert (ratios(same, "device"), ratios(best, "device")) == ({"H100": 2, "A100": 1}, {"H100": 2.3, "A100": 1})
    assert ratios(contrasts.hardware(measured, "h100", best_batch=False)[0], "device") == {"H100": 1, "A100": 0.5}


@pytest.mark.parametrize(
    "other",
    [
        {"gpus": 2},
        {"settings": {"precision": "fp32"}},
        {"settings": {"data": "dali"}},
        {"settings": {"model": "vgg16"}},
        {"settings": {"phase": "infer"}},
        {"settings": {"gpu": "cpu"}},
        {"method": "compute-only"},
        {"source": "published"},
    ],
)
def test_cards_that_did_unlike_work_are_not_compared(other):
    measured = points(result(device="A"), result(device="B", **other))
    for best_batch in (False, True):
        assert contrasts.hardware(measured, None, best_batch=best_batch) == []


def test_precisions_and_data_sources_are_compared_on_one_machine_only():
    real = {"settings": {"data": "dali", "data.workers": 4}, "dataset": {"kind": "real", "id": "x"}}
    measured = points(
        result(1, 300),
        result(1, 100, settings={"precision": "fp32"}),
        result(1, 240, **real),
        result(1, 9, host="b", **real),
    )
    (by_precision,), (by_data,) = contrasts.precision(measured), contrasts.data_sources(measured)
    assert ratios(by_precision, "precision") == {"fp32": 1, "fp16": 3}
    assert (len(by_data.points), ratios(by_data, "data")) == (2, {"synthetic": 1, "dali": 0.8})


def laid_out(ips, channels_last, *, asked="auto", precision="fp16", device="H100"):
    settings = {"precision": precision, "tuning.channels_last": channels_last}
    return result(1, ips, device=device, settings=settings, requested={"tuning.channels_last": asked})


def test_precisions_and_cards_are_compared_each_in_its_default_layout():
    measured = points(laid_out(400, True), laid_out(100, False, precision="fp32"), laid_out(20, False, device="P100"))
    (by_precision,), (by_card,) = contrasts.precision(measured), contrasts.hardware(measured, None, best_batch=False)
    assert ratios(by_precision, "precision") == {"fp32": 1, "fp16": 4}
    assert ratios(by_card, "device") == {"P100": 1, "H100": 20}


def test_a_layout_that_the_user_turned_off_is_not_compared_with_another_cards_default():
    measured = points(laid_out(300, False, asked=False), laid_out(200, True, device="A100"))
    assert contrasts.hardware(measured, None, best_batch=False) == []


def test_a_batch_that_ran_out_of_memory_is_listed_only_for_its_own_machine():
    results = [result(), result(ips=None, batch=512, status="oom"), result(ips=None, batch=64, status="oom", host="b")]
    ((contrast, too_large),) = contrasts.batches(points(*results), results)
    assert (len(contrast.points), too_large) == (1, [512])


@given(st.sampled_from(sorted(projection.OVERHEADS)), st.floats(1e-4, 1), st.floats(0.01, 0.5))
def test_the_fit_finds_a_model_that_made_the_points(form, a, share):
    def truth(n):
        return n / (a + share * a * {"(N-1)/N": 1 - 1 / n, "log2(N)": math.log2(n), "N-1": n - 1}[form])

    best = projection.fit([(n, truth(n)) for n in (1, 2, 4)])[0]
    assert best.error < 1e-6 and best.total_ips(32) == pytest.approx(truth(32), rel=1e-4)


def test_better_than_ideal_scaling_is_not_projected():
    best = projection.fit([(1, 100), (2, 210), (4, 440)])[0]
    assert best.total_ips(64) == pytest.approx(16 * best.total_ips(4)) and best.error > 4


@pytest.mark.parametrize(
    ("counts", "ahead"),
    [({1: 1, 2: 1}, None), ({1: 1, 2: 1, 4: 1}, [8]), ({2: 1, 4: 1, 8: 1}, []), ({1: 1, 8: 1, 16: 2}, [32, 64])],
)
def test_a_projection_leaves_the_node_only_if_a_measurement_did(counts, ahead):
    line = points(*(result(gpus, 100 * gpus**0.9, settings={"nodes": nodes}) for gpus, nodes in counts.items()))
    forecast = projection.project(line, "weak")
    assert (forecast and forecast.counts) == ahead


def test_a_bad_fit_is_not_projected_and_a_good_one_never_gains_efficiency():
    erratic = points(*(result(gpus, ips) for gpus, ips in [(1, 100), (2, 100), (4, 390)]))
    assert projection.project(erratic, "weak").counts == []
    line = points(*(result(n, ips, settings={"nodes": 1 + n // 16}) for n, ips in [(1, 100), (8, 740), (16, 1350)]))
    assert projection.project(line, "weak").at(64).high <= 4 * 1350


def test_an_imported_tables_cards_are_compared_with_each_other_and_with_measurements():
    def row(device, ips, gpus=1):
        settings = {"phase": None, "table.vendor": device[-4:].upper()}
        return result(gpus, ips, device=device, host=None, source="imported", settings=settings)

    results = grouping.unify_device_names([row("NVIDIA H100", 100), row("h100", 700, 8), row("A100", 50)])
    assert [curve.counts for curve in scaling.curves(results)] == [[1, 8], [1]]
    assert len(contrasts.hardware(points(*results), None, best_batch=False)) == 1
    assert len(published.match(points(*results), points(result(device="NVIDIA H100 PCIe")))) == 2


def test_cost_and_time():
    assert costs.per_million(10_000, 8, 4.5) == pytest.approx(1.0)  # 100 s of a machine at 36 an hour


@pytest.mark.parametrize(
    ("a", "b", "same"),
    [
        ("H100 SXM", "NVIDIA H100 80GB HBM3", True),
        ("H100 SXM", "NVIDIA H100 PCIe", False),
        ("A100 SXM 80GB", "NVIDIA A100-SXM4-80GB", True),
        ("A100 SXM 80GB", "NVIDIA A100-SXM4-40GB", False),
        ("A100", "NVIDIA A100-SXM4-40GB MIG 1g.5gb", False),
        ("V100 SXM2 16GB", "Tesla V100-SXM2-16GB", True),
        ("RTX 2080", "GeForce RTX 2080 Ti", False),
        ("RTX 6000", "NVIDIA RTX PRO 6000 Blackwell", False),
        ("RTX4090", "NVIDIA GeForce RTX 4090", True),
        ("2080Ti", "GeForce RTX 2080 Ti", True),
        ("L40S", "NVIDIA L40", False),
    ],
)
def test_card_names(a, b, same):
    assert names.same_card(a, b) is same


def test_the_published_figures_are_those_of_their_sources(samples):
    def ours(run):
        settings = (run.spec.get(key) for key in ("model", "backend", "gpus", "batch", "precision", "data"))
        return (run.system["device"], *(str(value or "") for value in settings), run.metrics["total_ips"])

    keys = ("device", "model", "framework", "gpus", "batch", "precision", "data")
    theirs = [(*map(row.get, keys), float(row["images_per_second"])) for row in rows(samples / "published.csv")]
    assert sorted(map(ours, published.figures())) == sorted(theirs)


def test_efficientnet_figures_are_never_a_resnet50_baseline():
    pairs = published.match(points(*published.figures()), points(result(8, 40_000, device="NVIDIA H100 80GB HBM3")))
    assert [other.first.id for other, _ in pairs] == ["published-mlperf-h100-sxm-4", "published-mlperf-h100-sxm-8"]


def test_filters():
    runs = [result(1), result(2, device="NVIDIA A100", experiment="old logs"), result(4, host="b", sweep="later")]

    def counts(*terms):
        return [run.spec["gpus"] for run in selection.select(runs, selection.parse(terms))]

    assert (counts("gpus=1,4"), counts("device=a100"), counts("experiment=old logs")) == ([1, 4], [2], [2])
    assert (counts("sweep=latest"), counts("host=a", "model=ResNet-50", "tuning.autotune=false")) == ([4], [1, 2])
    for term, words in [
        ("precison=fp16", "Did you mean precision"),
        ("gpus=8", "The runs have 1, 2, 4"),
        ("gpus", "KEY"),
    ]:
        with pytest.raises(BadInput, match=words):
            counts(term)


def test_a_short_run_is_compared_only_where_no_sound_one_has_its_settings():
    short, dali = {"steps": 2}, {"data": "dali"}
    runs = [result(1, 100), result(1, 150, settings=short), result(1, 90, settings=short | dali)]
    (contrast,) = contrasts.data_sources(scaling.measurements(scaling.curves(runs)))
    assert [point.total_ips.value for point in contrast.points] == [100, 90]
