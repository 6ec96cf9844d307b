"""Language models are shown in tokens, and never set against images."""

import pytest

from scalemark.analysis import history, listing, scaling, sweep_summary
from scalemark.analysis.compare import command as compare
from scalemark.analysis.compare.price_list import read_prices
from scalemark.analysis.history import text as history_text
from scalemark.analysis.report import command as report
from scalemark.driver.results.metrics import in_tokens
from scalemark.errors import BadInput
from scalemark.inspection.check import baselines, table, training
from scalemark.inspection.reference import decide
from scalemark.store.records import Store
from support.made import result

LLAMA = {"model": "llama_1b", "seq_len": 2000, "parallel": "ddp", "image_size": None, "precision": "bf16"}


def llama(gpus, sequences_per_s, settings=None, **fields):
    return result(gpus, sequences_per_s, batch=4, settings=LLAMA | (settings or {}), **fields)


def test_tokens_and_utilisation_follow_from_the_sequences():
    figures = in_tokens({"images": 400, "total_ips": 100, "peak_share": 40, "flops_per_image": 16e12}, 2000, 8)
    assert [figures[key] for key in ("tokens", "tokens_per_s", "tokens_per_s_per_gpu")] == [800_000, 200_000, 25_000]
    assert (figures["flops_per_token"], figures["mfu"], figures["tokens_per_joule"]) == (8e9, 40, None)


def test_the_decision_has_both_answers_with_the_cost_of_a_billion_tokens(tmp_path):
    (tmp_path / "prices.csv").write_text("device,price_per_hour\nH100,3.6\nA100,1.8\n")
    runs = [result(1, 3000), result(1, 2000, device="NVIDIA A100", host="b")]
    runs += [llama(1, 25), llama(1, 10, device="NVIDIA A100", host="b")]
    study = report._study(runs, read_prices(tmp_path / "prices.csv"))
    document, files = report._build(study, "Cards", "")
    # 50,000 tokens a second at 3.6 an hour is 180 million tokens for 3.6.
    headline, images, tokens = document.lead.findings
    assert "A100 for images, and the H100 for tokens" in headline and "25% more" in headline and "33% more" in headline
    assert "A100 costs least, at 0.250 per million images" in images
    assert "llama_1b on 1 GPU, the H100 costs least, at 20.00 per billion tokens" in tokens
    table = next(block for block in document.lead.blocks if "Tokens/s" in getattr(block, "header", ()))
    assert [(row[1], row[2], row[-1]) for row in table.rows] == [
        ("H100", "50,000", "20.00"),
        ("A100", "20,000", "25.00"),
    ]
    assert b"cost_per_billion_tokens" in files["decision.csv"]


@pytest.mark.integration
def test_a_report_on_language_models_alone_never_speaks_of_images():
    runs = [llama(gpus, 25 * gpus**0.9, {"parallel": way}) for gpus in (1, 2, 4, 8) for way in ("ddp", "fsdp")]
    runs += [llama(1, 20, {"batch": 2}), llama(1, 9, {"precision": "tf32"}), llama(1, 30, {"tuning": "compiled"})]
    runs += [llama(1, 10, device="NVIDIA A100", host="b")]
    text = report.files_of(runs)["report.md"].decode()
    assert "50,000" in text and "image" not in text.replace("images or tokens", "").lower()


def test_an_image_model_under_ddp_is_named_so_beside_fsdp():
    runs = [result(2, 100), result(2, 90, settings={"parallel": "fsdp"})]
    assert "fsdp gives 0.90x the throughput of ddp [" in report._build(report._study(runs), "", "")[0].findings[1]


def test_the_best_of_a_mixed_sweep_is_given_in_each_unit():
    runs = [result(1, 10), llama(1, 25)]
    figures = sweep_summary.headline(runs, scaling.curves(runs))
    (sweep,) = listing.sweeps(runs)
    assert (figures["best_ips"], figures["best_tokens_per_s"]) == (sweep["best_ips"], sweep["best_tokens_per_s"])
    assert (sweep["best_ips"], sweep["best_tokens_per_s"]) == (10, 50_000)
    assert compare.as_lines(runs[:1], runs[1:])[-1] == "There is no ratio of images/s to tokens/s."


def test_history_gives_each_series_its_own_unit():
    days = [{"started": f"2026-02-{day:02}T09:00:00Z", "sweep": f"s{day}"} for day in range(1, 9)]
    runs = [result(1, 3000, **day) for day in days] + [llama(1, 25, **day) for day in days[:-1]]
    text = "\n".join(history_text.as_lines(history.judge([*runs, llama(1, 20, **days[-1])])))
    assert "40,000 tokens/s is 20.0% below its earlier 50,000" in text and "3,000 img/s" in text


def test_a_minimum_may_be_in_tokens(tmp_path):
    file = tmp_path / "minimums.csv"
    file.write_text("model,gpus,seq_len,images_per_second,tokens/s\nresnet50,1,,2500,\nLlama-1B,1,2000,,45000\n")
    _, reference = baselines.read(str(file), Store(tmp_path)).points
    assert reference.settings() == {"model": "llama_1b", "phase": "train", "gpus": "1", "seq_len": "2000"}
    runs = [llama(1, 25), llama(1, 25.01)]
    assert not reference.mismatches(runs[0]) and reference.mismatches(llama(1, 25, {"seq_len": 512}))
    (outcome,) = decide([training.of_runs(runs, reference.rates, "it", exact=True)], 0)
    assert (outcome.verdict, outcome.comparison.unit, table.row(outcome)[2], table.row(outcome)[4]) == (
        "pass",
        "tokens/s",
        "50,010",
        "45,000",
    )

    file.write_text("model,gpus,tokens_per_s\nllama_1b,1,45000\n")
    with pytest.raises(BadInput, match="Add a seq_len column"):
        baselines.read(str(file), Store(tmp_path))
