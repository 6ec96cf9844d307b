"""From a command line to the validated settings of every point.

We compose and do not use hydra.main, which would start the first job before it had checked the last.
"""

import contextlib
import copy
import functools
import itertools
import json
import math
import os
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import yaml
from hydra.errors import HydraException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from scalemark import terminal
from scalemark.config import grammar, labels, model_args, overrides, schema, validation
from scalemark.config.overrides import MAX_POINTS, Axis
from scalemark.config.profile import Profile
from scalemark.config.schema import KEYS, Settings
from scalemark.config.tree import CONF, GROUPS, OVERLAYS, Tree, own_keys
from scalemark.errors import BadInput, one_line
from scalemark.files import typed_path
from scalemark.protocol.spec import Flat, flatten

# --config-name is passed on as this override, so that it reaches job scripts and the sweep's name.
CONFIG_NAME = "hydra.job.config_name="


@dataclass(frozen=True)
class Point:
    settings: Settings
    swept: tuple[str, ...]  # the overrides that set it apart from the sweep's other points
    case: bool = False  # one of a study's cases
    files: tuple[Path, ...] = ()  # that it was composed from


@dataclass(frozen=True)
class Request:
    overrides: list[str]
    points: list[Point]
    profiles: list[Profile]

    @property
    def name(self) -> list[str]:
        """The overrides that identify the sweep."""
        words = [given for given in self.overrides if not labels.is_label(given)]
        return [word for word in words if not word.startswith(("resume=", "dry_run=", "sweep="))]

    @property
    def labels(self) -> list[str]:
        """The overrides of the note and the tags."""
        return list(filter(labels.is_label, self.overrides))

    @property
    def first(self) -> Settings:
        """For the keys that the whole sweep shares."""
        return self.points[0].settings


def compose(typed: list[str], *, multirun: bool = False, config_dir: Path | None = None) -> Request:
    with _reading(config_dir, typed) as tree:
        points = [_validated(point) for point in _points(tree, typed, multirun)]
        if len({point.settings.tuning.name for point in points if point.case and point.settings.batch == "max"}) > 1:
            raise BadInput("With batch=max each tuning gets its own batch, so none can be compared. Give a number.")
        validation.check_sweep([point.settings for point in points], typed)
        return Request(typed, points, _profiles(tree))


def compose_each(name: list[str], cases: list[tuple[str, list[str]]], config_dir: Path | None = None) -> Request:
    """One sweep of points that form no grid. Each case is a label and its overrides."""
    with _reading(config_dir, []) as tree:
        points = [
            Point(validation.validate(point.settings), (label, *point.swept))
            for label, words in cases
            for point in _points(tree, words, multirun=True)
        ]
        validation.check_sweep([point.settings for point in points], [word for _, words in cases for word in words])
        return Request(name, points, _profiles(tree))


def partial_settings(typed: list[str], config_dir: Path | None) -> Settings:
    return partial_points(typed, config_dir)[0]


def partial_points(typed: list[str], config_dir: Path | None) -> list[Settings]:
    """For a command that will add more settings. Rules that involve several keys are not checked."""
    with _reading(config_dir, typed) as tree:
        return [point.settings for point in _points(tree, typed, multirun=True)]


def without_key(words: list[str], key: str) -> list[str]:
    return [word for word in words if not word.lstrip("+").startswith(f"{key}=")]


def chosen_keys(typed: list[str], config_dir: Path | None) -> set[str]:
    """The keys that the command line or the user's own files set.

    A changed value shows that, however it was composed. own_keys finds those that are set to their default."""
    keys = {word.partition("=")[0].lstrip("+") for word in typed}
    if config_dir:
        with _reading(config_dir, typed) as tree:
            point = _points(tree, typed, multirun=True)[0]
        built_in = partial_settings([], None).flat()
        keys |= {key for key, value in point.settings.flat().items() if value != built_in[key]} | own_keys(point.files)
    return keys


def _validated(point: Point) -> Point:
    return replace(point, settings=validation.validate(point.settings))


@contextlib.contextmanager
def _reading(config_dir: Path | None, typed: list[str]) -> Iterator[Tree]:
    """Yields the config files, and turns errors in them into BadInput."""
    names = [word.removeprefix(CONFIG_NAME).removesuffix(".yaml") for word in typed if word.startswith(CONFIG_NAME)]
    tree = Tree(config_dir, *names[-1:])
    tree.check()
    try:
        yield tree
    except (HydraException, OmegaConfBaseException, yaml.YAMLError, ValueError, OSError) as error:
        cause = one_line(str(error).split("Config search path")[0].split("full_key")[0], 300)
        raise BadInput(f"Cannot compose the config: {cause.rstrip('.')}. See docs/configuration.md.") from None


