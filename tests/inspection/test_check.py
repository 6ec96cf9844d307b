import dataclasses
import functools
import random
import re
import shutil
from collections import Counter
from types import SimpleNamespace
from xml.etree import ElementTree

import pytest

from scalemark.cli import main
from scalemark.driver.plan import assumed
from scalemark.driver.plan import points as plan
from scalemark.errors import BadInput
from scalemark.inspection import output
from scalemark.inspection.check import baselines, fleet, training
from scalemark.inspection.check.command import CheckCommand
from scalemark.inspection.check.judge import judge
from scalemark.inspection.check.plan import baseline_points, until_decided
from scalemark.inspection.check.terms import Baseline, BaselinePoint, Terms
from scalemark.inspection.reference import decide
from scalemark.inspection.skeleton import Options, show
from scalemark.inspection.stored import Stored
from scalemark.protocol.verdicts import VerdictRecord
from scalemark.store import verdicts
from support import made
from support.cli import records, scalemark, tiny
from support.made import H100, machine, stored

FLEET = Terms(Baseline("its own fleet", "fleet", [], []), 5, 80)
CARD = "NVIDIA GeForce RTX 2080 Ti"  # so that every speed here reaches its published range
on_device, result = functools.partial(made.on_device, device=CARD), made.result


class Simulated:
    """Stands in for the launch alone: the rounds and the verdicts are the product's."""

    least, most = 3, 10

    def __init__(self, seed, points):
        self.dice, self.points = random.Random(seed), points

    def run(self, points, number):
        return [point.make(self.dice.gauss(1, 0.02), point.label) for point in points]


def point(label, make):
    return SimpleNamespace(label=label, make=make)


def against_a_fleet(seed, speed):
    speeds = [speed, *[1] * 7]
    points = [point(n, lambda x, name, n=n: on_device(n, 1000 * speeds[n] * x, point=name)) for n in range(8)]
    points.append(point("all", lambda x, name: result(8, 7600 * speed * x, device=CARD, point=name)))
    return judge(until_decided(Simulated(seed, points), FLEET), FLEET)


def against_a_sweep(seed, speed):
    dice = random.Random(-seed - 1)
    earlier = [BaselinePoint([result(1, dice.gauss(1000, 20)) for _ in range(3)], exact=False)]
    points = [point("one", lambda x, name: result(1, 1000 * speed * x, point=name))]
    terms = Terms(Baseline("a sweep", "", earlier, []), 5, 80)
    return judge(until_decided(Simulated(seed, points), terms), terms)


@pytest.mark.parametrize(("trial", "passes"), [(against_a_fleet, 95), (against_a_sweep, 75)])
@pytest.mark.integration
def test_at_2_percent_noise_a_device_15_percent_slow_fails_and_a_sound_machine_passes(trial, passes):
    slow = Counter(trial(seed, 0.85).checks[0].verdict for seed in range(100))
    sound = Counter(trial(seed, 1).verdict for seed in range(100))
    assert slow["fail"] >= 95 and not slow["pass"]
    assert sound["pass"] >= passes and sound["fail"] <= 1


def test_a_slow_node_and_a_whole_that_scales_badly_each_fail():
    runs = [result(8, speed + n, host=host) for host, speed in [("a", 8000), ("b", 8010), ("c", 6000)] for n in (0, 9)]
    runs += [result(24, 15_000 + n, settings={"nodes": 3}, system={"hosts": list("abc")}) for n in (0, 9)]
    outcomes = decide(fleet.comparisons(runs, 80, 5), 5)
    assert [(o.comparison.name, o.verdict) for o in outcomes] == [
        ("8 GPUs on a", "pass"),
        ("8 GPUs on b", "pass"),
        ("8 GPUs on c", "fail"),
        ("24 GPUs on a, b, c", "fail"),
    ]
    assert (outcomes[-1].share, outcomes[-1].limit) == pytest.approx((15 / 24, 0.76), abs=0.002)


