"""What every inspection does alike, on real CPU ranks and on stored sweeps."""

import dataclasses
import json
import shutil
import signal
import tarfile
from pathlib import Path
from xml.etree import ElementTree

import pytest

from scalemark.cli import main
from scalemark.driver import interrupts
from scalemark.driver.plan import points
from scalemark.errors import ScalemarkError
from scalemark.inspection import output, skeleton
from scalemark.inspection.check.plan import CheckPlan
from scalemark.inspection.judgement import Judgement
from scalemark.protocol.verdicts import VerdictRecord, worst
from scalemark.store import verdicts
from scalemark.store.records import Store
from support.cli import records, tiny
from support.made import H100, machine, on_device, stored

FORMAT_2 = Path(__file__).parents[1] / "store/format-2.tar.xz"
STATUS = {"pass": 0, "fail": 1, "inconclusive": 3}
OWN_WORDS = {
    "diagnose": ["--minutes=0", "--no-remedies", "gpus=1", "data=synthetic"],
    "probe": ["rates", "allreduce", "copy", "--max-bytes=1M", "gpus=2"],
    "check": ["--baseline=minimums.csv", "--max-repeats=2", "gpus=1"],
    "fabric": ["--max-bytes=1M", "--links=nvlink4", "gpus=2"],
    "soak": ["--minutes=0.01", "gpus=2"],
}


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Returns the exit status, and the object that --json printed, or else the error."""
    monkeypatch.setattr(interrupts, "install", lambda: None)
    monkeypatch.chdir(tmp_path)

    def command(*words):
        capsys.readouterr()
        status, printed = main(words), capsys.readouterr()
        return status, json.loads(printed.out) if "--json" in words and printed.out else printed.err

    return command


@pytest.mark.integration
@pytest.mark.parametrize("command", OWN_WORDS)
def test_the_verdict_is_the_same_live_from_the_store_and_after_import(run, tmp_path, command):
    Path("minimums.csv").write_text("model,image_size,gpus,images_per_second\nsqueezenet1_1,32,1,1e9\n")
    words = [word for word in OWN_WORDS[command] if "=" in word and not word.startswith("--")]
    settings = [word for word in tiny("unused", "threads=1", *words)[2:] if not word.startswith("store=")]
    live = [command, *(word for word in OWN_WORDS[command] if word not in words), *settings, "--store=here", "--json"]

    status, plan = run(*live, "dry_run=true", "--out=out")
    assert status == 0 and plan["launches"] >= 1 and plan["seconds"] > 0
    assert [path.name for path in tmp_path.iterdir()] == ["minimums.csv"]

    status, answer = run(*live, "--out=out")
    assert status == (0 if command == "diagnose" else STATUS[answer["verdict"]])
    assert {record["sweep"] for record in records("here")} == {answer["sweep"]}
    assert len(records("here")) == plan["launches"]
    assert answer["checks"] and isinstance(answer["not_checked"], list)
    assert all({"test", "verdict", "message", "host", "device", "uuid"} <= check.keys() for check in answer["checks"])
    cases = list(ElementTree.parse("out/junit.xml").iter("testcase"))
    assert len(cases) == len(answer["checks"]) and f": {answer['verdict']}</h1>" in Path("out/index.html").read_text()

    Path("minimums.csv").unlink()  # as at another site
    assert run("import", "here", "--store=there")[0] == 0
    (kept,) = verdicts.of_sweep(Store(tmp_path / "there"), answer["sweep"])
    assert (kept.command, kept.verdict, kept.checks) == (command, answer["verdict"], answer["checks"]) and kept.against
    (listed,) = run("list", "--store=there", "--json")[1]["sweeps"]
    assert (listed["id"], listed["verdict"]) == (answer["sweep"], answer["verdict"])
    for store, sweep in [("here", "latest"), ("there", answer["sweep"])]:
        again = [command, f"--sweep={sweep}", f"--store={store}", f"--out={store}-out", "tracking=offline", "--json"]
        assert run(*again) == (status, answer)
        assert Path(f"{store}-out/junit.xml").read_bytes() == Path("out/junit.xml").read_bytes()


@pytest.mark.parametrize(
    ("command", "sweep", "words", "verdict"),
    [
        ("diagnose", "diagnosis", [], None),
        ("probe", "probes", [], "pass"),
        ("fabric", "fabric", [], None),
        ("soak", "soak", [], None),
        ("check", "accepted", ["--baseline=minimums.csv"], "pass"),
        ("check", "rejected", ["--baseline=high.csv"], "fail"),
    ],
)
def test_what_format_2_stored_is_judged_as_that_release_judged_it(run, command, sweep, words, verdict):
    with tarfile.open(FORMAT_2) as archive:
        archive.extractall()
    for table in (Path("minimums.csv"), Path("high.csv")):  # the upgrade step for a row of other work than ResNet-50
        header, row, *bandwidths = table.read_text().splitlines()
        rows = [f"model,image_size,{header}", f"squeezenet1_1,32,{row}", *(f",,{each}" for each in bandwidths)]
        table.write_text("\n".join(rows))
    printed = json.loads(Path(f"{command}.json").read_bytes()) if command != "check" else {}
    answer = run(command, f"--sweep={sweep}", *words, "tracking=offline", "--json")[1]
    assert answer["verdict"] == (verdict or printed["verdict"]) and printed.keys() <= answer.keys()
    for measurement in printed.get("measurements", ()):
        measurement["failed_on"] = []  # added since
    for key in printed.keys() & {"steps", "devices", "suspects", "measurements", "runs", "seconds"}:
        assert answer[key] == printed[key]
    assert len(answer.get("missing", ())) == len(printed.get("missing", ()))


def test_a_format_2_check_whose_baseline_is_not_known_keeps_its_pass(run):
    with tarfile.open(FORMAT_2) as archive:
        archive.extractall()
    status, error = run("check", "--sweep=accepted", "tracking=offline")
    assert status == 2 and "--baseline" in error
    assert [each.verdict for each in verdicts.of_sweep(Store(Path("mlruns")), "accepted")] == ["pass"]


@pytest.mark.parametrize("command", OWN_WORDS)
@pytest.mark.parametrize("mistake", ["gpuz=8", "--no-such-flag", "-m", "--sweep=latest", "--sweep="])
def test_a_refused_command_leaves_no_earlier_pass(run, tmp_path, command, mistake):
    for name in ("junit.xml", "index.html"):
        Path(name).write_text("pass")
    assert run(command, mistake, "--out=.")[0] == 2 and not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "words",
    ["diagnose --minutes=0", "diagnose --no-remedies", "probe rates", "check --at-once=2", "fabric --every-pair"],
)
def test_a_flag_that_would_be_ignored_is_refused(run, words):
    status, error = run(*words.split(), "--sweep=latest")
    assert status == 2 and "would do nothing" in error


@pytest.fixture
def fleet(tmp_path):
    speeds = [1000, 1000, 700]
    return stored(tmp_path / "mlruns", *(on_device(n, speed + x) for x in range(3) for n, speed in enumerate(speeds)))


def test_judging_again_clears_no_failure_unless_the_user_gives_other_terms(run, tmp_path):
    for sweep, speed in [("good", 3000), ("slow", 2400)]:
        stored(tmp_path / "mlruns", *(on_device(n, speed + x, sweep=sweep) for x in range(3) for n in range(2)))
    again = ["check", "--sweep=slow", "tracking=offline"]
    assert [run(*again, *terms)[0] for terms in (["--baseline=good"], [], ["--baseline=good", "--tolerance=30"])] == [
        1,
        1,
        0,
    ]


def test_a_signal_waits_for_the_page_that_the_verdict_names(run, tmp_path, monkeypatch):
    def page(*_):
        interrupts._handle(signal.SIGTERM, None)
        return "the page"

    monkeypatch.setattr(interrupts, "_received", None)
    monkeypatch.setattr(interrupts._thread, "raised", False)
    monkeypatch.setattr(output, "page", page)
    stored(tmp_path / "mlruns", *(on_device(n, 3000 + x, sweep="good") for x in range(3) for n in range(2)))
    assert run("check", "--sweep=good", "--out=out", "tracking=offline")[0] == 128 + signal.SIGTERM
    assert Path("out/index.html").read_text() == "the page"


def test_a_page_that_cannot_be_written_is_no_fail_and_loses_no_verdict(run, fleet):
    Path("check/index.html").mkdir(parents=True)
    status, answer = run("check", "--sweep=latest", "tracking=offline", "--json")
    assert (status, answer["verdict"]) == (2, "fail") and not Path("check/junit.xml").exists()
    assert [each.verdict for each in verdicts.of_sweep(fleet, "sweep-1")] == ["fail"]


def test_a_verdict_that_cannot_be_stored_is_printed_but_leaves_no_xml(run, fleet):
    (fleet.path / "verdicts").touch()
    status, error = run("check", "--sweep=latest", "tracking=offline")
    assert status == 2 and "Verdict: fail" in error and not Path("check/junit.xml").exists()


def test_an_import_repairs_a_damaged_verdict(run, fleet):
    run("check", "--sweep=latest", "tracking=offline")
    copy = Store(Path(shutil.copytree(fleet.path, "copy")))
    next(copy.path.glob("verdicts/*/*.json")).write_text("{")
    assert [verdicts.merge(copy, "sweep-1", fleet), verdicts.merge(fleet, "sweep-1", copy)] == [0, 1]
    assert [each.verdict for store in (fleet, copy) for each in verdicts.of_sweep(store, "sweep-1")] == ["fail"] * 2


def test_a_failure_has_its_text_in_the_xml(run, fleet):
    assert run("check", "--sweep=latest", "tracking=offline")[0] == 1
    (failure,) = ElementTree.parse("check/junit.xml").iter("failure")
    assert "GPU 2 on a" in failure.text and failure.text == failure.get("message")


@pytest.mark.parametrize("error", [ScalemarkError("No node answered."), OSError(28, "Full"), RuntimeError("a bug")])
def test_trouble_of_our_own_never_looks_like_a_fail(run, monkeypatch, error):
    def fail(*_):
        raise error

    monkeypatch.setattr(skeleton, "find", fail)
    assert run("check", "--sweep=latest")[0] == 2


@pytest.fixture
def made_check(monkeypatch):
    """Makes `check` store these runs in place of launching any. A failed one's record is damaged."""

    def install(*runs, attempt="now"):
        def run(plan):
            plan.runner.attempt["id"] = attempt
            del plan.runner.attempt["options"]["card_probes"]  # these runs are all that it was to do
            for made in runs:
                plan.runner.store.add(dataclasses.replace(made, kind="check", attempt=plan.runner.attempt))
                if not made.valid:
                    (plan.runner.store.folder(made.id) / "result.json").write_text("")

        monkeypatch.setattr(points, "probe", lambda *_, **__: machine(H100, H100))
        monkeypatch.setattr(CheckPlan, "run", run)
        monkeypatch.setattr(output, "page", lambda *_: "")

    return install


