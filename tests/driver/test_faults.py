"""A sweep survives. The faults are real, in real ranks."""

import os
import signal
import subprocess

import pytest

from scalemark.store import database
from support import sabotage
from support.cli import SCALEMARK, codes, processes_of, records, scalemark, started, tiny, wait_for
from support.made import pictures, result, stored

pytestmark = pytest.mark.integration


def test_each_fault_ends_its_own_run_and_the_sweep_goes_on(tmp_path):
    seeds = [sabotage.CRASH, sabotage.OUT_OF_MEMORY, sabotage.KILLED, sabotage.SEGFAULT, sabotage.NONE]
    done = scalemark(*tiny(tmp_path, sabotage.RUNTIME, "gpus=2", f"seed={','.join(map(str, seeds))}"))
    crash, memory, killed, segfault, healthy = records(tmp_path)
    assert done.returncode == 1
    assert [r["status"] for r in records(tmp_path)] == ["failed", "oom", "failed", "failed", "ok"]
    assert crash["reason"].startswith("Rank 1: ValueError: the flux capacitor is cold")
    assert memory["reason"].startswith("Out of memory at batch=4")
    assert killed["reason"].startswith("Rank 1 was killed by SIGKILL")
    assert segfault["reason"].startswith("Rank 1 was killed by SIGSEGV")
    assert crash["metrics"] == {} and crash["system"]["nodes"] and healthy["reason"] is None
    assert not processes_of(tmp_path)


def test_a_hang_is_a_timeout_that_leaves_no_process(tmp_path, cold):
    arguments = tiny(tmp_path, sabotage.RUNTIME, "launcher=local", "gpus=2", "data=imagenet", "data.generated_images=8")
    done = scalemark(*arguments, f"seed={sabotage.HANG}", "timeout=20", "precision=fp32,tf32")
    hung, following = records(tmp_path)
    assert (done.returncode, hung["status"], following["status"]) == (1, "timeout", "skipped")
    assert hung["reason"].startswith("No result in 20 s")
    assert not processes_of(tmp_path)


def test_a_rank_that_hangs_as_it_leaves_costs_neither_the_figures_nor_the_timeout(tmp_path, cold):
    done = scalemark(*tiny(tmp_path, sabotage.RUNTIME, "gpus=2", f"seed={sabotage.HANG_AT_CLOSE}"))
    (run,) = records(tmp_path)
    assert (done.returncode, run["status"]) == (0, "ok") and run["metrics"]["total_ips"] > 0
    assert "unclean-exit" in codes(run)
    log = (tmp_path / "records" / run["id"] / "rank-1.log").read_text()
    assert "Timeout (0:00:01)!" in log and " in close" in log
    assert not processes_of(tmp_path)


def test_a_corrupt_image_is_named(tmp_path):
    root = pictures(tmp_path / "images", ["red"], each=2)
    (root / "c000/1.JPEG").write_bytes(b"<html>404</html>")
    scalemark(*tiny(tmp_path / "store", "data=imagenet", f"data.root={root}"))
    (record,) = records(tmp_path / "store")
    assert record["status"] == "failed"
    assert f"Cannot read the image {root}/c000/1.JPEG" in record["reason"]


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_a_signal_stops_the_sweep_cleanly(tmp_path, cold, number, status):
    with started(*tiny(tmp_path, sabotage.RUNTIME, f"seed={sabotage.HANG},0")) as driver:
        wait_for(lambda: list(tmp_path.glob("running/*/hanging")))
        driver.send_signal(number)
        output = driver.communicate(timeout=60)[0]
    assert driver.returncode == status
    assert "Traceback" not in output and "resume=true" in output
    (record,) = records(tmp_path)
    assert record["status"] == "interrupted" and number.name in record["reason"]
    assert not processes_of(tmp_path)


def test_after_kill_9_the_ranks_end_and_resume_does_only_the_rest(tmp_path):
    arguments = tiny(tmp_path, sabotage.RUNTIME, "data=imagenet", "data.generated_images=8", f"seed=0,{sabotage.STALL}")
    with started(*arguments, env=os.environ | {"WARM_PYTHON_FOR": ""}) as driver:
        wait_for(lambda: list(tmp_path.glob("running/*/hanging")))
        assert len(processes_of(tmp_path)) >= 4  # the driver, an agent, its rank and its loader
        driver.kill()
    wait_for(lambda: not processes_of(tmp_path), 40)
    assert not list(tmp_path.glob("running/*/rank-0.json"))  # it was ended; it did not finish
    (first,) = records(tmp_path)

    assert scalemark(*arguments, "resume=true").returncode == 0
    after = records(tmp_path)
    assert [(r["spec"]["seed"], r["status"]) for r in after] == [(0, "ok"), (7, "interrupted"), (7, "ok")]
    assert after[0] == first and len({r["sweep"] for r in after}) == 1

    assert scalemark(*arguments, "resume=true").returncode == 0
    assert records(tmp_path) == after
    assert "2 runs to launch" in scalemark(*arguments, "resume=true", "repeats=2", "dry_run=true").stdout
    assert "2 runs to launch" in scalemark(*arguments, "resume=true", "batch=2", "dry_run=true").stdout


def test_two_sweeps_share_a_store_from_its_first_use(tmp_path, monkeypatch):
    monkeypatch.setenv("COLD_DATABASE", "yes")  # so that one arrives while the other is making the tables
    arguments = tiny(tmp_path / "new", "tracking=online", "precision=tf32,fp32")
    with started(*arguments) as one, started(*arguments) as two:
        outputs = [driver.communicate(timeout=300)[0] for driver in (one, two)]
    assert (one.returncode, two.returncode) == (0, 0), outputs
    assert not any("failed" in output for output in outputs)
    runs = database.client(database.uri(tmp_path / "new")).search_runs(["1"])
    assert sorted(run.data.tags.get("status", "parent") for run in runs) == sorted(["ok", "parent", "skipped"] * 2)


def test_a_full_disk_damages_nothing(tmp_path):
    if subprocess.run(["sh", "-c", f"unshare -Urm mount -t tmpfs none {tmp_path}"], capture_output=True).returncode:
        pytest.skip("needs a private mount namespace")
    stored(tmp_path / "before", result(1), result(2))
    (tmp_path / "disk").mkdir()
    script = """
        mount -t tmpfs -o size=4m none disk && cp -r before disk/store
        "$@" > during.txt 2>&1 &
        while [ ! -e disk/store/running/*/spec.json ] && kill -0 $!; do sleep 0.1; done
        cat /dev/zero > disk/filler
        wait $!; echo $? > status.txt
        "$0" -m scalemark sync --store disk/store > full.txt 2>&1
        rm disk/filler
        "$0" -m scalemark sync --store disk/store > freed.txt 2>&1
        cp -r disk/store after
    """
    line = ["unshare", "-Urm", "sh", "-c", script, SCALEMARK[0], *SCALEMARK, *tiny("disk/store", "seed=0,1")]
    subprocess.run(line, cwd=tmp_path, capture_output=True, timeout=300)
    during, status, full, freed = ((tmp_path / f"{n}.txt").read_text() for n in ("during", "status", "full", "freed"))
    assert status == "1\n" and "No space left on device" in during and "resume=true" in during
    assert "The records are safe" in full and "Traceback" not in during + full
    assert "3 runs added" in freed
    assert records(tmp_path / "after")[:2] == records(tmp_path / "before")