@pytest.fixture
def check(tmp_path, monkeypatch):
    """Judges a sweep of the store `s`."""
    monkeypatch.setattr(output, "page", lambda *_: "")  # drawing is slow, and has its own test
    places = [f"--store={tmp_path}/s", f"--out={tmp_path}/out", "tracking=offline"]
    return lambda sweep, *words: main(["check", f"--sweep={sweep}", *places, *words])


def judged(tmp_path, runs, *arguments):
    stored(tmp_path / "mlruns", *runs)
    return scalemark("check", "--sweep", "latest", *arguments, cwd=tmp_path)


@pytest.mark.integration
def test_an_outlier_is_named_by_host_and_uuid_in_the_terminal_the_page_and_the_xml(tmp_path):
    runs = [on_device(n, speed + x, host="<b>\x01") for n, speed in enumerate([1000, 990, 800]) for x in (0, 5, 9)]
    done = judged(tmp_path, runs)
    assert done.returncode == 1 and "(GPU-2): fail" in done.stdout
    cases = list(ElementTree.parse(tmp_path / "check/junit.xml").iter("testcase"))
    assert [number for number, case in enumerate(cases) if case.find("failure") is not None] == [2]
    assert cases[2].get("name").startswith("GPU 2 on <b>? (GPU-2)")
    page = (tmp_path / "check/index.html").read_text()
    assert "Acceptance: fail" in page and "GPU-2" in page and "<b>" not in page


@pytest.mark.parametrize(
    ("table", "status", "words"),
    [
        ("device;gpus;images per second\r\nH100;1;900\r\nB200;1;9000\r\n", 0, "pass"),
        ("gpus,images_per_second\n1,1020\n", 1, "below the limit of 100%"),
        ("gpus,images_per_second\n1,1000\n", 3, "spans the limit"),
        ("gpus,images_per_second\n1,900\n8,7000\n", 3, "It has no result"),
        ("gpus,batch,images_per_second\n1,64,900\n", 2, "differs in batch (64 against 256)"),
        ("device,gpus,img/s\nH100,1,900\nB200,1,9000\n", 0, "Not checked: B200, 1 GPU"),
        ("device,gpus,img/s\nH100,1,900\nH1000,1,9000\n", 3, "H1000 is neither this machine's card"),
        ("device,gpus,img/s\nH100,1,900\nDGX H100,1,9000\n", 2, "one server or one GPU"),
        ("device,gpus,img/s\nH100,1,900\nH100,8,\n", 2, "no usable figure for H100, 8 GPUs"),
        ("device,gpus,img/s\nH100,1,900\nH100,8,n/a\n", 2, "no usable figure for H100, 8 GPUs"),
        ("model,images_per_second\nresnet50,900\n", 2, "gpus column"),
    ],
)
def test_minimum_figures_give_each_status(tmp_path, check, capsys, table, status, words):
    (tmp_path / "least.csv").write_text(table)
    stored(tmp_path / "s", *(result(1, speed) for speed in (998, 1000, 1002)))
    assert check("latest", f"--baseline={tmp_path}/least.csv") == status
    assert words in "".join(capsys.readouterr())


def sweep(name, *speeds, **fields):
    return [on_device(n, speed + x, sweep=name, **fields) for x in range(3) for n, speed in enumerate(speeds)]


def of_a_check(name, *speeds, **options):
    return sweep(name, *speeds, kind="check", attempt={"id": name, "command": "check", "options": options})


def ended(store, *names):
    for name in names:
        verdicts.add(store, VerdictRecord("v", name, "check", "pass", attempt=name))


