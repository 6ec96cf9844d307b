"""A `tmp_path` for tests of simulated fleets. They write thousands of files, and take a fifth less CPU in memory."""

import shutil
import tempfile
from pathlib import Path

import pytest

_MEMORY = Path("/dev/shm")


@pytest.fixture
def tmp_path():
    has_room = _MEMORY.is_dir() and shutil.disk_usage(_MEMORY).free > 1e9
    with tempfile.TemporaryDirectory(prefix="scalemark-test-", dir=_MEMORY if has_room else None) as folder:
        yield Path(folder)
