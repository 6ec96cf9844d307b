"""`scalemark accept` under Slurm, on nodes of one CPU rank."""

import contextlib
import json
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from support.cli import scalemark
from support.cluster import warm
from support.cluster.network import Cluster
from support.cluster.slurm import Slurm

TESTS = Path(__file__).parents[1]
NODES = ["n1", "n2", "n3", "n4", "n5"]
TINY = ["gpu=cpu", "model=support.paced:model", "image_size=16", "batch=2", "threads=1", "warmup=3", "steps=5"]


@pytest.fixture(scope="module")
def started(tmp_path_factory):
    """Each fills its budget, mostly asleep, so the two run at once on a cluster each."""
    faults = {"slow_link": "n3", "SCALEMARK_SLOW": "n1", "SCALEMARK_FLIPS": "n5"}
    with ThreadPoolExecutor() as pool:
        yield {
            "healthy": pool.submit(accept, tmp_path_factory.mktemp("healthy"), NODES[:3], 4),
            "faulty": pool.submit(accept, tmp_path_factory.mktemp("faulty"), NODES, 5, **faults),
        }


def accept(folder, hosts, minutes, slow_link=None, **faults):
    with Cluster(hosts) as cluster, warm.runtime(cluster) as runtime, Slurm(cluster) as slurm:
        variables = cluster.env | slurm.allocate() | faults
        flags = [f"--minutes={minutes}", "--json", f"--store={folder}/store", f"--out={folder}/accept"]
        settings = [*TINY, "launcher=slurm", "launcher.per_node=1", runtime]
        with contextlib.ExitStack() as stack:
            for host in hosts:
                stack.enter_context(cluster.shape(host, "200mbit" if host == slow_link else "600mbit"))
            began = time.monotonic()
            done = scalemark("accept", *flags, *settings, prefix=cluster.head, env=variables, cwd=TESTS)
        assert done.stdout and time.monotonic() - began < 60 * minutes, done.text
    return done, json.loads(done.stdout), (folder / "accept/index.html").read_text()


def test_a_healthy_cluster_passes_within_its_budget(started):
    done, answer, _ = started["healthy"].result()
    assert (done.returncode, answer["replace"]) == (0, []), done.text
    assert {check["test"] for check in answer["checks"]} == {"health", "training", "network", "soak"}


def test_a_slow_device_a_slow_link_and_a_flipped_bit_are_named_in_one_document(started):
    done, answer, page = started["faulty"].result()
    found = {(each["test"], each["verdict"], *each["hosts"]) for each in answer["checks"] if each["verdict"] != "pass"}
    assert found == {("training", "fail", "n1"), ("network", "fail", "n3"), ("soak", "fail", "n5")}, done.text
    assert (done.returncode, answer["replace"]) == (1, ["n1", "n3", "n5"])
    assert len(answer["actions"]) == 3 and all(each["action"] in page for each in answer["actions"])
