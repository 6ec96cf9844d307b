"""Is a language model's figure normal?"""

import csv
import shlex

import pytest

from scalemark.analysis import scaling
from scalemark.analysis.compare import expect, expectation, language_figures
from scalemark.analysis.report import source_section
from scalemark.analysis.report.document import Study
from scalemark.driver import summary
from scalemark.errors import BadInput
from scalemark.store.records import Store
from support.made import result, stored

H100 = "NVIDIA H100 80GB HBM3"
LONG = "model=llama_8b seq_len=8192"


@pytest.fixture
def ask(tmp_path):
    return lambda terms: expect.as_object(expect.ask(Store(tmp_path / "none"), shlex.split(terms)))


def recipe(answer, name):
    return next(each for each in answer["recipes"] if each["name"] == name)


def run(tokens_per_s, model="llama_1b", **metrics):
    settings = {"model": model, "seq_len": 2048, "image_size": None, "precision": "bf16", "tuning.compile": "default"}
    made = result(8, tokens_per_s / 2048, device=H100, batch=8, settings=settings)
    made.metrics.update(metrics)
    return made


def test_a_figure_at_the_published_length_is_set_against_it_as_it_stands(ask):
    answer = ask(f"8xH100-SXM {LONG} tokens_per_s=85,459")
    nemo = recipe(answer, "nemo")
    assert (answer["verdict"], answer["recipe"], answer["tokens_per_s"]) == ("normal", "nemo", 85_459)
    assert (nemo["low"], nemo["high"], nemo["caveats"]) == (8 * 10_153, 8 * 10_682, [])


def test_another_length_is_converted_at_the_same_utilisation_and_says_so(ask):
    nemo = recipe(ask("8xH100 model=Llama-3.1-8B seq_len=2048"), "nemo")
    # NVIDIA counts 57.9 GFLOP for a token at 8,192. A quarter of the length saves 9.66 of them.
    assert nemo["high"] == pytest.approx(8 * 10_682 * 57.9 / 48.24, rel=1e-3)
    assert "8,192 tokens" in nemo["caveats"][0]
    assert max(figure["tokens_per_s"] for figure in nemo["figures"]) == 8 * 10_682


@pytest.mark.parametrize(
    ("terms", "verdict", "words"),
    [
        (f"8xH100 {LONG} 53336 tuning=compiled", "unknown", "500 W"),  # torchtitan's own figure, from capped cards
        (f"8xB200 {LONG} 66460 tuning=compiled", "unknown", "power-limited"),
        (f"8xH100 {LONG} 53000 recipe=torchtitan", "unknown", "Level with compiled torchtitan"),
        (f"8xH100 {LONG} 44000 tuning=compiled", "low", "44,280"),  # 10% under Meta's slower figure
        (f"8xH100 {LONG} 60000 tuning=compiled", "normal", "LLM Foundry"),
        (f"8xH100 {LONG} 49000 tuning=compiled precision=fp8", "low", "torchtitan"),
        (f"8xH100 {LONG} 60000 tuning=compiled precision=fp8", "unknown", "diagnose"),
        (f"64xH100 nodes=8 {LONG} 250000 tuning=compiled", "low", "fabric"),
        (f"32xH100 {LONG} 100000 tuning=compiled", "low", "fabric"),
        (f"512xH100 {LONG} 500000 tuning=compiled", "low", "fabric"),
        ("8xH100 seq_len=32k 3000 tuning=compiled", "low", "'seq_len': 32768"),
        ("8xH100 model=llama_70b seq_len=2,048 500", "low", "diagnose"),
        (f"8xH200 {LONG} 46000 tuning=compiled", "unknown", "Below eager transformers"),
        (f"8xH100-PCIe {LONG} 20000 tuning=compiled", "unknown", "diagnose"),
        (f"8xH100 {LONG} 53336 tuning=eager", "normal", "not compiled"),
        ("8xH100 model=llama_1b 320000", "normal", "low if it was compiled"),
        (f"8xH100 {LONG} 20000", "low", "the figures are for H100 SXM"),
        ("8xH100 model=llama_8b seq_len=2048 batch=1 30000", "low", "16,384 tokens or more, and yours 2,048"),
        (f"8xH100-PCIe {LONG} 20000 tuning=eager", "unknown", "the figures are for H100 SXM"),
        (f"8xGB200 {LONG} 99000 precision=fp8 tuning=compiled", "unknown", "Below NVIDIA's NeMo"),
        ("8xH100 model=llama_8b seq_len=131072 9000 tuning=eager", "unknown", "no verdict"),
        ("H100 model=llama_tiny 9000 tuning=eager", "unknown", "about this size"),
        ("H100 model=hf:Some/Model 9000", "unknown", "FLOPs"),
        ("8xH100 tokens_per_s=70000", "normal", "assuming model=llama_8b"),
    ],
)
def test_verdicts(ask, terms, verdict, words):
    answer = ask(terms)
    assert answer["verdict"] == verdict
    assert words in str(answer)


