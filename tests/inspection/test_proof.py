"""A check passes only what it has shown to be sound: every card, with no fault, against an undisturbed baseline."""

import dataclasses
import random

import pytest

from scalemark.cli import main
from scalemark.driver.plan import points as plan
from scalemark.errors import BadInput
from scalemark.inspection import output
from scalemark.inspection.check import baselines, table, tiles
from scalemark.inspection.check.command import CheckCommand
from scalemark.inspection.check.judge import judge as own_checks
from scalemark.inspection.check.plan import baseline_points
from scalemark.inspection.check.terms import Baseline, Terms
from scalemark.inspection.health import judge as health
from scalemark.inspection.skeleton import Options
from scalemark.inspection.stored import Stored
from scalemark.protocol.findings import Code
from scalemark.protocol.verdicts import VerdictRecord
from scalemark.store import verdicts
from support.cli import scalemark
from support.made import H100, UNPUBLISHED, V100, machine, reading, result, stored, with_readings

FLEET = Terms(Baseline("its own fleet", "fleet", [], []), 5, 80)
READINGS = {Code.POWER_LIMIT: "{}00 W of 700", Code.PCIE_NARROW: "{} lanes of 16"}


def on(host, devices, ips=1000, *, code=None, amount=4, **fields):
    """Three runs. code is a finding on the first card."""
    uuids = [f"GPU-{host}{index}" for index in devices]
    evidence = {f"GPU {devices[0]} on {host} ({uuids[0]})": READINGS.get(code, "so").format(amount)}
    fields = {"device": UNPUBLISHED, **fields}
    fields |= {"ranks": [{"host": host, "uuid": uuid} for uuid in uuids]}
    fields |= {"findings": [code.finding(evidence=evidence)] if code else []}
    fields |= {"settings": {"devices": list(devices), **fields.get("settings", {})}}
    return [result(len(devices), len(devices) * ips * k, host=host, **fields) for k in (0.999, 1, 1.001)]


def cards(*codes, host="a", **fields):
    return [run for index, code in enumerate(codes) for run in on(host, [index], code=code, **fields)]


def judge(runs, terms):
    judgement = own_checks(runs, terms)
    health.judge(runs, judgement)
    return judgement


def not_passed(runs, terms=FLEET):
    """The worst verdict of each target that did not pass."""
    worst = {check.target: check.verdict for check in reversed(judge(runs, terms).exceptions)}
    return sorted((verdict, target.uuid) for target, verdict in worst.items() if verdict != "pass")


def minimums(tmp_path, text):
    (tmp_path / "least.csv").write_text(text)
    return Terms(baselines.read(str(tmp_path / "least.csv"), None), 0, 80)


@pytest.mark.parametrize("seed", range(30))
def test_one_fault_on_one_card_of_any_fleet_is_named_and_a_sound_fleet_passes(seed):
    dice = random.Random(seed)
    places = [(host, index) for host in "abc"[: dice.randint(1, 3)] for index in range(4)]
    verdicts = dict.fromkeys([Code.THROTTLED, Code.LINK_ERRORS, Code.ECC_ERRORS, Code.GPU_LOST, *READINGS], "fail")
    code, verdict = dice.choice([*verdicts.items(), (Code.GPU_SHARED, "inconclusive"), (Code.CACHED, "inconclusive")])
    bad = dice.choice(places)
    sound = {(host, index): on(host, [index], dice.gauss(1000, 5)) for host, index in places}
    broken = sound | {bad: on(bad[0], [bad[1]], code=code)}
    assert not_passed([run for runs in sound.values() for run in runs]) == []
    assert not_passed([run for runs in broken.values() for run in runs]) == [(verdict, "GPU-{}{}".format(*bad))]