def test_a_sweep_that_did_not_pass_is_not_the_latest_baseline(tmp_path, check, capsys):
    store = stored(tmp_path / "s", *sweep("good", 1000, 1000), *sweep("slow", 700, 700))
    assert check("slow", "--baseline=good") == 1
    assert (check("slow"), check("slow", "--baseline=fleet")) == (1, 0)  # neither clears the failure
    assert "An earlier verdict on this sweep was fail" in capsys.readouterr().out
    stored(tmp_path / "s", *of_a_check("killed", 700, 700), *of_a_check("retry", 700, 700))
    assert check("killed") == 0 and check("retry", "--baseline=latest") == 1
    assert "The baseline is the sweep good" in capsys.readouterr().out
    stored(tmp_path / "s", *of_a_check("repaired", 990, 990))
    assert check("repaired", "--baseline=latest") == 0
    ended(store, "repaired")
    assert baselines.read(str(tmp_path / "s"), None).sweep == "repaired"
    assert [(each.verdict, each.against["baseline"]) for each in verdicts.of_sweep(store, "slow")] == [
        ("fail", "the sweep good"),
        ("fail", "its own fleet"),
        ("pass", "its own fleet"),
    ]


def test_the_latest_baseline_is_never_the_sweep_that_is_judged(tmp_path, check, capsys):
    stored(tmp_path / "s", *sweep("old", 1000, 1000), *sweep("new", 990, 990))
    assert check("new", "--baseline=latest") == check("latest", f"--baseline={tmp_path}/s") == 0
    assert capsys.readouterr().out.count("The baseline is the sweep old") == 2


def test_a_host_must_have_as_many_gpus_as_it_was_accepted_with(tmp_path, check, capsys):
    stored(tmp_path / "s", *sweep("three", 1000, 1000, 1000), *sweep("two", 1000, 1000))
    assert (check("three", "--baseline=two"), check("two", "--baseline=three")) == (0, 3)
    assert "3 of its GPUs, and this sweep only 2" in capsys.readouterr().out


def test_a_verdict_of_an_earlier_release_is_judged_again(tmp_path, check):
    store = stored(tmp_path / "s", *sweep("good", 1000, 1000))
    whole = baselines.to_definition(baselines.read("good", store))
    against = {"baseline": "a sweep that is gone", "definition": {key: whole[key] for key in ("points", "bandwidths")}}
    runs = of_a_check("a", 990, 990, baseline="gone", tolerance=5, efficiency=80)
    ids = [run.id for run in runs]
    verdicts.add(
        stored(tmp_path / "s", *runs), VerdictRecord("v", "a", "check", "pass", "a", against=against, records=ids)
    )
    assert (check("a"), check("a", "--tolerance=0")) == (0, 1)


def test_a_job_for_a_card_that_the_baseline_does_not_list_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(assumed, "_from_login_node", lambda _: ({}, {}))
    (tmp_path / "least.csv").write_text("device,gpus,images_per_second\nH100,8,20000\nV100,4,3000\n")
    rows = baselines.read(str(tmp_path / "least.csv"), None).points

    def sizes(card):
        options = Options([f"store={tmp_path}/s", "launcher=slurm", "nodes=1", f"gpu={card}"])
        with assumed.for_job():
            return {point.spec.gpus for point in baseline_points(options, rows, {})[2]}

    assert (sizes("h100"), sizes("auto")) == ({8}, {4, 8})
    with pytest.raises(BadInput, match="not for gpu=a100"):
        sizes("a100")


def test_an_exact_id_wins_and_an_ambiguous_one_is_refused(tmp_path, check, capsys):
    stored(tmp_path / "s", *sweep("rack1", 1000, 900), *sweep("rack10", 1000, 1000), *sweep("v1.2", 1000, 1000))
    assert (check("rack1"), check("rack10"), check("v"), check("rack10", "--baseline=v1.2")) == (1, 0, 0, 0)
    assert check("v1.2", "--baseline=rack1") != 2
    capsys.readouterr()
    assert check("rack") == check("v1.2", "--baseline=rack") == 2
    assert capsys.readouterr().err.count("matches several sweeps: rack1, rack10") == 2


