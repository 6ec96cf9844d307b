"""Which of a language model's techniques and precisions a plan takes."""

import dataclasses

import pytest

from scalemark.analysis.identity import speed_settings
from support.made import H100, V100, machine

A100 = ("NVIDIA A100-SXM4-80GB", 85e9, [8, 0])
FSDP = ["parallel=fsdp", "gpus=8"]


def with_software(node, **versions):
    return dataclasses.replace(node, software=node.software | versions)


@pytest.mark.parametrize(
    ("settings", "kept"),
    [
        (["model=llama_1b", *FSDP], "weights"),
        (["model=llama_1b", *FSDP, "accumulate=4"], "weights and gradients"),
        (["model=llama_8b", *FSDP, "accumulate=4", "batch=1"], "weights"),  # 16 GB more fit, and 48 GB do not
        (["model=llama_8b", *FSDP, "batch=4"], None),
        (["model=llama_1b", *FSDP, "batch=max"], None),
        (["model=llama_1b", *FSDP, "tuning=stock"], None),
        (["model=llama_1b", "gpus=8"], None),
        (["model=resnet50", *FSDP], None),
    ],
)
def test_fsdp_keeps_what_there_is_room_for(planned, settings, kept):
    (point,) = planned(machine(*[H100] * 8), *settings)
    assert point.spec.fsdp_keeps == kept


def test_keeping_more_on_more_gpus_does_not_split_a_scaling_curve(planned):
    few, many = planned(machine(*[H100] * 8), "model=llama_8b", "parallel=fsdp", "batch=2", "gpus=4,8")
    assert (few.spec.fsdp_keeps, many.spec.fsdp_keeps) == (None, "weights")
    assert speed_settings(few.spec.flat()) == speed_settings(many.spec.flat())


def test_segments_expand_for_a_language_model_but_not_on_a_vgpu(planned):
    cases = [(H100, "llama_tiny"), (H100, "resnet50"), (("GRID A100-40C", 42e9, [8, 0]), "llama_tiny")]
    points = [planned(with_software(machine(card), torch="2.11.0"), f"model={model}")[0] for card, model in cases]
    assert [point.spec.tuning.expandable_segments for point in points] == [True, False, False]


@pytest.mark.parametrize(("required", "tuning"), [(False, "eager"), (True, "stock")])
def test_the_record_has_the_segments_that_the_ranks_environment_requires(planned, required, tuning):
    (point,) = planned(machine(H100, expandable_segments=required), "model=llama_tiny", f"tuning={tuning}")
    assert point.spec.tuning.expandable_segments is required


@pytest.mark.parametrize(
    ("variable", "kernel", "required"),
    [
        ("max_split_size_mb:512", "6.8.0-45-generic", None),
        ("max_split_size_mb:512, expandable_segments: False", "6.8.0-45-generic", False),
        ("backend:cudaMallocAsync", "6.8.0-45-generic", False),
        ("", "5.15.167.4-microsoft-standard-WSL2", False),
        ("expandable_segments:True", "5.15.167.4-microsoft-standard-WSL2", True),
    ],
)
def test_the_users_variable_decides_on_segments_and_then_wsl(monkeypatch, variable, kernel, required):
    from scalemark.worker.pytorch import device

    monkeypatch.delenv("PYTORCH_CUDA_ALLOC_CONF", raising=False)
    monkeypatch.setenv("PYTORCH_ALLOC_CONF", variable)
    monkeypatch.setattr("platform.release", lambda: kernel)
    assert device.required_segments() is required


def test_an_eager_batched_product_on_a_gpu_needs_no_c_compiler(monkeypatch):
    import torch

    from scalemark.worker.pytorch import device

    monkeypatch.setattr(torch.cuda, "set_device", lambda _: None)
    device.Cuda(0)
    assert "torch/_native" not in torch._C._dispatch_dump("aten::bmm")


def test_fp8_is_measured_against_its_own_peak_and_skipped_where_it_cannot_run(planned):
    def point(card, model="llama_tiny", torchao="0.18.0"):
        return planned(with_software(machine(card), torchao=torchao), f"model={model}", "precision=fp8")[0]

    assert (point(H100).skip, point(H100).peak_tflops) == (None, 1979)
    assert "has no fp8" in point(A100).skip and "has no fp8" in point(V100).skip
    assert "language models" in point(H100, "resnet50").skip
    assert "EXTRAS=fp8" in point(H100, torchao=None).skip
