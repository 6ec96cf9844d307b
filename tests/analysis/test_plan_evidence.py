"""A plan promises nothing that the same machine's other runs contradict."""

import dataclasses

import pytest

from scalemark.analysis.compare.prices import Offer, Prices
from scalemark.analysis.plan import text
from scalemark.analysis.plan.job import Job
from scalemark.analysis.plan.options import plan
from scalemark.protocol.findings import Code
from scalemark.protocol.units import IMAGES
from support.made import result

SIZE = 3_600_000
HOSTS = Prices([Offer("H100", 8, 8, quote=host, server_gpus=8, host=host) for host in "ab"], "USD")


def sweep(counts=(1, 2, 4, 8), **fields):
    return [result(gpus, 1000 * gpus, **fields) for gpus in counts]


def reading(gpus, ips, kind="real", images=SIZE, settings=None, **fields):
    dataset = {"kind": kind, "id": f"{kind}-{images}", "count": images}
    return result(gpus, ips, settings={"data": "dali"} | (settings or {}), dataset=dataset, **fields)


def planned(runs, prices=None, **limits):
    return plan(runs, Job(IMAGES, SIZE, 10, **limits), prices)


def speeds(made):
    return {option.gpus: round(option.speed.rate.value) for option in made.options}


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"status": "failed", "reason": "NCCL error", "metrics": {}}, "NCCL error"),
        ({"status": "timeout", "metrics": {}, "system": {}}, "timeout"),
        ({"status": "oom", "metrics": {}}, "8 x H100 on a"),
        ({"findings": [Code.THROTTLED.finding()]}, "throttled"),
    ],
)
def test_a_count_that_went_wrong_is_named_and_not_projected(fields, words):
    made = planned([*sweep((1, 2, 4)), dataclasses.replace(result(8, 4000), **fields)], deadline_hours=2)
    assert max(speeds(made)) == 4 and not made.recommended
    assert words in " ".join(text.answer(made))


@pytest.mark.parametrize(
    "fields",
    [{"status": "skipped"}, {"device": "NVIDIA A100"}, {"settings": {"model": "vgg16"}}, {"host": "b"}],
)
def test_a_failure_of_something_else_stops_no_projection(fields):
    made = planned([*sweep((1, 2, 4)), result(8, None, **{"status": "failed"} | fields)], HOSTS, deadline_hours=2)
    assert made.recommended.gpus == 8 and "was tried" not in " ".join(text.answer(made))


@pytest.mark.parametrize("stand_in", [result(8, 8000), reading(8, 8000, "generated"), reading(8, 8000, images=9469)])
def test_the_jobs_data_overrules_a_faster_stand_in_though_another_card_has_not_read_it(stand_in):
    made = planned([stand_in, reading(8, 3000), result(1, 100, device="NVIDIA A100")], deadline_hours=2)
    assert speeds(made) == {1: 100, 8: 3000} and not made.recommended
    assert "slowed to 3,000" in " ".join(text.answer(made))


def test_a_run_whose_data_kept_up_leaves_the_rest_of_the_sweep():
    made = planned([*sweep((1, 2, 4)), reading(1, 950)], deadline_hours=3)
    assert speeds(made) == {1: 950, 2: 2000, 4: 4000, 8: 8000}
    assert made.recommended.speed.rate.low == pytest.approx(3800)
    assert "not tried on the job's dataset" in text.answer(made)[0]


def test_a_run_that_is_slow_for_another_reason_rules_nothing_out():
    assert speeds(planned([*sweep(), reading(1, 300, settings={"precision": "fp32"})]))[8] == 8000


def test_a_starved_run_on_one_gpu_asks_for_the_other_counts():
    made = planned([*sweep(), reading(1, 500)])
    assert speeds(made) == {1: 500} and "Measure `gpus=8`" in " ".join(text.answer(made))


def test_one_quoted_hosts_slow_data_says_nothing_of_another():
    made = planned([result(8, 8000), reading(8, 3000), result(8, 7000, host="b")], HOSTS)
    assert {option.offer.host: option.speed.rate.value for option in made.options} == {"a": 3000, "b": 7000}


def test_a_quote_that_shares_a_speed_is_told_of_the_machine_that_throttled():
    prices = Prices([Offer("H100", 8, 8, quote="Acme", server_gpus=8)], "USD")
    made = planned([result(8, 8000), result(8, 4000, host="hot", findings=[Code.THROTTLED.finding()])], prices)
    assert "not from hot" in text.answer(made)[1]
