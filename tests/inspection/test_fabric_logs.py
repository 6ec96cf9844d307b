"""`scalemark fabric LOGS…`, and what it prints and writes."""

import io
import itertools
import json
import shlex
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import pytest

from scalemark.cli import main
from scalemark.importers import nccl_tests
from scalemark.inspection import output
from scalemark.inspection.fabric import capacity
from scalemark.inspection.fabric import judge as judging
from support.made_network import log

HOSTS = "abcdefgh"
MADE_UP = Path(__file__).with_name("nccl_logs")


@pytest.fixture
def judge(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(output, "page", lambda *_: "")  # drawing is slow, and has its own test

    def run(*arguments):
        status = main(["fabric", *map(str, arguments), "--json", "--out", str(tmp_path / "out")])
        answer = json.loads(capsys.readouterr().out)
        assert status == {"pass": 0, "fail": 1, "inconclusive": 3}[answer["verdict"]]
        answer["blamed"] = [(each["kind"], *each["hosts"]) for each in answer["suspects"]]
        return answer

    return run


def pairs(tmp_path, speed=lambda a, b: 400, hosts=HOSTS, name="", **options):
    folder = tmp_path / "logs"
    folder.mkdir(exist_ok=True)
    for (i, a), (j, b) in itertools.combinations(enumerate(hosts), 2):
        (folder / f"{name}{i}{j}.log").write_text(log([a, b], speed(a, b), **options))
    return folder


def test_a_real_sound_cluster_passes(samples, judge):
    answer = judge(samples / "samples/nccl_tests/pairs_10_nodes", "--links", "8xNDR")
    assert (answer["verdict"], len(answer["measurements"])) == ("pass", 90)


@pytest.mark.parametrize(
    ("name", "links", "verdict", "words"),
    [
        ("same_pair_slow_once", "2x200G", "fail", ["tuesday.log gave 6.1"]),
        ("no_mpi_one_after_another.log", "2x200G", "inconclusive", ["MPI=1"]),
        ("no_mpi_interleaved.log", "2x200G", "inconclusive", ["MPI=1", '["n1", "n2"]']),
        ("h800_sound.log", "nvlink4", "pass", []),
        ("nvl72_sound.log", "4x400G,nvlink5", "pass", []),
        ("nvl72_sound.log", None, "pass", []),
        ("nvl72_sound.log", "4x400G", "inconclusive", ["NCCL_MNNVL_ENABLE"]),
        ("one_gpu_two_nics_half.log", "2x100G", "inconclusive", ["1 of the 2"]),
        ("one_port_four_lanes.log", "4xEDR", "fail", ["one NIC", "ibstat"]),
        ("one_port_four_lanes.log", "EDR", "pass", []),
        ("tables_without_ranks", None, "inconclusive", ["Rank"]),
        ("two_nodes_one_name.log", "4x400G,nvlink4", "inconclusive", ["twice"]),
        ("tag_inside_row.log", "2x400G", "pass", []),
        ("mpich_rank_prefix.log", "2x200G", "fail", ["5.1 GB/s"]),
        ("rccl_algo_columns.log", "2x400G", "pass", []),
    ],
)
def test_logs_as_people_bring_them(name, links, verdict, words, judge):
    answer = judge(MADE_UP / name, *(["--links", links] if links else []))
    reasons = json.dumps([answer["faults"], answer["missing"]])
    assert (answer["verdict"], answer["blamed"]) == (verdict, [])
    assert [word for word in words if word not in reasons] == []


def judged(logs, links):
    runs = [run for number, text in enumerate(logs) for run in nccl_tests.parse(text.splitlines(), f"{number}.log")]
    return judging.judge(runs, links=links and capacity.parse(links))


@pytest.mark.parametrize(
    ("card", "hosts", "per_node", "links", "gb_s", "verdict"),
    [
        ("A800-SXM4-80GB", "a", 8, "nvlink3", 155, "pass"),
        ("A800-SXM4-80GB", "a", 8, "nvlink3", 80, "fail"),
        ("H100 80GB HBM3", "a", 8, "nvlink=900GB/s", 370, "pass"),
        ("H100 80GB HBM3", "a", 8, "nvlink4", 160, "fail"),
        ("X1", "a", 8, "nvlink=200GB/s", 160, "pass"),
        ("X1", "a", 8, "nvlink=400GB/s", 160, "fail"),
        ("H100 PCIe", "a", 8, "nvlink4", 20, "inconclusive"),
        ("L40S", "ab", 8, "2x400G", 15, "inconclusive"),
        ("L40S", "ab", 1, "200G", 5, "fail"),
        ("GB10", "ab", 1, "2x100G", 23, "pass"),
        ("GB10", "ab", 1, "2x100G", 15, "inconclusive"),
        ("GB10", "ab", 1, "2x100G", 3, "fail"),
        ("GB200", "abc", 4, "4x400G,nvlink5", 190, "pass"),
        ("GB200", "abc", 4, "4x400G,nvlink5", 480, "inconclusive"),
        ("GB200", "abc", 4, "4x400G,nvlink5", 60, "fail"),
        ("GH200 480GB", "ab", 1, None, 23, "inconclusive"),
    ],
)
def test_a_log_is_held_to_the_links_that_its_card_has(card, hosts, per_node, links, gb_s, verdict):
    assert judged([log(hosts, gb_s, per_node=per_node, card=card)], links).verdict == verdict


@pytest.mark.parametrize(("gb_s", "verdict"), [(370, "pass"), (30, "inconclusive")])
@pytest.mark.parametrize("others", [["ac"], ["ac", "ab", "bc"]])
@pytest.mark.parametrize("finished", [True, False])
def test_healthy_logs_do_not_hide_a_slow_one_of_another_size(others, finished, gb_s, verdict):
    logs = [log(pair, 370) for pair in ("ab", "bc", "ac")]
    logs += [log(pair, gb_s, sizes=[2**30], finished=finished) for pair in others]
    assert judged(logs, "8x400G").verdict == verdict


@pytest.mark.parametrize(("gb_s", "verdict"), [(150, "pass"), (3, "inconclusive")])
def test_latency_excuses_a_short_log_only_so_far(gb_s, verdict):
    assert judged([log("ab", 370), log("ab", gb_s, sizes=[2**26])], "8x400G").verdict == verdict


@pytest.mark.parametrize(("hosts", "peers"), [("ab", []), (["localhost"], []), ("ab", ["ac", "bc", "ad", "bd", "cd"])])
def test_a_slow_cycle_counts(hosts, peers):
    def cycle(number, hosts, gb_s):
        [run] = nccl_tests.parse(log(hosts, gb_s).splitlines(), "".join(hosts))
        return replace(run, round=number)

    runs = [cycle(0, hosts, 370), cycle(1, hosts, 30), cycle(2, hosts, 370), *(cycle(0, each, 370) for each in peers)]
    judgement = judging.judge(runs, links=capacity.parse("8x400G,nvlink4" if len(hosts) > 1 else "nvlink4"))
    assert judgement.verdict == "fail"
    assert [each.located for each in judgement.suspects] == [True] * bool(peers)


@pytest.mark.parametrize(("wrong", "verdict"), [(0, "inconclusive"), (1, "fail")])
def test_a_log_of_unknown_shape_blames_no_node_and_is_no_peer(wrong, verdict):
    alone = [log(host, 370, card="H100 80GB HBM3") for host in "abc"]
    judgement = judged([*alone, log("aa", 190, per_node=4, wrong=wrong, card="H100 80GB HBM3")], None)
    assert (judgement.verdict, judgement.suspects) == (verdict, [])


@pytest.mark.parametrize(("links", "verdict"), [(None, "inconclusive"), ("8x400G", "fail")])
def test_pairs_that_are_all_slow_do_not_pass(links, verdict):
    assert judged([log(pair, 1.2) for pair in itertools.combinations("abcd", 2)], links).verdict == verdict


def test_suspects_are_ranked_and_only_suspicions(tmp_path, judge):
    def speed(a, b):
        mostly = "c" in (a, b) and a + b not in ("ac", "cd")
        return 120 if "h" in (a, b) else 200 if a + b == "ab" else 280 if mostly else 400

    answer = judge(pairs(tmp_path, speed))
    assert (answer["verdict"], answer["blamed"]) == ("fail", [("node", "h"), ("link", "a", "b"), ("node", "c")])
    assert not any(suspect["confirmed"] for suspect in answer["suspects"])


@pytest.mark.parametrize(("hosts", "links"), [("ab", "8x400G"), ("a", "nvlink4")])
def test_the_worst_log_of_the_same_nodes_counts(hosts, links, tmp_path, judge):
    (tmp_path / "good.log").write_text(log(hosts, 370))
    (tmp_path / "small.log").write_text(log(hosts, 20, sizes=[2**20]))
    assert judge(*tmp_path.glob("*.log"), "--links", links)["verdict"] == "pass"
    (tmp_path / "slow.log").write_text(log(hosts, 50))
    [fault] = judge(*tmp_path.glob("*.log"), "--links", links)["faults"]
    assert "slow.log gave 50 GB/s" in fault


def test_a_good_log_does_not_clear_a_link_that_is_slower_than_its_peers(tmp_path, judge):
    folder = pairs(tmp_path, hosts="abcd")
    (folder / "again.log").write_text(log("cd", 50))
    assert judge(folder, "--links=8x400G")["blamed"] == [("link", "c", "d")]


def test_a_log_of_nothing_but_a_crash_fails(tmp_path, judge):
    folder = pairs(tmp_path, hosts="ab")
    (folder / "crash.log").write_text("c: Test NCCL failure common.cu:958 'unhandled system error'\n")
    answer = judge(folder, "--links=8x400G")
    [fault] = answer["faults"]
    assert "crash.log" in fault and "on c" in fault
    assert [run["failed_on"] for run in answer["measurements"]] == [[], ["c"]]


def test_logs_of_unlike_nodes_go_with_the_lesser_card(tmp_path, judge):
    for one, other in itertools.combinations("abcd", 2):
        lines = log([one, other], 230 if other == "d" else 370).splitlines(keepends=True)
        text = "".join(line.replace("H100", "A100-SXM4-80GB") if " on d " in line else line for line in lines)
        (tmp_path / f"{one}{other}.log").write_text(text.replace("H100", "H100 80GB HBM3"))
    assert judge(*tmp_path.glob("*.log"), "--links=8x400G")["verdict"] == "pass"


def test_gpu_counts_are_compared_apart(tmp_path, judge):
    pairs(tmp_path)
    assert judge(pairs(tmp_path, lambda a, b: 45, "abc", "one", per_node=1), "--links=8x400G")["verdict"] == "pass"


@pytest.mark.parametrize("links", [[], ["--links=8x400G"]])
def test_peers_that_only_agree_do_not_pass(tmp_path, judge, links):
    pairs(tmp_path, hosts="abc")
    folder = pairs(tmp_path, lambda a, b: 47, "xyz", "other", sizes=(2**30, 2**33 // 7))
    assert judge(folder, *links)["verdict"] == "inconclusive"


def test_two_switches_are_two_sound_speeds(tmp_path, judge):
    folder = pairs(tmp_path, lambda a, b: 400 if (a < "e") == (b < "e") else 300)
    assert judge(folder, "--links=8x400G")["verdict"] == "pass"
    answer = judge(pairs(tmp_path, lambda a, b: 400 if (a < "e") == (b < "e") and b != "h" else 300), "--links=8x400G")
    assert (answer["blamed"], [gap["hosts"] for gap in answer["missing"]]) == ([], [["h"]])


def test_absent_cut_and_empty_logs_are_missing_evidence(tmp_path, judge):
    folder = pairs(tmp_path)
    (folder / "01.log").unlink()
    (folder / "23.log").write_text(log("cd", 0.5, sizes=[1024], finished=False))
    (folder / "45.log").write_text(log("ef", 400, sizes=[]))
    (folder / "other.log").touch()
    answer = judge(folder, "--links=8x400G")
    assert (answer["verdict"], answer["blamed"]) == ("inconclusive", [])
    assert sorted(gap["hosts"] for gap in answer["missing"]) == [[], ["a", "b"], ["c", "d"], ["e", "f"]]


def test_wrong_values_fail_at_full_speed_whatever_another_log_says(tmp_path, judge):
    folder = pairs(tmp_path)
    (folder / "again.log").write_text(log("cd", 400, wrong=1))
    answer = judge(folder)
    assert (answer["verdict"], answer["blamed"]) == ("fail", [("link", "c", "d")])


def test_logs_from_localhost_are_different_machines(tmp_path, judge):
    for index, gb_s in enumerate([480, 481, 300]):
        (tmp_path / f"{index}.log").write_text(log(["localhost"], gb_s))
    [fault] = judge(*tmp_path.glob("*.log"))["faults"]
    assert "2.log" in fault


@pytest.mark.parametrize(
    ("links", "verdict"), [("200Gb/s", "pass"), ("NDR", "fail"), ("25G", "inconclusive"), ("nvlink4", "inconclusive")]
)
def test_a_pasted_log_is_set_against_its_links(links, verdict, judge, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(log("ab", 24, per_node=1).strip().encode())))
    answer = judge("-", "--links", links)
    assert (answer["verdict"], answer["measurements"][0]["avg_busbw"]) == (verdict, 24)


@pytest.mark.parametrize(
    ("name", "advice"), [("absent", "Check the path"), ("notes.txt", "all_reduce_perf"), ("", "no log")]
)
def test_bad_input_is_refused_and_leaves_no_earlier_pass(name, advice, tmp_path, capsys):
    for file in ("notes.txt", "junit.xml"):
        (tmp_path / file).write_text("hello\n")
    assert main(["fabric", str(tmp_path / name), "--out", str(tmp_path)]) == 2
    assert advice in capsys.readouterr().err and not (tmp_path / "junit.xml").exists()


def test_host_names_stay_text_in_the_page_the_xml_and_the_shell(tmp_path, capsys):
    odd = "<script>$(x);'&"
    folder = pairs(tmp_path, lambda a, b: 200 if b == odd else 400, ["a", "b", "c", odd])
    assert main(["fabric", str(folder), "--links=8x400G", "--out", str(tmp_path / "out")]) == 1
    [line] = [line for line in capsys.readouterr().out.splitlines() if "--exclude" in line]
    assert shlex.split(line) == [f"--exclude={odd}"]
    page = (tmp_path / "out/index.html").read_text()
    assert "<script>" not in page and "&lt;script&gt;" in page and "image/svg+xml" in page
    cases = ElementTree.parse(tmp_path / "out/junit.xml").iter("testcase")
    failed = {case.get("name"): case.find("failure") is not None for case in cases}
    assert failed == {f"node {host}: network": host == odd for host in [odd, "a", "b", "c"]}


def _with_last_row(text, old, new, count):
    rows = text.split("\n")
    rows[-4] = rows[-4].replace(old, new, count)
    return "\n".join(rows)


SOUND = log("gh", 400)
SLOW_HALVES = log("gh", 30, finished=False).splitlines()[-1].replace("float", "half")


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("job.err", "srun: error: Node failure on g\n", "Node failure on g"),
        ("gh.txt", "ssh: connect to host h port 22: No route to host\n", "No route"),
        ("gh.log", "Something that no launcher is known to say\n", "holds no test"),
        ("gh.log", SOUND + "=== i,j ===\nsrun: error: i: task 0: Segmentation fault\n" + SOUND, "i: task 0"),
        ("gh.log", _with_last_row(SOUND, "400.00", " 30.00", 1), "to 30 GB/s"),
        ("gh.log", _with_last_row(SOUND, "400.00", " 10.00", 2), "to 10 GB/s"),
        (
            "gh.log",
            SOUND.replace("# Out", "g:1:2 [3] ib.cc:1 NCCL WARN NET/IB : async event : port error\n# Out"),
            "port",
        ),
        ("gh.log", _with_last_row(SOUND, " -1 ", " -1libfabric: 3 retries\n ", 1), "8,589,934,592 bytes"),
        ("gh.log", SOUND.replace("# Out", SLOW_HALVES + "\n# Out"), "to 30 GB/s"),
        ("g.log", log("g", 400), "two or more nodes"),
    ],
    ids=lambda value: value[:8],
)
def test_trouble_beside_healthy_logs_prevents_a_pass(tmp_path, judge, name, text, words):
    folder = pairs(tmp_path, hosts="abc")
    (folder / "README.md").write_text("Monday's runs\n")
    assert judge(folder, "--links", "8x400G")["verdict"] == "pass"
    (folder / name).write_text(text)
    answer = judge(folder, "--links", "8x400G")
    assert answer["verdict"] == "inconclusive" and words in json.dumps(answer["missing"])


