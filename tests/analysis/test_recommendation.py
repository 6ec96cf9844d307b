import random
import re

import matplotlib
import pytest

from scalemark.analysis import scaling
from scalemark.analysis.compare.decision import decide
from scalemark.analysis.compare.prices import Offer, Prices
from scalemark.analysis.formats import money
from scalemark.analysis.report import charts, decision_section, recommendation
from scalemark.analysis.report.document import Chart, Study, Table
from scalemark.analysis.statistics import Estimate
from support.made import result

LLAMA = {"model": "llama_1b", "seq_len": 2048, "image_size": None, "precision": "bf16"}


def runs_of(speeds, settings=None, spread=0.01):
    """Three repeats of each card."""
    noise = (1 - spread, 1, 1 + spread)
    return [
        result(1, ips * n, device=name, host=name, settings=settings) for name, ips in speeds.items() for n in noise
    ]


def decided(runs, prices=None):
    return decide(
        scaling.measurements(scaling.curves(runs)), prices and Prices([Offer(*row) for row in prices.items()], "$")
    )


def said(runs, prices=None):
    return recommendation.paragraphs(decided(runs, prices), "$")


def test_a_tie_in_cost_goes_to_the_fastest_card_and_names_all_that_tie():
    runs = runs_of({"H100": 3000, "L4": 1000, "A100": 1500, "T4": 300})
    (headline,) = said(runs, {"H100": 3.01, "L4": 1, "A100": 1.51, "T4": 0.6})
    assert "choose the H100" in headline and "T4" not in headline
    assert "3.00 times as fast as the L4" in headline and "2.00 times as fast as the A100" in headline


def test_cards_that_tie_in_cost_and_speed_have_no_winner():
    runs = runs_of({"H100": 3000, "H200": 3010, "L4": 1000})
    assert "too close to call" in said(runs, {"H100": 3, "H200": 3, "L4": 2})[0]
    assert re.search("choose the H200 or the H100: .* the L4", said(runs, {"H100": 3, "H200": 3, "L4": 1})[0])


def test_noise_that_hides_a_large_gap_in_cost_chooses_no_card():
    runs = runs_of({"A100": 1500}) + [result(1, ips, device="L4") for ips in (400, 250, 410)]
    headline = said(runs, {"A100": 2.2, "L4": 0.4})[0]
    assert "Repeat" in headline and "choose" not in headline.lower()


def test_a_missing_result_or_price_is_no_reason_to_choose_a_card():
    runs = runs_of({"H100": 3000, "A100": 1500, "L4": 400}) + runs_of({"A100": 7, "L4": 1.5}, LLAMA)
    assert "Choose" not in said(runs)[0] and "H100 has no result" in said(runs)[0]
    assert "H100 is the fastest, but has no price" in said(runs, {"A100": 1.4, "L4": 0.5})[0]


def test_a_measured_card_comes_before_an_imported_one():
    imported = result(8, 9000, device="P100", host="b", source="imported", settings={"precision": "fp32"})
    assert [card.device for card in decided([*runs_of({"H100": 3000}), imported]).chosen.cards] == ["H100"]


def test_the_recommendation_follows_from_the_true_speeds_and_prices():
    """Costs and speeds come in steps of 25%, far above the noise, so the right answer is known."""
    rng = random.Random(0)
    for _ in range(60):
        cards = {name: (rng.randrange(3), rng.randrange(3)) for name in rng.sample(["L4", "T4", "A40", "H100"], 3)}
        speeds = {name: 1000 * 1.25**fast * rng.uniform(0.998, 1.002) for name, (_, fast) in cards.items()}
        prices = {name: 1.25 ** (dear + fast) for name, (dear, fast) in cards.items()}
        cheapest = {name for name, (dear, _) in cards.items() if dear == min(dear for dear, _ in cards.values())}
        best = {name for name in cheapest if cards[name][1] == max(cards[other][1] for other in cheapest)}
        runs = runs_of(speeds)
        rng.shuffle(runs)
        decision = decided(runs, prices)
        assert {card.device for card in decision.chosen.leaders} == cheapest
        assert {card.device for card in decision.chosen.choices} == best
        headline = recommendation.paragraphs(decision, "$")[0]
        assert all(f"the {name}" in headline for name in cheapest)
        assert ("times as fast" in headline) == (best != cheapest) and ("% more" in headline) == (len(cheapest) == 1)


