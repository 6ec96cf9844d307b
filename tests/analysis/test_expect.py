import json
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from scalemark import names
from scalemark.analysis import scaling
from scalemark.analysis.compare import expect, expectation, published
from scalemark.analysis.report import source_section
from scalemark.analysis.report.document import Study, Table
from scalemark.cli import main
from scalemark.config.compose import compose
from scalemark.driver import interrupts, summary
from scalemark.errors import BadInput
from scalemark.store.records import Store
from support.cli import rows
from support.made import result

A100, H100 = "NVIDIA A100-SXM4-80GB", "NVIDIA H100 80GB HBM3"
STOCK, EAGER = {"tuning": "stock"}, {"tuning": "eager", "tuning.channels_last": True}


@pytest.fixture
def ask(tmp_path):
    return lambda *terms: expect.as_object(expect.ask(Store(tmp_path / "none"), terms))


def recipe(answer, name):
    return next(each for each in answer["recipes"] if each["name"] == name)


def test_eight_a100s_at_9000_are_untuned_not_broken(capsys, monkeypatch, tmp_path):
    monkeypatch.setattr(interrupts, "install", lambda: None)
    monkeypatch.chdir(tmp_path)
    assert main(["expect", "device=8xA100", "images_per_second=9000", "--json"]) == 0
    answer = json.loads(capsys.readouterr().out)
    untuned, tuned = recipe(answer, "convnets-nchw"), recipe(answer, "convnets-tuned")
    assert (round(untuned["low"]), round(untuned["high"]), untuned["verdict"]) == (7967, 11502, "normal")
    assert (tuned["n"], tuned["low"], tuned["verdict"], tuned["thin"]) == (1, 16621, "low", True)
    assert "tuning=eager" in answer["advice"] and "low if the card is" in answer["caveats"][0]
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("terms", "verdict", "words"),
    [
        ("8xA100-SXM4-40GB 8000 tuning=stock", "low", "faulty setup"),
        ("8xA100 7967", "low", "faulty setup"),
        ("rtx3090 420 backend=tensorflow", "low", "faulty setup"),
        ("8 x A100 SXM 80GB 11,200 tuning=stock", "normal", "tuning=eager"),
        ("8 x A100 SXM 80GB 11,200 tuning=eager", "low", "diagnose"),
        ("H100 SXM 2700 tuning=eager", "unknown", "a tuned run should beat"),
        ("H100 SXM 1800 tuning=eager", "low", "untuned PyTorch"),
        ("H100 PCIe 1800 tuning=stock", "normal", "thin evidence"),
        ("H100 NVL 1800", "unknown", "the figures are for H100 PCIe"),
        ("H100 SXM 1800 precision=fp32", "unknown", "in tf32"),
        ("H100 SXM 2700 precision=bf16", "normal", "in fp16"),
        ("H100 SXM 2700 image_size=128", "unknown", "at 224 px"),
        ("H100 SXM 900 batch=8 data=imagenet", "low", "batch=max"),
        ("RTX 4090 1200", "normal", "scaled from 2 GPUs"),
        ("64xH200 100000", "unknown", "scaled from 8 GPUs"),
        ("64xH200 20000", "low", "fabric"),
        ("64xA100 120000 tuning=compiled", "unknown", "only a lower limit"),
        ("8xH100 9000 recipe=convnets-tuned", "low", "another recipe stands in"),
        ("8xA100 nodes=4 gpus=32 9000", "low", '"gpus": 32'),
        ("L4 300", "unknown", "Below hand-tuned"),
        ("A100 9000", "high", "Check the GPU count"),
        ("T4 300", "unknown", "card has no published figures"),
        ("A100 3000 phase=infer", "unknown", "no published figures for this workload"),
    ],
)
def test_verdicts(ask, terms, verdict, words):
    answer = ask(*terms.split())
    assert answer["verdict"] == verdict and words in json.dumps(answer)


@pytest.mark.parametrize(
    ("typed", "card"),
    [
        ("NVIDIA A10", "A10"),
        ("a10g", "A10G"),
        ("NVIDIA L4", "L4"),
        ("NVIDIA L40", "L40"),
        ("L40Sx4", "L40S"),
        ("2xRTX4090", "RTX 4090"),
        ("rtxa6000", "RTX A6000"),
        ("NVIDIA RTX 6000 Ada Generation", "RTX 6000 Ada"),
        ("rtx6000ada", "RTX 6000 Ada"),
        ("A6000 Ada", "RTX 6000 Ada"),
        ("NVIDIA GH200 144G HBM3e", "GH200"),
        ("NVIDIA A100 80GB PCIe", "A100 PCIe 80GB"),
        ("a100sxm4-80g", "A100 SXM 80GB"),
        ("NVIDIA A100-SXM4-40GB MIG 1g.5gb", None),
        ("NVIDIA GeForce RTX 3090 Ti", None),
    ],
)
def test_a_card_gets_only_its_own_figures(typed, card):
    answer = expectation.answer(names.counted_card(typed)[1], {}, None)
    used = {
        each.figure.system["device"] for evidence in answer.evidence if evidence.normal for each in evidence.figures
    }
    assert used - {"A100 PCIe 40GB", "A100 SXM 40GB"} == ({card} if card else set())


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.integers(1, 9999), st.sampled_from(["A100", "RTX 4090", "rtx3090", "T4"]), st.sampled_from(["x", " X ", "*"]))
def test_a_count_is_read_before_or_after_the_card(gpus, card, times):
    assert names.counted_card(f"{gpus}{times}{card}") == names.counted_card(f"{card}{times}{gpus}") == (gpus, card)
    assert names.counted_card(card) == (None, card)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.sampled_from([A100, "A100", H100, "V100", "3090", "L40S"]), st.integers(1, 64), st.floats(1, 9000))
