"""`scalemark check` and scripts/gpu_check.py."""

import json
import os
import subprocess
import sys
from pathlib import Path

from support.cli import records, scalemark, tiny
from support.cuda_sim import node
from support.cuda_sim.figures import slowed

SCRIPT = Path(__file__).parents[2] / "scripts/gpu_check.py"


def gpu_check(folder, variables, *arguments, python=()):
    line = [sys.executable, *python, SCRIPT, "--out", folder / "out.json", *arguments]
    done = subprocess.run(line, env=os.environ | variables, capture_output=True, text=True)
    assert "Traceback" not in done.stderr, done.stderr
    return done, json.loads((folder / "out.json").read_bytes()) if (folder / "out.json").exists() else None


def checks_of(done, test):
    return [each for each in json.loads(done.stdout)["checks"] if each["test"] == test]


def test_check_names_each_card_and_compiles_for_one_index(tmp_path, h100):
    settings = tiny(tmp_path, "gpu=auto", "gpus=all", "batch=4", "precision=fp32", "tuning=compiled")[2:]
    done = scalemark("check", "--json", "--max-repeats=2", "--out", tmp_path / "check", *settings, env=h100)
    named = [(each["device"], each["uuid"]) for each in checks_of(done, "training") + checks_of(done, "scaling")]
    assert [each["verdict"] for each in checks_of(done, "health")] == ["pass"] * 3
    assert named == [(2, "GPU-fake-2"), (5, "GPU-fake-5"), (None, None)]
    page = (tmp_path / "check/index.html").read_text()
    assert "GPU-fake-2" in page and "GPU-fake-5" in page and "CPU processes" not in page
    runs = records(tmp_path)
    assert {run["status"] for run in runs} == {"ok"}
    assert [run["system"].get("neighbours") for run in runs if run["spec"]["gpus"] == 1 and not run.get("probe")] == [
        1,
        1,
        None,
    ] * 2
    alone = [call for part in ("part-0", "part-1") for rank in node.calls(h100, part) for call in rank]
    assert [call for call in alone if call.startswith("compile")] == ["compile reduce-overhead for GPU 0"] * 4


def test_minimums_bind_each_card_and_a_failed_remap_fails_it_at_any_speed(tmp_path, h100):
    (tmp_path / "least.csv").write_text("model,image_size,gpus,images_per_second\nsqueezenet1_1,32,1,0.01\n")
    (tmp_path / "5-failed_remaps").write_text("1")
    settings = tiny(tmp_path / "store", "gpu=auto", "batch=4", "precision=fp32", "launcher=local")[2:]
    variables = h100 | {"SCALEMARK_FAKE_COUNTERS": str(tmp_path)}
    done = scalemark(
        "check", "--json", "--max-repeats=2", "--baseline=least.csv", *settings, env=variables, cwd=tmp_path
    )
    assert done.returncode == 1, done.text
    sound, broken, _ = checks_of(done, "health")
    assert [each["uuid"] for each in checks_of(done, "training")] == ["GPU-fake-2", "GPU-fake-5"]
    assert (sound["uuid"], broken["uuid"]) == ("GPU-fake-2", "GPU-fake-5") and sound["verdict"] != "fail"
    assert broken["verdict"] == "fail" and "row remap has failed" in broken["message"]


def test_gpu_check_gives_figures_first_and_says_what_it_did_not_test(tmp_path, h100):
    # The tests that train ResNet-50, or time the GPU, are too much for a CPU.
    left_out = "--deselect tests/gpu/test_cuda.py --deselect tests/gpu/test_loaders.py::test_cuda_graphs"
    left_out += " --ignore-glob=tests/worker/test_[!l]* --ignore-glob=tests/system/*"
    one_gpu = h100 | {"CUDA_VISIBLE_DEVICES": "2", "PYTEST_ADDOPTS": left_out}
    small = ["model=squeezenet1_1", "image_size=32", "batch=4", "warmup=3", "steps=3"]
    done, result = gpu_check(tmp_path, one_gpu, "--only=tests", "--only=figures", *small)
    assert done.returncode == 0 and result["passed"], done.stdout + json.dumps(result["steps"], indent=2)
    assert list(result["steps"])[:3] == ["info", "eager", "compile"]
    assert [run["spec"]["tuning"] for run in result["runs"]] == ["eager", "compiled"] and len(result["kernels"]) > 5
    assert result["tests"]["test_a_batch_stays_whole_while_the_gpu_is_far_behind_the_host[imagenet]"] == "passed"
    summary = done.stdout.partition("\nGPUs: ")[2]
    assert summary.count("img/s on NVIDIA H100 80GB HBM3") == 2
    assert "Several GPUs" in summary and "The sweep part" in summary
    assert "gpu-check passed, but did not test all" in summary


def test_gpu_check_lists_an_inconclusive_probe_as_not_tested(tmp_path, h100):
    done, result = gpu_check(tmp_path, h100 | slowed(memory=0.7), "--only=probes", "model=squeezenet1_1", "batch=4")
    assert [result["steps"][name]["status"] for name in ("probes", "collectives")] == [3, 0], result["steps"]
    assert done.returncode == 0 and "probes: it ran, but its verdict is inconclusive" in done.stdout
    assert len(result["figures"]) == 6


def test_gpu_check_reports_a_failure_of_info_as_that(tmp_path, h100):
    (tmp_path / "torch.py").write_text("raise ImportError('libcudnn.so.9: cannot open shared object file')")
    done, result = gpu_check(tmp_path, h100 | {"PYTHONPATH": str(tmp_path)})
    assert done.returncode == 1 and not result["passed"]
    assert "libcudnn.so.9" in done.stdout and "no GPU" not in done.stdout


def test_gpu_check_fails_when_torch_sees_none_of_the_cards(tmp_path, h100):
    done, _ = gpu_check(tmp_path, h100 | {"CUDA_VISIBLE_DEVICES": ""})
    assert done.returncode == 1 and "torch cannot use the GPUs: No CUDA GPUs are available" in done.stdout


def test_gpu_check_names_missing_dependencies(tmp_path):
    done, _ = gpu_check(tmp_path, {}, python=["-S"])
    assert done.returncode == 1 and "antlr4" in done.stderr and "omegaconf" in done.stderr
