"""`scalemark.cli.main`, called more than once in one process, as from a notebook."""

import shutil

from scalemark.cli import main
from support.made import pictures


def test_a_later_command_sees_the_files_as_they_now_are(tmp_path, capsys):
    (tmp_path / "weights.pt").write_text("A dry run does not load them.")
    dry_run = ["run", "model=resnet18", "gpu=cpu", "data=imagenet", "phase=eval", "batch=1", "steps=4", "dry_run=true"]
    dry_run += [f"data.root={tmp_path}/images", f"weights={tmp_path}/weights.pt", f"store={tmp_path}/store"]
    pictures(tmp_path / "images/val", ["red", "blue"], 2)
    assert main(dry_run) == 0
    shutil.copytree(tmp_path / "images/val/c000", tmp_path / "images/val/c002")
    assert main(dry_run) == 2 and "6 steps" in capsys.readouterr().err
