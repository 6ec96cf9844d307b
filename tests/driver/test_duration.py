"""Time estimates for runs that the store has not seen."""

import statistics

import pytest

from scalemark.analysis.compare import published
from scalemark.config.compose import compose
from scalemark.config.tree import CONF
from scalemark.driver.plan import duration, rates
from support.made import H100, machine

PLAIN = "convnets-nchw"  # ResNet-50 in eager PyTorch


def settings(*arguments):
    return compose(list(arguments)).first


def seconds(*arguments):
    return duration.of_launches([duration.Launches(settings(*arguments), 1, 1)], []).seconds


@pytest.mark.parametrize(
    ("card", "published_as", "precision"),
    [
        ("NVIDIA H100 80GB HBM3", "H100 SXM", "fp16"),
        ("NVIDIA H100 PCIe", "H100 PCIe", "tf32"),
        ("NVIDIA B200", "B200", "fp16"),
        ("NVIDIA A100-SXM4-80GB", "A100 SXM 80GB", "fp16"),
        ("NVIDIA A10", "A10", "tf32"),
        ("NVIDIA GeForce RTX 4090", "RTX 4090", "fp16"),
        ("Tesla V100-SXM2-16GB", "V100 SXM2 16GB", "fp32"),
    ],
)
def test_resnet50_is_estimated_within_a_factor_of_two_of_published_runs(card, published_as, precision):
    figures = [each.figure for each in published.all_citations() if each.recipe == PLAIN]
    alike = [f for f in figures if (f.system["device"], f.spec["precision"]) == (published_as, precision)]
    theirs = statistics.median(figure.ips / figure.spec["gpus"] for figure in alike)
    rank = rates.Rank(rates.slowest_card(asked := settings(), [card]), precision)
    assert theirs / 2 < 256 / rates.step_seconds(asked, rank, 256) < theirs * 2


def test_every_profile_names_a_card_of_the_table():
    base = settings()
    for name in {path.stem for path in (CONF / "gpu").glob("*.yaml")} - {"auto", "cpu"}:
        match = (CONF / f"gpu/{name}.yaml").read_text().split("match: '")[1].split("'")[0]
        asked = base.changed({"gpu.match": match})
        assert asked.gpu.matches(rates.slowest_card(asked, []).name), name


def test_a_profile_of_several_variants_is_taken_for_the_slowest():
    assert rates.slowest_card(settings("gpu=a100"), []).name == "A100 PCIe 40GB"


def test_a_run_on_an_h100_takes_about_a_minute_and_a_tiny_one_on_a_cpu_seconds():
    assert 45 < seconds("gpu=h100") < 90 < seconds("gpu=t4")
    assert 5 < seconds("gpu=cpu", "model=resnet18", "image_size=32") < 15


def test_a_model_with_no_profile_is_estimated_from_what_the_probe_found():
    asked = settings("model=mine:large")
    rank = rates.Rank(rates.slowest_card(asked, []), "fp16")
    tenfold = {"flops": 245e9, "activations": 861e6, "parameters": 255e6}
    assert rates.step_seconds(asked, rank, 256, tenfold) == pytest.approx(rates.step_seconds(asked, rank, 2560), 0.01)


@pytest.mark.parametrize(
    "card",
    [
        H100,
        ("NVIDIA L40S", 47.7e9, [8, 9]),
        ("NVIDIA A100-SXM4-40GB", 42.4e9, [8, 0]),
        ("Tesla V100-SXM2-32GB", 34e9, [7, 0]),
        ("NVIDIA GeForce RTX 4090", 25.3e9, [8, 9]),
    ],
)
def test_the_sweep_for_vendors_skips_nothing_and_takes_about_an_hour(planned, card):
    points = planned(machine(*[card] * 8), "study=buy")
    assert {point.spec.unit.noun for point in points} == {"images", "tokens"}
    assert not any(point.skip for point in points)
    assert 45 < duration.of_points([(point, point.settings.repeats) for point in points], []).seconds / 60 < 75
