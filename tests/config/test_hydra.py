"""What Hydra's users expect, and what we rely on in Hydra."""

import re
from pathlib import Path

import pytest
import yaml

import scalemark
from scalemark.cli import main
from scalemark.config import grammar
from scalemark.config.compose import CONFIG_NAME, compose
from scalemark.errors import BadInput
from scalemark.inspection.points import with_defaults


@pytest.fixture
def folder(tmp_path):
    files = {
        "experiment/mine": "# @package _global_\ndefaults: [override /precision: bf16]\nbatch: 64\ndata: {workers: 5}",
        "experiment/other": "# @package _global_\nbatch: 8\nhydra: {sweeper: {params: {gpus: '1,2'}}}",
        "experiment/headless": "batch: 8",
        "gpu/rtx": "name: rtx\nmatch: RTX",
        "lab": "defaults: [config, override gpu: rtx, override tuning: compiled, _self_]\nsteps: 7",
        "bare": "steps: 7",
        "renaming": "defaults: [config, _self_]\ndata: {name: dali}",
        "planning": "defaults: [config, override gpu: cpu, _self_]\ndry_run: true\ngpus: 3\nthreads: 1",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / f"{name}.yaml").write_text(text)
    return tmp_path


@pytest.fixture
def run(capsys, folder):
    def call(arguments, status=0, command="run"):
        assert main([command, "--config-dir", str(folder), *arguments.split()]) == status
        return "".join(capsys.readouterr())

    return call


def test_an_experiment_file_is_loaded_and_the_command_line_wins(folder):
    settings = compose(["+experiment=mine", "batch=32"], config_dir=folder).first
    assert (settings.precision.name, settings.batch, settings.data.workers) == ("bf16", 32, 5)
    assert settings.experiment == "scalemark"


def test_experiment_files_sweep(folder):
    points = compose(["+experiment=mine,other"], multirun=True, config_dir=folder).points
    assert [(point.settings.batch, " ".join(point.swept)) for point in points] == [
        (64, "+experiment=mine"),
        (8, "+experiment=other gpus=1"),
        (8, "+experiment=other gpus=2"),
    ]


def test_without_such_a_file_the_mlflow_experiment_is_named(folder, capsys):
    assert compose(["+experiment=mine"]).first.experiment == "mine"
    assert compose(["experiment=mine"], config_dir=folder).first.batch == "auto"
    assert not capsys.readouterr().err
    assert compose(["+experiment=mien"], config_dir=folder).first.experiment == "mien"
    assert "There is no experiment/mien.yaml" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "words"), [("headless", "@package"), ("mine,mien", "mien.yaml"), ("mine,other", "-m")]
)
def test_an_experiment_that_cannot_be_loaded_is_refused(folder, name, words):
    with pytest.raises(BadInput, match=words):
        compose([f"+experiment={name}"], config_dir=folder)


def test_config_name_starts_from_the_users_file_and_reaches_a_job_script(run, folder):
    settings = yaml.safe_load(run("--config-name lab --cfg job precision=fp32"))
    assert [settings[key] for key in ("gpu", "tuning.compile", "steps", "precision")] == ["rtx", "default", 7, "fp32"]
    script = run(f"-cn lab.yaml --print launcher=slurm store={folder}/store", command="submit")
    again = re.search(r"scalemark run (.*)", script)[1]
    assert yaml.safe_load(run(f"{again} --cfg job"))["steps"] == 7
    assert "defaults: [config, _self_]" in run("--config-name bare", 2)
    assert "no config named absent" in run("--config-name absent", 2)


def test_a_config_name_is_never_silently_ignored(run, folder, capsys):
    assert main(["run", "-cn", str(folder / "lab.yaml"), "--cfg", "job"]) == 2
    assert "--config-dir" in capsys.readouterr().err
    assert "cannot set data as a key" in run("-cn renaming data=synthetic --cfg job", 2)
    (folder / "config.yaml").write_text("steps: 7")
    assert "config.yaml is not read" in run("--cfg job")


