"""A run's temporary folder outside the store, which must go even if every process of the run is killed."""

import shutil
from pathlib import Path

from scalemark import terminal
from scalemark.files import read_json_or_none, write_json

_NOTE, _OWNER = "scratch/borrowed.json", "owner.json"


def borrow(run_folder: Path, outside: Path) -> None:
    """Each names the other, so that a copy of the store cannot remove the folder of a run that goes on."""
    write_json(outside / _OWNER, str(run_folder.resolve()))
    (run_folder / _NOTE).parent.mkdir(exist_ok=True)
    write_json(run_folder / _NOTE, str(outside))


def remove(run_folder: Path) -> None:
    """For a run that has died."""
    outside = read_json_or_none(run_folder / _NOTE)
    if isinstance(outside, str) and read_json_or_none(Path(outside, _OWNER)) == str(run_folder.resolve()):
        shutil.rmtree(outside, ignore_errors=True)
        state = "Could not remove" if Path(outside).exists() else "Removed"
        terminal.warn(f"{state} {outside}, which a killed run left.")
