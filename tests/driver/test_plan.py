import pytest
from hypothesis import given
from hypothesis import strategies as st

from scalemark.config.compose import compose
from scalemark.driver.launch import command
from scalemark.driver.plan import hardware
from scalemark.driver.plan import points as plan
from scalemark.driver.results import findings
from scalemark.errors import BadInput, ScalemarkError
from scalemark.protocol.spec import Spec
from support.cli import scalemark
from support.made import H100, P100, V100, machine, spec

PHASES = ["train", "infer", "input"]


def test_auto_resolves_to_the_cards_profile(planned):
    (point,) = planned(machine(H100))
    assert (point.spec.gpu, point.spec.precision, point.spec.batch, point.spec.devices) == ("h100", "fp16", 256, (0,))
    assert point.peak_tflops == 989.5
    assert "auto" not in point.spec.flat().values()
    assert Spec.from_flat(point.spec.flat()) == point.spec


@pytest.mark.parametrize(
    ("name", "profile", "peak"),
    [
        ("NVIDIA H100 PCIe", "h100", 756),
        ("NVIDIA A100 80GB PCIe", "a100", 312),
        ("NVIDIA A100-SXM4-40GB MIG 1g.5gb", "a100", None),
        ("NVIDIA RTX A1000", None, None),
        ("NVIDIA GH200 480GB", "gh200", 989.5),
        ("NVIDIA L40", "l40", 181),
        ("NVIDIA L20", None, None),
    ],
)
def test_a_peak_rate_is_given_only_for_a_card_that_we_know(planned, name, profile, peak):
    (point,) = planned(machine((name, 40e9, [8, 0])))
    assert (point.spec.gpu, point.peak_tflops, point.skip) == (profile, peak, None)


def test_the_default_batch_fits_the_card(planned):
    assert [p.spec.batch for p in planned(machine(V100), "precision=fp16,fp32")] == [256, 128]


def test_strong_scaling_divides_the_batch(planned):
    assert [p.spec.batch for p in planned(machine(*[H100] * 4), "gpus=1,2,4", "global_batch=512")] == [512, 256, 128]


def test_fit_takes_powers_of_two_and_the_whole_machine(planned):
    assert [p.spec.gpus for p in planned(machine(*[H100] * 6), "gpus=fit")] == [1, 2, 4, 6]


def test_a_global_batch_that_no_fitting_count_divides_is_named(planned, capsys):
    with pytest.raises(BadInput, match=r"global_batch=3 cannot be split .* nodes=2\. Use a multiple of 2"):
        planned(machine(), "gpus=fit", "nodes=2", "global_batch=3", "dry_run=true")
    assert {p.spec.global_batch for p in planned(machine(), "gpus=fit", "nodes=2", "global_batch=3,4")} == {4}
    assert "Left out of the sweep: global_batch=3" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("cards", "arguments", "expected"),
    [
        ([H100], "precision=fp16", True),
        ([H100], "precision=tf32", True),
        ([V100], "precision=fp16", True),
        ([("Tesla T4", 16e9, [7, 5])], "precision=fp16", True),
        ([], "precision=fp32", True),
        ([H100], "precision=fp32", False),
        ([P100], "precision=fp16", False),
        ([("NVIDIA GeForce GTX 1660 SUPER", 6e9, [7, 5])], "precision=fp16", False),
        ([V100, P100], "precision=fp16 gpus=2", False),
        ([P100], "precision=fp32 tuning.channels_last=true tuning.pad_channels=true", True),
        ([H100], "precision=fp16 tuning.channels_last=false tuning.pad_channels=false", False),
    ],
)
def test_the_layout_for_tensor_cores_is_off_by_default_where_a_gpu_would_not_use_them(
    planned, cards, arguments, expected
):
    (point,) = planned(machine(*cards), "tuning=compiled", *arguments.split())
    assert (point.spec.tuning.channels_last, point.spec.tuning.pad_channels) == (expected, expected)


def test_devices_choose_the_cards(planned):
    (point,) = planned(machine(V100, H100, H100), "gpus=2", "devices=[2,1]")
    assert (point.spec.devices, point.system["uuids"], point.spec.gpu) == ((2, 1), ["GPU-2", "GPU-1"], "h100")


@pytest.mark.parametrize(
    ("node", "arguments", "words"),
    [
        (machine(*[H100] * 4), "gpus=8", "shows 4 GPUs (CUDA_VISIBLE_DEVICES=0,1,2,3)"),
        (machine(V100), "precision=bf16", "has no bf16"),
        (machine(V100), "gpu=h100", "does not match the detected"),
        (machine(H100), "devices=[1]", "names GPU 1"),
        (machine(), "gpu=h100", "no NVIDIA GPU"),
        (machine(), "precision=tf32", "has no precision=tf32"),
        (machine(), "phase=input", "has none"),
        (machine(), "phase=eval weights=default data=dali", "needs real images"),
        (machine(), "data=dali data.decode=gpu", "needs a GPU"),
        (machine(), "gpus=2 nodes=2", "one machine"),
        (machine(memory=8 * 10**9), "gpus=8", "of memory"),
        (machine(software={"dali": None, "torch": "2.14.1"}), "data=dali", "not installed"),
        (machine(), "gpus=4 data=dali data.generated_images=3", "3 images"),
    ],
)
def test_what_this_machine_cannot_run_is_skipped(planned, monkeypatch, node, arguments, words):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1,2,3")
    assert words in planned(node, *arguments.split())[0].skip


