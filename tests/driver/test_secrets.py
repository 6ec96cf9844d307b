"""Variables and data.hook may hold secrets, which must reach nothing that is kept or shared."""

import dataclasses
import json
import shlex

import pytest

from scalemark.analysis import differences, labels, scaling, sweep_summary, tables
from scalemark.cli import main
from scalemark.config.compose import compose
from scalemark.driver.jobs import submit
from scalemark.driver.launch import command, hook
from scalemark.driver.launch.allocation import Allocation
from scalemark.errors import BadInput
from scalemark.protocol import hooks
from scalemark.store import artifacts, entities
from scalemark.store.record_format import to_json
from scalemark.system import inventory
from scalemark.system.variables import is_for_ranks
from scalemark.worker.node import runtime
from support.made import result, stored

SECRET = "hunter2secret"
HOOK = f"sh -c 'flush --token {SECRET}'"


def with_hook(text=HOOK, **fields):
    typed = [f"data.hook={text}", "gpus=1"]
    fields |= {"overrides": typed, "requested": {"data.hook": text}, "point": f'data.hook="{text}" gpus=1'}
    return result(settings={"data.hook": text}, **fields)


@pytest.mark.parametrize("launcher", ["slurm", "pbs"])
def test_a_job_script_holds_only_allowed_variables_and_the_rest_are_named(tmp_path, monkeypatch, capsys, launcher):
    monkeypatch.chdir(tmp_path)
    unknown = ["TF_VAR_db_password", "NCCL_SITE_LOGIN", "TORCH_HUB_URL"]
    for name in [*unknown, "UCX_OURS", "UNRELATED"]:
        monkeypatch.setenv(name, SECRET)
    monkeypatch.setenv("NCCL_ALGO", "Ring")
    monkeypatch.setenv("NCCL_IB_PKEY", "0x8001")
    words = [f"launcher={launcher}", "site.cpus_per_gpu=2", "runtime.variables=[UCX_OURS]"]
    submit.submit(words, None, time="60", only_print=True)
    script, messages = capsys.readouterr()
    assert SECRET not in script + messages
    assert "export NCCL_ALGO=Ring\n" in script and "export NCCL_IB_PKEY=0x8001\n" in script
    assert all(name in messages and name not in script for name in unknown)
    assert not any(name in messages for name in ("UCX_OURS", "UNRELATED", "NCCL_ALGO"))


def test_a_credential_with_a_tuning_prefix_reaches_no_file_of_a_run(tmp_path, monkeypatch):
    variables = {"TF_VAR_db": SECRET, "TORCH_HUB_TOKEN": SECRET, "NCCL_IB_PKEY": "0x8001"}
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    settings = compose(["launcher=slurm", "runtime=docker", "runtime.image=pytorch"]).first
    order = command.Launch("run", settings, Allocation("slurm", ("a", "b"))).order()
    (tmp_path / "scratch").mkdir()
    order.write(tmp_path)
    runtime.Runtime(order, tmp_path).worker({"RANK": "0", **variables}, tmp_path)
    for name in ("order.json", "variables-0.json"):
        text = (tmp_path / "scratch" / name).read_text()
        assert SECRET not in text and "0x8001" in text
    assert SECRET not in str(inventory.environment(variables))


def test_a_tuning_variable_with_key_in_its_name_still_reaches_ranks():
    assert all(map(is_for_ranks, ["OFI_NCCL_MR_KEY_SIZE", "FI_CXI_PROV_KEY_CACHE", "NCCL_IB_PKEY"]))
    assert not is_for_ranks("TORCH_API_KEY")


def test_hooks_keep_runs_apart_in_tables_and_labels_without_their_text():
    runs = [with_hook(), with_hook(), with_hook(HOOK + " --all")]
    failed = with_hook(status="failed", reason=f"data.hook exited with status 2 (bad (very) token {SECRET}).")
    curves = [curve for curve in scaling.curves(runs) if curve.mode == "weak"]
    assert sorted(len(curve.points[0].runs) for curve in curves) == [1, 2]
    names = labels.distinguish([curve.conditions for curve in curves])[1]
    [difference] = differences.between(runs[0], runs[2]).known
    assert len(set(names)) == 2 and difference.key == "data.hook"
    files = [tables.as_csv(rows) for rows in ([*map(tables.run_row, [*runs, failed])], tables.scaling_rows(curves))]
    assert SECRET not in str([names, difference, files, tables.problem(failed)])
    assert tables.problem(failed) == "failed: data.hook exited with status 2."


def test_mlflow_gets_no_hook_in_any_field_or_artifact(tmp_path):
    role = {"command": shlex.join(["scalemark", "run", f"data.hook={HOOK}"])}
    run = with_hook(status="failed", reason=f"data.hook took over 5 s ({SECRET}).", role=role)
    folder = stored(tmp_path, run).folder(run.id)
    (folder / "hook.log").write_text(SECRET)
    (folder / "config.json").write_text(json.dumps({"data.hook": HOOK}))
    (folder / "spec.json").write_text(json.dumps({"spec": run.spec}))
    files = {path.name: path.read_text() for path in artifacts.shareable(run, folder).iterdir()}
    assert files.keys() == {"result.json", "config.json", "spec.json", "rank-0.log"}
    assert SECRET not in str([files, entities.params(run), entities.tags(run), entities.sweep_name(run)])
    assert SECRET in (folder / "result.json").read_text()  # resume compares it
    downloaded = dataclasses.replace(run, spec=json.loads(files["result.json"])["spec"])
    assert not differences.between(run, downloaded).known


def test_a_report_is_filtered_by_a_hooks_text_and_shows_neither_it_nor_control_characters(tmp_path):
    role = {"gpus": 1, "threshold": 10, "rungs": [], "rung": "alone"}
    failed = with_hook(status="failed", reason=f"data.hook took over 5 s ({SECRET}).", role=role)
    store = stored(tmp_path / "store", with_hook(experiment="a\x1b[31m\x07b"), failed, result())
    assert main(["report", "--store", str(store.path), "--out", str(tmp_path / "out"), f"data.hook={HOOK}"]) == 0
    texts = {path.name: path.read_text() for path in (tmp_path / "out").glob("*.*")}
    assert texts["runs.csv"].count(hooks.alias(HOOK)) >= 2 and "gave no figure" in texts["index.html"]
    assert not [name for name, text in texts.items() if SECRET in text or "\x07" in text]


@pytest.mark.parametrize("word", ["data.hook=a b", "+data.hook='a b'", 'data.hook="a b"'])
def test_a_hook_has_one_alias_however_it_was_typed(word):
    assert hooks.hidden([word, "data.hook=null"], "overrides") == [f"data.hook={hooks.alias('a b')}", "data.hook=null"]


def test_a_hooks_errors_do_not_repeat_its_arguments(tmp_path):
    fault = hook.run(f"""sh -c 'echo "bad option $0"; exit 2' --token={SECRET}""", tmp_path, tmp_path, 10)
    assert "status 2 (bad " in fault and SECRET not in fault
    for text in (f"TOKEN={SECRET} ./flush", hooks.alias(HOOK)):
        with pytest.raises(BadInput, match=r"no shell|alias") as refusal:
            hook.arguments(text)
        assert SECRET not in str(refusal.value)


def test_a_jobs_setup_lines_are_hidden_like_a_hook():
    run = result(overrides=["gpus=2", "site.setup=['export HF_TOKEN=hunter2']"])
    assert hooks.is_in(run) and "hunter2" not in str(hooks.hidden(to_json(run)))
    assert "hunter2" not in str(sweep_summary.settings([run])) + str(entities.sweep_tags([run], ""))
