"""launcher=ssh against real sshd, on nodes that cannot see the store, the driver's cache or scalemark's source."""

import contextlib
import json
import os
import re
import signal
import sys
from pathlib import Path

import psutil
import pytest

import scalemark as package
from support.cli import records, scalemark, soak_periods, started, tiny, wait_for
from support.cluster.network import Cluster
from support.cluster.tools import SYSTEM_PATH

SOURCE = Path(package.__file__).parents[1]
SSH = ["launcher=ssh", "launcher.per_node=1", "threads=1"]
OWN_MODEL = ["model=fixed_step:model", "image_size=16", "batch=2"]
# A step has a fixed length, as a GPU's has. Each rank leaves a mark in its node's home once it trains.
MODEL_FILE = """
import pathlib, time
from torch import nn

def step(*_):
    (pathlib.Path.home() / "training").touch()
    time.sleep(0.3)

def model(num_classes):
    network = nn.Sequential(nn.Conv2d(3, 4, 3, 4), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, num_classes))
    network.register_forward_pre_hook(step)
    return network
"""
TIMED_OUT = """
from scalemark.config.compose import compose
from scalemark.driver.launch.ssh import Ssh

ssh = Ssh(compose(["launcher=ssh", "launcher.patience=9"]).first, ["n2", "n3"])
ssh.open()
print(ssh.diagnose("n2", 255, "Connection timed out during banner exchange").side, ssh.at_once)
"""


@contextlib.contextmanager
def rented(folder, nodes):
    """The driver works in `folder`. Each node has Python and torch, and a home and temporary folder of its own."""
    (folder / "fixed_step.py").write_text(MODEL_FILE)
    with Cluster(nodes) as cluster, contextlib.ExitStack() as stack:
        python = Path(sys.executable).with_name("python3")
        warm = {name: value for name, value in os.environ.items() if re.match("WARM_PYTHON|PYTHON|TORCH|OMP_", name)}
        warm |= {"PYTHONPATH": Path(__file__).parents[1] / "support/site", "WARM_PYTHON_FOR": python}
        cluster.logins.export({"PATH": f"{python.parent}:{SYSTEM_PATH}", **warm})
        for node in nodes:
            temporary(cluster, node).mkdir()
            cluster.logins.export({"TMPDIR": temporary(cluster, node)}, [node])
            for hidden in (folder, os.environ["SCALEMARK_CACHE"], SOURCE):
                stack.enter_context(cluster.hide(node, hidden))
        yield cluster


@pytest.fixture
def pair(tmp_path):
    with rented(tmp_path, ["n1", "n2"]) as cluster:
        yield cluster


def temporary(cluster, node):
    return cluster.logins.home(node) / "tmp"


def configure(cluster, text):
    """Adds to the user's ssh configuration, in which the first value of an option holds."""
    cluster.logins.config.write_text(f"{text}\n{cluster.logins.config.read_text()}")


def on_head(cluster, folder, **variables):
    return {"prefix": cluster.head, "cwd": folder, "env": os.environ | cluster.env | variables}


def wait_for_training(cluster, driver):
    marks = [cluster.logins.home(node) / "training" for node in cluster.nodes]
    wait_for(lambda: driver.poll() is not None or all(mark.exists() for mark in marks))
    assert driver.poll() is None, driver.stdout.read()


def left_behind(cluster):
    """Every process but the listening sshd, on any host, and every temporary file of the nodes."""
    listeners = {daemon.pid for daemon in cluster.logins.daemons.values()}
    processes = [each for host in cluster.addresses for each in cluster.processes(host) if each.pid not in listeners]
    return processes + [path for node in cluster.nodes for path in temporary(cluster, node).iterdir()]


def command_lines(cluster):
    for host in cluster.addresses:
        for process in cluster.processes(host):
            with contextlib.suppress(psutil.Error):
                yield " ".join(process.cmdline())


def test_a_sweep_runs_through_a_jump_host_and_noisy_logins_with_one_connection_to_each_node(pair, tmp_path):
    habits = "ProxyJump head\nRequestTTY force\nRemoteCommand tmux\nLocalForward 8888 localhost:8888"
    configure(pair, f"Host gpu-a\nHostName n1\nHost gpu-b\nHostName n2\nHost gpu-*\n{habits}")
    (pair.logins.home("n1") / ".bashrc").write_text("printf 'Welcome\\n\\0\\377{'; echo careful >&2\n")
    (pair.logins.home("n2") / ".tcshrc").write_text("echo Welcome\n")
    hosts, secret = "launcher.hosts=gpu-a,csh-user@gpu-b", "do-not-show-this"
    arguments = tiny(tmp_path / "store", *SSH, *OWN_MODEL, hosts, "gpus=1,2", "runtime.variables=[HF_TOKEN]")
    with started(*arguments, **on_head(pair, tmp_path, HF_TOKEN=secret)) as driver:
        wait_for_training(pair, driver)
        assert not [line for line in command_lines(pair) if secret in line]
        output = driver.communicate(timeout=200)[0]
    assert driver.returncode == 0, output
    one, two = records(tmp_path / "store")
    assert (one["system"]["hosts"], two["system"]["hosts"]) == (["gpu-a"], ["gpu-a", "gpu-b"])
    assert two["metrics"]["total_ips"] < 2 * 2 / 0.3 and two["spec"]["launcher"] == "ssh"
    logins = [re.findall(r"Accepted publickey for (\S+)", pair.logins.log(node)) for node in pair.nodes]
    assert logins == [["user"], ["csh-user"]]
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and secret.encode() in path.read_bytes()]
    wait_for(lambda: not left_behind(pair), 10)


