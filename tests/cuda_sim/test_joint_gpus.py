"""A fault on one of a node's GPUs, while they are timed side by side in one launch."""

import json

import pytest

from support.cli import records, scalemark, tiny

_MODEL = """import json, os, signal, time
from torch import nn

class Net(nn.Linear):
    def forward(self, images):
        if os.path.exists("spec.json") and 1 in json.load(open("spec.json"))["spec"]["devices"]:
            {fault}
        return super().forward(images.flatten(1))

def net(num_classes):
    return Net(3 * 32 * 32, num_classes)
"""


@pytest.mark.parametrize(
    ("fault", "status", "limit"),
    [("os.kill(os.getpid(), signal.SIGSEGV)", "failed", 300), ("time.sleep(600)", "timeout", 10)],
    ids=["crash", "hang"],
)
def test_the_neighbour_of_a_faulty_gpu_still_gets_its_verdict(tmp_path, h100, fault, status, limit):
    (tmp_path / "own.py").write_text(_MODEL.format(fault=fault))
    (tmp_path / "least.csv").write_text("model,image_size,gpus,images_per_second\nown:net,32,1,0.01\n")
    words = ["gpu=auto", "model=own:net", "precision=fp32", f"timeout={limit}", "launcher=local"]
    settings = tiny(tmp_path / "store", *words)[2:]
    done = scalemark("check", "--json", "--max-repeats=2", "--baseline=least.csv", *settings, env=h100, cwd=tmp_path)
    checks = json.loads(done.stdout)["checks"]
    training = {(check["uuid"], check["verdict"]) for check in checks if check["test"] == "training"}
    assert training == {("GPU-fake-2", "pass"), ("GPU-fake-5", "fail")} and done.returncode == 1
    failed = [run for run in records(tmp_path / "store") if run["status"] != "ok"]
    assert {(run["status"], *run["spec"]["devices"]) for run in failed} == {(status, 1)}
    assert any(run["system"].get("neighbours") for run in failed)