def _points(tree: Tree, typed: list[str], multirun: bool) -> list[Point]:
    options = {group: list(tree.options(group)) for group in (*GROUPS, "study")}
    given: dict[str, Axis] = {}
    for argument in (word for word in typed if not word.startswith(CONFIG_NAME)):
        axis = _experiments(tree, argument, multirun) or overrides.parse(argument, options, multirun=multirun)
        if axis.key in given:
            raise BadInput(f"{axis.key} is given twice. To run both values, write -m {axis.key}=A,B.")
        given[axis.key] = axis

    overlay_axes = [given.pop(key).overrides() for key in OVERLAYS if key in given]
    grids = []
    for overlays in itertools.product(*overlay_axes):
        composed = tree.compose(overlays)
        label = [each for each, axis in zip(overlays, overlay_axes, strict=True) if len(axis) > 1]
        for case in composed.cases or [{}]:
            from_file = [f"{key}={_text(value)}" for key, value in (composed.axes | case).items()]
            axes = {axis.key: axis for axis in (overrides.parse(a, options, multirun=True) for a in from_file)} | given
            in_label = [len(axis.values) > 1 or (key in case and key not in given) for key, axis in axes.items()]
            grids.append((overlays, [axis.overrides() for axis in axes.values()], label, in_label))
    if sum(math.prod(map(len, grid)) for _, grid, *_ in grids) > MAX_POINTS:
        raise BadInput(f"The sweep has more than {MAX_POINTS:,} points. Split it.")

    points = []
    for overlays, grid, label, in_label in grids:
        first = [values[0] for values in grid]
        for index, values in enumerate(grid):  # each value once, to refuse a bad one early
            for value in values[1:]:
                _settings(tree, [*overlays, *first[:index], value, *first[index + 1 :]])
        for chosen in itertools.product(*grid):
            settings, files = _settings(tree, [*overlays, *chosen])
            if _writes_with_all_gpus(settings, chosen, files):
                settings, files = _settings(tree, [*overlays, *chosen, "gpus=all"])
            swept = (*label, *itertools.compress(chosen, in_label))
            points.append(Point(settings, swept, bool(tree.compose(overlays).cases), files))
    return points


def _writes_with_all_gpus(settings: Settings, chosen: tuple[str, ...], files: tuple[Path, ...]) -> bool:
    """A rank writes its checkpoint with one thread, so a single rank would measure a core and not the storage."""
    typed = any(word.startswith("gpus=") for word in chosen)
    return settings.phase == "checkpoint" and settings.gpus == 1 and not typed and "gpus" not in own_keys(files)


def _experiments(tree: Tree, argument: str, multirun: bool) -> Axis | None:
    """+experiment=NAME loads experiment/NAME.yaml. Without such a file, it only names the MLflow experiment."""
    key, _, text = argument.partition("=")
    if key not in ("+experiment", "++experiment") or not (files := tree.options("experiment")):
        return None
    names = text.split(",")
    if not files.keys() & names:
        terminal.warn(f"There is no experiment/{text}.yaml, so {argument} only names the MLflow experiment.")
        return None
    if missing := set(names) - files.keys():
        raise BadInput(f"There is no experiment/{min(missing)}.yaml. The options: {', '.join(files)}.")
    if len(names) > 1 and not multirun:
        raise BadInput(f"{argument} is a sweep. Add -m to run each value.")
    return Axis("+experiment", [name if name.isidentifier() else grammar.quoted(name) for name in names])


def _settings(tree: Tree, chosen: list[str]) -> tuple[Settings, tuple[Path, ...]]:
    """Only the groups go through Hydra, which is slow. Plain values are set afterwards."""
    by_key = {override.partition("=")[0]: override for override in chosen}
    composed = tree.compose(tuple(by_key.pop(key) for key in (*GROUPS, *OVERLAYS) if key in by_key))
    flat = composed.values | {key: grammar.value_of(override) for key, override in by_key.items()}
    own_text = labels.take(flat) | model_args.take(flat)
    for name in flat.keys() - KEYS.keys():
        raise schema.unknown_key(name)
    setup = flat.pop("site.setup")  # lines of shell, whose ${NAME} is not an interpolation
    flat = {name: _as_list(name, value) for name, value in _resolved(flat).items()} | {"site.setup": setup}
    flat |= {name: str(flat[name]) for name in (*GROUPS, "experiment", "sweep") if type(flat.get(name)) is int}
    if flat["data.root"] == "" and "data.root" not in by_key and not os.environ.get("IMAGENET_DIR"):
        flat["data.root"] = None  # the variable is set, but empty
    return Settings.from_flat(flat | own_text), tuple(composed.files)


def _resolved(flat: Flat) -> Flat:
    """OmegaConf takes 30 ms over all the keys, so it gets them only when the user wrote an interpolation.

    Those in the defaults refer to no other key."""
    pending = {name: value for name, value in flat.items() if "${" in repr(value)}
    if any(value != KEYS[name].default for name, value in pending.items()):
        pending = flat
    resolved: Any = OmegaConf.to_container(OmegaConf.create(schema.nested(pending)), resolve=True)
    return copy.deepcopy(flat) | flatten(resolved)


def _as_list(name: str, value: Any) -> Any:
    """Arguments and mounts may be typed as one string."""
    if not isinstance(value, str) or not name.endswith((".args", ".mounts")):
        return value
    if name.endswith(".mounts"):
        return [value] if typed_path(value).exists() else value.split(",")
    try:
        return shlex.split(value)
    except ValueError as error:
        raise BadInput(f"{name} cannot be read ({error}). Write it as on a command line.") from None


def _profiles(tree: Tree) -> list[Profile]:
    """Every gpu option, the user's own first: gpu=auto takes the first that matches the card."""
    options = tree.options("gpu")
    built_in = [path for path in options.values() if path.parent == CONF / "gpu"]
    choices = [f"gpu={grammar.quoted(name)}" for name, path in options.items() if path not in built_in]
    users = [_settings(tree, [choice])[0].gpu for choice in choices]
    return users + [_built_in_profile(path) for path in built_in]


@functools.cache
def _built_in_profile(path: Path) -> Profile:
    """Reading the file directly is quicker than composing it."""
    return Profile(**yaml.safe_load(path.read_bytes()))


def _text(value: Any) -> str:
    """A study's axis, written as 1,2,4 or as a YAML list."""
    if isinstance(value, list):
        return ",".join(str(item).replace(" ", "") if isinstance(item, list) else _text(item) for item in value)
    return json.dumps(value) if value is None or isinstance(value, bool) else str(value)
