"""A check probes every GPU first, and holds each to its floor and to the contract's rates."""

import dataclasses
import json

import pytest

from scalemark.cli import main
from scalemark.driver import joint
from scalemark.driver.launch.allocation import Allocation
from scalemark.driver.plan import points
from scalemark.driver.runner import Runner
from scalemark.inspection import output, plans
from scalemark.inspection.check import plan as check_plan
from scalemark.inspection.check import rates_plan
from scalemark.inspection.check.stages import Stages
from scalemark.inspection.probe import launch
from scalemark.protocol.result import now
from support import made_probes
from support.made import H100, machine, stored
from support.made_probes import Board

UNKNOWN = Board("NVIDIA Z900", 700, 3000, 53, 376, 479, "NV18")


class Cluster:
    """Two nodes of two GPUs, whose launches give made-up figures. The plan and the verdict are the product's."""

    def __init__(self, folder, capsys):
        self.folder, self.capsys, self.launches = folder, capsys, []
        self.board, self.hosts, self.gpus, self.ips = made_probes.H100, ("a", "b"), 2, 2700
        self.slow, self.slow_again = {}, {}  # shares by host, figure and GPU

    def machine(self, *_, **__):
        return machine(*[(self.board.name, *H100[1:])] * self.gpus, allocation=self.allocation())

    def allocation(self, *_):
        return Allocation("slurm", self.hosts)

    def start(self, windows, _, keep, __):
        for part in (part for window in windows for part in window):
            keep(part, None)

    def measure(self, base, probe, *_):
        name, (on,) = probe.name, probe.point.system["hosts"]
        slow = self.slow_again if (name, on) in self.launches else self.slow
        self.launches.append((name, on))
        made = made_probes.node(on, self.board, self.gpus, share=lambda *key: slow.get((on, *key), 1), started=now())
        ranks = made[name == "p2p"].probe["ranks"]
        fields = {"sweep": base.runner.sweep, "attempt": base.runner.attempt, "probe": {"name": name, "ranks": ranks}}
        return dataclasses.replace(made[0], **fields), None

    def train(self, runner, point, repeat, *_):
        spec, blank = point.spec, runner.blank(point, repeat)
        ranks = [{"host": host, "uuid": f"GPU-{host}{n}"} for host in blank.system["hosts"] for n in spec.devices]
        metrics = {"total_ips": spec.gpus * (self.ips + repeat), "step_ms": 90}
        stored(
            runner.store.path, run := dataclasses.replace(blank, status="ok", reason=None, ranks=ranks, metrics=metrics)
        )
        return run

    def check(self, *words, contract=None):
        if contract:
            (self.folder / "least.csv").write_text(contract)
            words = (*words, f"--baseline={self.folder}/least.csv")
        where = [] if "--sweep=latest" in words else ["launcher=slurm"]
        places = [f"--store={self.folder}/s", f"--out={self.folder}/out", "tracking=offline"]
        self.launches = []
        status = main(["check", "--json", *places, *where, *words])
        printed, self.text = self.capsys.readouterr()
        return json.loads(printed) if status != 2 else None

    def objections(self, *words, **contract):
        """Of the tests that are a check's own."""
        checks = [each for each in self.check(*words, **contract)["checks"] if each["test"] != "health"]
        return [(c["test"], c["verdict"], c["uuid"] or c["host"]) for c in checks if c["verdict"] != "pass"]


@pytest.fixture
def cluster(tmp_path, monkeypatch, capsys):
    made = Cluster(tmp_path, capsys)
    monkeypatch.setattr(points, "probe", made.machine)
    monkeypatch.setattr(plans.allocation, "find", made.allocation)
    monkeypatch.setattr(launch, "results", made.measure)
    monkeypatch.setattr(joint, "start", made.start)
    monkeypatch.setattr(rates_plan, "microbenchmark", lambda *_: (None, None))
    monkeypatch.setattr(Runner, "record", lambda *arguments: made.train(*arguments))
    monkeypatch.setattr(Stages, "of", lambda *_: Stages({host: host for host in made.hosts}, 256))
    monkeypatch.setattr(output, "page", lambda *_: "")
    monkeypatch.setenv("SLURM_JOB_NODELIST", "a,b")
    return made


def test_every_gpu_and_node_is_probed_in_one_launch_and_judged_again_from_the_store(cluster):
    passed = [(each["test"], each["uuid"] or each["host"]) for each in cluster.check()["checks"]]
    cards = [f"GPU-{host}{n}" for host in "ab" for n in (0, 1)]
    wanted = {(test, card) for test in ("matrix", "memory", "host-copy", "training") for card in cards}
    assert wanted | {("nvlink", "a"), ("nvlink", "b")} <= set(passed) and "TFLOP/s" in cluster.text
    assert cluster.objections("--sweep=latest") == []
    assert cluster.check("dry_run=true")["launches"] == 1 + 3


