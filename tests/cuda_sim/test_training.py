"""Sweeps on a simulated node, and the order of their CUDA calls."""

import importlib.util
import re
import sys

import pytest

from support.cli import records, rows, scalemark, tiny
from support.cuda_sim import node
from support.made import pictures

SMALL = ["gpu=auto", "batch=4", "data.workers=1", "data.generated_images=16"]


def sweep(variables, store, *overrides):
    given = {word.partition("=")[0] for word in overrides}
    small = [word for word in SMALL if word.partition("=")[0] not in given]
    done = scalemark(*tiny(store, *small, *overrides), env=variables)
    assert done.returncode == 0, done.text
    return records(store)


def window(variables, run, rank=0):
    """A rank's calls between the two barriers of the timed window."""
    (calls,) = node.calls(variables, run["id"], rank)
    calls = calls[calls.index("reset peak memory") :]
    opened, closed = [n for n, call in enumerate(calls) if call == "barrier"][:2]
    assert {calls[n] for n in (opened - 1, opened + 1, closed - 1, closed + 1)} == {"synchronize device"}
    return calls[opened + 2 : closed - 1]


def stalls(calls):
    """Calls that make the host wait for the model's kernels."""
    return [call for call in calls if call.startswith(("synchronize default", "synchronize device"))]


def steps(calls):
    """The calls between each pair of timing events: for a batch, then for its step."""
    return "\n".join(calls).split("event on default")


def test_a_dali_sweep_trains_under_nccl_and_reaches_mlflow_and_the_report(tmp_path, h100):
    one, two, four = sweep(h100, tmp_path, "gpus=1,2,4", "data=dali", "launcher=local", "tracking=online")
    assert [run["status"] for run in (one, two, four)] == ["ok", "ok", "skipped"]
    tuned = {"gpu": "h100", "precision": "fp16", "data.decode": "gpu", "tuning.channels_last": True}
    assert {key: two["spec"][key] for key in tuned} == tuned
    assert [rank["uuid"] for rank in two["ranks"]] == ["GPU-fake-2", "GPU-fake-5"]
    assert two["system"]["nodes"][0]["topology"][2][5] == "NV18"
    assert 0 < two["metrics"]["loss"] < 20 and two["metrics"]["peak_memory_gb"] > 0
    for rank in range(2):
        assert {"join nccl", "dali mixed decoder"} <= set(node.calls(h100, two["id"], rank)[0])
        calls = window(h100, two, rank)
        assert not stalls(calls)
        order = ["dali copy on stream-1", "synchronize stream-1", "dali release", "wait for stream-1 on default"]
        assert [call for call in calls if call in order] == [order[0], *order] * 3

    done = scalemark("report", "--store", tmp_path, "--out", tmp_path / "reports", env=h100)
    assert done.returncode == 0, done.text
    assert (tmp_path / "mlflow.db").exists()
    assert [row["gpus"] for row in rows(tmp_path / "reports/scaling.csv")] == ["1", "2"]
    assert "NVIDIA H100 80GB HBM3" in (tmp_path / "reports/index.html").read_text()


def test_copies_overlap_the_step_and_only_stock_tuning_waits_for_the_gpu(tmp_path, h100):
    eager, stock = sweep(h100, tmp_path, "data=imagenet", "tuning=eager,stock")
    calls = window(h100, eager)
    assert not stalls(calls)
    assert steps(calls)[1].split("\n")[1:-1] == ["copy on stream-1", "wait for stream-1 on default", "keep for default"]
    # Its loss scaler reads a flag back at every step.
    assert stalls(window(h100, stock)) == ["synchronize default to read"] * 3


def assert_nvjpeg_never_overwrites_a_batch(calls):
    """nvJPEG ignores stream order, so the host must wait for the last batch's kernels before it decodes again."""
    assert not stalls(calls)
    decodes = [n for n, call in enumerate(calls) if call.startswith("nvjpeg")]
    assert [calls[n - 1 : n + 1] for n in decodes] == [["synchronize stream-1", "nvjpeg on stream-1"]] * 3
    for fetch in steps(calls)[1:2]:
        assert "kernel on default" not in fetch
        assert fetch.endswith("wait for stream-1 on default\nkeep for default\n")


def test_nvjpeg_decodes_in_order_on_a_stream_of_its_own(tmp_path, h100):
    (run,) = sweep(h100, tmp_path, "data=imagenet", "data.decode=gpu")
    decoder = "torchcodec" if importlib.util.find_spec("torchcodec") else "torchvision"  # beside an older torch
    assert run["system"]["software"]["decoder"].startswith(decoder)
    assert_nvjpeg_never_overwrites_a_batch(window(h100, run))