def test_a_fault_that_every_card_has_fails_and_a_design_that_they_share_passes():
    assert judge(cards(*[Code.THROTTLED] * 4), FLEET).verdict == "fail"
    assert judge(cards(*[Code.GPU_SHARED] * 4), FLEET).verdict == "inconclusive"
    assert not_passed(cards(*[Code.POWER_LIMIT] * 4)) == []
    one_narrow_slot = [None, None, None, Code.PCIE_NARROW]
    assert not_passed(cards(*one_narrow_slot) + cards(*one_narrow_slot, host="b")) == []
    assert not_passed(cards(None, Code.PCIE_NARROW)) == [("inconclusive", "GPU-a1")]
    below_the_sites_cap = [
        with_readings(run, [reading("a", index, power_limit_w=watts)])
        for index, watts in enumerate([500, 500, 500, 300])
        for run in on("a", [index])
    ]
    assert not_passed(below_the_sites_cap) == [("fail", "GPU-a3")]


def test_a_power_cap_in_one_slot_of_every_node_is_no_design():
    capped = [None, None, None, Code.POWER_LIMIT]
    assert not_passed(cards(*capped) + cards(*capped, host="b")) == [("fail", "GPU-a3"), ("fail", "GPU-b3")]


def test_a_card_in_a_narrow_slot_fails_though_its_link_is_as_wide_as_the_slot():
    node = {"host": "a", "gpus": [{"uuid": f"GPU-a{n}", "max_pcie_width": 4 if n == 2 else 16} for n in range(4)]}
    board = {"device": H100[0], "system": {"nodes": [node]}}  # the slots of plug-in cards may differ by design
    judgement = judge(cards(*[None] * 4, **board), FLEET)
    assert [row[-1] for row in table.rows(judgement.outcomes, judgement)] == ["pass", "pass", "fail (health)", "pass"]
    assert [each.target.uuid for each in table.exceptions(judgement)] == ["GPU-a2"]
    assert not_passed(on("a", [0, 1], **board) + on("a", [2, 3], **board)) == [("fail", "GPU-a2")]


def test_a_node_that_is_short_of_a_gpu_does_not_pass():
    (missing,) = judge(cards(None, None, None) + cards(None, None, host="b"), FLEET).missing
    assert missing.target.host == "b" and "2 GPUs, and another node 3" in missing.message


def test_cards_that_agree_with_each_other_must_also_reach_the_published_range():
    def fleet(ips, device="NVIDIA H100 80GB HBM3", **settings):
        runs = [run for index in range(4) for run in on("a", [index], ips, device=device, settings=settings)]
        return CheckCommand(Options([])).judge(Stored(None, runs, None))

    assert (fleet(2700).verdict, fleet(800).verdict) == ("pass", "inconclusive")
    assert "Low for untuned PyTorch" in fleet(800).missing[0].message
    assert [fleet(ips, **{"tuning.channels_last": True}).verdict for ips in (2400, 3000)] == ["pass", "pass"]
    (missing,) = fleet(2700, UNPUBLISHED).missing
    assert "--baseline" in missing.message


def test_a_card_is_not_blamed_for_the_set_up(tmp_path):
    def stopped(index, status):
        return on("a", [index], status=status, reason="It did not start.", metrics={})

    contract = minimums(tmp_path, "gpus,images_per_second\n1,900\n")
    for terms in (FLEET, contract):
        for status in ("skipped", "interrupted"):
            (outcome,) = judge(cards(None, None) + stopped(2, status), terms).missing
            assert outcome.target.uuid == "GPU-a2" and "did not start" in outcome.message
        assert not_passed(cards(None, None) + stopped(2, "failed"), terms) == [("fail", "GPU-a2")]
    assert judge(stopped(0, "oom") + stopped(1, "oom"), FLEET).verdict == "inconclusive"


def test_a_run_on_several_gpus_proves_each_of_them(tmp_path):
    (check,) = judge(on("a", [0, 1]), minimums(tmp_path, "gpus,images_per_second\n2,900\n")).outcomes
    assert (check.verdict, [card.uuid for card in check.covers]) == ("pass", ["GPU-a0", "GPU-a1"])


def test_losses_at_each_doubling_add_up():
    runs = [run for gpus, ips in [(1, 1000), (2, 850), (4, 720)] for run in on("a", range(gpus), ips)]
    assert [check.verdict for check in judge(runs, FLEET).outcomes] == ["pass", "fail"]


