"""Judgements of `scalemark accept`, made from checks, for the tests of its document."""

import uuid

from scalemark.analysis.statistics import Estimate
from scalemark.analysis.targets import FLEET, Target
from scalemark.inspection import order
from scalemark.inspection.accept.judgement import TESTS, AcceptJudgement, Visit
from scalemark.inspection.judgement import WORST_FIRST, Check
from scalemark.inspection.reference import Comparison, Outcome

CARD = "NVIDIA H100 80GB HBM3"


def gpu(host, index):
    return Target("gpu", (host,), index, f"GPU-{uuid.uuid5(uuid.NAMESPACE_DNS, f'{host} {index}')}")


def node(*hosts):
    return Target.of_hosts(hosts)


def inventory(host):
    cards = [
        {
            "index": n,
            "name": CARD,
            "uuid": gpu(host, n).uuid,
            "memory": 85 * 10**9,
            "serial": f"165402300{n}{host[-3:]}",
        }
        for n in range(8)
    ]
    return {"host": host, "gpus": cards, "infiniband": [f"mlx5_{n}:1" for n in range(8)], "driver": "580.65"}


def trained(target, share=0.62, subtest="training"):
    verdict = "pass" if share >= 0.95 else "fail"
    comparison = Comparison(subtest, target, target.name, "images/s", [share], [1], "the median device")
    figures = {"comparison": comparison, "reason": "It is slow." * (share < 0.95), "limit": 0.95}
    message = f"It gives {share:.0%} of the median device."
    return Outcome("training", target, verdict, message, share, subtest=subtest, ratio=Estimate(share), **figures)


def accepted(*checks, hosts=("n0", "n1", "n2", "n3"), **fields):
    grid = {host: dict.fromkeys(TESTS, "pass") for host in hosts}
    for check in checks:
        for host in check.target.hosts:
            grid[host][check.test] = min(grid[host][check.test], check.verdict, key=WORST_FIRST.index)
    inventories = {host: inventory(host) for host in hosts}
    ordered = order.lines(order.Order(len(hosts), "H100", 80, 8, 8), list(inventories.values()), len(hosts))
    visit = Visit("20260131-090000-ab12", "2026-01-31T09:00:00Z", "2026-01-31T09:29:00Z", list(hosts))
    own = {"grid": grid, "inventories": inventories, "order": ordered, "visits": [visit], "contract": "contract.csv"}
    return AcceptJudgement([Check("health", FLEET, "pass", "As ordered."), *checks], **own | fields)