def test_a_v100_has_no_bf16_and_uses_channels_last_only_with_its_tensor_cores(tmp_path):
    with node.running(tmp_path, node.V100) as v100:
        runs = sweep(v100, tmp_path / "store", "precision=fp16,fp32,bf16", "data=imagenet", "data.decode=gpu")
    assert [(run["spec"]["gpu"], run["status"]) for run in runs] == [("v100", "ok")] * 2 + [("v100", "skipped")]
    assert [run["spec"]["tuning.channels_last"] for run in runs[:2]] == [True, False]
    assert runs[0]["system"]["software"]["decoder"].startswith("torchvision")  # TorchCodec is built for CUDA 13
    assert_nvjpeg_never_overwrites_a_batch(window(v100, runs[0]))


def test_any_one_gpu_compiles_as_number_0_and_dali_leaves_graph_capture_alone(tmp_path, h100):
    (run,) = sweep(h100, tmp_path, "tuning=compiled", "devices=[1]", "data=dali", "precision.loss_scale=128")
    assert run["ranks"][0]["uuid"] == "GPU-fake-5"
    assert run["system"]["environment"]["CUDA_VISIBLE_DEVICES"] == "2,5"
    (calls,) = node.calls(h100, run["id"])
    assert "compile reduce-overhead for GPU 0" in calls
    assert "dlpack" not in calls  # to free one, DALI synchronises the device from another thread
    assert not stalls(window(h100, run))


def test_an_image_that_cannot_be_read_is_named(tmp_path, h100):
    root = pictures(tmp_path / "images", ["red"], each=2)
    (root / "c000/1.JPEG").write_bytes(b"<html>404</html>")
    scalemark(*tiny(tmp_path / "store", "gpu=auto", "data=imagenet", "data.workers=0", f"data.root={root}"), env=h100)
    (run,) = records(tmp_path / "store")
    assert run["status"] == "failed" and f"{root}/c000/1.JPEG" in run["reason"]


def test_inference_waits_for_each_batch(tmp_path, h100):
    (run,) = sweep(h100, tmp_path, "phase=infer", "precision=fp32")
    assert stalls(window(h100, run)) == ["synchronize default"] * 3


def test_accuracy_is_counted_on_the_gpu(tmp_path, h100):
    import torch
    import torchvision

    network = torchvision.models.squeezenet1_1()
    network.classifier[1].bias.data[1] = 1000  # it calls every image class 1
    torch.save(network.state_dict(), tmp_path / "weights.pt")
    images = pictures(tmp_path / "images", ["red", "green", "blue", "white"], each=3)
    scored = ["phase=eval", f"weights={tmp_path}/weights.pt", f"data.root={images}", "data.split=train"]
    (run,) = sweep(h100, tmp_path / "store", *scored, "data=dali")
    assert run["metrics"]["top1"] == 25
    assert not stalls(window(h100, run))


def test_the_largest_batch_leaves_dali_room_to_grow_in_the_trials_and_the_run(tmp_path):
    memory, dali, reserve = 2_172_000_000, 100_000_000, 2_000_000_000
    with node.running(tmp_path, node.H100 | {"memory": memory}) as small:
        (run,) = sweep(
            small, tmp_path / "store", "batch=max", "memory_gb=1", "data=dali", "image_size=128", "precision=fp32"
        )
    (message,) = [found["message"] for found in run["findings"] if found["code"] == "largest-batch"]
    assert re.match(rf"batch=max: {run['spec']['batch']} fits in 1.0 GB a rank, and \d+ does not", message)
    ranks = node.calls(small)
    assert len(ranks) > 2
    for calls in ranks:
        caps = [int(call.split()[-1]) for call in calls if call.startswith("cap memory")]
        assert caps == pytest.approx([10**9, memory - dali - reserve], abs=1)


def test_two_ranks_on_one_gpu_fail_by_name_before_nccl_starts(tmp_path, h100):
    # The probe sees two cards, and each rank then sees only the first.
    (tmp_path / "python").write_text(f'[ "$3" = run ] && export CUDA_VISIBLE_DEVICES=2\nexec {sys.executable} "$@"')
    done = scalemark(*tiny(tmp_path, *SMALL, "gpus=2", f"runtime.command=[sh,{tmp_path}/python]"), env=h100)
    (run,) = records(tmp_path)
    assert done.returncode == 1 and run["status"] == "failed"
    assert re.search(r"Its GPU, GPU-fake-2, is also the GPU of rank \d on ", run["reason"])
