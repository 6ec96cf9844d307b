"""Published language-model rates. One carries over to another model or sequence length at the same FLOP/s."""

import csv
import functools
import re
from pathlib import Path

import yaml

from scalemark.analysis.compare.published import Citation
from scalemark.protocol.llama import SHAPES
from scalemark.protocol.result import Result

_RELEASE_NAME = re.compile(r"(?:meta[-_ ])?llama[-_ ]?3(?:\.\d)?[-_ ](\d+b)")


def shape_name(model: str) -> str:
    """Our name for a Llama 3 that is written as Meta does, such as llama-3.1-8b. Any other name is kept."""
    match = _RELEASE_NAME.fullmatch(model)
    return f"llama_{match[1]}" if match and f"llama_{match[1]}" in SHAPES else model


def flops_per_token(model: str, seq_len: int) -> float | None:
    """None for a model whose shape is not built in."""
    return SHAPES[model].flops_per_token(seq_len) if model in SHAPES else None


@functools.cache
def citations() -> tuple[Citation, ...]:
    cited: list[Citation] = []
    for entry in yaml.safe_load(Path(__file__).with_suffix(".yaml").read_bytes()):
        for device, gpus, model, precision, length, batch, per_gpu, tflops in csv.reader(entry["rows"].splitlines()):
            spec = {"model": model, "precision": precision, "phase": "train", "data": None}
            result = Result(
                id=f"published-tokens-{len(cited)}",
                experiment="published",
                sweep="published",
                status="ok",
                source="published",
                origin=entry["origin"],
                method="unknown",
                spec=spec | {"gpus": int(gpus), "seq_len": int(length), "batch": int(batch)},
                system={"device": device},
                metrics={
                    "total_ips": float(per_gpu) * int(gpus) / int(length),
                    "flops_per_token": flops_per_token(model, int(length)) or 1e12 * float(tflops) / float(per_gpu),
                },
            )
            source, conditions = entry["source"], f"{entry['origin']}. {entry['note']}"
            cited.append(
                Citation(result, conditions, "", entry["recipe"], source, source, False, entry.get("atypical"))
            )
    return tuple(cited)
