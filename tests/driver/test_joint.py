"""Several runs in one launch, on real CPU ranks."""

import subprocess
import sys
import threading
import time
from types import SimpleNamespace

import pytest

from scalemark.driver.joint import Part
from scalemark.inspection.check import plan
from scalemark.inspection.check.launches import Launches
from scalemark.inspection.skeleton import Options
from scalemark.worker.joint import Neighbours
from support.cli import tiny

_MODEL = """import os, signal, time
from torch import nn

def net(num_classes):
    if "RANK" in os.environ and os.path.basename(os.getcwd()) == "part-1" and not os.path.exists({once!r}):
        open({once!r}, "w")
        {fault}
    return nn.Sequential(nn.Flatten(), nn.Linear(3 * 32 * 32, num_classes))
"""


@pytest.mark.integration
@pytest.mark.parametrize(
    ("fault", "status", "word"),
    [("os.kill(os.getpid(), signal.SIGSEGV)", "failed", "SIGSEGV"), ("time.sleep(600)", "timeout", "No result")],
)
def test_a_part_that_fails_once_keeps_its_failure_and_the_others_still_run(tmp_path, monkeypatch, fault, status, word):
    (tmp_path / "own.py").write_text(_MODEL.format(once=str(tmp_path / "once"), fault=fault))
    monkeypatch.chdir(tmp_path)
    words = tiny(tmp_path / "store", "gpus=2", "threads=1", "model=own:net", "image_size=32")[2:]
    _, runner, points = plan.fleet_points(Options(words), {})
    parts = list(map(Part, points))
    monkeypatch.setattr(Part, "seconds", property(lambda part: 3 if (part, status) == (parts[1], "timeout") else 300))
    launches = Launches(points, runner.store, None)
    first, second, both = launches.run(parts, "", lambda part, ran: runner.record(part.point, 0, ran, {})).values()
    assert (first.status, second.status, both.status) == ("ok", status, "ok") and word in second.reason
    assert [len(first.ranks), len(both.ranks)] == [1, 2] and first.started < second.started < both.started
    assert "own.py" in (runner.store.folder(second.id) / "rank-0.log").read_text()  # its stack
    assert not list((tmp_path / "store").glob("running/*"))


def test_neighbours_open_their_windows_together_and_the_faster_keeps_working(tmp_path):
    folders, events = [tmp_path / "fast", tmp_path / "slow"], []
    for folder in folders:
        (folder / "scratch").mkdir(parents=True)
    fast, slow = Neighbours(folders[0], folders[1:]), Neighbours(folders[1], folders[:1])
    loaded = threading.Event()

    def be_fast():
        with fast:
            events.append("fast opens")
        fast.keep_loaded(SimpleNamespace(next_batch=list, step=lambda _: loaded.set(), barrier=list))

    thread = threading.Thread(target=be_fast, daemon=True)
    thread.start()
    time.sleep(0.05)
    events.append("slow is warm")
    with slow:
        assert loaded.wait(10) and fast.are_awaited and not slow.are_awaited
    slow.keep_loaded(None)
    thread.join(10)
    assert events == ["slow is warm", "fast opens"] and not thread.is_alive()


@pytest.mark.integration
def test_what_is_imported_before_forking_does_not_start_cuda():
    code = "import os, torch\nfrom scalemark.worker import joint\n"
    code += "torch._C._cuda_getDeviceCount = torch._C._cuda_init = lambda: os._exit(9)\njoint.preload()"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