def test_a_baseline_is_its_typical_card_and_what_was_full_then_must_be_full_now(tmp_path):
    store = stored(tmp_path, *cards(None, None, None, sweep="old"), *on("a", [3], 720, sweep="old"))
    terms = Terms(baselines.read("old", store), 5, 80)
    assert not_passed(cards(*[None] * 4), terms) == [] and judge(on("a", [0], 900), terms).verdict == "fail"
    assert judge(cards(*[Code.PCIE_NARROW] * 4), terms).verdict == "inconclusive"


def test_a_fault_counts_in_the_run_that_the_others_scale_from():
    assert judge(on("a", [0], code=Code.THROTTLED) + on("a", [0, 1]), FLEET).verdict == "fail"


def test_a_card_is_not_blamed_for_a_run_that_shared_it():
    judgement = judge(cards(None, None, None) + on("a", [1], 400, code=Code.GPU_SHARED)[:1], FLEET)
    assert {each.verdict for each in judgement.outcomes} == {"pass"} and judgement.verdict != "fail"


def test_a_disturbed_run_is_no_baseline(tmp_path, capsys):
    mixed = on("a", [0], sweep="mixed") + on("a", [0], 500, code=Code.THROTTLED, sweep="mixed")
    store = stored(tmp_path, *on("a", [0], sweep="good"), *mixed, *on("a", [0], code=Code.GPU_SHARED, sweep="shared"))
    assert min(baselines.read("mixed", store).points[0].rates) == 999
    assert baselines.read("latest", store).sweep == "good" and "another process used" in capsys.readouterr().out
    with pytest.raises(BadInput, match="is no baseline, since another process used a GPU"):
        baselines.read("shared", store)


def test_small_losses_do_not_add_up_against_latest_until_one_is_accepted_by_its_id(tmp_path, monkeypatch):
    monkeypatch.setattr(output, "page", lambda *_: "")
    stored(tmp_path / "s", *on("a", [0], sweep="first"))

    def check(name, ips, baseline="latest"):
        stored(tmp_path / "s", *on("a", [0], ips, sweep=name, kind="check", attempt=attempt(name)))
        words = [f"--store={tmp_path}/s", f"--out={tmp_path}/out", "tracking=offline", f"--baseline={baseline}"]
        return main(["check", f"--sweep={name}", *words])

    def attempt(name):
        return {"id": name, "command": "check", "options": {}}

    monkeypatch.setattr(baselines, "final_verdict", lambda store, run: baselines.verdicts.of_sweep(store, run.sweep))
    assert [check("second", 960), check("third", 925)] == [0, 1]
    assert [check("accepted", 925, "third"), check("next", 900)] == [0, 0]


@pytest.mark.parametrize("status", ["failed", "timeout", "oom", "skipped"])
def test_a_baselines_point_with_no_figure_is_refused_or_listed(tmp_path, status):
    lost = on("a", [0, 1], sweep="old", status=status, reason="It ended.", metrics={})
    store = stored(tmp_path, *on("a", [0], sweep="old"), *lost)
    for name in ("old", "latest"):
        if status in ("failed", "timeout"):
            with pytest.raises(BadInput, match=r"no baseline|no sweep that can be"):
                baselines.read(name, store)
        else:
            (line,) = own_checks(on("a", [0]), Terms(baselines.read(name, store), 5, 80)).not_checked
            assert "2x" in line and "no figure in the baseline" in line


@pytest.mark.parametrize("between", [[], ["pass"]])
def test_an_unchecked_or_peer_only_sweep_lowers_no_bar_and_drops_no_point(tmp_path, between):
    other_work = on("a", [0], sweep="good", settings={"model": "vgg16"})
    good = [*on("a", [0], sweep="good"), *on("a", [0, 1], sweep="good"), *other_work]
    store = stored(tmp_path, *good, *on("a", [0], 500, sweep="slow"))
    for sweep, verdict in [("good", "pass"), *(("slow", each) for each in between)]:
        verdicts.add(store, VerdictRecord("v", sweep, "check", verdict))
    baseline = baselines.read("latest", store)
    assert [point.rates[1] for point in baseline.points] == [1000, 2000] and "vgg16" in baseline.left_out[0]
    assert [point.rates[1] for point in baselines.read("slow", store).points] == [500]


