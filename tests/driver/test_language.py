"""Planning and running language models, alone and beside image models."""

import json
import re

import pytest

from scalemark.driver.plan import hugging_face, sizing
from scalemark.driver.plan.language import of_llama
from scalemark.errors import BadInput
from scalemark.protocol.spec import Spec
from support.cli import codes, records, rows, scalemark, tiny
from support.made import H100, V100, machine

A100_40 = ("NVIDIA A100-SXM4-40GB", 42.4e9, [8, 0])
RTX_4090 = ("NVIDIA GeForce RTX 4090", 25.4e9, [8, 9])


def test_defaults_are_bf16_and_one_batch_for_every_count_and_way_of_sharding(planned):
    points = planned(machine(*[H100] * 8), "study=llm")
    assert [(p.spec.parallel, p.spec.gpus) for p in points] == [(p, n) for p in ("ddp", "fsdp") for n in (1, 2, 4, 8)]
    assert {(p.spec.precision, p.spec.batch, p.spec.seq_len, p.skip) for p in points} == {("bf16", 8, 2048, None)}
    assert all(Spec.from_flat(point.spec.flat()) == point.spec for point in points)
    (old_card,) = planned(machine(V100), "model=llama_tiny")
    assert (old_card.spec.precision, old_card.spec.loss_scale) == ("fp16", "dynamic")


def test_an_image_model_records_ddp_and_no_language_setting(planned):
    (point,) = planned(machine(H100))
    keys = ("seq_len", "activation_checkpointing", "checkpoint.dir", "parallel")
    assert [point.spec.flat()[key] for key in keys] == [None, None, None, "ddp"]


@pytest.mark.parametrize(
    ("card", "settings"),
    [
        (H100, ["model=llama_8b"]),
        (H100, ["model=llama_8b", "gpus=8"]),
        (H100, ["model=llama_1b", "batch=64"]),
        (H100, ["model=llama_1b", "seq_len=65536"]),
        (A100_40, ["model=llama_8b", "parallel=fsdp", "gpus=2"]),
        (RTX_4090, ["model=llama_1b"]),
        (V100, ["model=llama_1b", "gpus=4"]),
    ],
)
def test_a_point_that_cannot_fit_is_skipped_and_each_remedy_that_it_names_is_not(planned, card, settings):
    node = machine(*[card] * 16)
    (point,) = planned(node, *settings)
    remedies = re.fullmatch(r".* needs about \d+ GB per GPU, .* It should fit with (.*)\.", point.skip)[1].split(
        ", or "
    )
    for remedy in remedies:
        changed = dict(word.split("=") for word in [*settings, *remedy.split()])
        assert planned(node, *(f"{key}={value}" for key, value in changed.items()))[0].skip is None, remedy


def test_a_mixed_sweep_runs_each_model_once_for_the_settings_that_it_reads(planned):
    points = planned(machine(H100), "model=resnet50,llama_1b", "data=synthetic,dali", "seq_len=1024,2048")
    ran = [(point.spec.model, point.spec.data.name, point.spec.seq_len) for point in points if not point.skip]
    images = [("resnet50", "synthetic", None), ("resnet50", "dali", None)]
    assert ran == [*images, ("llama_1b", "synthetic", 1024), ("llama_1b", "synthetic", 2048)]
    assert all("the same run as" in point.skip for point in points if point.skip)


@pytest.mark.parametrize(
    ("setting", "reason"),
    [
        ("phase=infer", "has no phase=infer"),
        ("backend=horovod", "has no language models"),
        ("parallel=fsdp tuning.compress=fp16", "works only with parallel=ddp"),
    ],
)
def test_what_a_language_model_lacks_is_skipped(planned, setting, reason):
    assert reason in planned(machine(H100), "model=llama_1b", *setting.split())[0].skip


