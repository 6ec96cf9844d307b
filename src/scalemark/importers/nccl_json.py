"""The file that nccl-tests writes with -J. It also holds the whole environment, which is never read."""

import json
import re
from typing import Any

from scalemark.errors import BadInput, one_line
from scalemark.importers import text
from scalemark.importers.logs import boolean
from scalemark.importers.nccl_output import Half, Output, Rank, Row, number

# The file of a run that was killed often ends within the environment, before any setting.
SIGNATURE = re.compile(r'"version": ?\d+,\s*"start_time": ?"[\d :-]{19}",\s*"args"|"minimum_bytes"')


def parse(content: str, origin: str) -> Output:
    try:
        return _output(json.loads(content.replace('bandwidith"', 'bandwidth"')))  # as early versions spell it
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError):
        raise BadInput(f"{origin} is cut short, or not JSON as nccl-tests writes it. Use the run's text log.") from None


def _output(document: dict[str, Any]) -> Output:
    config, average = document["config"], document.get("average_bus_bandwidth", {})
    output = Output(
        program=str(document["args"][0]),
        closed="out_of_bounds" in document,
        ranks=[_rank(device) for device in config.get("devices", [])],
        gpus_per_entry=int(number(config["nthreads"]) * number(config["ngpus"])),
        rows=[_row(result) for result in document.get("results", [])],
        out_of_bounds=int(number(document.get("out_of_bounds", {}).get("count", 0))),
        average=number(average["bandwidth"]) if "bandwidth" in average else None,
    )
    for key in ("average_bus_bandwidth", "bitwise_mismatches"):
        if boolean(document.get(key, {}).get("okay")) is False:
            output.failure = f"{key} FAILED"
    if not output.closed and (errors := " ".join(document.get("errors", [])).strip()):
        output.failure = _clean(errors)
    return output


def _rank(device: dict[str, Any]) -> Rank:
    address = int(device["device"]), _clean(device["device_hex"])
    return Rank(
        int(device["rank"]), int(device["group"]), _clean(device["hostname"]), address, _clean(device["device_info"])
    )


def _row(result: dict[str, Any]) -> Row:
    halves = [
        Half(
            number(half["time"] if "time" in half else half["cpu_time"]),
            number(half["alg_bw"]),
            number(half["bus_bw"]),
            None if half["nwrong"] is None else number(half["nwrong"]),
        )
        for half in (result.get("out_of_place"), result.get("in_place"))
        if half
    ]
    untimed = [Half(0, 0, 0, None)]  # the run stopped within this row
    size, operation = int(number(result["size"])), str(result["redop"]) or None
    return Row(size, str(result["type"]), operation, int(result["root"]), halves or untimed)


def _clean(value: str) -> str:
    return one_line(text.without_controls(value), 255)
