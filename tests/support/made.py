"""Made-up inputs: results, machines and pictures."""

import dataclasses
import itertools
import random

from PIL import Image

from scalemark.datasets import catalogue, find
from scalemark.driver.plan.probe import Machine
from scalemark.protocol.findings import Code
from scalemark.protocol.listing import Shard
from scalemark.protocol.result import Result
from scalemark.protocol.spec import MIN_STEPS, Data, Spec, Tuning
from scalemark.store.records import Store

_numbers = itertools.count()
RESNET50 = {"image_size": 224, "parameters": 25_557_032, "flops": 24_300_000_000, "activations": 86_000_000}
RESNET50["plain_stem"] = True
RESNET50["weights"] = {"IMAGENET1K_V2": "", "IMAGENET1K_V1": ""}
H100 = ("NVIDIA H100 80GB HBM3", 85e9, [9, 0])
V100 = ("Tesla V100-SXM2-16GB", 16.9e9, [7, 0])
UNPUBLISHED = "NVIDIA H100 NVL"  # so that no made-up speed is low for it
P100 = ("Tesla P100-SXM2-16GB", 17.1e9, [6, 0])


def spec(**changes):
    values = {"model": "resnet50", "image_size": 224, "phase": "train", "lr": 0.001, "backend": "pytorch"}
    values |= {"launcher": "local", "runtime": "host", "gpu": "cpu", "gpus": 1, "nodes": 1, "devices": None}
    values |= {"threads": 1, "batch": 4, "precision": "fp32", "loss_scale": None, "warmup": 2, "steps": 3, "seed": 0}
    return Spec(**{**values, "data": Data("synthetic"), "tuning": Tuning("eager"), **changes})


def result(gpus=1, ips=100.0, *, batch=256, device="NVIDIA H100", host="a", settings=None, system=None, **fields):
    number = next(_numbers)
    made = Result(
        id=f"run-{number:06d}",
        experiment="tests",
        sweep="sweep-1",
        status="ok",
        started=f"2026-01-31T09:00:00.{number:06d}Z",
        spec=spec(gpus=gpus, batch=batch, gpu="h100", precision="fp16", warmup=50, steps=200).flat() | (settings or {}),
        system={"device": device, "hosts": [host] if host else [], **(system or {})},
        metrics={"total_ips": ips, "step_ms": ips and 1000 * gpus * batch / ips},
    )
    if (made.spec["steps"] or MIN_STEPS) < MIN_STEPS:
        made.findings.append(Code.SHORT_WINDOW.finding())
    kind = "diagnosis" if "role" in fields else "checkpoint" if made.spec["phase"] == "checkpoint" else "benchmark"
    return dataclasses.replace(made, **{"kind": kind, **fields})


def on_device(index, ips, host="a", **fields):
    return result(
        1, ips, host=host, settings={"devices": [index]}, ranks=[{"host": host, "uuid": f"GPU-{index}"}], **fields
    )


def ladder_runs(alone, rungs, *, noise=0.005, repeats=2, seed=0):
    """A diagnosis, from each device's rate and each rung's."""
    rng, runs, gpus = random.Random(seed), [], len(alone)
    for _ in range(repeats):
        role = {"gpus": gpus, "threshold": 10, "rungs": list(rungs), "rung": "alone"}
        runs += [on_device(n, ips * rng.lognormvariate(0, noise), role=role) for n, ips in enumerate(alone)]
        for rung, ips in rungs.items():
            ranks = [{"own_ips": ips / gpus}] * gpus
            runs.append(
                result(gpus, ips * rng.lognormvariate(0, noise), role=role | {"rung": rung}, ranks=ranks, point=rung)
            )
    return runs


def raw_rank(steps, waits=None, **changes):
    """A rank-N.json."""
    raw = {"ready": 15.0, "warmup_seconds": 2.0, "seconds": sum(steps), "step_seconds": steps, "telemetry": None}
    raw |= {"wait_seconds": waits or [0.0] * len(steps), "losses": [1.0] * len(steps), "skipped_steps": None}
    return {**raw, "peak_memory": 2 * 10**9, "peak_reserved": None, **changes}


def stored(path, *results):
    store = Store(path)
    for made in results:
        with store.begin(made) as folder:
            (folder / "rank-0.log").write_text(f"log of {made.id}")
            store.finish(made)
    return store


def machine(*cards, **changes):
    gpus = [{"name": n, "memory": m, "capability": c, "uuid": f"GPU-{i}"} for i, (n, m, c) in enumerate(cards)]
    values = {"host": "a", "cpu": "Some CPU", "usable_cores": 64, "physical_cores": 32, "memory": 500 * 10**9}
    values |= {"cards": len(gpus), "driver": "580.65" if gpus else None, "gpus": gpus, "gpu_problem": None}
    values |= {"architectures": ["sm_60", "sm_70", "sm_80", "sm_90"], "built_for_cuda": "13.0"}
    values |= {"software": {"torch": "2.14.1", "dali": "2.4.0"}}
    return Machine(**{**values, "models": {"resnet50@None": RESNET50}, **changes})


def shard_of(root, rank=0, ranks=1, split="train"):
    return Shard.of(catalogue.open_dataset(find.locate(root, split)).listing, rank, ranks, seed=0)


def pictures(root, colours, each=1):
    """A class folder for each colour."""
    for label, colour in enumerate(colours):
        (root / f"c{label:03d}").mkdir(parents=True)
        for number in range(each):
            Image.new("RGB", (60 + number, 48), colour).save(root / f"c{label:03d}/{number}.JPEG", quality=95)
    return root
