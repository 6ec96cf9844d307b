import csv
import random

import pytest

from scalemark.analysis import scaling, tables
from scalemark.analysis.compare.decision import decide
from scalemark.analysis.compare.prices import Offer, Ownership, Prices
from scalemark.analysis.report import batch_section, contrast_sections, decision_section, hardware_section
from scalemark.analysis.report.command import files_of
from scalemark.analysis.report.document import Study, Table
from scalemark.errors import BadInput
from scalemark.protocol.findings import Code
from support.made import result

FP32 = {"precision": "fp32"}


def study(runs, prices=None, **choice):
    curves = scaling.curves(runs)
    points = scaling.measurements(curves)
    return Study(runs, curves, points, prices=prices, decision=decide(points, prices, **choice))


def ranked(runs, prices=None, **choice):
    return [(card.device, card.total_ips) for card in study(runs, prices, **choice).decision.chosen.cards]


def said(runs, prices=None):
    return " ".join(decision_section.decision(study(runs, prices)).findings)


def row(device, ips, gpus=8, **fields):
    return result(gpus, ips, device=device, host=None, source="imported", **fields)


def test_the_workload_with_most_cards_is_ranked_at_the_largest_size_that_they_share():
    runs = [result(n, n * ips, device=name) for name, ips in [("A", 10), ("B", 20), ("C", 30)] for n in (1, 4)]
    runs += [
        result(8, 99, device="A"),
        result(8, 9, device="A", settings=FP32),
        result(8, 8, device="B", settings=FP32),
    ]
    for seed in range(5):
        random.Random(seed).shuffle(runs)
        assert ranked(runs) == [("C", 120), ("B", 80), ("A", 40)]
    assert ranked(runs, gpus=1) == [("C", 30), ("B", 20), ("A", 10)]
    for words in ("fp32", "ResNet-50, fp32", "precision=fp32"):
        assert ranked(runs, workload=words) == [("A", 9), ("B", 8)]
    with pytest.raises(BadInput, match="Choose from 1, 4, 8"):
        ranked(runs, gpus=2)
    with pytest.raises(BadInput, match="resnet50, fp16, synthetic"):
        ranked(runs, workload="bf16")


def test_the_default_size_is_one_server():
    runs = [result(8 * n, 100 * n, device=name, settings={"nodes": n}) for name in "AB" for n in (1, 2)]
    assert study(runs).decision.chosen.gpus == 8


def test_a_card_is_ranked_by_its_median_and_not_its_best_row():
    runs = [row("A", ips, batch=batch) for ips, batch in [(100, 400), (102, 408), (104, 400), (150, 448)]]
    assert ranked([*runs, row("B", 120)]) == [("B", 120), ("A", 103)]
    table = next(b for b in decision_section.decision(study([*runs, row("B", 120)])).blocks if isinstance(b, Table))
    assert table.rows[1][:3] == ["2", "A", "103.0 (range 100.0 to 150.0)"]


def test_each_machine_counts_once_at_its_best_batch():
    runs = [result(1, 100, host="a") for _ in range(9)] + [result(1, 50, host="a", batch=32)]
    assert ranked([*runs, result(1, 110, host="b"), result(1, 120, host="c")]) == [("NVIDIA H100", 110)]
    assert ranked([row("A", ips, batch=batch) for ips, batch in [(50, 64), (80, 128), (90, 256)]]) == [("A", 90)]


def test_recipes_are_not_mixed():
    runs = [row("A", 100, settings={"table.recipe": "plain"}), row("B", 90, settings={"table.recipe": "plain"})]
    assert ranked([*runs, row("B", 300, settings={"table.recipe": "tuned"})]) == [("A", 100), ("B", 90)]


def test_prices_rank_by_cost_whatever_batch_a_card_ran():
    cards = [("H100", 256, 3000), ("A100", 256, 1500), ("L40S", 128, 1400), ("T4", 64, 300)]
    runs = [result(1, ips, device=name, batch=batch) for name, batch, ips in cards]
    prices = Prices([Offer("H100", 3), Offer("A100", 2), Offer("L40S", 0.5)], "EUR")
    assert said(runs, prices) == (
        "With 1 GPU, the L40S costs least, at 0.0992 EUR per million images. The next best, the H100, costs 180% more. "
        "The H100 is the fastest, at 2.14 times the speed of the L40S, and costs 180% more for the same work."
    )
    section = decision_section.decision(study(runs, prices))
    assert [(r["device"], r["rank"]) for r in section.csv["decision"]] == [
        ("L40S", 1),
        ("H100", 2),
        ("A100", 3),
        ("T4", None),
    ]
    assert "No usable price for T4" in section.blocks[-1]


def test_efficiency_energy_and_electricity_come_from_the_runs():
    runs = [result(1, 1000), result(8, metrics={"total_ips": 7200, "images_per_joule": 1.8})]  # 500 W a GPU
    prices = Prices([Offer("H100", 8760, ownership=Ownership(1, per_kwh=0.4))], "")
    (card,) = study(runs, prices).decision.chosen.cards
    assert (card.efficiency, card.hourly, card.watt_hours) == pytest.approx((90, 1.2, 4000 / 7200 * 1e6 / 3600))
    assert card.cost == pytest.approx(9.6 / 25.92)  # an hour costs 9.6, and gives 25.92 million images