def test_a_stored_check_keeps_its_baseline_and_limits_unless_others_are_given(tmp_path, check):
    terms = {"baseline": "good", "tolerance": 20, "efficiency": 80}
    stored(tmp_path / "s", *sweep("good", 1000, 1000), *of_a_check("a", 900, 900, **terms))
    store = stored(tmp_path / "s", *of_a_check("b", 700, 700, **terms))
    assert (check("a"), check("b")) == (3, 1)  # a check that was stopped can fail, but not pass
    ended(store, "a", "b")
    assert (check("a"), check("b")) == (0, 1)
    assert (check("a", "--tolerance=5"), check("a", "--baseline=good"), check("b", "--baseline=fleet")) == (1, 1, 0)


def test_a_stored_check_is_not_judged_against_a_baseline_that_has_changed(tmp_path, check, capsys):
    store = stored(tmp_path / "s", *sweep("rack1", 1000, 1000), *sweep("rack10", 700, 700))
    terms = {"baseline": "rack1", "tolerance": 5, "efficiency": 80}
    stored(tmp_path / "s", *of_a_check("a", 700, 700, **terms, baseline_figures=baselines.read("rack1", store).digest))
    assert check("a") == 1
    for run in store.load():
        if run.sweep == "rack1":
            shutil.rmtree(store.folder(run.id))
    assert check("a") == 2 and "gone or has changed" in capsys.readouterr().err


def test_a_name_that_was_used_again_is_a_baseline_by_its_newest_attempt(tmp_path):
    earlier = [dataclasses.replace(run, sweep="gold") for run in of_a_check("first", 500, 500)]
    store = stored(tmp_path / "s", *earlier, *of_a_check("gold", 1000, 1000))
    assert min(baselines.read("gold", store).points[0].rates) == 1000


@pytest.mark.parametrize(("old", "new"), [("{", "["), ('"format": 3', '"format": 4')])
def test_a_device_whose_records_are_damaged_prevents_a_pass(tmp_path, check, old, new):
    store = stored(tmp_path / "s", *(runs := sweep("a", 1000, 1000, 700)))
    for path in (store.folder(run.id) / "result.json" for run in runs[2::3]):
        path.write_text(path.read_text().replace(old, new))
    assert check("a") == 3


def test_latest_is_not_an_older_sweep_because_the_newest_cannot_be_read(tmp_path, check):
    store = stored(tmp_path / "s", *sweep("a", 1000, 1000), *(runs := sweep("a2", 1000, 700)))
    for path in (store.folder(run.id) / "result.json" for run in runs):
        path.write_text(path.read_text().replace('"format": 3', '"format": 4'))
    assert (check("latest"), check("a2"), check("a")) == (2, 2, 0)


def test_runs_with_no_exchange_meet_no_minimum(tmp_path, check, capsys):
    (tmp_path / "least.csv").write_text("gpus,images_per_second\n2,900\n")
    stored(tmp_path / "s", *(result(2, 2000 + n, settings={"exchange": False}) for n in range(3)))
    assert check("latest", f"--baseline={tmp_path}/least.csv") == 2 and "exchange" in capsys.readouterr().err


def test_a_look_at_a_stopped_check_does_not_fail_the_run_that_the_stop_killed(tmp_path, check):
    *runs, last = of_a_check("a", 900, 900)[:4]
    stored(tmp_path / "s", *runs, dataclasses.replace(last, point="last", status="failed", ended=last.started))
    assert check("a") == 3