def two_healthy_devices():
    return [on_device(n, 2700 + x) for x in range(3) for n in range(2)]


def test_a_record_that_cannot_be_read_back_prevents_a_pass(run, made_check):
    made_check(*two_healthy_devices(), on_device(2, None, status="failed"))
    assert run("check", "tracking=offline")[0] == run("check", "--sweep=latest", "tracking=offline")[0] == 3


def test_a_run_that_was_killed_on_a_node_that_is_gone_is_not_part_of_the_resumed_check(run, tmp_path, made_check):
    attempt = {"id": "stopped", "command": "check", "options": {}}
    with Store(tmp_path / "mlruns").begin(
        on_device(0, None, "gone", status="interrupted", kind="check", attempt=attempt)
    ):
        pass
    made_check(*two_healthy_devices(), attempt="stopped")
    assert run("check", "tracking=offline")[0] == run("check", "--sweep=latest", "tracking=offline")[0] == 0
    assert len(records("mlruns")) == 7


def test_nothing_passes_without_a_check():
    assert Judgement().verdict == "inconclusive"


@pytest.mark.parametrize(
    ("given", "stands"),
    [
        ([("fail", False), ("pass", False)], "fail"),
        ([("inconclusive", True)], "inconclusive"),
        ([("inconclusive", True), ("pass", False)], "pass"),
        ([("fail", True), ("pass", False)], "fail"),
        ([("pass", False), ("inconclusive", False)], "inconclusive"),
        ([("healthy", False), ("decode", False), ("inconclusive", False)], "decode"),
    ],
)
def test_the_worst_verdict_stands_except_a_look_at_unfinished_work(given, stands):
    assert worst(VerdictRecord("v", "s", "check", word, "a", interim) for word, interim in given).verdict == stands
