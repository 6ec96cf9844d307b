"""Reads every card of a node in a moment, busy or idle. snapshot.py runs it as a process, since NVML can hang."""

from __future__ import annotations

import json
import os
import time
from pathlib import Path
from typing import TypedDict

from scalemark.protocol.machine import GpuInventory
from scalemark.protocol.telemetry import BusReading, CardReading, DriverState
from scalemark.system import bus, nvml, readings

PROGRESS = b"\n"  # printed whenever the driver has answered, and before the survey itself
_SAMPLES, _INTERVAL = 4, 0.03


class Request(TypedDict):
    root: str
    with_topology: bool
    logged_as_lost: list[str]  # the PCI addresses of the cards that the kernel's log says fell off the bus


class Survey(TypedDict):
    driver: DriverState
    inventory: GpuInventory
    cards: list[CardReading]
    bus: BusReading | None
    fabric_is_ready: bool | None  # None if no card says


def main(request: str) -> None:
    os.write(1, PROGRESS)
    nvml.on_answer.append(lambda: os.write(1, PROGRESS))
    found = survey(json.loads(request))
    with open(1, "w") as output:
        json.dump(found, output)
    os._exit(0)  # without waiting for NVML to shut down


def blank(driver: DriverState) -> Survey:
    return Survey(driver=driver, inventory={"driver": None, "gpus": []}, cards=[], bus=None, fabric_is_ready=None)


def survey(request: Request) -> Survey:
    if (driver := nvml.driver_state()) != "ok":
        return blank(driver)
    os.write(1, PROGRESS)
    inventory, (working, lost) = nvml.inventory(with_topology=request["with_topology"]), nvml.census()
    known = {card["index"]: card for card in inventory["gpus"]}
    handles, watches = nvml.handles(), {}
    for index, gpu in enumerate(handles):
        if index in known and _is_given(index, known[index]["uuid"]):
            watches[index] = readings.Watch(known[index]["uuid"], gpu, counts_errors=False)
    utilisation = dict.fromkeys(watches, 0.0)
    for number in range(_SAMPLES):
        time.sleep(_INTERVAL if number and watches else 0)
        for index, watch in watches.items():
            utilisation[index] = max(utilisation[index], watch.sample(0)["utilisation"] or 0)

    cards, model = [], next((name for each in known.values() if (name := each["name"])), None)
    for index, watch in watches.items():
        watch.take_xids()
        card = watch.reading()
        others = [pid for pid in card.get("processes") or [] if pid != os.getpid()]
        card.update({"index": index, "name": card.get("name") or model, "at_a_glance": True, "processes": others})
        card["is_busy"] = bool(others) or utilisation[index] >= readings.BUSY  # a container hides others' processes
        card["idle_pcie_width"] = known[index]["pcie_width"]
        if known[index]["mig"]:  # which turns NVLink off
            card.update({"name": f"{card['name']} in MIG mode", "nvlinks": None, "nvlinks_up": None})
        cards.append(card)
    is_ready = nvml.fabric_is_ready([watch.gpu for watch in watches.values()])
    root, logged_as_lost = Path(request["root"]), request["logged_as_lost"]
    on_bus = bus.reading(working, lost, None, os.environ, root, logged_as_lost) if working or lost else None
    if on_bus and not on_bus["on_bus"]:  # a sandbox hides the bus, so only NVML's count shows a card that is silent
        unopened = [index for index, gpu in enumerate(handles) if gpu is None]
        silent = sum(_is_given(index, None) and not nvml.is_withheld(index) for index in unopened)
        on_bus["given"] = max(on_bus["given"], on_bus["usable"] + silent)
    return Survey(driver="ok", inventory=inventory, cards=cards, bus=on_bus, fabric_is_ready=is_ready)


def _is_given(index: int, uuid: str | None) -> bool:
    """CUDA_VISIBLE_DEVICES lists indices, the starts of UUIDs, or MIG slices, whose UUIDs do not show their card."""
    if (listed := os.environ.get("CUDA_VISIBLE_DEVICES")) is None:
        return True
    words = [word.strip() for word in listed.split(",")]
    return any(
        word == str(index) or word[:4] == "MIG-" or (word[4:] and (uuid or "").startswith(word)) for word in words
    )
