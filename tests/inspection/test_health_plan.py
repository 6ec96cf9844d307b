"""A fleet's health, read in one launch."""

import pytest

from scalemark.cli import main
from scalemark.driver import interrupts
from scalemark.inspection.health.judge import judge
from scalemark.inspection.health.plan import HealthPlan
from scalemark.inspection.judgement import Judgement
from scalemark.inspection.points import Base
from support.simulated_fleet import Fleet


def judged(store, *settings):
    base = Base.of("accept", [f"store={store}", *settings], None)
    HealthPlan(base).run()
    records, judgement = base.runner.store.load(base.runner.store.ids()), Judgement()
    judge(records, judgement)
    return records, judgement


def test_each_faulty_node_is_named_once_and_a_dead_one_leaves_the_others_their_verdict(tmp_path):
    traits = {"n1": {"dead": True}, "n2:5": {"reading": {"failed_remap": True}}, "n3": {"ports_down": 1}}
    fleet = Fleet(nodes=5, traits=traits, ranks_by_switch=True)
    with fleet.running():
        records, judgement = judged(tmp_path, "gpus=all", *fleet.words)
    found = {(each.target.host, each.target.device, each.verdict, each.remedy) for each in judgement.exceptions}
    assert found == {
        ("n1", None, "fail", "reboot"),
        ("n2", 5, "fail", "replace"),
        ("n3", None, "inconclusive", "cable"),
    }
    assert len(judgement.exceptions) == 3 and not judgement.not_checked
    assert sum(check.verdict == "pass" and check.target.kind == "gpu" for check in judgement.checks) == 4 * 8 - 1
    assert sorted(len(record.system.get("nodes", [])) for record in records) == [0, 1, 1, 1, 1]


@pytest.mark.integration
def test_a_real_agent_reads_a_node_of_cpu_ranks_and_its_record_can_be_reported(tmp_path, monkeypatch):
    monkeypatch.setattr(interrupts, "install", lambda: None)
    (record,), judgement = judged(tmp_path / "store", "gpu=cpu", "gpus=1", "tracking=offline")
    assert judgement.verdict == "pass" and record.system["nodes"][0]["usable_cores"] and not record.is_comparable
    assert main(["report", f"--store={tmp_path / 'store'}", f"--out={tmp_path / 'report'}"]) == 0