@pytest.mark.parametrize(
    "terms",
    [
        "H100 model=resnet50 tokens_per_s=9000",
        "H100 model=llama_1b images_per_second=20",
        "H100 tokens_per_s=9000 images_per_second=20",
        "H100 tokens_per_s=9000 seq_len=0",
        "H100 tokens_per_s=9000 recipe=mlperf",
    ],
)
def test_a_figure_in_the_wrong_unit_is_refused(ask, terms):
    with pytest.raises(BadInput):
        ask(terms)


def test_another_architecture_can_be_normal_but_is_never_called_low():
    def verdict(tokens_per_s):
        made = run(tokens_per_s, "hf:some/experts", flops_per_token=10e9)
        ((_, answer),) = expectation.of_points(scaling.measurements(scaling.curves([made])))
        return answer.verdict

    assert [verdict(8 * 42_000), verdict(8 * 15_000)] == ["normal", "unknown"]


def test_the_closing_table_and_the_report_answer_in_each_unit(capsys):
    runs = [run(200_000), result(8, 30_000, device=H100, settings={"tuning": "stock"})]
    summary.closing([("", each) for each in runs])
    images, tokens = sorted(capsys.readouterr().out.split("Against published figures, in ")[1:])
    assert images.startswith("images/s") and "30,000" in images
    assert tokens.startswith("tokens/s") and "200,000. Low for" in tokens and "converted from" in tokens
    curves = scaling.curves(runs)
    section = source_section.other_sources(Study(runs, curves, scaling.measurements(curves)))
    assert "200,000 tokens/s. Low" in " ".join(section.findings)
    assert {row["recipe_unit"] for row in section.csv["expected"]} == {"images/s", "tokens/s"}


def test_a_cards_healthy_probe_figures_come_with_any_answer(ask):
    assert [(each["device"], each["bf16"]) for each in ask("H100-SXM")["healthy"]] == [("H100 SXM", 794.5)]
    assert len(ask("H100")["healthy"]) == 3
    assert [each["device"] for each in ask("'NVIDIA H20' model=llama_1b")["healthy"]] == ["H20 96GB"]


def test_the_figures_agree_with_the_collected_table(samples):
    with (samples / "hardware-figures.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["kind"] == "lm_tokens"]
    ours = {
        (each.figure.spec["gpus"], each.figure.spec["seq_len"], round(each.speed / each.figure.spec["gpus"], 1))
        for each in language_figures.citations()
    }
    theirs = {
        (int(row["gpus"]), int(row["seq_len"]), float(row["value"])) for row in rows if row["precision"] == "bf16"
    }
    assert theirs <= ours


@pytest.mark.parametrize(
    ("terms", "healthy", "slow"),
    [
        ("model=llama_400m", 815_000, 600_000),  # LLM Foundry's 350M model's least TFLOP/s, and three quarters of it
        ("model=llama_8b activation_checkpointing=true", 45_000, 35_000),
        ("model=llama_8b activation_checkpointing=selective", 45_000, 35_000),
    ],
)
def test_limits_allow_for_a_small_model_and_for_recomputing(ask, terms, healthy, slow):
    verdicts = [ask(f"8xH100 {terms} tuning=compiled {speed}")["verdict"] for speed in (healthy, slow)]
    assert verdicts[0] != "low" and verdicts[1] == "low"


def test_a_card_with_its_count_and_model_finds_the_stored_run(tmp_path):
    stored(tmp_path, run(400_000))
    speeds = [expect.ask(Store(tmp_path), ["device=h100", f"gpus={n}", "model=llama_1b"]).speed for n in (8, 4)]
    assert speeds == [pytest.approx(400_000), None]


@pytest.mark.parametrize(
    ("typed", "figure"), [("tokens_per_s=160k", 160_000), ("1.2M", 1_200_000), ("tokens_per_s=1.125k", 1125)]
)
def test_a_figure_may_be_in_thousands_or_millions(ask, typed, figure):
    assert ask(f"8xH100 {LONG} {typed}")["tokens_per_s"] == pytest.approx(figure)


def test_a_figure_that_fits_one_gpu_is_low_and_asks_whether_it_is_the_total(ask):
    each, slow = (ask(f"8xH100 {LONG} tokens_per_s={figure}") for figure in (7000, 30_000))
    assert each["verdict"] == "low" and "tokens_per_s=56000" in each["caveats"][0]
    assert "for each GPU" not in " ".join(slow["caveats"])


def test_an_fp8_run_is_shown_the_probes_in_bf16(tmp_path):
    lines = expect.as_lines(expect.ask(Store(tmp_path), ["8xH100", "model=llama_8b", "precision=fp8"]))
    assert "bf16 TFLOP/s" in lines[-1]
