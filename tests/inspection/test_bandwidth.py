import dataclasses

import pytest

from scalemark import cli
from scalemark.errors import BadInput
from scalemark.inspection.check import baselines, stages
from scalemark.inspection.check.bandwidth import Minimum, outcomes
from scalemark.inspection.check.terms import RateMinimum
from scalemark.protocol.fabric import Measurement
from scalemark.protocol.findings import Code
from scalemark.store import measurements
from scalemark.store.records import Store
from support.cli import records, scalemark, tiny

MIXED = "model,gpus,batch,images/s,collective,busbw (GB/s),size\nresnet50,8,256,20000,,,\n,16,,,All-Gather,180,8G\n"


def read(tmp_path, text):
    (path := tmp_path / "minimums.csv").write_text(text)
    baseline = baselines.read(str(path), Store(tmp_path))
    return baseline.bandwidths, baseline.points


def test_a_file_can_require_bandwidths_with_or_without_throughput(tmp_path):
    minimums, (reference,) = read(tmp_path, MIXED)
    assert minimums == [Minimum("all_gather", 16, 180, size=2**33)] and reference.runs[0].ips == 20000
    alone = "device,collective,gpus,busbw,note\nH100,allreduce,8,460,from the contract\n"
    assert read(tmp_path, alone) == ([Minimum("all_reduce", 8, 460, card="H100")], [])


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("vgg16,8,64,,,,", "no usable figure for .*vgg16"),
        (",8,,,allreduce,,", "line 4 has no busbw"),
        (",8,,,gossip,5,", "'gossip' is not one that we time"),
        (",1,,,allreduce,5,", "two or more"),
        (",8,,,allreduce,-5,", "cannot be a bandwidth"),
        (",8,,,allreduce,5,big", "is not a size"),
        (",8,,,allreduce,5,16", "is not a size"),
    ],
)
def test_a_bad_row_is_refused(tmp_path, row, message):
    with pytest.raises(BadInput, match=message):
        read(tmp_path, f"{MIXED}{row}\n")


@pytest.mark.parametrize(("headings", "message"), [("busbw (Gb/s),size", "gigabits"), ("busbw,Size (GB)", "its unit")])
def test_a_heading_with_another_unit_is_refused(tmp_path, headings, message):
    with pytest.raises(BadInput, match=message):
        read(tmp_path, f"collective,gpus,{headings}\nallreduce,8,460,16\n")


def test_a_file_can_require_rates_of_each_gpu_even_on_a_row_of_one_cell(tmp_path):
    (path := tmp_path / "minimums.csv").write_text(
        "device,gpus,img/s,Matrix (TFLOP/s),Memory (GB/s),Host copy (GB/s),Notes\n"
        "H100,1,2500,600,,,clause 4\nH100,,,,2800,,\n,,,,,48,\nSigned in March,,,,,,\n"
    )
    baseline = baselines.read(str(path), None)
    rates = [RateMinimum("matrix", 600, "H100"), RateMinimum("memory", 2800, "H100"), RateMinimum("host-copy", 48)]
    assert baseline.rates == rates and [point.rates for point in baseline.points] == [[2500]]
    assert baselines.from_definition("", baselines.to_definition(baseline)).rates == rates


@pytest.mark.parametrize(
    ("text", "message"),
    [
        *(
            (f"gpus,img/s,{name}\n1,900,5", "cannot test")
            for name in ("latency", "memory", "step_ms", "host", "TFLOPs fp8")
        ),
        ("gpus,img/s,mode\n1,900,compiled", "cannot test"),
        ("collective,gpus,busbw,algbw\nallreduce,8,400,200", "cannot test"),
        ("gpus,img/s,images/s per GPU\n2,900,800", "second throughput"),
        ("gpus,img/s,size\n2,900,8G", "has no collective"),
        ("gpus,matrix\n8,4800", "several GPUs"),
        ("precision,matrix\nfp8,1200", "16-bit"),
        ("model,matrix\nresnet50,600", "no usable figure"),
        ("device,memory bandwidth\nH100,3.0", "in GB/s"),
        ("device,matrix\nH100,6e14", "in TFLOP/s"),
        ("device,host copy (Gb/s)\nH100,400", "gigabits"),
        ("device,matrix\n", "no usable figure"),
    ],
)
def test_nothing_in_a_file_is_ignored(tmp_path, text, message):
    with pytest.raises(BadInput, match=message):
        read(tmp_path, text)


