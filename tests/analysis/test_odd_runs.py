import dataclasses

from scalemark.analysis.report import command, odd_runs
from scalemark.inspection.diagnose.page import diagnoses
from scalemark.store.records import Store
from support.cli import rows
from support.made import result


def test_a_record_that_makes_no_sense_is_named_and_the_rest_are_reported(tmp_path, monkeypatch, capsys):
    good = result()
    odd = dataclasses.replace(result(role={"rung": "sideways", "rungs": [], "gpus": 1, "threshold": 10}), spec={})
    monkeypatch.setattr(command, "load_all", lambda store: [good, odd])
    command.report(Store(tmp_path), tmp_path, first_sections=[diagnoses])
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith(f"Leaving out {odd.id}")
    assert [row["id"] for row in rows(tmp_path / "runs.csv")] == [good.id]


def test_runs_that_fail_only_together_cost_their_sweep_and_our_own_fault_costs_nothing(capsys):
    pair, other = [result(sweep="odd"), result(sweep="odd")], result()

    def analyse(runs):
        assert not all(run in runs for run in pair)

    assert odd_runs.without([*pair, other], analyse) == [other]
    assert "the sweep odd" in capsys.readouterr().err
    assert odd_runs.without([*pair, other], lambda runs: 1 / 0) == [*pair, other]
