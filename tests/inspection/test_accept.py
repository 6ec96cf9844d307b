"""`scalemark accept` on simulated fleets."""

import json
import re
import shutil
import signal
import time
from pathlib import Path
from xml.etree import ElementTree

import pytest

from scalemark.analysis.load import load_all
from scalemark.cli import main
from scalemark.driver import interrupts
from scalemark.driver.launch import watch
from scalemark.inspection.accept import plan
from scalemark.inspection.accept.command import AcceptCommand
from scalemark.inspection.check.plan import CheckPlan
from scalemark.inspection.fabric.plan import FabricPlan
from scalemark.inspection.soak.plan import SoakPlan
from scalemark.protocol.soak import REPLAYING
from scalemark.store.records import Store
from support import simulated_fleet
from support.in_memory import tmp_path as tmp_path
from support.simulated_fleet import Fleet

pytestmark = pytest.mark.integration

TESTS = ["health", "probes", "training", "network", "soak"]
ONE_MODEL = "model=resnet50"
ORDER = "device,nodes,gpus_per_node,gpu_memory_gb,nics_per_node"


@pytest.fixture
def accept(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(interrupts, "install", lambda: None)
    monkeypatch.chdir(tmp_path)

    def run(fleet, *words, page=False):
        capsys.readouterr()
        with monkeypatch.context() as patch, (fleet or Fleet()).running():
            if not page:
                patch.setattr(AcceptCommand, "page", lambda *_: "")
            status = main(["accept", "--json", *words, *(fleet.words if fleet else ["tracking=offline"])])
        printed = capsys.readouterr()
        assert "Traceback" not in printed.err, printed.err
        return {"status": status, "text": printed.err} | json.loads(printed.out or "{}")

    return run


def fleet(nodes=4, gpus=2, **traits):
    """n1_0 stands for n1:0."""
    return Fleet(nodes=nodes, gpus=gpus, traits={name.replace("_", ":"): own for name, own in traits.items()})


def objections(answer):
    assert "checks" in answer, answer["text"]
    return {(each["test"], each["verdict"], *each["hosts"]) for each in answer["checks"] if each["verdict"] != "pass"}


def hosts_of(part):
    """The hosts of that part's records."""
    records = load_all(Store(Path("mlruns")))
    return {host for each in records if each.attempt["options"]["part"] == part for host in each.system["hosts"]}


def test_a_healthy_fleet_passes_every_test_in_one_sweep_and_is_judged_again_alike(accept):
    Path("contract.csv").write_text(f"{ORDER},matrix_tflops\nH100 SXM,3,2,80,2,\nH100 SXM,,,,,500\n")
    answer = accept(fleet(3), "--baseline=contract.csv", "--title=Order <b>17</b>", page=True)
    assert (answer["status"], objections(answer), answer["replace"]) == (0, set(), [])
    assert answer["grid"] == {host: dict.fromkeys(TESTS, "pass") for host in ("n0", "n1", "n2")}
    assert {check["test"] for check in answer["checks"]} == set(TESTS)
    assert len(set(answer["not_checked"])) == len(answer["not_checked"])
    records = load_all(Store(Path("mlruns")))
    assert {(each.sweep, each.attempt["command"]) for each in records} == {(answer["sweep"], "accept")}
    assert {each.spec["model"] for each in records if each.kind == "check"} == {"resnet50", "llama_1b"}
    assert "Order &lt;b&gt;17" in Path("accept/index.html").read_text()
    assert ElementTree.parse("accept/junit.xml").getroot().get("tests") == str(len(answer["checks"]))

    Path("contract.csv").unlink()
    assert accept(None, "--sweep=latest")["checks"] == answer["checks"]
    Path("stricter.csv").write_text(f"{ORDER},gpus,images_per_second\nH100 SXM,4,2,80,2,,\n,,,,,2,100\n")
    stricter = accept(None, "--sweep=latest", "--baseline=stricter.csv")
    assert objections(stricter) == {("health", "fail"), ("training", "inconclusive", "n0", "n1", "n2")}


def test_each_fault_is_counted_once_and_the_rest_get_their_verdict(accept):
    faults = {"n0": {"dead": True}, "n1_1": {"reading": {"failed_remap": True}}, "n2_0": {"memory": 0.4}}
    faults |= {"n3_1": {"training": 0.6}, "n4": {"network": 0.1}, "n5_0": {"corrupts": "training"}}
    answer = accept(fleet(9, **faults), ONE_MODEL)
    failed = zip(["health", *TESTS], ["n0", "n1", "n2", "n3", "n4", "n5"], strict=True)
    assert objections(answer) == {(test, "fail", host) for test, host in failed}
    assert answer["replace"] == ["n0", "n1", "n2", "n3", "n4", "n5"] and len(answer["actions"]) == 6
    assert list(answer["grid"]["n2"].values()) == ["pass", "fail", *["not tested"] * 3]
    assert all(answer["grid"][host] == dict.fromkeys(TESTS, "pass") for host in ("n6", "n7", "n8"))
    assert hosts_of("soak") == {"n5", "n6", "n7", "n8"}
    assert accept(None, "--sweep=latest", "--title=Again")["status"] == 1


def test_another_process_on_a_gpu_takes_one_action(accept):
    answer = accept(fleet(3, n1_1={"reading": {"other_processes": 1}}), ONE_MODEL)
    assert [(each["step"], each["uuids"]) for each in answer["actions"]] == [("free", ["GPU-n1-1"])]
    assert (answer["status"], answer["exclude"]) == (3, [])


def test_a_node_on_tcp_needs_its_settings_corrected_and_no_cable(accept):
    answer = accept(fleet(3, 1, n1={"transport": "NET/Socket"}), ONE_MODEL)
    assert [(each["step"], each["hosts"]) for each in answer["actions"]] == [("host", ["n1"])]
    assert "TCP" in answer["actions"][0]["evidence"] and answer["grid"]["n0"]["network"] == "pass"


def test_nodes_that_lack_a_gpu_are_left_out_even_if_they_are_most(accept):
    answer = accept(fleet(3, n1_1={"absent": "bus"}, n2_1={"absent": "bus"}), ONE_MODEL)
    assert (answer["exclude"], answer["grid"]["n0"]["soak"], len(answer["actions"])) == (["n1", "n2"], "pass", 1)


@pytest.mark.parametrize("other", ["n1", "n2"])
def test_a_full_node_has_every_gpu_tested_though_the_first_lacks_one(accept, other):
    full, lacks = {"n1": "n2", "n2": "n1"}[other], {"absent": "bus"}
    traits = {"n0_0": {"memory": 0.4}, "n0_1": lacks, f"{other}_1": lacks, f"{full}_1": {"corrupts": "memory"}}
    answer = accept(fleet(3, **traits), ONE_MODEL)
    assert objections(answer) == {("soak", "fail", full), *(("health", "inconclusive", host) for host in ("n0", other))}


@pytest.mark.parametrize(
    ("nodes", "odd", "words", "status", "actions"),
    [
        (2, "n1_1", [], 1, [("match", ["GPU-n1-1"])]),
        (3, "n0", [], 1, [("match", ["GPU-n0-0", "GPU-n0-1"])]),
        (2, "n1", [], 3, [("separate", [])]),
        (1, "n0_1", ["devices=[0]"], 0, []),
    ],
)
def test_cards_of_another_model_take_one_action(accept, nodes, odd, words, status, actions):
    answer = accept(fleet(nodes, **{odd: {"model": "h800"}}), ONE_MODEL, *words)
    assert [(each["step"], each["uuids"]) for each in answer["actions"]] == actions and answer["status"] == status
    assert all("H800" in each["evidence"] for each in answer["actions"])


def test_the_order_says_which_of_two_models_is_wrong(accept):
    Path("contract.csv").write_text(f"{ORDER}\nH100 SXM,3,1,,\n")
    answer = accept(fleet(3, 1, n0={"model": "a100"}, n1={"model": "a100"}), ONE_MODEL, "--baseline=contract.csv")
    assert answer["replace"] == ["n0", "n1"] and "match" not in [each["step"] for each in answer["actions"]]


def test_a_port_that_is_down_takes_one_action(accept):
    answer = accept(fleet(2, n1={"ports_down": 1}), ONE_MODEL)
    assert [each["step"] for each in answer["actions"] if each["hosts"] == ["n1"]] == ["cable"]


@pytest.mark.parametrize("share", [0, 0.3])
def test_a_bad_link_is_not_also_blamed_on_training(accept, share):
    answer = accept(fleet(**{"n1-n3": {"network": share}}), ONE_MODEL)
    assert objections(answer) == {("network", "fail", "n1", "n3")} and answer["replace"] == []
    assert len(hosts_of("soak")) == 3


@pytest.mark.parametrize(("model", "gpus"), [("h100", 1), ("h100", 8), ("l4", 2)])
def test_one_machine_is_a_cluster_too(accept, model, gpus):
    answer = accept(Fleet(model, gpus=gpus), ONE_MODEL)
    assert (answer["status"], objections(answer)) == (0, set())
    assert any("network" in line for line in answer["not_checked"]) and answer["grid"]["n0"]["network"] == "not tested"
    assert answer["grid"]["n0"]["training"] == ("pass" if gpus > 1 else "not tested")


def test_a_fleet_that_is_slow_alike_or_unknown_does_not_pass(accept):
    assert accept(fleet(2, **{"*": {"matrix": 0.4}}), ONE_MODEL)["status"] == 1
    assert accept(Fleet("unknown", nodes=2, gpus=2), ONE_MODEL)["status"] == 3


def test_a_contracts_training_and_bandwidth_figures_bind(accept):
    Path("least.csv").write_text("gpus,images_per_second,collective,busbw\n1,2000,,\n2,,all_reduce,900\n")
    answer = accept(fleet(2), "--baseline=least.csv", ONE_MODEL)
    assert objections(answer) == {("network", "fail", "n0"), ("network", "fail", "n1")}
    assert not any("training" in line for line in answer["not_checked"])


def test_a_budget_that_is_too_short_is_refused_with_the_least_that_would_do(accept):
    refused = accept(fleet(), "--minutes=2")
    least = int(re.search(r"--minutes (\d+) or more", refused["text"])[1])
    assert refused["status"] == 2 and not Store(Path("mlruns")).ids()
    assert [accept(fleet(), f"--minutes={each}", "dry_run=true")["status"] for each in (least - 1, least)] == [2, 0]


@pytest.mark.parametrize(("model", "nodes"), [("h100", 4), ("h100", 64), ("a100", 4), ("l4", 2)])
def test_the_default_budget_is_enough(accept, model, nodes):
    answer = accept(Fleet(model, nodes), "dry_run=true")
    assert (answer["status"], answer.get("seconds")) == (0, 1800), answer["text"]


@pytest.mark.parametrize("card", ["auto", "v100", "l4", "h100"])
def test_the_default_budget_is_enough_to_submit_from_a_login_node(tmp_path, monkeypatch, card):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("SLURM_JOB_ID", raising=False)
    assert main(["accept", "launcher=slurm", "nodes=4", "site.gpus_per_node=8", f"gpu={card}", "dry_run=true"]) == 0


@pytest.mark.parametrize(("lost", "verdict"), [(600, "pass"), (1700, "inconclusive"), (1800, "inconclusive")])
def test_the_soak_gets_the_time_that_is_left_and_too_little_proves_nothing(accept, monkeypatch, lost, verdict):
    def slowly(self):
        run(self)
        monkeypatch.setattr(plan, "monotonic", lambda: time.monotonic() + lost)

    run = FabricPlan.run
    monkeypatch.setattr(FabricPlan, "run", slowly)
    assert accept(fleet(2), ONE_MODEL)["verdict"] == verdict
    seconds = [each.probe["seconds"] for each in load_all(Store(Path("mlruns"))) if each.kind == "soak"]
    assert len(seconds) == (lost < 1800) and all(1800 - lost - 120 < each < 1800 - lost for each in seconds)


def stop_after(part):
    def stopped(self):
        run(self)
        patch.undo()
        raise interrupts.Interrupted(signal.SIGTERM)

    run, patch = part.run, pytest.MonkeyPatch()
    patch.setattr(part, "run", stopped)


@pytest.mark.parametrize(("faults", "expected"), [({}, set()), ({"n2": {"network": 0.3}}, {("network", "fail", "n2")})])
def test_a_stopped_test_resumes_and_stopping_clears_no_failure(accept, faults, expected):
    stop_after(FabricPlan)
    assert accept(fleet(**faults), ONE_MODEL)["status"] == 143
    assert accept(None, "--sweep=latest")["status"] in (1, 3)
    before = load_all(Store(Path("mlruns")))
    answer = accept(fleet(), ONE_MODEL, "resume=true")
    assert objections(answer) == expected and answer["sweep"] == before[0].sweep
    new = {each.attempt["options"]["part"] for each in load_all(Store(Path("mlruns"))) if each not in before}
    assert new == {"health", "network", "soak"}
    assert accept(None, "--sweep=latest")["checks"] == answer["checks"]


def test_a_second_visit_tests_every_node_again_and_covers_both(accept):
    Path("contract.csv").write_text(f"{ORDER}\nH100 SXM,4,2,80,2\n")
    broken = {"n2_0": {"memory": 0.4}}
    first = accept(fleet(**broken), ONE_MODEL, "--baseline=contract.csv")
    assert accept(fleet(**broken, n0_1={"copy": 0.3}), ONE_MODEL, "--after=latest")["replace"] == ["n0", "n2"]
    answer = accept(fleet(n3={"driver": "580.95"}), ONE_MODEL, "--after=latest", page=True)
    assert answer["status"] == 0 and all(cells == dict.fromkeys(TESTS, "pass") for cells in answer["grid"].values())
    page = Path("accept/index.html").read_text()
    assert first["sweep"] in page and answer["sweep"] in page and "contract.csv" in page
    assert accept(None, f"--sweep={first['sweep']}")["status"] == 1


def test_leaving_a_failed_node_out_of_later_visits_does_not_clear_it(accept):
    assert accept(fleet(3, n2_0={"memory": 0.4}), ONE_MODEL)["status"] == 1
    for _ in range(2):
        answer = accept(fleet(2), ONE_MODEL, "--after=latest")
        assert objections(answer) == {("probes", "inconclusive")} and "n2" in answer["actions"][0]["evidence"]
    assert accept(fleet(3), ONE_MODEL, "--after=latest")["status"] == 0


def test_leaving_out_a_failed_gpu_or_an_ordered_one_is_no_pass(accept):
    broken = fleet(2, n1_1={"memory": 0.4})
    assert accept(broken, ONE_MODEL)["status"] == 1
    assert objections(accept(broken, ONE_MODEL, "devices=[0]", "--after=latest")) == {("probes", "inconclusive", "n1")}
    Path("contract.csv").write_text(f"{ORDER}\nH100 SXM,3,2,80,2\n")
    for limit in "devices=[0]", "nodes=2":
        assert objections(accept(fleet(3), ONE_MODEL, limit, "--baseline=contract.csv")) == {("health", "inconclusive")}


def test_a_card_that_computed_a_wrong_result_fails_until_it_is_replaced(accept):
    assert accept(fleet(2, n1_0={"corrupts": "products"}), ONE_MODEL, "sweep=first")["status"] == 1
    assert accept(fleet(2), ONE_MODEL, "sweep=first", "resume=true")["status"] == 2
    answer = accept(fleet(2), ONE_MODEL, "--after=first")
    assert objections(answer) == {("soak", "fail", "n1")} and answer["replace"] == ["n1"]


@pytest.mark.parametrize("resume", ["true", "false"])
def test_what_a_stopped_visit_found_stands(accept, resume):
    assert accept(fleet(1, 1, n0={"memory": 0.4}), ONE_MODEL)["status"] == 1
    stop_after(SoakPlan)
    assert accept(fleet(1, 1, n0={"corrupts": "memory"}), ONE_MODEL, "--after=latest")["status"] == 143
    assert objections(accept(fleet(1, 1), ONE_MODEL, "--after=latest", f"resume={resume}")) == {("soak", "fail", "n0")}


def test_naming_an_older_visit_skips_no_later_one(accept):
    assert accept(fleet(1, 1, n0={"memory": 0.4}), ONE_MODEL, "sweep=first")["status"] == 1
    assert accept(fleet(1, 1, n0={"corrupts": "memory"}), ONE_MODEL, "--after=first")["status"] == 1
    assert objections(accept(fleet(1, 1), ONE_MODEL, "--after=first")) == {("soak", "fail", "n0")}


def test_a_stopped_visit_is_not_hidden_by_another_of_its_name(accept):
    assert accept(fleet(1, 1, n0={"memory": 0.4}), ONE_MODEL)["status"] == 1
    stop_after(SoakPlan)
    words = ONE_MODEL, "--after=latest", "sweep=second"
    assert accept(fleet(1, 1, n0={"corrupts": "memory"}), *words)["status"] == 143
    assert [accept(fleet(1, 1), *words, f"resume={each}")["status"] for each in ("false", "true")] == [2, 1]


def test_deleting_an_earlier_visits_record_clears_no_failure(accept):
    assert accept(fleet(1, 1, n0={"corrupts": "memory"}), ONE_MODEL)["status"] == 1
    store = Store(Path("mlruns"))
    (soak,) = (each for each in load_all(store) if each.kind == "soak")
    shutil.rmtree(store.folder(soak.id))
    answer = accept(fleet(1, 1), ONE_MODEL, "--after=latest")
    assert answer["status"] == 3 and soak.id in answer["actions"][0]["evidence"]


def test_a_resumed_test_keeps_nothing_that_ran_on_another_driver(accept):
    stop_after(FabricPlan)
    assert accept(fleet(3), ONE_MODEL)["status"] == 143
    answer = accept(fleet(3, n1={"driver": "550.1", "memory": 0.3}), ONE_MODEL, "resume=true")
    assert objections(answer) == {("probes", "fail", "n1")} and len(answer["actions"]) == 1
    assert accept(None, "--sweep=latest")["checks"] == answer["checks"]


def test_links_are_the_users_to_state_and_a_healthy_rate_is_no_warning(accept):
    answer = accept(fleet(2), ONE_MODEL, "--links=2x400G")
    assert answer["status"] == 0 and "should reach" not in answer["text"]
    assert accept(fleet(2), ONE_MODEL, "--after=latest")["status"] == 0
    assert {test for test, *_ in objections(accept(None, "--sweep=latest", "--links=8x800G"))} == {"network"}


def test_a_soak_that_ran_is_not_shown_as_not_tested(accept):
    answer = accept(fleet(2, 8, **{"*_7": {"absent": "bus"}}), ONE_MODEL)
    assert answer["grid"]["n0"]["soak"] == "inconclusive" and [each["step"] for each in answer["actions"]] == [
        "unproved"
    ]


@pytest.mark.parametrize("part", [CheckPlan, FabricPlan])
def test_a_launch_that_outlasts_the_budget_is_ended_and_blames_no_one(accept, monkeypatch, part):
    def hangs(launch, *_, **__):
        monkeypatch.setattr(time, "monotonic", lambda: monotonic() + 1801)
        monkeypatch.setattr(plan, "monotonic", time.monotonic)
        interrupts.check()
        pytest.fail("The budget did not end the launch.")

    def with_a_hang(self):
        with monkeypatch.context() as patch:
            patch.setattr(watch, "start", hangs)
            run(self)

    monotonic, run = time.monotonic, part.run
    monkeypatch.setattr(part, "run", with_a_hang)
    answer = accept(fleet(3), ONE_MODEL)
    assert (answer["status"], answer["exclude"]) == (3, []), answer["text"]


def test_a_soak_that_hangs_near_its_end_is_stopped_with_the_budget(accept, monkeypatch):
    def hangs(launch, folder, show, *_, **__):
        simulated_fleet._Launch(nodes, launch, folder)
        for path in folder.glob("rank-*.soak.json"):
            journal = json.loads(path.read_text())
            path.write_text(json.dumps(journal | {"finished": False}))
        began = monotonic()
        for waited in range(int(journal["seconds"]), 1801, 5):
            monkeypatch.setattr(time, "monotonic", lambda waited=waited: began + waited)
            show(REPLAYING, 0, waited)
        pytest.fail("The budget did not end the soak.")

    def with_a_hang(self):
        with monkeypatch.context() as patch:
            patch.setattr(watch, "start", hangs)
            run(self)

    monotonic, run, nodes = time.monotonic, SoakPlan.run, fleet(1, 1)
    monkeypatch.setattr(SoakPlan, "run", with_a_hang)
    answer = accept(nodes, ONE_MODEL)
    assert (answer["status"], answer["exclude"]) == (3, []) and "hung" in answer["actions"][0]["evidence"]


@pytest.mark.parametrize("words", [["--after=latest"], ["--after="], ["--baseline=none.csv"], ["gpus=1,2"]])
def test_bad_input_is_refused_before_anything_is_stored(accept, words):
    assert accept(fleet(), *words)["status"] == 2 and not Store(Path("mlruns")).ids()


def test_a_job_is_as_long_as_the_budget_and_resumes_when_it_is_requeued(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(interrupts, "install", lambda: None)
    monkeypatch.chdir(tmp_path)
    job = ["launcher=slurm", "nodes=64", "site.gpus_per_node=8", "gpu=h100"]
    assert main(["submit", "accept", "--print", "--minutes=45", *job]) == 0
    script = capsys.readouterr().out
    assert "--nodes=64" in script and "resume=true" in script and re.search(r"--time=00:(4[5-9]|5\d)", script)


def test_a_node_that_calls_itself_by_another_name_has_one_row(accept, monkeypatch):
    def renamed(self, rank):
        info = about(self, rank)
        for each in (info, *([info["node"], info["bus"]] if "node" in info else [])):
            each["host"] = f"own-{each['host']}"
        return info

    about = simulated_fleet._Launch.about
    monkeypatch.setattr(simulated_fleet._Launch, "about", renamed)
    answer = accept(fleet(n1_0={"training": 0.6}), ONE_MODEL)
    assert objections(answer) == {("training", "fail", "n1")} and answer["replace"] == ["n1"]
    assert answer["grid"]["n2"] == dict.fromkeys(TESTS, "pass")


def test_the_parts_that_a_stop_cut_off_take_one_action_which_is_to_resume(accept):
    stop_after(CheckPlan)
    assert accept(fleet(3, 1, n0={"memory": 0.4}), ONE_MODEL)["status"] == 143
    _, action = accept(None, "--sweep=latest")["actions"]
    assert action["hosts"] == ["n1", "n2"] and "resume=true" in action["evidence"]