def probe(busbw, size=2**30, **changes):
    sizes = [{"bytes": size, "microseconds": 1.0, "bus_gb_s": busbw, "correct": True}]
    measured = dataclasses.replace(Measurement("", "all_reduce", ("a",), 8, sizes), **changes)
    return measurements.record(measured, "e", "s", "measured")


@pytest.mark.parametrize(
    ("probes", "size", "verdicts"),
    [
        ([probe(470), probe(471), probe(472), probe(9, size=2**20)], None, ["pass"]),
        ([probe(470), probe(471), probe(472)], 2**33, ["inconclusive"]),
        ([probe(440), probe(441), probe(442)], 2**30, ["fail"]),
        ([probe(440), probe(470), probe(490)], None, ["inconclusive"]),
        ([probe(900)], None, ["inconclusive"]),
        ([probe(900), probe(900), probe(900, wrong=1)], None, ["fail"]),
        ([probe(900), probe(900), probe(0, outcome="hung", sizes=[])], None, ["fail"]),
        ([probe(900, gpus=4), probe(900, collective="alltoall")] * 3, None, ["inconclusive"]),
        ([probe(900), probe(100, hosts=("b",))] * 3, None, ["pass", "fail"]),
    ],
)
def test_a_pass_needs_repeated_sound_probes_of_that_row(probes, size, verdicts):
    assert [each.verdict for each in outcomes([Minimum("all_reduce", 8, 460, size=size)], probes, 0)] == verdicts


def test_a_probe_that_was_skipped_blames_nobody():
    skipped = dataclasses.replace(probe(0, outcome="failed", sizes=[], hosts=()), status="skipped")
    assert [each.verdict for each in outcomes([Minimum("all_reduce", 8, 460)], [skipped], 0)] == ["inconclusive"]


def test_a_disturbed_probe_passes_nothing():
    shared = [dataclasses.replace(probe(470 + n), findings=[Code.GPU_SHARED.finding()]) for n in range(3)]
    assert [each.verdict for each in outcomes([Minimum("all_reduce", 8, 460)], shared, 0)] == ["inconclusive"]


def test_a_probe_that_ran_for_one_row_does_not_count_against_another():
    rows = [Minimum("all_reduce", 8, 400), Minimum("all_reduce", 8, 90, nodes=2)]
    made = [(rows[0], probe(450 + n)) for n in range(3)] + [
        (rows[1], probe(100 + n, hosts=("a", "b"))) for n in range(3)
    ]
    probes = [dataclasses.replace(record, point=row.label) for row, record in made]
    assert [each.verdict for each in outcomes(rows, probes, 0)] == ["pass", "pass"]


@pytest.mark.integration
def test_check_runs_the_probe_and_judges_it_again_from_the_store(tmp_path):
    def check(busbw, *words):
        (path := tmp_path / "minimums.csv").write_text(f"collective,gpus,busbw,size\nalltoall,2,{busbw},4K\n")
        return scalemark("check", "--baseline", path, "--out", tmp_path / "out", *words)

    # These minimums are so far off that no noise matters.
    done = check(1e-30, "--max-repeats=3", *tiny(tmp_path / "store", "gpus=2")[2:])
    assert done.returncode == 0 and "CPU processes" in done.stdout, done.text
    assert [record["probe"]["name"] for record in records(tmp_path / "store")] == ["alltoall"] * 3
    again = check(900_000, "--sweep=latest", "--store", tmp_path / "store")
    assert again.returncode == 1 and "alltoall" in (tmp_path / "out/junit.xml").read_text(), again.text


@pytest.mark.integration
def test_separate_machines_are_probed_at_once(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(cli.interrupts, "install", lambda: None)
    monkeypatch.setattr(stages.preflight, "boot_ids", lambda hosts: {host: host for host in hosts})
    (tmp_path / "minimums.csv").write_text("collective,gpus,busbw,size\nallreduce,2,900000,4K\n")
    nodes = ["launcher.allocation=hosts", "launcher.hosts=localhost,127.0.0.1", "launcher.per_node=2"]
    words = [*tiny(tmp_path / "store", "gpus=2", *nodes, "launcher.interface=lo")[2:], "--max-repeats=2"]
    assert cli.main(["check", f"--baseline={tmp_path}/minimums.csv", f"--out={tmp_path}/out", *words]) in (1, 3)
    assert capsys.readouterr().out.count("2 runs on 2 nodes") == 2
    probed = sorted((record["system"]["hosts"][0], record["status"]) for record in records(tmp_path / "store"))
    assert probed == [("127.0.0.1", "ok")] * 2 + [("localhost", "ok")] * 2