@pytest.mark.parametrize(
    ("row", "words"),
    [
        ("H100,8,34,000", "may be part of 34,000"),
        ("H100,8,34,500 or more", "may be part of 34,500"),
        ("H100,8,47,5", "may be part of 47,5"),
        ("Total,8,90000,", "like a total"),
        ("# 2,8,90000,", "or a comment"),
        ("H100;8;90000", "not split"),
    ],
)
def test_no_row_of_a_contract_is_dropped_or_misread(tmp_path, row, words):
    with pytest.raises(BadInput, match=f"line 3.*{words}"):
        minimums(tmp_path, f"device,gpus,images_per_second,notes\nH100,1,900,clause 4\n{row}\n")


def test_a_contracts_stray_cells_are_refused_and_its_remarks_are_listed(tmp_path):
    with pytest.raises(BadInput, match="under no heading"):
        minimums(tmp_path, "gpus,,images_per_second\n1,9000,900\n")
    terms = minimums(tmp_path, "device,gpus,images_per_second,notes\nH100,1,4500,4\nAnd 34000 on a node\n# Signed\n")
    assert terms.baseline.left_out == ["line 3 of least.csv, which reads as a remark."]


def test_where_no_model_is_the_majority_none_is_blamed():
    runs = on("a", [0], device="NVIDIA L4") + on("a", [1], 500, device="NVIDIA T4")
    assert not_passed(runs) == [("inconclusive", "GPU-a0"), ("inconclusive", "GPU-a1")]
    assert not_passed(runs + on("a", [2], device="NVIDIA L4")) == [("fail", "GPU-a1")]


@pytest.mark.parametrize("work", [{"model": "resnet18"}, {"image_size": 64}, {"phase": "infer"}, {"phase": "input"}])
def test_a_row_with_no_model_is_for_the_default_workload(tmp_path, work):
    terms = minimums(tmp_path, "gpus,images_per_second\n1,900\n")
    assert not_passed(on("a", [0]), terms) == []
    with pytest.raises(BadInput, match="not comparable"):
        judge(on("a", [0], settings=work), terms)


def test_a_stored_sweep_passes_a_row_only_if_that_ran_on_every_card(tmp_path):
    terms = minimums(tmp_path, "device,gpus,images_per_second\nH100,1,900\nH100,2,1800\n")
    whole = cards(None, None) + on("a", [0, 1])
    assert not_passed(whole, terms) == []
    (missing,) = judge(whole[:3] + whole[6:], terms).missing
    assert "did not run on GPU 1 on a" in missing.message
    assert "GPU 0 on b" in judge(whole + on("b", [0, 1]), terms).missing[0].message
    wrong = on("a", [2], device="NVIDIA A100")
    assert not_passed(whole + wrong, terms) == not_passed(wrong + whole, terms) == [("fail", "GPU-a2")]
    two_cards = minimums(tmp_path, "device,gpus,images_per_second\nH100,1,900\nH100/H200,1,3000\n")
    assert judge(cards(None), two_cards).verdict == "inconclusive"


