"""How the ranks find a model that is given as package.module:function, and what it is called with."""

import ast
import contextlib
import functools
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from scalemark.config import node_paths
from scalemark.config.schema import Settings
from scalemark.errors import BadInput
from scalemark.protocol import model_args
from scalemark.protocol.llama import is_language_model
from scalemark.protocol.order import CARRIED
from scalemark.protocol.spec import CLASSES

_MAX_FILES = 2000


@dataclass(frozen=True)
class Sources:
    folders: list[str] = field(default_factory=list)  # for the ranks' sys.path
    carried: dict[Path, Path] = field(default_factory=dict)  # see Launch.carried


def num_classes(settings: Settings) -> int | None:
    """None for the usual count, as in Spec. classes.py has replaced `auto` wherever the dataset decides."""
    usual = settings.is_language_model or settings.num_classes == CLASSES
    return None if usual or settings.num_classes == "auto" else settings.num_classes


def call(settings: Settings) -> str:
    """The model and its arguments, as the probe is asked about them."""
    if settings.is_language_model or "model_args" not in settings.backend.features:
        return settings.model
    return model_args.as_call(settings.model, model_args.combined(settings.model_args, num_classes(settings)))


def sources(settings: Settings, *calls: str) -> Sources:
    """It is imported from the current folder, as with `python -m`. Nodes that cannot see that get copies."""
    models = [call.partition("(")[0] for call in calls if not is_language_model(call)]
    modules = [model.partition(":")[0] for model in models if ":" in model]
    if not modules:
        return Sources()
    if node_paths.shared(settings):
        return Sources([str(Path.cwd())])
    entries = [*os.environ.get("PYTHONPATH", "").split(os.pathsep), "."]  # in the ranks' order on this machine
    folders = [Path(entry).absolute() for entry in entries if entry and not entry.rstrip("/").endswith("-packages")]
    files = imported_files(modules, folders)
    copies = CARRIED / "model"
    return Sources([str(copies)] if files else [], {copies / name: file for name, file in files.items()})


def imported_files(modules: Sequence[str], folders: Sequence[Path]) -> dict[Path, Path]:
    """The modules' files in these folders, and all that those import from there, by their path in the folder."""
    files: dict[Path, Path] = {}
    queue, seen = [tuple(module.split(".")) for module in modules], set()
    while queue:
        if not (module := queue.pop()) or module in seen or module[0] == "scalemark":
            continue
        seen.add(module)
        queue.append(module[:-1])
        names = Path(*module, "__init__.py"), Path(*module[:-1], f"{module[-1]}.py")
        found = ((name, folder / name) for folder in folders for name in names if os.path.isfile(folder / name))  # noqa: PTH113
        name, file = next(found, (None, None))
        if name and file:
            files[name] = file
            queue += _imports(file, name.parts[:-1], file.stat().st_mtime_ns)
            if name == names[0]:  # a package may import its own modules by a name that it computes
                queue += [(*module, path.stem) for path in file.parent.glob("[!.]*.py") if path != file]
        if len(files) > _MAX_FILES:
            raise BadInput(
                f"{modules[0]} imports more than {_MAX_FILES:,} files from here, which is too many to send. "
                "Install it on the nodes, and start in another folder."
            )
    return files


@functools.cache
def _imports(file: Path, package: tuple[str, ...], _mtime: int) -> list[tuple[str, ...]]:
    with contextlib.suppress(SyntaxError, ValueError):  # the rank will report it
        try:
            return [name for node in ast.walk(ast.parse(file.read_bytes())) for name in _named_by(node, package)]
        except OSError as error:
            raise BadInput(f"Cannot read {file}: {error.strerror}. Check its permissions.") from None
    return []


def _named_by(node: ast.AST, package: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
    if isinstance(node, ast.Import):
        yield from (tuple(alias.name.split(".")) for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        above = package[: len(package) + 1 - node.level] if node.level else ()
        yield from ((*above, *filter(None, (node.module or "").split(".")), alias.name) for alias in node.names)
