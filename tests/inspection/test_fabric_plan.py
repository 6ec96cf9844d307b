"""What a live fabric test would launch."""

import re

import pytest

from scalemark.cli import main
from scalemark.driver.launch.allocation import Allocation
from scalemark.driver.plan import points as plan
from scalemark.inspection.points import Base
from support.made import H100, machine


@pytest.fixture
def settings(tmp_path, monkeypatch):
    cluster = machine(H100, H100, allocation=Allocation("mpi", tuple("abcd")))
    monkeypatch.setattr(plan, "probe", lambda *_, **__: cluster)
    monkeypatch.chdir(tmp_path)
    return ["launcher=mpi", "launcher.hosts=[a,b,c,d]", "tracking=offline", "dry_run=true"]


@pytest.mark.parametrize(
    ("words", "timed"),
    [([], "all_reduce, alltoall"), (["gpus=4", "nodes=4"], "all_reduce"), (["--collective=sendrecv"], "sendrecv")],
)
def test_nodes_of_several_gpus_also_time_alltoall(settings, capsys, words, timed):
    assert main(["fabric", *settings, *words]) == 0
    assert re.search(rf"^pairs .*  {timed}  ", capsys.readouterr().out, re.M)


def test_a_fixed_address_is_refused_since_each_pair_has_its_own_rank_0(settings, capsys):
    assert main(["fabric", *settings, "launcher.address=a"]) == 2
    assert "Use launcher.interface" in capsys.readouterr().err


def test_only_a_launch_that_starts_on_the_first_node_keeps_its_address(settings):
    base = Base.of("check", [*settings, "gpus=all", "launcher.address='a:29500'"], None)
    assert [base.variant(host, {}, host).settings.launcher.address for host in "ab"] == ["a:29500", "auto:29500"]
