"""What a preset can run, and the command line that it gives."""

import dataclasses
import hashlib
import os
import re
import shlex
import shutil
from pathlib import Path

from scalemark.config import node_paths
from scalemark.config.launch_schema import When
from scalemark.config.presets import placeholders
from scalemark.config.schema import Settings
from scalemark.driver import lifetime
from scalemark.driver.launch import node_files
from scalemark.files import digest
from scalemark.protocol.order import CARRIED
from scalemark.protocol.spec import Flat, Spec
from scalemark.templates import fill
from scalemark.terminal import some

# A setting is in a run's record only if the command passes it on, or the tool's output states it.
_PASSED_BY = {
    **dict.fromkeys(["batch", "global_batch"], ("batch", "global_batch")),
    **{key: (key,) for key in ("image_size", "warmup", "steps")},
    "data.workers": ("workers",),
}
_NEVER_PASSED = ("lr", "seed", "precision.loss_scale", "data.prefetch", "data.decode", "data.first_label")
_SYSTEM_FOLDER = re.compile(r"/((usr|s?bin|lib\w*|etc)(/.*)?)?")


def applied(settings: Settings, spec: Spec) -> Spec:
    if settings.backend.name != "external":
        return spec
    preset = settings.preset
    if preset.file:
        spec = dataclasses.replace(spec, model=Path(preset.file).stem, preset_file=_name_with_digest(preset.file))
    arguments = shlex.join(preset.args) or None
    return dataclasses.replace(spec, preset=preset.name, preset_program=preset.program, preset_args=arguments)


def unknowns(settings: Settings, spec: Spec) -> list[str]:
    """The keys that the preset does not pass to the tool."""
    used = _placeholders_used(settings, spec)
    unpassed = [key for key, names in _PASSED_BY.items() if used.isdisjoint(names)]
    modelless = not (settings.preset.models or used & {"model", "file"})
    techniques = [key for key in spec.flat() if key.startswith("tuning.") and key != "tuning.compile"]
    return [*_NEVER_PASSED, *unpassed, *techniques, *(["model"] if modelless else [])]


def obstacle(settings: Settings, spec: Spec, *, local: bool) -> str | None:
    name, program = f"preset={spec.preset}", settings.preset.program
    state = _state(spec)
    supported = settings.preset.supports | ({"model": list(settings.preset.models)} if settings.preset.models else {})
    for key, values in supported.items():
        if state[key] not in values:
            if key == "device":
                return f"{name} runs only on {'a GPU' if spec.on_cpu else 'the CPU. Use gpu=cpu'}."
            return f"{name} has no {key}={state[key]}. It has {', '.join(map(str, values))}."
    if spec.nodes > 1 and settings.preset.processes == "one":
        return f"{name} is one process, so it runs on one node."
    if spec.data.name != "synthetic" and spec.data.root is None:
        return f"{name} cannot read our generated images. Give data.root."
    if spec.data.root is None and "data_root" in _placeholders_used(settings, spec):
        return f"{name} passes on {{data_root}}. Give data=imagenet and data.root."
    if spec.image and program and program.endswith(".py") and program[0] not in "/~":
        return f"{name} starts in an empty folder. Give the absolute path of {program} in the image as preset.program."
    is_command = settings.preset.command[0] == "{program}"
    if not program or spec.image or not (is_command or "/" in program or program.endswith(".py")):
        return None
    if local and not (shutil.which(program, path=search_path(spec)) if is_command else Path(program).exists()):
        return f"{name} needs {program}, which is not here. Give its path as preset.program."
    if not node_paths.shared(settings) and ("/" in program or not spec.python):  # or it may be beside that Python
        found = node_files.program(settings, program)
        if lacking := [host for host, each in found.items() if not (each["runs"] if is_command else each["exists"])]:
            return f"{name} needs {program}, which is not on {some(lacking)}. Give its path there as preset.program."
    return None


