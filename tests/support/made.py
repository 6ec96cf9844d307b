"""Made-up inputs: results, machines and pictures."""

import dataclasses
import itertools
import random

from PIL import Image

from scalemark.analysis import faults
from scalemark.datasets import catalogue, find
from scalemark.driver.plan.probe import Machine
from scalemark.protocol.counters import GPU_COUNTERS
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


LIMITS = {"throttled": 5, "corrected_errors": 10, "link_errors": 500}
CARD_FAULTS = {  # for rows of the table of faults: the change that gives it to an H100's reading
    "lost": {"lost": True},
    "needs-reboot": {"recovery_action": 2},
    "needs-reset": {"recovery_action": 1},
    "xid": {"xids": {"94": 1}},
    "past-xid": {"past_xids": {"79": 1}},
    "past-nvlink-xid": {"past_xids": {"74": 2}},
    "software-xid": {"xids": {"13": 1}},
    "failed-remap": {"failed_remap": True},
    "pending-repair": {"pending_repair": True},
    "uncorrected-ecc": {"uncorrected_ecc": 1},
    "memory-errors": {"new_errors": {"corrected_ecc": 10}},
    "thermal-throttling": {"throttle_shares": {"software-thermal": 20}},
    "power-brake": {"throttle_shares": {"power-brake": 100, "hardware-slowdown": 100}},
    "hardware-slowdown": {"throttle_shares": {"hardware-slowdown": 30}},
    "power-limit": {"power_limit_w": 400},
    "locked-clock": {"throttle_shares": {"application-clocks": 100}, "top_clock_mhz": 1200},
    "pcie-errors": {"new_errors": {"pcie_replays": 9000}},
    "pcie-replays": {"new_errors": {"pcie_replays": 100}},
    "pcie-width": {"pcie_width": 8},
    "pcie-slot": {"pcie_width": 4, "max_pcie_width": 4},
    "pcie-generation": {"pcie_generation": 1},
    "nvlink-errors": {"new_errors": {"nvlink_recoveries": 1}},
    "nvlink-xid": {"xids": {"74": 1}},
    "nvlinks-down": {"nvlinks_up": 17},
    "shared": {"other_processes": 1},
}


def reading(host="a", index=0, **changes):
    """A healthy H100 under load, at its power cap. new_errors changes only the counters that it names."""
    made = {"host": host, "index": index, "uuid": f"GPU-{host}{index}", "name": H100[0], "gpus_on_node": 8}
    made |= {"seconds": 30, "lost": False, "throttle_shares": {"power-cap": 60}, "top_clock_mhz": 1980}
    made |= {"max_clock_mhz": 1980, "power_limit_w": 700, "default_power_limit_w": 700, "pcie_width": 16}
    made |= {"max_pcie_width": 16, "pcie_generation": 5, "max_pcie_generation": 5, "nvlinks": 18, "nvlinks_up": 18}
    made |= {"uncorrected_ecc": 0, "failed_remap": False, "pending_repair": False, "recovery_action": 0, "xids": {}}
    made |= {"other_processes": 0, **changes}
    return made | {"new_errors": dict.fromkeys(GPU_COUNTERS, 0) | changes.get("new_errors", {})}


def bus(host="a", cards=8, **changes):
    return {"host": host, "on_bus": cards, "given": cards, "usable": cards, "lost": 0, "missing": [], **changes}


def with_readings(record, readings, buses=None):
    """The record with system.health, and the findings that it gives."""
    return faults.with_health(record, {"limits": LIMITS, "cards": list(readings), "buses": list(buses or [])})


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