def test_every_hosts_login_problem_is_listed_at_once_and_none_is_blamed(tmp_path):
    with rented(tmp_path, ["n1", "n2", "n3"]) as cluster:
        known = cluster.logins.folder / "known_hosts"
        known.write_text(before := f"{known.read_text()}rebuilt {known.with_name('user_key.pub').read_text()}")
        aliases = "".join(f"Host {name}\nHostKeyAlias {name}\n" for name in ("new", "rebuilt"))
        configure(cluster, f"{aliases}Host locked-out\nProxyJump nobody@head\nHost new rebuilt locked*\nHostName n1")
        (cluster.logins.home("n2") / ".bashrc").write_text(f"PATH={cluster.logins.home('n2')}\n")
        (cluster.logins.home("n2") / "env").symlink_to("/usr/bin/env")
        (cluster.logins.home("n3") / ".bashrc").write_text("echo Please log in as ubuntu; exit 142\n")
        expected = {
            "new": "known_hosts",
            "rebuilt": "has changed",
            "locked": "ssh-add",
            "locked-out": "ssh-add",
            "n2": "launcher.python",
            "n3": "as ubuntu",
            "typo": "spelling",
        }
        hosts = "launcher.hosts=new,rebuilt,nobody@locked,locked-out,n1,n2,n3,typo"
        asks = tmp_path / "askpass"
        asks.write_text(f"#!/bin/sh\ntouch {tmp_path}/asked\necho yes\n")
        asks.chmod(0o755)
        desktop = on_head(cluster, tmp_path, DISPLAY=":0", SSH_ASKPASS=str(asks), SSH_ASKPASS_REQUIRE="force")
        done = scalemark("check", *tiny(tmp_path / "store", *SSH, hosts, "launcher.patience=6")[2:], **desktop)
        assert known.read_text() == before and not (tmp_path / "asked").exists()
    lines = re.findall(r"(?m)^  (\S+): (.*)", done.stderr)
    found = {host: problem for names, problem in lines for host in names.split(",")}
    assert (done.returncode, found.keys()) == (2, expected.keys()), done.text
    assert all(word in found[host] for host, word in expected.items()), done.text
    assert not records(tmp_path / "store")


def test_a_silent_jump_host_is_told_from_a_silent_node_and_is_spared_a_rush_of_logins():
    with Cluster(["n1", "n2", "n3"]) as cluster:
        configure(cluster, "Host n2 n3\nProxyJump n1")
        for silent, expected in {"n2": "node", "n1": "ours"}.items():
            with cluster.cut(silent):
                side, at_once = cluster.run(sys.executable, "-c", TIMED_OUT).stdout.split()
            assert side == expected and int(at_once) < 10  # sshd's default MaxStartups


def test_accept_runs_every_part_and_its_soak_outlasts_a_dropped_connection(pair, tmp_path):
    def periods():
        return soak_periods(tmp_path / "store", rank=1)

    settings = tiny(tmp_path / "store", *SSH, *OWN_MODEL, "launcher.hosts=user@n[1-2]", "steps=5")[2:]
    flags = ["--minutes=10", "--links=1x0.4G"]  # the network of two nodes has no peer to be compared with
    with pair.shape("n2", "400mbit"), started("accept", *flags, *settings, **on_head(pair, tmp_path)) as driver:
        wait_for(lambda: driver.poll() is not None or periods(), 240)
        assert driver.poll() is None, driver.stdout.read()
        for session in pair.logins.sessions("n2"):
            session.kill()
        before = periods()
        wait_for(lambda: periods() > before)
        driver.send_signal(signal.SIGINT)  # or the soak would fill the budget
        output = driver.communicate(timeout=100)[0]
    *earlier, soak = records(tmp_path / "store")
    assert ({run["status"] for run in earlier}, soak["status"]) == ({"ok"}, "interrupted"), output
    judged = scalemark("accept", "--sweep=latest", "--store=store", "--json", cwd=tmp_path)
    found = {(check["test"], check["verdict"]) for check in json.loads(judged.stdout)["checks"]}
    expected = {("health", "pass"), ("training", "pass"), ("network", "pass"), ("soak", "inconclusive")}
    assert found - {("soak", "pass")} == expected, judged.text
    assert [pair.logins.log(node).count("Accepted publickey") for node in pair.nodes] == [1, 2]
    wait_for(lambda: not left_behind(pair), 10)


def test_a_node_that_dies_midway_is_named_and_the_sweep_goes_on(pair, tmp_path):
    settings = [*SSH, *OWN_MODEL, "launcher.hosts=n1,n2", "gpus=2,1", "steps=8", "launcher.patience=6"]
    with started(*tiny(tmp_path / "store", *settings), **on_head(pair, tmp_path)) as driver:
        wait_for_training(pair, driver)
        with pair.logins.dead("n2"):
            output = driver.communicate(timeout=200)[0]
    lost, following = records(tmp_path / "store")
    assert (driver.returncode, lost["status"], following["status"]) == (1, "failed", "ok"), output
    assert "n2" in lost["reason"] and not list(temporary(pair, "n1").iterdir())


def test_a_killed_driver_leaves_nothing_even_on_a_node_that_it_cannot_reach(pair, tmp_path):
    settings = [*SSH, *OWN_MODEL, "launcher.hosts=n1,n2", "gpus=2", "steps=2000", "launcher.patience=4"]
    with started(*tiny(tmp_path / "store", *settings), **on_head(pair, tmp_path)) as driver:
        wait_for_training(pair, driver)
        assert all(any(temporary(pair, node).iterdir()) for node in pair.nodes)
        with pair.cut("n2"):
            driver.kill()
            wait_for(lambda: set(left_behind(pair)) <= set(pair.logins.sessions("n2")), 60)