@pytest.mark.parametrize("seed", range(20))
def test_tiles_have_the_size_asked_for_and_leave_nothing_out(seed):
    dice = random.Random(seed)
    size = dice.randint(1, items := dice.randint(1, 40))
    groups = tiles._covering(range(items), size)
    assert {len(set(group)) for group in groups} == {size} and len(groups) == -(-items // size)
    assert {item for group in groups for item in group} == set(range(items))


def test_each_row_runs_on_every_gpu_of_every_node(tmp_path, monkeypatch):
    node = machine(*[H100] * 4)
    node = dataclasses.replace(node, allocation=dataclasses.replace(node.allocation, kind="hosts", hosts=tuple("abc")))
    monkeypatch.setattr(plan, "probe", lambda *_, **__: node)
    rows = minimums(tmp_path, "gpus,images_per_second\n1,1\n3,3\n8,8\n").baseline.points

    def places(*words):
        points = baseline_points(Options([f"store={tmp_path}/store", "launcher=mpi", *words]), rows, {})[2]
        assert len({point.label for point in points}) == len(points) and not any(point.skip for point in points)
        return ["".join(map(str, [*point.system["hosts"], *point.spec.devices])) for point in points]

    alone = [f"{host}{index}" for host in "abc" for index in range(4)]
    threes = [f"{host}{indices}" for host in "abc" for indices in ("012", "123")]
    assert places() == [*alone, *threes, "ab0123", "bc0123"]
    assert places("nodes=2") == [*alone[:8], *threes[:4], "ab0123"]
    with pytest.raises(BadInput, match="this check has 3 nodes"):
        places("nodes=4")
    with pytest.raises(BadInput, match="a point of the baseline needs 2"):
        places("nodes=1")


def test_each_card_of_a_mixed_node_runs_its_own_rows(tmp_path, monkeypatch):
    monkeypatch.setattr(plan, "probe", lambda *_, **__: machine(H100, H100, V100))
    rows = minimums(tmp_path, "device,gpus,batch,images_per_second\nH100,1,256,1\nV100,1,128,1\n").baseline.points
    points = baseline_points(Options([f"store={tmp_path}/store"]), rows, {})[2]
    assert [(point.spec.devices, point.spec.batch) for point in points] == [((0,), 256), ((1,), 256), ((2,), 128)]


@pytest.mark.integration
def test_a_submitted_check_of_minimums_asks_for_the_whole_fleet(tmp_path):
    (tmp_path / "least.csv").write_text("gpus,images_per_second,collective,busbw\n1,1,,\n8,,all_reduce,400\n")
    words = ["launcher=slurm", "nodes=4", "site.gpus_per_node=8", "--baseline=least.csv", "--print"]
    done = scalemark("submit", "check", *words, cwd=tmp_path)
    assert "asks for 4 nodes of 8 ranks" in done.stdout and "3 rounds of 1 window" in done.stdout, done.text


@pytest.mark.parametrize("status", ["oom", "failed", "timeout"])
@pytest.mark.parametrize("earlier", [0, 3])
def test_a_run_that_ended_beside_another_process_neither_fails_nor_passes(tmp_path, status, earlier):
    ended = on("a", [2], status=status, reason="It ended.", metrics={}, code=Code.GPU_SHARED)[:1]
    for terms in (FLEET, minimums(tmp_path, "gpus,images_per_second\n1,900\n")):
        (outcome,) = own_checks(cards(None, None) + on("a", [2])[:earlier] + ended, terms).missing
        assert outcome.target.uuid == "GPU-a2" and "Another process" in outcome.message
    assert not_passed(cards(None, None) + on("a", [2], 500) + ended) == [("fail", "GPU-a2")]


@pytest.mark.parametrize("status", ["interrupted", "oom"])
def test_earlier_figures_do_not_pass_a_gpu_that_a_check_could_not_open_again(status):
    attempt = {"id": "one", "command": "check", "options": {}}
    ended = on("a", [2], status=status, reason="It ended.", metrics={}, attempt=attempt)[:1]
    assert not_passed(cards(None, None, None) + ended) == [("inconclusive", "GPU-a2")]


@pytest.mark.parametrize(("slow", "verdict"), [(400, "inconclusive"), (840, "inconclusive"), (870, None)])
@pytest.mark.parametrize("number", [1, 7])
def test_a_low_minimum_hides_no_slow_card_even_among_most(tmp_path, slow, verdict, number):
    contract = minimums(tmp_path, "gpus,images_per_second\n1,300\n")
    runs = [run for index in range(8) for run in on("a", [index], slow if index < number else 1000)]
    assert not_passed(runs, contract) == [(verdict, f"GPU-a{index}") for index in range(number) if verdict]
    assert not_passed(runs, dataclasses.replace(contract, tolerance=65)) == []
    assert not_passed(on("a", [0]) + on("b", [0], slow, device="NVIDIA L4"), contract) == []