def test_check_and_diagnose_take_their_settings_from_the_users_config(run, folder, monkeypatch):
    monkeypatch.chdir(folder)
    assert "CPU device 2 on" in run("-cn planning", command="check")
    assert not (folder / "mlruns/records").exists()
    overrides = with_defaults([f"{CONFIG_NAME}planning"], {"gpus": "all", "timeout": 600}, folder)
    assert overrides == ["timeout=600", f"{CONFIG_NAME}planning"]


@pytest.mark.parametrize(
    ("text", "key"),
    [
        ("defaults: [config, _self_]\ngpus: 1", "gpus"),
        ("defaults: [included, _self_]", "gpus"),
        ("defaults: [included.yaml, _self_]", "gpus"),
        ("defaults: [config, {machine: big}, _self_]", "gpus"),
        ("defaults: [config, _self_]\nhydra: {sweeper: {params: {gpus: 1}}}", "gpus"),
        ("defaults: [config, _self_]\nlauncher: {join_timeout: 300}", "launcher.join_timeout"),
        ("defaults: [config, _self_, override /data: synthetic]", "data"),
    ],
)
def test_a_users_file_beats_an_inspections_default_even_with_the_built_in_value(tmp_path, text, key):
    (tmp_path / "included.yaml").write_text("defaults: [config, _self_]\ngpus: 1")
    (tmp_path / "mine.yaml").write_text(text)
    (tmp_path / "machine").mkdir()
    (tmp_path / "machine/big.yaml").write_text("# @package _global_\ngpus: 2")
    defaults = {"gpus": "all", "data": "imagenet", "launcher.join_timeout": 120}
    *added, _ = with_defaults([f"{CONFIG_NAME}mine"], defaults, tmp_path)
    assert {word.partition("=")[0] for word in added} == defaults.keys() - {key}


def test_null_is_no_study_and_a_missing_value_is_refused(run):
    assert len(compose(["study=null,quick"], multirun=True).points) == 3
    assert "has no value" in run("steps=??? --cfg job", 2)


def test_package_and_resolve(run):
    assert yaml.safe_load(run("--cfg job --resolve -p precision precision.loss_scale=${steps} steps=8")) == {
        "precision": "auto",
        "precision.loss_scale": 8,
    }
    assert "Did you mean data?" in run("--cfg job -p dta", 2)
    assert "Add --cfg job" in run("--resolve", 2)


def test_info_names_the_folders_and_files_and_runs_nothing(run, folder):
    printed = run("gpu=rtx +experiment=mine --info")
    assert all(name in printed for name in (f"{folder}\n", "gpu/rtx.yaml", "experiment/mine.yaml", "bf16.yaml"))
    assert "batch: 64" in printed and "batch: 64" not in run("+experiment=mine --info defaults")


def test_help_lists_the_users_options_and_every_key(run):
    printed = run("--help")
    assert re.search(r"gpu: .*h100.*rtx", printed) and "+experiment: headless, mine, other" in printed
    assert "data.prefetch=2\n      Batches queued" in printed


def test_hydras_parser_is_as_we_use_it():
    """These are not public interfaces. If this fails after an upgrade, fix config/grammar.py."""
    assert grammar.value_of("a=[1,'x y',{k:null}]") == [1, "x y", {"k": None}]
    assert grammar.sweep_values("a=1", [], 9) is None
    assert grammar.sweep_values("a=range(100)", [], 3) == ["0", "1", "2"]
    assert grammar.sweep_values("a=[1,2],'x,y'", [], 9) == ["[1,2]", "'x,y'"]
    assert grammar.sweep_values("a=glob(fp*,exclude=fp8)", ["bf16", "fp16", "fp8"], 9) == ["fp16"]
    sources = Path(scalemark.__file__).parent.rglob("*.py")
    assert [path.name for path in sources if re.search(r"hydra\.(core|_internal)", path.read_text())] == ["grammar.py"]
