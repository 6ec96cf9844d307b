"""Logs of nccl-tests are generated over prefixes, layouts and interleavings, and must read back as written."""

import json
import random

import pytest

from scalemark.errors import BadInput
from scalemark.importers import nccl_tests

SIZES = [2**20, 2**26, 2**30, 2**33]
# Each prefix, and whether its launcher repeats it within a row.
PREFIXES = [
    ("", False),
    ("[0] ", True),
    ("[1,0]<stdout>:", True),
    ("[prterun-n1-77@1,0]<stdout>: ", True),
    (" 0: ", False),
    ("node-7: ", False),
    ("[pod/nccl-launcher-x7/main] ", False),
    ("2026-03-04 05:06:07 INFO ", False),
    ("2026-03-04T05:06:07.123Z ", False),
    ("> ", False),
    ("job 12 3 | ", False),
]
AFTER_EACH_HALF = [{}, {"#bitdiff": "0"}, {"i_min": "11.0", "i_max": "12.5", "i_p99": "12.4", "i_cv%": "0.52"}]
AT_THE_END = [{}, {"timestamp": "2026-01-02 03:04:05"}, {"algo": "RING", "proto": "LL128", "nchannels": "16"}]


class Run:
    """A random all-reduce on two GPUs of each host. `cycles` holds each row's size, busbw and wrong values."""

    def __init__(self, rng, hosts):
        self.rng, self.hosts = rng, hosts
        sizes = SIZES[rng.randrange(len(SIZES)) :]
        self.cycles = [
            [(size, round(rng.uniform(1, 900), 2), rng.choice([0, 0, 0, 7])) for size in sizes]
            for _ in range(rng.choice([1, 1, 3]))
        ]

    def half(self, size, busbw):
        gpus = 2 * len(self.hosts)
        algbw = busbw * gpus / (2 * gpus - 2)
        return round(size / algbw / 1e3, 2), round(algbw, 2), busbw

    def lines(self):
        """Each line as the pieces in which it is flushed."""
        rng = self.rng
        extra, end, halves = rng.choice(AFTER_EACH_HALF), rng.choice(AT_THE_END), rng.choice([1, 2, 2])
        root = rng.choice([{}, {"root": "-1"}])
        yield ["# Collective test starting: all_reduce_perf"]
        yield ["# nThread 1 nGpus 1 minBytes 8 maxBytes 8589934592 step: 2(factor) warmup iters: 5"]
        for rank in range(2 * len(self.hosts)):
            yield [f"#  Rank {rank} Group 0 Pid 41 on {self.hosts[rank // 2]} device {rank % 2} [0x1b] NVIDIA H800"]
        half = [rng.choice(["time", "cputime"]), "algbw", "busbw", "#wrong", *extra]
        yield ["  ".join(["#", "size", "count", "type", "redop", *root, *half * halves, *end])]
        for size, busbw, wrong in (row for cycle in self.cycles for row in cycle):
            pieces = [[size, size // 4, "float", "sum", *root.values()]]
            pieces += [[*self.half(size, busbw), wrong, *extra.values()]]
            pieces += [[*self.half(size, round(busbw * 0.9, 2)), 0, *extra.values()]] * (halves - 1)
            pieces[-1] = [*pieces[-1], *end.values()]
            yield ["".join(f"  {cell}" for cell in piece) for piece in pieces]
        yield ["# Out of bounds values : 0 OK"]
        yield ["# Avg bus bandwidth    : 12.5 "]

    def document(self):
        def half(size, busbw, wrong):
            return dict(zip(("time", "alg_bw", "bus_bw", "nwrong"), (*self.half(size, busbw), wrong), strict=True))

        device = {"group": 0, "pid": 41, "device": 0, "device_hex": "0000:1b:00", "device_info": "NVIDIA H800"}
        devices = [{"rank": 2 * index, "hostname": host, **device} for index, host in enumerate(self.hosts)]
        results = [
            {"size": size, "type": "float", "redop": "sum", "root": "    -1"}
            | {"out_of_place": half(size, busbw / 2, 0), "in_place": half(size, busbw, wrong)}
            for cycle in self.cycles
            for size, busbw, wrong in cycle
        ]
        return {
            "args": ["./build/all_reduce_perf", "-g", "2"],
            "config": {"nthreads": 1, "ngpus": 2, "minimum_bytes": 8, "devices": devices},
            "results": results,
            "out_of_bounds": {"count": 0, "okay": "true"},
            "average_bus_bandwidth": {"bandwidth": 12.5, "okay": "unchecked"},
        }

    def expected(self):
        shape = ("all_reduce", tuple(self.hosts), 2 * len(self.hosts), "NVIDIA H800", "ok", None)
        return [
            (*shape, index, [(size, busbw, not wrong) for size, busbw, wrong in cycle], sum(row[2] for row in cycle))
            for index, cycle in enumerate(self.cycles)
        ]


def read(path, content):
    path.write_text(content)
    return [
        (m.collective, m.hosts, m.gpus, m.device, m.outcome, m.doubt, m.round, sizes, m.wrong)
        for m in nccl_tests.read(path)
        for sizes in [[(size["bytes"], size["bus_gb_s"], size["correct"]) for size in m.sizes]]
    ]


def test_a_text_log_reads_back_as_written(tmp_path):
    for seed in range(88):
        rng = random.Random(seed)
        prefix, repeats = PREFIXES[seed % len(PREFIXES)]
        runs = [Run(rng, rng.sample(["n1", "n2", "11", "gpu-3.lan"], rng.randint(1, 3))) for _ in range(2)]
        content = ""
        for run in runs:
            debug = f"{run.hosts[0]}:41:52 [0] NCCL INFO Connected 2 4 rings 0,1\n{prefix}"
            for first, *others in run.lines():
                joints = [prefix if repeats else "", debug]
                content += prefix + first + "".join(rng.choice(joints) + piece for piece in others) + "\n"
        assert read(tmp_path / "x.log", content) == [each for run in runs for each in run.expected()], seed


def test_json_reads_back_as_written(tmp_path):
    for seed in range(20):
        rng = random.Random(seed)
        run = Run(rng, ["n1", "n2", "n3"][: rng.randint(1, 3)])
        content = json.dumps(run.document(), indent=rng.choice([None, 2]))
        assert read(tmp_path / rng.choice(["x.json", "x.json.0", "x.log"]), content) == run.expected(), seed
        assert nccl_tests.SIGNATURE.search(content)
    with pytest.raises(BadInput, match="cut short"):
        read(tmp_path / "x.json", content[:-40])


def test_json_keeps_how_a_test_ended():
    document = Run(random.Random(0), ["n1"]).document()
    document["average_bus_bandwidth"]["okay"] = "false"
    assert nccl_tests.parse([json.dumps(document)], "x")[-1].outcome == "failed"
    early = json.dumps(document).replace("bandwidth", "bandwidith")
    assert nccl_tests.parse([early], "x") == nccl_tests.parse([json.dumps(document)], "x")
    del document["average_bus_bandwidth"], document["out_of_bounds"]
    assert nccl_tests.parse([json.dumps(document)], "x")[-1].outcome == "incomplete"
    assert nccl_tests.parse([json.dumps(document | {"errors": ["socket closed"]})], "x")[-1].reason == "socket closed"


def test_runs_that_print_at_once_never_give_one_host_the_figures_of_another():
    doubts = set()
    for seed in range(300):
        rng = random.Random(seed)
        runs = {host: Run(rng, [host]) for host in ["n1", "n2", "n3"][: rng.randint(2, 3)]}
        waiting, lines = [["".join(pieces) for pieces in run.lines()] for run in runs.values()], []
        while waiting := [each for each in waiting if each]:
            source, count = rng.choice(waiting), rng.choice([1, 2, 5, 30])
            lines += source[:count]
            del source[:count]
        found = nccl_tests.parse(lines, "x.log")
        assert {host for m in found for host in m.hosts} == set(runs), seed
        for m in found:
            doubts.add(m.doubt)
            if m.doubt:
                assert (m.outcome, m.sizes) == ("incomplete", []) and "MPI=1" in m.reason, seed
            elif m.sizes:
                [host] = m.hosts
                assert [size["bus_gb_s"] for size in m.sizes] == [row[1] for row in runs[host].cycles[m.round]], seed
    assert doubts == {None, "unjoined"}