def test_noise_alone_names_no_winner_and_no_reversal():
    rng = random.Random(1)
    for _ in range(20):
        runs = []
        for settings in (None, {"precision": "fp32"}):
            runs += runs_of({name: rng.uniform(980, 1020) for name in ("L4", "T4", "A40")}, settings, spread=0.1)
        for prices in (None, dict.fromkeys(("L4", "T4", "A40"), 1)):
            (headline,) = said(runs, prices)
            assert "too close to call" in headline and all(name in headline for name in ("L4", "T4", "A40"))


def test_a_small_win_on_images_does_not_hide_a_large_loss_on_tokens():
    runs = runs_of({"A100": 1030, "H100": 2000}, spread=0.001) + runs_of({"A100": 10, "H100": 27.6}, LLAMA)
    decision = decided(runs, {"A100": 1, "H100": 2})
    section = decision_section.decision(Study(runs, prices=Prices([], "$"), decision=decision))
    assert all(
        words in section.findings[0] for words in ("winners differ", "A100 costs 38% more", "H100 costs 3% more")
    )
    (chart,) = (block for block in section.blocks if isinstance(block, Chart))
    assert [[text.get_text() for text in axes.texts] for axes in chart.figure.axes] == [
        ["0.270", "0.278 (+3%)"],
        ["13.56 (+38%)", "9.83"],
    ]
    prices = [[row[-2] for row in block.rows] for block in section.blocks if isinstance(block, Table)]
    assert prices == [["1.00", "2.00"], ["2.00", "1.00"]]


def test_one_winner_for_both_kinds_of_model_and_a_winner_that_ran_only_one():
    images = runs_of({"A100": 1000, "H100": 2000, "L4": 300})
    assert "H100 for both" in said(images + runs_of({"A100": 10, "H100": 27}, LLAMA))[0]
    headline = said(images + runs_of({"A100": 10, "L4": 3}, LLAMA))[0]
    assert "H100 has no result" in headline and "winners differ" not in headline
    assert "tokens a second" in said(images + runs_of({"A100": 10}, LLAMA))[0]


@pytest.mark.parametrize(
    ("amounts", "texts"),
    [
        ([3.2, 0.19], ["3.20", "0.19"]),
        ([3.2, 0.19, 0.194], ["3.200", "0.190", "0.194"]),
        ([0.1941, 0.1944], ["0.1941", "0.1944"]),
        ([0.00001234, 2], ["0.0000123", "2.0000000"]),
        ([1234.4, 250], ["1,234", "250"]),
    ],
)
def test_amounts_share_their_decimals(amounts, texts):
    assert list(map(money(amounts), amounts)) == texts


def _bars():
    bars = [
        charts.Bar("NVIDIA H100 80GB HBM3, resnet50, fp16, dali", Estimate(23_456), "23,456  (118.0% of synthetic)")
    ]
    return charts.bars("images/s", [("A long caption of what these runs all share, " * 2, bars)])


def _lines():
    chart = charts.Lines("Weak scaling: " + "resnet50, " * 9, ["NVIDIA H100 80GB HBM3, " * 4], "GPUs", ["a", "b"])
    for panel in (0, 1):
        chart.draw(panel, 0, [(gpus, Estimate(3000.0 * gpus)) for gpus in (1, 2, 4, 8)])
    return chart.finish([1, 2, 4, 8])


@pytest.mark.parametrize("draw", [_bars, _lines])
def test_a_chart_on_a_phone_is_whole_and_readable(draw):
    with matplotlib.rc_context(charts.STYLE):
        figure = draw()
        svg = charts.page_images("c", figure, b"")["c-phone"]
        drawn = figure.get_tightbbox()
    width, height = figure.get_size_inches()
    assert 0 <= drawn.x0 < drawn.x1 <= width and 0 <= drawn.y0 < drawn.y1 <= height
    points = float(re.search(rb'width="([\d.]+)pt"', svg)[1])
    assert charts.STYLE["font.size"] * 365 / points >= 11  # pixels, within the page's margins


@pytest.mark.parametrize(("other", "more"), [("H100", False), ("H200", True), ("NVIDIA H100 PCIe", True)])
def test_a_shorter_name_for_a_ranked_card_is_not_one_more_card(other, more):
    runs = [*runs_of({"NVIDIA H100 80GB HBM3": 2000, "A100": 1000}), result(2, 3000, device=other, host="elsewhere")]
    points = scaling.measurements(scaling.curves(runs))
    section = decision_section.decision(Study(runs, points=points, decision=decide(points)))
    assert ("1 more card" in section.blocks[-1]) == more