def test_an_old_torch_is_named(planned):
    old = machine(H100, software={"torch": "2.4.1", "dali": None})
    assert "needs torch 2.6" in planned(old, "model=llama_1b")[0].skip


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("seq_len=512", "only a language model reads it"),
        ("model=llama_13b", "Use llama_tiny, llama_400m, llama_1b, llama_8b, llama_70b"),
        ("model=hf:~/no/such/folder", "names no folder"),
        ("model=hf:/", "Cannot read /config.json"),
        ("model=Qwen/Qwen3-8B", "write hf:Qwen/Qwen3-8B"),
        ("model=hf:a/b backend=tensorflow", "has no language models"),
        ("parallel=zero", "parallel=zero is not valid"),
        ("phase=checkpoint", "Add checkpoint.dir"),
        ("checkpoint.dir=.", "Add phase=checkpoint"),
        ("phase=checkpoint checkpoint.dir=/no/such/folder", "not a folder that you can write to"),
    ],
)
def test_bad_input_is_refused(planned, setting, message):
    with pytest.raises(BadInput, match=message):
        planned(machine(H100), *setting.split())


@pytest.mark.integration
def test_a_mixed_sweep_gives_both_answers_and_never_one_against_the_other(tmp_path):
    settings = ["model=squeezenet1_1,llama_tiny", "gpus=2", "parallel=ddp,fsdp", "seq_len=16", "batch=2", "threads=1"]
    done = scalemark(*tiny(tmp_path / "store", *settings, "tracking=online"))
    assert done.returncode == 0 and "Ignored for llama_tiny: image_size=32" in done.stdout, done.text
    assert "images/s  95%" in done.stdout and "tokens/s  95%" in done.stdout
    runs = records(tmp_path / "store")
    assert [run["status"] for run in runs] == ["ok"] * 4 and "tokens" not in runs[0]["metrics"]
    ddp, fsdp = (run["metrics"] for run in runs[2:])
    assert (ddp["images"], ddp["tokens"]) == (2 * 2 * 3, 2 * 2 * 3 * 16) and "settings-ignored" in codes(runs[2])
    assert ddp["tokens_per_s"] == pytest.approx(ddp["tokens"] / ddp["seconds"]) == 2 * ddp["tokens_per_s_per_gpu"]
    assert fsdp["loss"] == pytest.approx(ddp["loss"], rel=1e-4)
    assert fsdp["state_gb"] == pytest.approx(ddp["state_gb"] / 2, rel=0.001)

    assert scalemark("report", "--store=store", cwd=tmp_path).returncode == 0
    assert [row["parallel"] for row in rows(tmp_path / "reports/parallel.csv") if row["seq_len"]] == ["ddp", "fsdp"]
    assert [row["rank"] for row in rows(tmp_path / "reports/decision.csv")] == ["1"] * 4


@pytest.mark.integration
def test_a_diagnosis_gives_the_share_of_an_fsdp_step_that_communication_takes(tmp_path):
    settings = tiny(tmp_path, "model=llama_tiny", "gpus=2", "parallel=fsdp", "seq_len=16", "threads=1")[2:]
    done = scalemark("diagnose", "--minutes=0", *settings)
    assert done.returncode == 0 and "Tokens/s" in done.stdout and "images/s" not in done.stdout.lower(), done.text
    assert re.search(r"share of a step lost to communication is -?\d", done.stdout)


@pytest.mark.parametrize(
    ("settings", "advice"),
    [
        ("gpus=8", "parallel=fsdp"),
        ("gpus=8 parallel=fsdp batch=8", "batch=3"),
        ("gpus=4 parallel=fsdp seq_len=8192", "activation_checkpointing=true, or gpus=16"),
        ("gpus=4 parallel=fsdp seq_len=32768", "activation_checkpointing=true"),
    ],
)
def test_the_remedy_with_the_fewest_gpus_comes_first_and_keeps_the_sequence_length(planned, settings, advice):
    (point,) = planned(machine(*[H100] * 8), "model=llama_8b", *settings.split())
    assert point.skip.endswith(f"It should fit with {advice}.")


def test_a_machine_with_no_gpu_says_whether_a_model_fits_a_named_card(planned):
    settings = ["model=llama_70b", "parallel=fsdp", "activation_checkpointing=true", "gpu=h100"]
    few, many = planned(machine(), *settings, "gpus=8,64", "dry_run=true")
    assert "but the card has 85 GB" in few.skip and many.skip is None and many.spec.nodes == 8
    (smaller,) = planned(machine(), *settings, "gpus=64", "dry_run=true", "gpu.memory_gb=30")
    assert "but the card has 30 GB" in smaller.skip
    assert "no NVIDIA GPU" in planned(machine(), *settings)[0].skip


