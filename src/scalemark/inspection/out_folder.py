"""The --out folder, which holds a verdict as index.html and junit.xml."""

from pathlib import Path

from scalemark.errors import BadInput
from scalemark.files import write_atomic
from scalemark.store.records import Store

PAGE, JUNIT = "index.html", "junit.xml"


def check_writable(out: Path | None) -> None:
    if out and not Store(out).writable:
        raise BadInput(f"--out {out} is not a folder that you can write to. Choose another.")


def prepare(out: Path | None) -> None:
    check_writable(out)
    clear(out)


def clear(out: Path | None) -> None:
    """Deletes an earlier verdict, so that a pass does not remain if this command is refused or stopped.

    A page with no XML beside it is not ours."""
    if out and (out / JUNIT).is_file():
        for file in filter(Path.is_file, (out / JUNIT, out / PAGE)):
            file.unlink()


def write(out: Path, page: str, junit: bytes) -> None:
    """The XML is last, so that CI sees no verdict from a command that did not finish."""
    try:
        out.mkdir(parents=True, exist_ok=True)
        write_atomic(out / PAGE, page.encode(errors="backslashreplace"), durable=False)
        write_atomic(out / JUNIT, junit, durable=False)
    except OSError as error:
        raise BadInput(f"Writing to --out {out} failed: {error.strerror or error}. Choose another folder.") from None