def test_cards_that_are_all_slow_fail_whatever_the_baseline(cluster):
    cluster.slow = {(host, "tflops", n): 0.3 for host in "ab" for n in (0, 1)}
    found = cluster.objections(contract="gpus,img/s\n1,100\n")
    assert found == [("matrix", "fail", f"GPU-{host}{n}") for host in "ab" for n in (0, 1)]
    assert cluster.text.count("fail (matrix)") == 4


@pytest.mark.parametrize(("again", "verdicts"), [(1, []), (0.7, ["inconclusive"]), (0.4, ["fail"])])
def test_an_inconclusive_gpu_is_retested_once_with_its_whole_node(cluster, again, verdicts):
    cluster.slow, cluster.slow_again = {("b", "memory", 1): 0.7}, {("b", "memory", 1): again}
    assert cluster.objections(contract="device,matrix\nH100,1") == [("memory", each, "GPU-b1") for each in verdicts]
    assert cluster.launches[4:] == [("node", "b")]


def test_inconclusive_links_are_retested_by_both_probes(cluster):
    cluster.slow = {("a", "allreduce"): 0.7}
    assert cluster.objections(contract="device,matrix\nH100,1") == []
    assert cluster.launches[4:] == [("p2p", "a"), ("node", "a")]


def test_a_neighbours_retest_neither_clears_a_failure_nor_confirms_a_first_miss(cluster):
    cluster.slow = {("b", "memory", 0): 0.4, ("b", "memory", 1): 0.7}
    assert ("memory", "fail", "GPU-b0") in cluster.objections(contract="device,matrix\nH100,1")
    cluster.slow, cluster.slow_again = {("b", "tflops", 0): 0.95}, {("b", "tflops", 1): 0.95}
    assert cluster.objections(contract="device,matrix\nH100,690") == [("matrix", "inconclusive", "GPU-b1")]


def test_each_kind_of_figure_needs_a_row_for_this_card(cluster):
    contract = "device,matrix,memory GB/s\nA100,250,\n,,1000\n"
    assert cluster.objections(contract=contract) == [("matrix", "inconclusive", None)]
    assert cluster.objections(contract=f"{contract}H100,600,\n") == []


@pytest.mark.integration
def test_a_minimum_rate_binds_every_gpu(cluster):
    contract = "device,matrix,memory GB/s,host copy\nH100,690,3000,48\nA100,250,,\n"
    cluster.slow = cluster.slow_again = {("b", "tflops", 0): 0.95}
    assert cluster.objections(contract=contract) == [("matrix", "fail", "GPU-b0")]
    assert cluster.objections("--sweep=latest") == [("matrix", "fail", "GPU-b0")]
    assert cluster.objections("--sweep=latest", "--tolerance=5", contract=contract) == []
    assert ("matrix", "inconclusive", None) in cluster.objections("--sweep=latest", contract="device,matrix\nA100,1\n")
    assert cluster.check(contract="device,matrix\nA100,1\n") is None and "No row" in cluster.text


@pytest.mark.integration
def test_a_card_with_no_floor_needs_a_contract(cluster):
    cluster.board = UNKNOWN
    assert cluster.objections() == [("training", "inconclusive", None)] and "--baseline" in cluster.text
    assert cluster.objections(contract="gpus,img/s\n1,2000\n") == []


@pytest.mark.integration
def test_a_lone_gpu_is_held_to_its_floors(cluster):
    cluster.hosts, cluster.gpus = ("a",), 1
    assert cluster.objections() == [] and "one GPU has no peers" in cluster.text
    cluster.board = UNKNOWN
    assert cluster.objections() == [("training", "inconclusive", None)]


@pytest.mark.parametrize(("batch", "verdicts"), [(256, [("training", "inconclusive", None)]), (16, [])])
@pytest.mark.integration
def test_slow_training_on_cards_that_clear_their_floors_needs_a_reason(cluster, batch, verdicts):
    cluster.ips = 800
    assert cluster.objections(f"batch={batch}") == verdicts


@pytest.mark.integration
def test_a_resumed_check_keeps_its_probes(cluster, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    cluster.slow = {("a", "tflops", 1): 0.3}
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(check_plan, "outcomes", interrupt)
        cluster.check()
    cluster.slow = {}
    cluster.capsys.readouterr()
    assert cluster.objections("resume=true") == [("matrix", "fail", "GPU-a1")] and cluster.launches == []