def test_a_run_that_a_stop_cut_short_counts_until_it_is_run_again(tmp_path, check):
    runs = [
        dataclasses.replace(run, point=f"p{n % 2}", repeat=n // 2) for n, run in enumerate(of_a_check("a", 900, 900))
    ]
    killed = dataclasses.replace(runs[-1], id="killed", status="failed", started=runs[-2].started)
    stored(tmp_path / "s", *runs[:-1], killed)
    assert check("a") == 1
    ended(stored(tmp_path / "s", runs[-1]), "a")
    assert check("a") == 0


def test_a_card_has_its_nvidia_smi_index_even_if_its_run_failed():
    node = {"host": "a", "gpus": [{"uuid": f"GPU-{n}"} for n in (7, 8, 9, 1)]}
    timed = on_device(1, 1000, system={"nodes": [node]})
    failed = result(
        1, None, status="failed", settings={"devices": [1]}, system={"environment": {"CUDA_VISIBLE_DEVICES": "2,5"}}
    )
    planned = dataclasses.replace(failed, system={"hosts": ["a"], "uuids": ["GPU-x"], "indices": {"GPU-x": 6}})
    after_a_lost_card = on_device(1, 1000, system={"nodes": [{"host": "a", "gpus": [{"uuid": "GPU-1", "index": 4}]}]})
    runs = (timed, failed, planned, after_a_lost_card)
    assert [training.of_runs([run], [], "").target.device for run in runs] == [3, 5, 6, 4]


def test_a_large_check_prints_only_its_exceptions_worst_first(capsys):
    speeds = {5: 2592, 50: 1350, 70: 2160}
    runs = [made.on_device(n, speeds.get(n, 2700) + x) for n in range(200) for x in (0, 1, 2)]
    command = CheckCommand(Options([]))
    show(command, command.judge(Stored(None, runs, {"id": "a", "command": "check", "options": {}})), None)
    text = capsys.readouterr().out
    assert "Of 200 checks: 2 fail, 198 pass. 3 outliers." in text and len(text.strip().splitlines()) < 17
    assert re.findall(r"^GPU (\d+)", text, re.M) == ["50", "70", "5"]


def test_a_run_that_failed_is_never_a_pass():
    runs = [result(1, 1000), result(1, 1001), result(1, None, status="timeout", reason="It hung.")]
    (outcome,) = decide([training.of_runs(runs, [1.0], "the minimum", exact=True)], 5)
    assert outcome.verdict == "fail" and "It hung" in outcome.reason
    runs[2] = result(1, 1000, findings=[{"code": "ecc-errors", "severity": "warning", "message": "Bad memory."}])
    assert decide([training.of_runs(runs, [1.0], "the minimum", exact=True)], 5)[0].comparison.figures == [1000, 1001]


def test_every_row_for_this_card_is_run_whatever_other_cards_the_file_lists(tmp_path, monkeypatch):
    monkeypatch.setattr(plan, "probe", lambda *_, **__: machine(*[H100] * 8))
    (tmp_path / "least.csv").write_text(
        "device,gpus,images_per_second\nH100,1,4500\nH100,8,34000\nA100,1,2500\nA100,4,9000"
    )
    rows = baselines.read(str(tmp_path / "least.csv"), None).points
    points = baseline_points(Options([f"store={tmp_path}/store"]), rows, {})[2]
    assert [point.spec.gpus for point in points] == [*[1] * 8, 8]


@pytest.mark.integration
def test_check_repeats_a_baselines_work_itself_and_refuses_other_work(tmp_path):
    scalemark(*tiny(tmp_path / "old", "batch=2"))
    quick = [word for word in tiny(tmp_path / "new") if word.startswith(("store", "tracking", "launcher"))]
    arguments = ["check", "--baseline", tmp_path / "old", "--tolerance=99%", "--max-repeats=2", *quick]
    refused = scalemark(*arguments, "batch=3", cwd=tmp_path)
    assert refused.returncode == 2 and "batch (2 against 3)" in refused.stderr and not records(tmp_path / "new")
    done = scalemark(*arguments, cwd=tmp_path)
    assert done.returncode in (0, 3), done.text
    assert [run["spec"] for run in records(tmp_path / "new")] == [records(tmp_path / "old")[0]["spec"]] * 2
