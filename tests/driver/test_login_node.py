"""Dry runs and job scripts where there is no allocation, and no GPU."""

import re
import subprocess

import pytest

from scalemark import cli
from scalemark.driver.plan import assumed
from support.made import machine

SITE = ["launcher=slurm", "site.gpus_per_node=4"]


@pytest.fixture
def login(tmp_path, monkeypatch, capsys):
    """Runs a command, and returns its status and output."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(cli.interrupts, "install", lambda: None)
    monkeypatch.setattr(assumed, "probe", lambda *_, **__: machine())
    for name in ("SLURM_JOB_NODELIST", "PBS_NODEFILE"):
        monkeypatch.delenv(name, raising=False)

    def run(*words):
        status = cli.main(words)
        assert not list(tmp_path.iterdir())
        return status, *capsys.readouterr()

    return run


@pytest.mark.parametrize(
    ("command", "row"),
    [
        ("run launcher=slurm", r"GPU \(assumed\) +24 on 3 nodes +resnet50 +fp16 +256"),
        ("check launcher=pbs", r"each GPU, on 3 nodes at once .* 24 +3\n"),
        ("diagnose launcher=slurm", r"with gradient exchange .* 24 on 3 nodes"),
        ("fabric launcher=pbs", r"each node alone .* 3 +1\n"),
    ],
)
def test_a_dry_run_plans_for_the_clusters_gpus_and_says_what_it_assumed(login, command, row):
    status, text, _ = login(*command.split(), "gpus=24", "dry_run=true")
    assert status == 0 and re.search(row, text) and "Estimated time" in text
    assert "assumes that a node has 8 GPUs" in text and "CPU processes" not in text


@pytest.mark.integration
def test_a_checks_time_grows_with_its_nodes_only_where_they_take_turns(login):
    def estimate(*words):
        text = login("check", *SITE, "warmup=0", "steps=60", "batch=200", "dry_run=true", *words)[1]
        hours, minutes, seconds = map(int, re.search(r"Estimated time: (\S+)\.", text)[1].split(":"))
        return 3600 * hours + 60 * minutes + seconds

    # A launch takes 30 s to start, and each later window 15 s. The probes have 2 windows, and each of 3 rounds has 4.
    steps = (estimate("nodes=2") - (30 + 15) - 3 * (30 + 3 * 15)) / 12
    assert estimate("nodes=2") == estimate("nodes=9") and steps > 1
    in_turn = (30 + 3 * 15) + 3 * (30 + 6 * 15 + 7 * steps)
    assert estimate("nodes=2", "--at-once=1") == pytest.approx(in_turn, abs=2)


def run_script(script, status):
    stubs = f'timeout() {{ printf "%s\\n" "$@"; return {status}; }}; scontrol() {{ echo requeued; }}\n'
    ran = subprocess.run(["bash"], input=stubs + script, capture_output=True, text=True)
    assert ran.returncode == status
    return ran.stdout.splitlines()


def test_a_submitted_check_keeps_its_flags_and_requeues_only_when_out_of_time(login, tmp_path):
    out = "it's $(touch pwned)"
    _, script, _ = login("submit", "check", "--out", out, "nodes=3", *SITE, "--time", "2h", "dry_run=true")
    assert {"#SBATCH --nodes=3", "#SBATCH --gres=gpu:4", "#SBATCH --time=02:00:00"} <= set(script.splitlines())
    words = run_script(script, 1)
    *passed, sweep, resume = words[words.index("check") + 1 :]
    assert passed == ["--out", out, "nodes=3", *SITE, "launcher.per_node=4"] and not list(tmp_path.iterdir())
    assert sweep.startswith("sweep=") and resume == "resume=true"
    assert ["requeued" in run_script(script, status) for status in (0, 1, 3, 124)] == [False, False, False, True]


@pytest.mark.parametrize("command", ["diagnose --no-remedies", "fabric --every-pair"])
@pytest.mark.integration
def test_a_command_that_cannot_resume_does_not_requeue_itself(login, command):
    _, script, _ = login("submit", "--print", *command.split(), "gpus=8", *SITE)
    words = run_script(script, 124)
    assert set(command.split()) <= set(words) and not {"requeued", "resume=true"} & set(words)
    assert "#SBATCH --nodes=2\n" in script and "#SBATCH --no-kill\n" in script


@pytest.mark.integration
def test_run_may_be_named(login):
    named, unnamed = (login("submit", *name, "gpus=8", "sweep=s", *SITE, "--print") for name in (["run"], []))
    assert named == unnamed and named[0] == 0


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        ("chek", "Did you mean check?"),
        ("nodes=2 check", "Put it first"),
        ("check nodes=2 --tolerance much", "not a number"),
        ("check nodes=2 --baseline absent.csv", "does not exist"),
        ("check --sweep latest", "needs no job"),
        ("check gpus=7", "do not divide"),
        ("diagnose nodes=2 resume=true", "Leave out phase and resume"),
        ("fabric", "Add nodes=N"),
        ("fabric logs/", "To judge logs"),
    ],
)
def test_a_mistake_is_refused_before_the_queue(login, arguments, advice):
    status, _, error = login("submit", *arguments.split(), *SITE, "--print")
    assert status == 2 and advice in error


@pytest.mark.parametrize(
    ("version", "asks"),
    [
        ("pbs_version = 2022.1.1", True),
        ("pbs_version = 20.0.0", True),
        ("pbs_version = PBSPro_13.1", False),
        ("Version: 6.1.3", False),
    ],
)
def test_a_pbs_inspection_asks_to_outlive_a_node_only_where_qsub_takes_that(
    login, monkeypatch, tmp_path_factory, version, asks
):
    qsub = tmp_path_factory.mktemp("bin") / "qsub"
    qsub.write_text(f"#!/bin/sh\necho '{version}'\n")
    qsub.chmod(0o755)
    monkeypatch.setenv("PATH", str(qsub.parent), prepend=":")
    _, script, notes = login("submit", "soak", "nodes=2", "launcher=pbs", SITE[1], "site.cpus_per_gpu=2", "--print")
    assert ("#PBS -W tolerate_node_failures=all" in script.splitlines(), "site.directives" in notes) == (asks, not asks)
