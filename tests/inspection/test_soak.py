"""Soaks on real CPU ranks, with a user's own model. benchmarks/soak_faults.py has many more trials."""

import json
import os
import signal
from pathlib import Path
from xml.etree import ElementTree

import pytest

from scalemark.cli import main
from scalemark.driver import interrupts
from support.cli import processes_of, records, scalemark, started, tiny, wait_for
from support.faulty import fault

TESTS = Path(__file__).parents[1]
NO_SPEED_TEST = ["thresholds.fade=99", "thresholds.straggler=10000"]  # tests share the cores


def arguments(folder, minutes, *overrides):
    given = {word.partition("=")[0] for word in overrides}
    usual = ["model=support.faulty:small", "gpus=2", "threads=1", *NO_SPEED_TEST]
    usual = [word for word in usual if word.partition("=")[0] not in given]
    settings = tiny(folder / "store", *usual, *overrides)[2:]
    return ["soak", f"--minutes={minutes}", f"--out={folder}/out", *settings]


@pytest.fixture
def soak(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(interrupts, "install", lambda: None)
    monkeypatch.chdir(TESTS)

    def run(variables, *overrides, minutes=0.02):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        status = main([*arguments(tmp_path, minutes, *overrides), "--json"])
        answer = json.loads(capsys.readouterr().out)
        assert status == {"pass": 0, "fail": 1, "inconclusive": 3}[answer["verdict"]]
        return answer

    return run


def named(answer):
    return [(suspect["kind"], suspect["device"]) for suspect in answer["suspects"]]


def judged_again(folder):
    done = scalemark("soak", "--sweep=latest", "--json", f"--store={folder}/store", cwd=folder)
    return done.returncode, json.loads(done.stdout)


@pytest.mark.integration
def test_one_flipped_bit_in_a_gradient_is_named_and_the_soak_is_never_pooled(tmp_path, soak):
    answer = soak(fault("gradient", call=8, bit=0, layer=1), "tracking=online")
    assert named(answer) == [("corruption", 1)]
    difference = answer["suspects"][0]["first_difference"]
    assert (difference["replay"], difference["step"], difference["tensor"]) == (3, 2, "gradient of 4.weight")
    assert "wrong again in 0 of" in answer["suspects"][0]["evidence"]
    assert ElementTree.parse(tmp_path / "out/junit.xml").getroot().get("failures") == "1"
    (record,) = records(tmp_path / "store")
    assert (record["kind"], record["metrics"], record["findings"][0]["code"]) == ("soak", {}, "wrong-arithmetic")

    from mlflow import MlflowClient

    client = MlflowClient(f"sqlite:///{tmp_path}/store/mlflow.db")
    experiment = client.get_experiment_by_name("scalemark").experiment_id
    (run,) = client.search_runs([experiment], "tags.`scalemark.verdict` = 'fail' and tags.`scalemark.probe` = 'soak'")
    assert run.data.metrics["soak_suspects"] == 1 and "total_ips" not in run.data.metrics
    assert client.get_metric_history(run.info.run_id, "gpu1/soak_ips")


@pytest.mark.integration
@pytest.mark.parametrize("kind", ["weight", "activation"])
def test_so_is_one_in_a_weight_or_an_activation_even_in_the_first_replay(soak, kind):
    assert named(soak(fault(kind, rank=0, call=2, bit=12), "accumulate=2")) == [("corruption", 0)]


@pytest.mark.integration
@pytest.mark.parametrize(
    ("kind", "word"), [("product", "matrix product"), ("memory", "memory"), ("copy", "host"), ("sum", "All-reduce")]
)
def test_so_is_one_in_any_of_the_heavy_loads(soak, kind, word):
    answer = soak(fault(kind, call=2), "gpus=3")
    assert named(answer) == [("corruption", 1)] and word in answer["suspects"][0]["evidence"]
    assert [each["device"] for each in answer["checks"] if each["verdict"] == "pass"] == [0, 2]


@pytest.mark.integration
def test_a_rank_that_is_always_wrong_in_the_same_way_is_outvoted(soak):
    answer = soak(fault("gradient", call=2, every=3), "gpus=3")
    assert (
        named(answer) == [("corruption", 1)]
        and "differed from 2 matching devices," in answer["suspects"][0]["evidence"]
    )


@pytest.mark.integration
@pytest.mark.parametrize(("kind", "reason"), [("random", "not deterministic"), ("nan", "loss is not finite")])
def test_the_workloads_own_faults_accuse_nobody(soak, kind, reason):
    answer = soak(fault(kind, rank="all"))
    assert (answer["verdict"], answer["suspects"]) == ("inconclusive", []) and reason in answer["missing"][0]


@pytest.mark.integration
def test_a_sound_soak_passes_even_with_an_operation_that_torch_cannot_vouch_for(tmp_path, soak):
    answer = soak(fault("no kernel", rank="all", every=1), "precision=fp16", "tracking=online")
    assert (answer["verdict"], answer["finished"]) == ("pass", True) and answer["seconds"] >= 1.2
    journal = json.loads(next(tmp_path.glob("store/records/*/rank-0.soak.json")).read_bytes())
    assert "put_" in journal["nondeterministic"] and journal["periods"][0]["allreduce_seconds"]
    assert main(["report", f"--store={tmp_path}/store", f"--out={tmp_path}/reports"]) == 0
    assert "The newest soak&#39;s verdict: pass." in (tmp_path / "reports/index.html").read_text()


@pytest.mark.integration
def test_a_language_model_repeats_itself_too(soak):
    answer = soak({}, "model=llama_tiny", "seq_len=8", "parallel=fsdp")
    assert answer["verdict"] == "pass" and answer["devices"][0]["cold_tokens_per_s"]


@pytest.mark.integration
def test_a_rank_that_slows_midway_is_named(soak):
    answer = soak(fault("slow", rank="all", after=3), "thresholds.fade=20", minutes=0.12)
    assert named(answer) == [("slow", 1)]


@pytest.mark.integration
@pytest.mark.parametrize(("kind", "reason"), [("killed", "Rank 1 was killed by SIGKILL"), ("hang", "rank 1")])
def test_a_rank_that_dies_or_hangs_ends_the_soak_with_its_name(soak, kind, reason):
    answer = soak(fault(kind, call=8), "timeout=12", minutes=3)
    assert (answer["verdict"], answer["suspects"]) == ("inconclusive", []) and reason in answer["missing"][0]


@pytest.mark.integration
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_soak_has_a_verdict_on_what_ran(tmp_path, number):
    def has_found_it():
        journals = [json.loads(path.read_bytes()) for path in tmp_path.glob("store/running/*/rank-*.soak.json")]
        return sum(journal["replays"] >= 3 for journal in journals) == 2

    variables = os.environ | fault("weight", call=8, bit=20)
    with started(*arguments(tmp_path, 60), env=variables, cwd=TESTS) as driver:
        wait_for(has_found_it)
        if number == signal.SIGKILL:
            assert "still running" in judged_again(tmp_path)[1]["missing"][0]
        driver.send_signal(number)
        output = driver.communicate(timeout=100)[0]
    if number == signal.SIGINT:
        assert driver.returncode == 1 and "It was stopped by SIGINT" in output and "Verdict: fail" in output
    wait_for(lambda: not processes_of(tmp_path / "store/running"))
    status, answer = judged_again(tmp_path)
    assert (status, named(answer), answer["finished"]) == (1, [("corruption", 1)], False)

    next(tmp_path.glob("store/records/*/rank-1.soak.json")).write_text('{"replays": "many"}')
    status, answer = judged_again(tmp_path)
    assert "no readable journal from rank 1" in answer["missing"][1]
    assert not named(answer) and status == 1  # the failure stands


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--minutes=0"], "not a number from"),
        (["--minutes=nan"], "not a number from"),
        (["--sweep=latest"], "holds no soak"),
        (["--sweep=latest", "--minutes=5"], "--minutes would do nothing"),
        (["--sweep=latest", "gpus=2"], "gpus=2 would do nothing"),
        (["gpus=1,2"], "these are a sweep"),
        (["phase=infer"], "Leave out phase"),
    ],
)
def test_bad_input_is_refused(tmp_path, monkeypatch, capsys, words, message):
    monkeypatch.chdir(tmp_path)
    assert main(["soak", *words]) == 2 and message in capsys.readouterr().err


def test_a_job_asks_for_little_more_than_the_soak_and_outlives_a_node(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert (
        main(["submit", "soak", "--minutes=4320", "nodes=4", "launcher=slurm", "site.gpus_per_node=8", "--print"]) == 0
    )
    script = capsys.readouterr().out
    assert "--time=72:49:00" in script and "--no-kill" in script and "soak --minutes=4320 nodes=4" in script