@pytest.mark.parametrize(("size", "message"), [(2**31, "libfabric: 3 retries"), (2**33, "g:1:2 [0] NCCL INFO Done")])
def test_other_output_in_a_small_row_or_in_one_that_is_mended_still_passes(size, message):
    start = f"{size // 4:12}     float     sum      -1"
    assert start in SOUND
    assert judged([SOUND.replace(start, f"{start}{message}\n")], "8x400G").verdict == "pass"


def test_a_slow_log_with_no_peer_names_its_nodes(tmp_path, judge):
    (tmp_path / "x.log").write_text(log(["n7", "n8"], 20))
    assert "n7" in judge(tmp_path / "x.log", "--links", "8x400G")["faults"][0]


@pytest.mark.parametrize(
    ("kind", "verdict"), [("int8 sum", "pass"), ("float prod", "pass"), ("half sum", "inconclusive")]
)
def test_only_trainings_types_must_keep_up_with_a_logs_best(kind, verdict):
    rows = "\n".join(log("gh", 150, finished=False).splitlines()[-3:]).replace("float     sum", kind)
    assert judged([SOUND.replace("# Out", f"{rows}\n# Out")], "8x400G").verdict == verdict


@pytest.mark.parametrize(("gb_s", "verdict"), [(5, "inconclusive"), (180, "pass")])
def test_a_stall_below_the_largest_sizes_prevents_a_pass(gb_s, verdict):
    sound, slow = (log("gh", each, finished=False).splitlines()[-3] for each in (400, gb_s))
    assert judged([SOUND.replace(sound, slow)], "8x400G").verdict == verdict


def _gather(gb_s):
    return log("gh", gb_s, "gather_perf").replace(f"{gb_s * 16 / 30:6.2f}", f"{gb_s * 16 / 15:6.2f}")


@pytest.mark.parametrize(("gb_s", "verdict"), [(1, "inconclusive"), (15, "pass")])
def test_a_healthy_all_reduce_does_not_hide_a_gather_that_crawls(gb_s, verdict):
    assert judged([SOUND, _gather(gb_s)], "8x400G").verdict == verdict


@pytest.mark.parametrize(
    ("text", "links", "words"),
    [
        (_gather(45), "8x400G", "add all_reduce"),
        (log("gh", 400, finished=False), "8x400G", "to its end"),
        (SOUND, "nvlink4", "Name the NICs"),
    ],
    ids=["gather", "cut short", "only NVLink"],
)
def test_links_that_were_given_are_not_asked_for(text, links, words):
    said = " ".join(check.message for check in judged([text], links).missing)
    assert words in said and "Give --links" not in said