def command(settings: Settings, spec: Spec, data_root: str | None) -> list[str]:
    """{python}, {output} and {local_rank} are left for each rank's agent."""
    return fill(_words(settings, spec), **_values(settings, spec, data_root))


def variables(settings: Settings, spec: Spec, data_root: str | None) -> dict[str, str | None]:
    templates = _environment(settings, spec)
    filled = dict(zip(templates, fill(templates.values(), **_values(settings, spec, data_root)), strict=True))
    path = {"PATH": search_path(spec)} if spec.python and not spec.image and node_paths.shared(settings) else {}
    return {"GLOG_logtostderr": "1", **path, **filled}


def mounts(settings: Settings) -> list[str]:
    """Mount whole folders, since a script imports the files beside it. System folders come from the image."""
    program = settings.preset.program
    if node_paths.shared(settings):
        paths = [Path(path) for path in (program, settings.preset.file) if path and path[0] == "/"]
        folders = [path if path.is_dir() else path.parent for path in paths if path.exists()]
    else:
        folders = [path.parent for path in carried(settings)]
        found = list(node_files.program(settings, program).values()) if program and "/" in program else []
        if program and found and all(each["exists"] for each in found):
            path = node_paths.in_launch(settings, program)
            folders.append(path if found[0]["is_folder"] else path.parent)
    return [folder for folder in map(str, folders) if not _SYSTEM_FOLDER.fullmatch(folder)]


def carried(settings: Settings) -> dict[Path, Path]:
    """preset.file, for nodes that cannot see it."""
    if not (file := settings.preset.file) or node_paths.shared(settings):
        return {}
    return {CARRIED / "preset" / digest(file) / Path(file).name: Path(file)}


def search_path(spec: Spec) -> str:
    """PATH, with runtime.python's bin folder first."""
    beside = [str(Path(spec.python).parent)] if spec.python and "/" in spec.python else []
    return os.pathsep.join([*beside, os.environ.get("PATH", os.defpath)])


def _state(spec: Spec) -> Flat:
    uncompiled = "eager" if spec.tuning.name == "compiled" else spec.tuning.name
    tuning = uncompiled if spec.tuning.compile == "none" else "compiled"
    return spec.flat() | {"device": "cpu" if spec.on_cpu else "gpu", "tuning": tuning}


def _matching_rules(settings: Settings, spec: Spec) -> list[When]:
    state = _state(spec)
    return [rule for rule in settings.preset.when if all(state[key] in values for key, values in rule.if_.items())]


def _words(settings: Settings, spec: Spec) -> list[str]:
    added = [word for rule in _matching_rules(settings, spec) for word in rule.args]
    return [*settings.preset.command, *added, *settings.preset.args]


def _environment(settings: Settings, spec: Spec) -> dict[str, str]:
    return {name: value for rule in _matching_rules(settings, spec) for name, value in rule.env.items()}


def _placeholders_used(settings: Settings, spec: Spec) -> set[str]:
    return placeholders([*_words(settings, spec), *_environment(settings, spec).values()])


def _values(settings: Settings, spec: Spec, data_root: str | None) -> dict[str, object]:
    values = {key: getattr(spec, key) for key in ("batch", "global_batch", "gpus", "steps", "warmup", "image_size")}
    values |= {"total_steps": spec.warmup + spec.steps, "total_images": (spec.warmup + spec.steps) * spec.global_batch}
    program = node_paths.with_home(settings, settings.preset.program)
    file = next(map(str, carried(settings)), settings.preset.file)
    values |= {"program": program, "file": file, "data_root": data_root}
    values |= {"devices": ",".join(map(str, range(spec.per_node))), "threads": spec.threads}
    return values | {"model": settings.preset.models.get(spec.model, spec.model), "workers": spec.data.workers or 0}


@lifetime.cache
def _name_with_digest(file: str) -> str:
    """The digest is of the content, so that runs from before and after an edit are not pooled."""
    with Path(file).open("rb") as source:
        return f"{Path(file).name}@{hashlib.file_digest(source, 'sha256').hexdigest()[:12]}"
