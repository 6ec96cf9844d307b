"""The YAML files, built in and the user's own, composed by Hydra over the schema's defaults."""

import contextlib
import functools
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import hydra
import yaml
from omegaconf import OmegaConf

from scalemark.config import schema
from scalemark.config.grammar import quoted
from scalemark.errors import BadInput
from scalemark.protocol.spec import Flat, flatten
from scalemark.terminal import warn

GROUPS = ("gpu", "precision", "data", "tuning", "backend", "preset", "launcher", "runtime", "site")
OVERLAYS = ("study", "+experiment")  # groups whose files set any key
CONF = Path(__file__).parents[1] / "conf"


@dataclass(frozen=True)
class Composed:
    values: Flat  # interpolations are not yet resolved
    axes: Flat  # hydra.sweeper.params
    cases: list[Flat]  # each is swept over the axes
    files: list[Path]


@dataclass(frozen=True)
class Tree:
    config_dir: Path | None = None
    config_name: str = "config"

    @property
    def folders(self) -> list[Path]:
        return [CONF, self.config_dir.absolute()] if self.config_dir else [CONF]

    def options(self, group: str) -> dict[str, Path]:
        paths = {path.stem: path for folder in self.folders for path in folder.glob(f"{group}/*.yaml")}
        return dict(sorted(paths.items()))

    def check(self) -> None:
        if self.config_dir and not self.config_dir.is_dir():
            raise BadInput(f"--config-dir {self.config_dir} is not a folder. Give one with gpu/, data/ or study/.")
        for path in self.config_dir.glob("*/*.yaml") if self.config_dir else []:
            if path.parent.name != "gpu" and (CONF / path.parent.name / path.name).exists():
                raise BadInput(f"{path} has the name of a built-in option, which Hydra would take instead. Rename it.")
        if self.config_name == "config" and self.config_dir and (self.config_dir / "config.yaml").exists():
            warn(f"{self.config_dir}/config.yaml is not read. To use it, rename it and add --config-name NAME.")
        if not self._primary.is_file() or (self.config_name != "config" and not self.config_dir):
            raise BadInput(f"There is no config named {self.config_name}. Give its folder as --config-dir DIR.")

    @property
    def _primary(self) -> Path:
        return (CONF if self.config_name == "config" else self.folders[-1]) / f"{self.config_name}.yaml"

    def compose(self, choices: tuple[str, ...]) -> Composed:
        """choices: overrides of groups, such as data=dali. The result is shared, so do not change it."""
        return _built_in(choices) if self.config_dir is None else self._own(choices)

    @functools.cached_property
    def _own(self) -> "functools._lru_cache_wrapper[Composed]":
        return functools.cache(self._compose)

    def _compose(self, choices: tuple[str, ...]) -> Composed:
        folders = dict.fromkeys([self._primary.parent, *self.folders])
        search_path = ",".join(quoted(f"file://{folder}") for folder in folders)
        overrides = [f"hydra.searchpath=[{search_path}]", *(choice for choice in choices if choice != "study=null")]
        with self._first_folder() as first, hydra.initialize_config_dir(first, version_base="1.3"):
            config = hydra.compose(self._primary.stem, overrides, return_hydra_config=True)
        chosen, plain = config.hydra.runtime.choices, OmegaConf.to_container(config)
        assert isinstance(plain, dict)
        axes, cases = plain.pop("hydra")["sweeper"].get("params") or {}, plain.pop("cases", None) or []
        if not isinstance(cases, list) or not all(isinstance(case, dict) for case in cases):
            raise BadInput("The study's cases must be a list of settings, such as [{model: vgg16, batch: 64}].")
        for overlay in ("study", "experiment"):
            if isinstance(plain.get(overlay), dict):
                raise BadInput(f"The {overlay}'s file must start with the line `# @package _global_`. Add it.")
        for group in GROUPS:
            if group not in chosen:
                raise BadInput(f"{self._primary} chooses no {group}. Start it with `defaults: [config, _self_]`.")
            self._check_group(group, plain.get(group), f"{group}={quoted(str(chosen[group]))}", choices)
        if isinstance(plain.get("tags"), dict):  # flatten would take a tag called `name` for a group's option
            plain = {f"tags.{name}": value for name, value in plain.pop("tags").items()} | plain
        # A key may also be written with dots, as on the command line, and then it wins.
        values = flatten({str(key): plain[key] for key in sorted(plain, key=lambda key: "." in str(key))})
        groups = (*GROUPS, "study", "experiment")
        files = [self.options(group)[name] for group in groups if (name := chosen.get(group)) in self.options(group)]
        return Composed(schema.defaults() | values, axes, cases, [self._primary, *files])

    @contextlib.contextmanager
    def _first_folder(self) -> Iterator[str]:
        """Where Hydra looks first. A user's GPU profiles win, so that they survive our adding one of the same name."""
        if not self.config_dir:
            yield str(CONF)
            return
        with tempfile.TemporaryDirectory(prefix="scalemark-") as folder:
            (Path(folder) / "gpu").symlink_to(self.folders[-1] / "gpu")
            (Path(folder) / self._primary.name).symlink_to(self._primary)
            yield folder

    def _check_group(self, group: str, values: Any, choice: str, choices: tuple[str, ...]) -> None:
        """`data: dali` in a study would rename the option without loading its file."""
        name = values.get("name") if isinstance(values, dict) else None
        has_overlay = self.config_name != "config" or any(each.startswith(OVERLAYS) for each in choices)
        renamed = has_overlay and choice != f"{group}={quoted(str(name))}"
        if renamed:  # unless the option's own file gives that name
            renamed = name != Tree(self.config_dir).compose((choice,)).values.get(group)
        if renamed or not isinstance(values, dict):
            raise BadInput(
                f"A config file cannot set {group} as a key. Put it under hydra.sweeper.params, "
                f"or put `override /{group}: NAME` in its defaults list."
            )


def own_keys(files: Iterable[Path]) -> set[str]:
    """The keys and groups that the user's files set, with those of the files that they include.

    Hydra has already composed them, but does not say which file a value came from."""
    keys, own = set[str](), [file for file in files if not file.is_relative_to(CONF)]
    for file in own:
        content = yaml.safe_load(file.read_bytes()) or {}
        for entry in content.pop("defaults", None) or []:
            if isinstance(entry, dict):
                keys |= {group.split()[-1].lstrip("/") for group in entry}
            elif (name := entry.partition("@")[0].removesuffix(".yaml")) != "config":
                included = (file.parent.parent if name.startswith("/") else file.parent) / f"{name.lstrip('/')}.yaml"
                own += [included] if included.is_file() and included not in own else []
        keys |= set(OmegaConf.select(OmegaConf.create(content), "hydra.sweeper.params") or ())
        keys |= set(flatten({file.parent.name: content} if _is_option(file) else content))
    return keys


def _is_option(file: Path) -> bool:
    return file.parent.name in GROUPS and b"@package _global_" not in file.read_bytes()


_built_in = functools.cache(Tree()._compose)  # composing takes a tenth of a second
