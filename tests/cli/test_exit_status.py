"""The exit statuses that the manual promises to scripts."""

import pytest

from scalemark.cli import main
from support.cli import tiny


@pytest.mark.parametrize(
    ("override", "status"),
    [("dry_run=true", 0), ("precision=tf32", 1), ("gpus=0", 2), ("launcher.command=[sh,-c,'exit 9']", 1)],
)
def test_the_exit_status_says_how_a_run_ended(tmp_path, override, status):
    others = [word for word in tiny(tmp_path) if word.partition("=")[0] != override.partition("=")[0]]
    assert main([*others, override]) == status
