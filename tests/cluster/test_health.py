"""The manual's own lines for Slurm, and the file for Prometheus."""

import contextlib
import os
import re
import sys
from pathlib import Path

import pytest

from support.cli import scalemark
from support.cluster.tools import run, wait_until
from support.cuda_sim import node

MANUAL = (Path(__file__).parents[2] / "docs/check-a-node.md").read_text()
SCRIPT, SETTINGS = (re.search(rf"```{kind}\n(.*?)```", MANUAL, re.DOTALL)[1] for kind in ("sh", "ini"))
# Stands for the installed command, on a node with a driver of its own.
INSTALLED = """#!/bin/sh
export LD_LIBRARY_PATH={folder} SCALEMARK_FAKE_COUNTERS={folder}/$SLURMD_NODENAME PYTHONPATH={path}
{python} -m scalemark "$@"
status=$?
echo $status > {folder}/$SLURMD_NODENAME/status
exit $status
"""


@contextlib.contextmanager
def hooked(slurm, folder, setting, start_error):
    """n2 has a card to replace. n1 is healthy, or inconclusive if NVML gives an error as it starts."""
    node.build_driver(folder, node.H100)
    for host, fault, value in [("n1", "0-start_error", start_error), ("n2", "5-failed_remaps", 1)]:
        (folder / host).mkdir()
        (folder / host / fault).write_text(str(value))
    conf, hook, installed = slurm.folder / "slurm.conf", folder / "hook", folder / "scalemark"
    installed.write_text(INSTALLED.format(folder=folder, python=sys.executable, path=os.environ.get("PYTHONPATH", "")))
    script = SCRIPT.replace("/opt/scalemark/bin/scalemark", str(installed)).replace("/etc/slurm/slurm.conf", str(conf))
    hook.write_text(script)
    hook.chmod(0o755)
    installed.chmod(0o755)
    lines = SETTINGS.replace("/etc/slurm/scalemark-health", str(hook)).replace("=300", "=2").splitlines(keepends=True)
    before = conf.read_text()
    conf.write_text(before + "".join(line for line in lines if line.startswith(setting)))
    try:
        slurm.cluster.run("scontrol", "reconfigure")
        yield
    finally:
        (folder / "n2/5-failed_remaps").unlink()
        conf.write_text(before)
        slurm.cluster.run("scontrol", "reconfigure")


@pytest.mark.parametrize(("setting", "start_error", "status"), [("Prolog", 999, "3"), ("HealthCheck", 0, "0")])
def test_the_documented_hook_drains_the_faulty_node_and_no_other(slurm, tmp_path, setting, start_error, status):
    def drained():
        return slurm.cluster.run("sinfo", "-h", "-R", "-o", "%N %E").stdout.splitlines()

    with hooked(slurm, tmp_path, setting, start_error):
        if setting == "Prolog":
            slurm.cluster.run("sbatch", "--nodelist=n2", "--output=/dev/null", f"--wrap=touch {tmp_path}/ran-on-n2")
            slurm.cluster.run("srun", "--nodelist=n1", "true")
            wait_until(lambda: "RUNNING" not in slurm.jobs().values() and drained(), "the job to be sent back")
        wait_until(lambda: drained() and (tmp_path / "n1/status").exists(), "both nodes' checks")
        wait_until(lambda: (tmp_path / "n1/status").read_text().strip() == status, "n1's verdict")
        (reason,) = drained()
        assert reason.startswith("n2 Fail: GPU 5 (GPU-fake-5)") and "Replace" in reason
        assert not (tmp_path / "ran-on-n2").exists()


def test_promtool_accepts_the_file(promtool, tmp_path):
    node.build_driver(tmp_path, node.H100)
    for fault in ("5-failed_remaps", "5-pending", "2-lost"):
        (tmp_path / fault).write_text("1")
    variables = {"LD_LIBRARY_PATH": str(tmp_path), "SCALEMARK_FAKE_COUNTERS": str(tmp_path)}
    assert scalemark("health", "--prometheus", tmp_path / "node.prom", env=variables).returncode == 1
    text = (tmp_path / "node.prom").read_text()
    run(promtool, "check", "metrics", input=text)
    samples = dict(line.split() for line in text.splitlines() if not line.startswith("#"))
    assert len(samples) == text.count("\n") - text.count("#")  # node-exporter refuses a repeated series
    assert samples['scalemark_health_verdict{verdict="fail"}'] == "1"
    assert samples['scalemark_health_check_passed{test="health",device="5",uuid="GPU-fake-5"}'] == "0"
