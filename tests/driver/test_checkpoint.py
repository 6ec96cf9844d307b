"""phase=checkpoint, on real ranks and real storage."""

import shutil
import signal
import tempfile
import types
from pathlib import Path

import psutil
import pytest

from scalemark.config.compose import compose
from scalemark.errors import ScalemarkError
from scalemark.store.records import Store
from scalemark.system import host
from scalemark.worker import storage
from support import sabotage
from support.cli import codes, records, rows, scalemark, started, tiny, wait_for
from support.made import H100, machine

LLAMA = ["model=llama_tiny", "seq_len=8", "parallel=fsdp"]
BATCH_NORM = ["model=support.nets:plain", "image_size=16"]  # its running statistics differ between ranks


def arguments(folder, disk, *overrides):
    overrides += () if any(word.startswith("gpus=") for word in overrides) else ("gpus=1",)
    return tiny(folder / "store", "phase=checkpoint", f"checkpoint.dir={disk}", "threads=1", *overrides)


@pytest.fixture
def disk(tmp_path):
    """It holds a file of the user's, and must hold only that afterwards."""
    (folder := tmp_path / "disk").mkdir()
    (folder / "mine").write_text("keep")
    yield folder
    assert [(path.name, path.read_text()) for path in folder.iterdir()] == [("mine", "keep")]


def test_too_little_space_skips_the_point(planned, disk, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: types.SimpleNamespace(free=10e9))
    image, language = planned(machine(H100), "model=resnet50,llama_1b", "phase=checkpoint", f"checkpoint.dir={disk}")
    assert image.skip is None and "takes about 15.6 GB" in language.skip and "10 GB free" in language.skip


def test_so_does_too_little_host_memory_for_an_asynchronous_save(planned, disk, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: types.SimpleNamespace(free=1e12))
    settings = ["model=llama_1b", "gpus=8", "parallel=ddp,fsdp", "phase=checkpoint", f"checkpoint.dir={disk}"]
    ddp, fsdp = planned(machine(*[H100] * 8, memory=64e9), *settings)
    assert "about 125 GB a node" in ddp.skip and fsdp.skip is None


@pytest.mark.integration
@pytest.mark.parametrize(("settings", "values"), [(LLAMA, 3 * 5_114_112), (BATCH_NORM, 2 * 2_049_232)])
def test_weights_and_optimizer_state_are_saved_and_come_back_from_storage(tmp_path, disk, settings, values):
    done = scalemark(*arguments(tmp_path, disk, "gpus=2", *settings), cwd=Path(__file__).parents[1])
    assert done.returncode == 0 and "Restore GB/s" in done.stdout and "speedup" not in done.stdout, done.text
    (run,) = records(tmp_path / "store")
    figures = run["metrics"]
    assert figures["checkpoint_gb"] == pytest.approx(4 * values / 1e9, rel=0.03)
    assert figures["save_gb_s"] == pytest.approx(figures["checkpoint_gb"] / figures["save_s"])
    assert 0 < figures["async_blocked_s"] <= min(figures["async_stall_s"], figures["async_save_s"])
    if storage.counts_reads(disk) and host.file_system(disk) != "tmpfs":
        assert figures["restore_storage_share"] > 90 and "restore-not-cold" not in codes(run)
    if settings is LLAMA:
        assert scalemark("report", "--store=store", cwd=tmp_path).returncode == 0
        assert float(rows(tmp_path / "reports/checkpoints.csv")[0]["save_gb_s"]) == figures["save_gb_s"]
        assert not rows(tmp_path / "reports/scaling.csv")


@pytest.mark.integration
def test_a_restore_from_memory_is_flagged_and_a_changed_byte_makes_the_run_invalid(tmp_path):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as memory:
        done = scalemark(*arguments(tmp_path, memory, f"seed={sabotage.BAD_STORAGE}", sabotage.RUNTIME))
    (run,) = records(tmp_path / "store")
    assert done.returncode == 1 and {"restore-not-cold", "checkpoint-differs"} <= set(codes(run)), done.text


@pytest.mark.integration
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_the_folder_is_removed_even_if_the_driver_is_killed(tmp_path, disk, number):
    settings = [f"seed={sabotage.STORAGE_HANGS}", sabotage.RUNTIME]
    with started(*arguments(tmp_path, disk, *settings)) as driver:
        wait_for(lambda: list(disk.glob("*/saved/.metadata")))
        driver.send_signal(number)
        wait_for(lambda: len(list(disk.iterdir())) == 1)


@pytest.mark.integration
def test_the_next_command_removes_the_folder_of_a_killed_job_and_a_copy_of_its_store_does_not(tmp_path, disk):
    with started(*arguments(tmp_path, disk, f"seed={sabotage.STORAGE_HANGS}", sabotage.RUNTIME)) as driver:
        wait_for(lambda: list(disk.glob("*/saved/.metadata")))
        job = [psutil.Process(driver.pid), *psutil.Process(driver.pid).children(recursive=True)]
        for number in (signal.SIGSTOP, signal.SIGKILL):
            for process in job:
                process.send_signal(number)
        driver.wait()
    Store(shutil.copytree(tmp_path / "store", tmp_path / "copy")).recover()
    assert list(disk.glob("*/saved/.metadata"))
    assert "which a killed run left" in scalemark("sync", "--store", tmp_path / "store").stderr


def test_a_write_that_fails_on_a_full_disk_says_so(tmp_path, monkeypatch):
    def save():
        with storage.naming_a_full_disk(tmp_path / "ours"):
            raise RuntimeError("unexpected pos 704 vs 598")

    (tmp_path / "ours").mkdir()
    with pytest.raises(RuntimeError):
        save()
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda dir: Path("/dev/full").open("wb"))  # noqa: SIM115
    with pytest.raises(ScalemarkError, match=f"{tmp_path} is full .No space left"):
        save()


def test_all_gpus_write_unless_the_user_gives_a_number(tmp_path):
    def counts(*words):
        request = compose(["checkpoint.dir=.", *words], multirun=True, config_dir=tmp_path)
        return [point.settings.gpus for point in request.points]

    (tmp_path / "study").mkdir()
    (tmp_path / "study/one.yaml").write_text("# @package _global_\ngpus: 1\n")
    assert counts("phase=train,checkpoint") == [1, "all"]
    assert counts("phase=checkpoint", "gpus=1") == counts("phase=checkpoint", "study=one") == [1]
    assert counts("phase=checkpoint", "gpus=1,4") == [1, 4]