def test_a_workload_that_reverses_the_ranking_is_named():
    runs = [result(1, 200, device="A"), result(1, 100, device="B"), result(1, 50, device="A", settings=FP32)]
    assert "ranks above" not in said([*runs, result(1, 40, device="B", settings=FP32)])
    assert "another workload (fp32), the B ranks above the A" in said([*runs, result(1, 60, device="B", settings=FP32)])


@pytest.mark.parametrize(
    ("a", "b", "close"),
    [
        ([101], [100], True),
        ([110], [100], False),
        ([95, 105, 115], [90, 100, 110], True),
        ([102, 102.1, 102], [100, 100.1, 100], False),
    ],
)
def test_a_winner_is_named_only_if_the_gap_is_clear(a, b, close):
    runs = [result(1, ips, device=name) for name, speeds in [("A", a), ("B", b)] for ips in speeds]
    assert ("too close to call" in said(runs)) is close


def test_the_first_screen_carries_the_warnings_of_its_runs_and_their_base():
    runs = [result(1, 100, findings=[Code.THROTTLED.finding()]), result(2, 210)]
    assert Code.THROTTLED.wording in decision_section.decision(study(runs)).blocks[-1]


def test_sixteen_machines_with_one_card_are_one_row():
    runs = [result(1, 100 + n, device="A", host=f"node{n}") for n in range(16)] + [result(1, 50, device="B")]
    (table,) = [block for block in hardware_section.hardware(study(runs)).blocks if isinstance(block, Table)]
    assert [cells[3:5] for cells in table.rows] == [["107.5 (range 100.0 to 115.0)", "2.15x"], ["50.00", "1.00x"]]


@pytest.mark.parametrize(
    ("speeds", "words"),
    [
        ([102.7], "No data source is clearly slower"),
        ([97, 99, 102], "No data source is clearly slower"),
        ([60, 120], "too noisy to tell"),
        ([79, 80, 81], "The slowest data source is dali, at 80.0%"),
    ],
)
def test_a_data_source_is_called_slow_only_when_it_is(speeds, words):
    runs = [result(1, ips) for ips in (99, 100, 101)] + [result(1, ips, settings={"data": "dali"}) for ips in speeds]
    assert words in contrast_sections.data(study(runs)).findings[0]


def test_comparing_torch_versions_does_not_call_torch_another_difference():
    runs = [result(1, ips, system={"software": {"torch": version}}) for ips, version in [(100, "2.1"), (120, "2.14")]]
    (sentence,) = contrast_sections.software(study(runs)).findings
    assert "torch=2.14 gives 1.20x the throughput of torch=2.1" in sentence and "also differ" not in sentence


def test_batches_within_noise_have_no_fastest():
    runs = [result(1, ips + extra, batch=batch) for batch, extra in [(128, 0), (256, 1)] for ips in (95, 100, 105)]
    assert "not clearly more than batch 128" in batch_section.batch(study(runs)).asides[0]


def test_a_margin_larger_than_its_figure_is_not_printed():
    text = tables.scaling_text(scaling.curves([result(1, 6.95), result(1, 9.35)]))
    assert "8.15  noisy" in text and "±" not in text


def test_a_machine_that_got_slower_is_reported_at_todays_speed():
    weeks = enumerate([100, 100, 96.5, 93, 89.6, 86.4], 1)
    runs = [result(1, ips, sweep=f"week-{n}", started=f"2026-0{n}-01T09:00:00Z") for n, ips in weeks]
    files = files_of(runs)
    (decided,) = csv.DictReader(files["decision.csv"].decode().splitlines())
    assert float(decided["total_ips"]) == 86.4 and files["runs.csv"].count(b"\n") == 7
    assert "earlier runs gave" in files["report.md"].decode().partition("## Findings")[0]


def test_a_machine_tried_with_several_settings_counts_at_its_best():
    tried = [(4, 9000), (8, 17_000), (16, 22_000)]
    assert ranked([result(8, ips, settings={"data.workers": n}) for n, ips in tried]) == [("NVIDIA H100", 22_000)]


def test_two_unequal_machines_do_not_turn_a_large_lead_into_a_tie():
    runs = [result(8, 23_000), result(8, 19_550, host="b"), *(result(8, ips, device="A") for ips in (12_000, 12_020))]
    assert "the H100 is the fastest" in said(runs)


def test_the_first_screen_says_when_batches_differ():
    runs = [result(1, 150, batch=64), result(1, 110, device="A100")]
    assert "from 64 (H100) to 256" in decision_section.decision(study(runs)).blocks[-1]


def test_a_disturbed_run_ranks_no_card():
    shared = result(1, 1250, findings=[Code.GPU_SHARED.finding()])
    other = result(1, 1500, device="NVIDIA A100", host="b")
    files = files_of([shared, other])
    assert "Not ranked: H100, since another process used a GPU." in files["report.md"].decode()
    assert b"H100" not in files["decision.csv"]
    text = files_of([shared, other, result(1, 2500)])["report.md"].decode()
    assert "H100 is the fastest, at 2,500" in text and "Left out: 1 run in which another process" in text
