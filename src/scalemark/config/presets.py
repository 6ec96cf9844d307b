"""Checks a preset's placeholders, conditions and paths."""

import re
from collections.abc import Iterable
from pathlib import Path

from scalemark import names
from scalemark.config import node_paths
from scalemark.config.launch_schema import Conditions
from scalemark.config.schema import KEYS, PRECISIONS, Settings
from scalemark.errors import BadInput, suggest
from scalemark.files import typed_path
from scalemark.protocol.spec import Flat

_VALUES = {"device": ("cpu", "gpu"), "phase": ("train", "infer"), "precision": PRECISIONS}
_SUPPORTED = {"phase": ["train"], "precision": ["fp32"], "data": ["synthetic"], "tuning": ["stock", "eager"]}
_RUN_PLACEHOLDERS = ["program", "file", "model", "batch", "global_batch", "gpus", "devices", "steps", "warmup"]
_RUN_PLACEHOLDERS += ["total_steps", "total_images", "image_size", "threads", "workers", "data_root"]
_RANK_PLACEHOLDERS = ["python", "output", "local_rank"]  # the rank's agent fills these, and only in arguments


def normalised(settings: Settings) -> Flat:
    """Paths become absolute, since the tool starts in another folder."""
    if settings.backend.name != "external":
        return {}
    preset = settings.preset
    name, program, file = preset.name, preset.program, preset.file
    if not preset.command:
        known = sorted({path.stem for path in Path(__file__).parents[1].glob("conf/preset/*.yaml")} - {"none"})
        raise BadInput(f"backend=external needs a preset with a command. Add preset= one of {', '.join(known)}.")
    rules = [{"if": _checked(name, rule.if_), "args": rule.args, "env": rule.env} for rule in preset.when]
    arguments = [*preset.command, *(word for rule in preset.when for word in rule.args)]
    used = _used(name, arguments, [*_RUN_PLACEHOLDERS, *_RANK_PLACEHOLDERS])
    used |= _used(name, [value for rule in preset.when for value in rule.env.values()], _RUN_PLACEHOLDERS)
    if "program" in used and program is None:
        raise BadInput(f"preset={name} needs the tool's path. Add preset.program=PATH.")
    if "file" in used and (file is None or not typed_path(file).is_file()):
        cause = f"preset.file={file} is not a file" if file else f"preset={name} times a network of yours"
        raise BadInput(f"{cause}. Give its file as preset.file=FILE.")
    if program and ("/" in program or (node_paths.shared(settings) and typed_path(program).is_file())):
        program = node_paths.normal(settings, program)
    return {
        "preset.program": program,
        "preset.file": str(typed_path(file)) if file and "file" in used else None,
        "preset.when": rules,
        "preset.supports": _SUPPORTED | _checked(name, preset.supports),
        "preset.models": {names.model(ours): theirs for ours, theirs in preset.models.items()},
    }


def placeholders(words: Iterable[str]) -> set[str]:
    return {name for word in words for name in re.findall(r"\{(\w+)\}", word)}


def _used(preset: str, words: list[str], known: list[str]) -> set[str]:
    for unknown in placeholders(words).difference(known):
        advice = suggest(unknown, known, f"Use one of: {', '.join(known)}.")
        raise BadInput(f"The preset {preset} has {{{unknown}}}, which is not a placeholder there. {advice}")
    return placeholders(words)


def _checked(preset: str, conditions: Conditions) -> Conditions:
    """A misspelt value would never match, and the tool would run without a flag that the record claims."""
    for name, values in conditions.items():
        for value in values:
            known = value in _VALUES[name] if name in _VALUES else KEYS[name].accepts(value)
            if not known or value in ("fit", "all"):
                expected = " or ".join(_VALUES[name]) if name in _VALUES else KEYS[name].expected.partition(", or")[0]
                raise BadInput(f"The preset {preset} has {name}: {value!r}. Use {expected}.")
    return {name: list(map(names.model, values)) if name == "model" else values for name, values in conditions.items()}
