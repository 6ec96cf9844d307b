"""The worker as one file, for a Python or a container that does not have scalemark installed."""

import functools
import importlib.machinery
import importlib.util
import io
import marshal
import zipfile
from pathlib import Path

import scalemark

_PACKAGE = Path(scalemark.__file__).parent
_SOURCES = ("__init__.py", "errors.py", "files.py", "templates.py", "protocol/*.py", "system/*.py", "worker/**/*.py")
_DATASETS = ("terminal.py", "datasets/*.py")  # for nodes that list their own
_UNCHECKED = b"\x01" + bytes(11)  # the rest of a .pyc header: valid whatever the source's time (PEP 552)


def sources() -> list[Path]:
    return [path for pattern in (*_SOURCES, *_DATASETS) for path in _PACKAGE.glob(pattern)]


@functools.cache
def bootstrap() -> str:
    """The source that a node runs to receive the zipapp on its standard input."""
    return (_PACKAGE / "worker/node/bootstrap.py").read_text()


@functools.cache
def build() -> bytes:
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", zipfile.ZIP_DEFLATED, compresslevel=1, strict_timestamps=False) as archive:
        for path in sources():
            _add(archive, path, str(path.relative_to(_PACKAGE.parent)))
        archive.write(_PACKAGE / "worker/entry.py", "__main__.py")
        # NVML's binding is one file of plain Python. Without it an image would give no telemetry.
        binding = importlib.util.find_spec("pynvml")
        if binding and binding.origin and not binding.submodule_search_locations:
            _add(archive, Path(binding.origin), "pynvml.py")
    return data.getvalue()


def _add(archive: zipfile.ZipFile, path: Path, name: str) -> None:
    """With its bytecode, or every agent would compile it again. Another version of Python falls back to the source."""
    archive.write(path, name)
    code = importlib.machinery.SourceFileLoader(name, str(path)).get_code(name)
    archive.writestr(f"{name}c", importlib.util.MAGIC_NUMBER + _UNCHECKED + marshal.dumps(code))
