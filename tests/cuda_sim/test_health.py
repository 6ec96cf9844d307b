"""Faults that NVML shows reach every kind of record, and the verdict."""

import json

from support.cli import processes_of, records, scalemark, tiny
from support.cuda_sim import figures


def faulty(folder, h100, **faults):
    for name, value in faults.items():
        (folder / f"5-{name}").write_text(str(value))
    return h100 | {"SCALEMARK_FAKE_COUNTERS": str(folder)}


def test_a_run_stores_each_cards_reading_and_warns_of_its_faults(tmp_path, h100):
    variables = faulty(tmp_path, h100, throttle=0x88, nvlinks_down=2, shared=1)
    done = scalemark(*tiny(tmp_path / "store", "gpu=auto", "gpus=2", "batch=4", "precision=fp32"), env=variables)
    assert done.returncode == 0, done.text
    (run,) = records(tmp_path / "store")
    health = run["system"]["health"]
    read = [(card["index"], card["nvlinks_up"], card["other_processes"]) for card in health["cards"]]
    assert read == [(2, 18, 0), (5, 16, 1)] and [(bus["given"], bus["usable"]) for bus in health["buses"]] == [(2, 2)]
    named = {each["code"] for each in run["findings"] if "GPU-fake-5" in each["message"]}
    assert named >= {"throttled", "nvlinks-down", "gpu-shared"}


def test_a_probe_of_one_process_reads_every_card_and_fails_a_power_brake(tmp_path, h100):
    settings = tiny(tmp_path / "store", "gpu=auto", "gpus=all", "batch=4")[2:]
    done = scalemark("probe", "p2p", "--json", *settings, env=faulty(tmp_path, h100, throttle=0x88))
    checks = [each for each in json.loads(done.stdout)["checks"] if each["test"] == "health"]
    assert [(each["device"], each["verdict"]) for each in checks] == [(2, "pass"), (5, "fail"), (None, "pass")]
    assert done.returncode == 1 and "ower-brake" in checks[1]["message"]
    given = records(tmp_path / "store")[0]["attempt"]["options"]["given"]
    assert given["has_nvml"] and not given["chose_cards"]


def test_a_config_file_chooses_cards_as_the_command_line_does(tmp_path, h100):
    (tmp_path / "mine.yaml").write_text("defaults: [config, _self_]\ngpus: 2\n")
    settings = [word for word in tiny(tmp_path / "store", "gpu=auto", "batch=4")[2:] if not word.startswith("gpus=")]
    done = scalemark("probe", "p2p", f"--config-dir={tmp_path}", "--config-name=mine", *settings, env=h100)
    assert records(tmp_path / "store")[0]["attempt"]["options"]["given"]["chose_cards"], done.text


def test_active_health_probes_only_the_idle_cards_against_their_floors(tmp_path, h100):
    for busy in (0, 1, 3, 4, 6, 7):
        (tmp_path / f"{busy}-shared").write_text("1")
    variables = faulty(tmp_path, h100) | figures.slowed(matrix={5: 0.3})
    done = scalemark("health", "--active=400", "--json", cwd=tmp_path, env=variables)
    answer = json.loads(done.stdout)
    probed = {(each["test"], each["device"]) for each in answer["checks"] if each["test"] not in ("health", "nvlink")}
    assert probed == {(test, card) for test in ("matrix", "memory", "host-copy") for card in (2, 5)}, done.text
    assert [(each["test"], each["device"]) for each in answer["checks"] if each["verdict"] != "pass"] == [("matrix", 5)]
    assert done.returncode == 1 and answer["summary"].startswith("Fail: GPU 5")
    assert any("GPU 0, 1, 3, 4" in line for line in answer["not_checked"]) and not (tmp_path / "mlruns").exists()


def test_probes_that_outlast_their_time_are_stopped_and_blame_no_card(tmp_path, h100):
    done = scalemark("health", "--active=5", env=h100 | {"TMPDIR": str(tmp_path)})
    assert done.returncode == 3 and "in time" in done.stdout
    assert not processes_of(tmp_path) and not list(tmp_path.glob("scalemark-*"))
