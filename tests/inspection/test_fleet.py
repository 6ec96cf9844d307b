import random

import pytest

from scalemark.inspection.check import fleet
from scalemark.inspection.judgement import Judgement
from scalemark.inspection.reference import decide
from support.made import on_device


def overall(outcomes):
    return Judgement(outcomes).verdict


def judge(speeds, *, noise=0.002, seed=0, cards=None):
    rng = random.Random(seed)
    runs = [
        on_device(n, 1000 * speed * rng.lognormvariate(0, noise), device=(cards or {}).get(n, "NVIDIA H100"))
        for n, speed in enumerate(speeds)
        for _ in range(3)
    ]
    return decide(fleet.comparisons(runs, 80, 5), 5)


@pytest.mark.parametrize("slow", range(1, 8))
@pytest.mark.parametrize("speed", [0.5, 0.92])
def test_the_slow_cards_fail_however_many_they_are(slow, speed):
    outcomes = judge([speed] * slow + [1] * (8 - slow))
    assert [outcome.verdict for outcome in outcomes] == ["fail"] * slow + ["pass"] * (8 - slow)
    assert outcomes[0].ratio.value == pytest.approx(speed, rel=0.01)


def test_a_fleet_that_splits_by_more_than_the_tolerance_does_not_pass_under_noise():
    verdicts = [overall(judge([0.92] * 5 + [1] * 3, noise=0.02, seed=seed)) for seed in range(100)]
    assert "pass" not in verdicts


@pytest.mark.parametrize(
    ("good", "slow", "speed", "erratic"), [(1, 7, 0.9, 0.03), (1, 7, 0.5, 0.15), (8, 56, 0.85, 0.05)]
)
def test_an_erratic_fastest_card_does_not_let_the_slow_ones_pass(good, slow, speed, erratic):
    for seed in range(30):
        rng = random.Random(seed)
        cards = [(1, erratic), *[(1, 0.002)] * (good - 1), *[(speed, 0.002)] * slow]
        runs = [on_device(n, 1000 * x * rng.lognormvariate(0, sd)) for n, (x, sd) in enumerate(cards) for _ in range(3)]
        assert overall(decide(fleet.comparisons(runs, 80, 5), 5)) != "pass"


@pytest.mark.parametrize("speed", [1, 1.15])
def test_another_kind_of_card_fails_and_does_not_raise_the_bar(speed):
    outcomes = judge([speed] + [1] * 7, cards={0: "NVIDIA H200"})
    assert [outcome.verdict for outcome in outcomes] == ["fail"] + ["pass"] * 7
    assert "NVIDIA H200, but most are NVIDIA H100" in outcomes[0].reason


@pytest.mark.parametrize(("slow", "size"), [(1, 2), (1, 4), (1, 8), (4, 8), (5, 8), (3, 200)])
def test_a_card_4_percent_slow_passes_as_an_outlier(slow, size):
    outcomes = judge([0.96] * slow + [1] * (size - slow), noise=0.001)
    assert overall(outcomes) == "pass"
    assert [outcome.outlier for outcome in outcomes] == [True] * slow + [False] * (size - slow)
    assert "outlier" in outcomes[0].sentence()


@pytest.mark.parametrize(("size", "fleets", "spread"), [(8, 100, 0.002), (2048, 1, 0.002), (512, 3, 0.008)])
def test_a_sound_fleet_passes_with_no_outlier(size, fleets, spread):
    for seed in range(fleets):
        rng = random.Random(-seed - 1)
        outcomes = judge([rng.lognormvariate(0, spread) for _ in range(size)], seed=seed)
        assert not Judgement(outcomes).exceptions