def test_a_dry_run_says_how_much_memory_a_point_needs(planned):
    small, large = planned(machine(H100), "batch=256,4096")
    assert sizing.fit(small.spec, small.cost, 85e9).startswith("should fit")
    advised = re.search(r"should not fit.* batch=(\d+)", sizing.fit(large.spec, large.cost, 85e9))[1]
    (point,) = planned(machine(H100), f"batch={advised}")
    assert sizing.fit(point.spec, point.cost, 85e9) == "should fit, in about 72 of each card's 85 GB."


@pytest.mark.parametrize("settings", [["model=resnet50"], ["model=llama_8b", "parallel=fsdp", "gpus=8"]], ids=str)
def test_the_advised_batch_is_the_largest_that_should_fit_and_one_more_may_not(planned, settings):
    def fit(batch):
        (point,) = planned(machine(*[H100] * 8), *settings, f"batch={batch}")
        return sizing.fit(point.spec, point.cost, 85e9)

    advised = int(re.search(r"should fit with batch=(\d+)", fit(4096))[1])
    assert fit(advised).startswith("should fit")
    assert fit(advised + 1).startswith("may not fit") and f"batch={advised}" in fit(advised + 1)


def test_a_laptop_plans_fp8_by_the_named_card_and_not_by_its_own_packages(planned):
    a100, h100 = planned(machine(), "model=llama_1b", "gpu=a100,h100", "precision=fp8", "dry_run=true")
    assert "a100 has no fp8" in a100.skip and h100.skip is None


def saved(folder, text):
    folder.mkdir()
    (folder / "config.json").write_bytes(text if isinstance(text, bytes) else json.dumps(text).encode())
    return f"hf:{folder}"


def test_copies_of_a_config_are_one_model_and_name_no_code(tmp_path):
    plain = {"model_type": "qwen2", "hidden_size": 64, "text_config": {"limit": {"__float__": "Infinity"}}}
    loading = {"auto_map": {"AutoModel": "mine.Model"}, "_attn_implementation": "someone/kernel", "dtype": "bfloat16"}
    loading |= {"quantization_config": {"bits": 4}, "transformers_version": "4.40", "_name_or_path": "/a"}
    copy = json.dumps({**loading, **plain, "text_config": plain["text_config"] | loading}, indent=2)
    first = hugging_face.config(saved(tmp_path / "a", plain))
    assert json.loads(first) == plain
    assert hugging_face.config(saved(tmp_path / "b", copy.encode("utf-8-sig"))) == first
    assert hugging_face.config(f"hf:{tmp_path}/a/config.json") == first


@pytest.mark.parametrize(
    ("text", "message"),
    [(b"{", "not valid JSON"), ([], "no model_type"), ({"dim": 8}, "no model_type"), (b" " * 2**23, "over 4 MiB")],
    ids=["cut", "list", "other", "large"],
)
def test_a_file_that_is_no_config_is_refused(tmp_path, text, message):
    with pytest.raises(BadInput, match=message):
        hugging_face.config(saved(tmp_path / "model", text))


def test_a_counted_model_is_planned_from_its_count(planned, tmp_path):
    model = saved(tmp_path / "my model (2)", {"model_type": "gpt2"})
    counted = of_llama("llama_tiny") | {"name": "hf:gpt2-5M", "id": "abc"}
    counted["language"] |= {"seq_len": 64, "longest": 64}
    node = machine(H100, models={f"hf:{hugging_face.config(model)}@None": counted})
    (point,) = planned(node, f"model={model}")
    assert (point.spec.model, point.spec.model_id, point.spec.seq_len, point.skip) == ("hf:gpt2-5M", "abc", 64, None)
    with pytest.raises(BadInput, match="only 64 positions"):
        planned(node, f"model='{model}'", "seq_len=65")