@pytest.mark.parametrize(
    ("node", "words"),
    [
        (machine(V100, architectures=["sm_75", "sm_90", "compute_120"]), "no kernels for Tesla V100"),
        (machine(cards=8, driver="535.104.05", gpu_problem="too old"), "too old for CUDA 13.0"),
        (machine(cards=1, driver="580.1", gpu_problem="cuDNN is not compatible with SM < 7.5"), "make setup"),
        (machine(cards=8, driver=None), "No NVIDIA driver is loaded"),
        (machine(cards=1, driver="580.1", built_for_cuda=None), "CPU build"),
    ],
)
def test_cards_that_torch_cannot_use_are_an_error_and_never_a_cpu_run(planned, node, words):
    with pytest.raises(ScalemarkError, match=words):
        planned(node)
    assert planned(node, "gpu=cpu")[0].skip is None


@pytest.mark.integration
def test_a_driver_that_torch_cannot_reach_stops_the_command(tmp_path, fake_driver):
    done = scalemark("run", cwd=tmp_path, env={**fake_driver, "CUDA_VISIBLE_DEVICES": ""})
    assert done.returncode == 1
    assert "GPUs that torch cannot use" in done.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("capability", "built", "works"),
    [
        ([8, 9], "sm_86", True),
        ([8, 0], "sm_86", False),
        ([9, 0], "sm_86", False),
        ([12, 0], "compute_90", True),
        ([10, 3], "sm_100", True),
        ([10, 3], "sm_100a", False),
    ],
)
def test_kernels_follow_cudas_compatibility_rules(capability, built, works):
    assert hardware.has_kernels(capability, [built]) is works


def test_every_cpu_rank_of_a_sweep_gets_the_same_threads(planned):
    assert [p.spec.threads for p in planned(machine(), "gpus=1,2,8")] == [4, 4, 4]
    crowded = planned(machine(usable_cores=2, physical_cores=2), "gpus=2,4")
    assert ["oversubscribed" in [f["code"] for f in findings.of_plan(p)] for p in crowded] == [False, True]


def test_gpu_defaults_share_the_cores_and_avoid_a_short_window(planned):
    points = planned(machine(*[H100] * 8), "data=imagenet,dali", "gpus=1,8")
    assert [p.spec.data.workers for p in points] == [32, 7, 8, 7]
    assert {f["code"] for p in points for f in findings.of_plan(p)} == {"generated-data"}
    (short,) = planned(machine(H100), "data=dali", "steps=39")
    assert "short-window" in [f["code"] for f in findings.of_plan(short)]


def test_make_bench_does_not_warn_of_its_own_window(planned):
    points = planned(machine(), "study=quick")
    assert points and "short-window" not in {f["code"] for point in points for f in findings.of_plan(point)}


@pytest.fixture(scope="module")
def loaders():
    return compose(["data=imagenet,dali"], multirun=True)


@given(st.integers(0, 4), st.integers(2, 256), st.integers(1, 16), st.integers(1, 8), st.sampled_from(PHASES))
def test_default_steps_never_give_a_short_window(loaders, cards, cores, prefetch, accumulate, phase):
    node = machine(*[H100] * cards, usable_cores=cores, physical_cores=cores)
    for point in loaders.points:
        settings = point.settings.changed({"data.prefetch": prefetch, "accumulate": accumulate, "phase": phase})
        planned = plan.resolve("", settings, max(cards, 1), None, node, loaders.profiles, 1)
        assert "short-window" not in {f["code"] for f in findings.of_plan(planned)}


def test_the_environment_cannot_overrule_the_precision(planned, monkeypatch):
    (point,) = planned(machine())
    monkeypatch.setenv("TORCH_ALLOW_TF32_CUBLAS_OVERRIDE", "1")
    assert "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE" not in command.rank_environment(spec(), point.settings)


def test_a_dry_run_prints_the_plan_and_writes_nothing(tmp_path):
    done = scalemark("run", "-m", "gpu=cpu", "precision=fp32,tf32", "repeats=3", "dry_run=true", cwd=tmp_path)
    assert done.returncode == 0
    assert "3 runs to launch" in done.stdout and "skipped" in done.stdout
    assert not list(tmp_path.iterdir())


def test_accumulating_divides_a_global_batch_and_turns_off_what_is_unsafe_with_it(planned):
    one, four = planned(machine(H100, H100), "gpus=2", "global_batch=512", "accumulate=1,4", "tuning=compiled")
    assert [(p.spec.batch, p.spec.global_batch) for p in (one, four)] == [(256, 512), (64, 512)]
    assert [(p.spec.tuning.static_graph, p.spec.tuning.cuda_graphs) for p in (one, four)] == [(True,) * 2, (False,) * 2]


def test_the_tuning_study_varies_every_technique_that_this_machine_has(planned):
    points = planned(machine(H100, H100), "study=tuning", "data=imagenet")
    varied = {word.partition("=")[0] for point in points for word in point.label.split()}
    assert varied - {"gpus"} == {key for key in points[0].settings.flat() if key.startswith("tuning")}
    assert {point.spec.gpus for point in points} == {2}
    assert [point.label.split()[1] for point in points if point.skip] == [
        "tuning.channels_last=true",  # it is on already
        "tuning.keep_heap=false",
        "tuning.huge_pages=false",
        "tuning.keep_gathered=false",  # this and the next are for language models
        "tuning.expandable_segments=false",
    ]
