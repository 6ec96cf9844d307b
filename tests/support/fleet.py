"""A made-up fleet, with every kind of sweep that the report draws. None of its figures is a measurement."""

import itertools
import math
import random

from support.made import result

# Name, images/s at fp16 and batch 256, watts, and the largest batch that fits.
CARDS = [
    (f"Example {letter}{100 * (n + 1)}", 5000 * 0.82**n, 650 - 40 * n, 512 if n % 2 == 0 else 256)
    for n, letter in enumerate("ABCDEFGHJKLM")
]
SPEEDS = {"fp16": 1, "bf16": 0.96, "tf32": 0.5, "fp32": 0.25, "synthetic": 1, "dali": 0.97, "imagenet": 0.7}


def run(card, noise, gpus=1, batch=256, precision="fp16", data="synthetic", site="lab", **fields):
    name, speed, watts, largest = card
    speed *= gpus * SPEEDS[precision] * SPEEDS[data] * (batch / (batch + 32)) * 1.125 * noise.gauss(1, 0.005)
    speed /= 1 + 0.02 * (1 + largest / 512) * math.log2(gpus)
    host = f"{site}-{watts}"
    cards = [{"name": name, "uuid": f"{host}-{n}", "memory": largest * 2**26, "power_limit_w": watts} for n in range(8)]
    node = {"host": host, "cpu": "Example CPU", "usable_cores": 64, "memory": 2**39, "gpus": cards}
    system = {"nodes": [node], "uuids": [gpu["uuid"] for gpu in cards[:gpus]], "software": {"torch": "2.14.1"}}
    fields |= {"dataset": None if data == "synthetic" else {"kind": "real", "id": "imagenet"}}
    if batch > largest:
        fields |= {"status": "oom", "reason": f"Out of memory at batch={batch} on {name}.", "metrics": {}}
    else:
        fields["metrics"] = {"total_ips": speed, "images_per_joule": speed / gpus / watts, "peak_memory_gb": batch / 20}
    settings = {"precision": precision, "data": data, "gpu": None}
    return result(gpus, batch=batch, device=name, host=host, settings=settings, system=system, **fields)


def study(cards=CARDS, repeats=3, site="lab"):
    noise = random.Random(0)
    sweeps = [{"gpus": gpus} for gpus in (1, 2, 4)] + [{"gpus": gpus, "batch": 256 // gpus} for gpus in (2, 4)]
    sweeps += [{"batch": batch} for batch in (64, 128, 512)] + [{"data": data} for data in ("dali", "imagenet")]
    sweeps += [{"precision": precision} for precision in ("fp32", "tf32", "bf16")]
    return [
        run(card, noise, site=site, repeat=n, **sweep)
        for card, sweep, n in itertools.product(cards, sweeps, range(repeats))
    ]