def test_a_faster_figure_never_gets_a_worse_verdict(card, gpus, per_gpu):
    order = ["low", "unknown", "normal", "high"]
    for evidence in expectation.answer(card, {"gpus": gpus}, None).evidence:
        assert order.index(evidence.verdict(gpus * per_gpu)) <= order.index(evidence.verdict(1.2 * gpus * per_gpu))
        assert 0 < evidence.low <= evidence.high and evidence.verdict(evidence.high / 4) in ("low", "unknown")


@pytest.mark.parametrize(
    ("terms", "words"),
    [
        ("H1000 5", "not a card"),
        ("images_per_second=9000", "device=A100"),
        ("A100 images_per_second=nan", "Write it like"),
        ("A100 images_per_second=0", "Write it like"),
        ("8xA100 gpus=4", "contradicts"),
        ("8xA100 nodes=4 9000", "gpus=32"),
        ("A100 nodes=4 9000", "Give the total"),
        ("8xA100 images_per_second=9.000", "9000 or 9.0"),
        ("0xA100", "whole number"),
        ("A100 precison=fp16", "Did you mean precision"),
        ("A100 tuning=fast", "stock, eager, compiled"),
        ("A100 H100", "given twice"),
        ("A100 gpus=", "KEY=VALUE"),
    ],
)
def test_a_bad_question_gets_the_next_move(ask, terms, words):
    with pytest.raises(BadInput, match=words):
        ask(*terms.split())


def test_a_file_is_judged_with_what_it_does_not_say(ask, tmp_path):
    (tmp_path / "mine.csv").write_text("model,gpus,precision,images_per_second\nresnet50,8,fp16,5000\n")
    assert ask(str(tmp_path / "mine.csv"), f"device={A100}")["verdict"] == "low"


def test_every_figure_of_both_tables_is_shipped_once(samples):
    def key(row):
        return row["device"], int(row["gpus"]), float(row["images_per_second"])

    short, long = rows(samples / "published.csv"), rows(samples / "reference.csv")
    twice = [row["source"].split(": ") for row in short if row["source"].startswith("MLPerf")]
    paths = [(version[-4:], f": {system.replace(' ', '/results/')}/") for version, system in twice]
    once = [
        row for row in long if not any(version in row["source"] and path in row["source"] for version, path in paths)
    ]
    ours = [each.figure for each in published.all_citations()]
    assert len(long) - len(once) == 6
    assert Counter((run.system["device"], run.spec["gpus"], run.ips) for run in ours) == Counter(map(key, short + once))


def test_the_closing_lines_and_the_report_judge_by_tuning(capsys):
    runs = [result(8, 11_200, device=A100, settings=level) for level in (STOCK, EAGER)]
    summary.closing([("", run) for run in runs])
    output = capsys.readouterr().out
    assert "Normal for untuned PyTorch" in output and "Low for NVIDIA's tuned PyTorch (16,621" in output

    runs.append(result(8, 16_621, device=A100, source="imported"))  # NVIDIA's own figure
    curves = scaling.curves(runs)
    section = source_section.other_sources(Study(runs, curves, scaling.measurements(curves)))
    assert [row["verdict"] for row in section.csv["expected"]] == ["low", "normal"]
    assert "Low for NVIDIA's tuned PyTorch" in section.findings[0]
    assert any(isinstance(block, Table) and "Not comparable" in str(block.rows) for block in section.appendix)


def test_a_cpu_sweep_is_not_set_against_gpus(capsys):
    summary.closing([("", result(2, 9, device="CPU (Xeon)", settings={"gpu": "cpu"}))])
    assert "published" not in capsys.readouterr().out


def test_the_drivers_name_for_a_card_matches_one_profile():
    profiles = compose([]).profiles
    expected = {"NVIDIA GH200 480GB": "gh200", "NVIDIA A10": "a10", "NVIDIA A30": "a30", "NVIDIA A40": "a40"}
    expected |= {"NVIDIA L4": "l4", "NVIDIA L40": "l40", "NVIDIA L40S": "l40s", "Tesla T4": "t4", A100: "a100"}
    expected |= {"NVIDIA GeForce RTX 3090": "rtx3090", "NVIDIA GeForce RTX 4090": "rtx4090", "NVIDIA H200": "h200"}
    expected |= {"NVIDIA RTX A6000": "a6000", "NVIDIA RTX 6000 Ada Generation": "rtx6000ada"}
    others = ["A10G", "RTX A4000", "T400", "Quadro RTX 6000", "RTX 3090 Ti", "RTX 4090 D", "RTX 4090 Laptop GPU"]
    for card in [*expected, *others]:
        assert [p.name for p in profiles if p.matches(card)] == ([expected[card]] if card in expected else []), card


def test_a_profile_matches_the_published_cards_that_its_name_does():
    cards = {citation.figure.system["device"] for citation in published.all_citations()}
    for profile in compose([]).profiles:
        named = {card for card in cards if names.names_card(profile.name, card)}
        assert set(filter(profile.matches, cards)) - {card for card in cards if "V100S" in card} == named, profile.name
