"""What needs no cluster: host lists, placement over nodes, command lines and job scripts."""

import dataclasses
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from scalemark.config.compose import compose
from scalemark.driver.jobs import submit, walltime
from scalemark.driver.launch import allocation, command, hosts, watch
from scalemark.driver.launch.allocation import Allocation
from scalemark.driver.plan import duration
from scalemark.driver.results import findings
from scalemark.errors import BadInput, ScalemarkError
from scalemark.system import nvml
from scalemark.worker.node import runtime
from scalemark.worker.workload import Job
from support.cli import records, scalemark, tiny
from support.made import H100, machine, result, spec

FOUR = Allocation("slurm", ("a", "b", "c", "d"), gres="gpu:8")


def settings(*arguments):
    return compose(list(arguments), multirun=True).points[0].settings


@pytest.mark.parametrize(
    ("text", "names", "slots"),
    [
        ("n1,n2", "n1 n2", None),
        ("gpu[08-10,3].x:8, b:4", "gpu08.x gpu09.x gpu10.x gpu3.x b", 4),
        ("# ours\nn1 slots=8 max_slots=16\r\n\n10.0.0.2\tslots = 8 # new\n", "n1 10.0.0.2", 8),
        ("n1:4\nn1:4\nn2 8", "n1 n2", 8),
        ("rack[1-2]-gpu[01-02]", "rack1-gpu01 rack1-gpu02 rack2-gpu01 rack2-gpu02", None),
        ("r[1,3]n[9-10].ib:8,x:8", "r1n9.ib r1n10.ib r3n9.ib r3n10.ib x", 8),
    ],
)
def test_host_lists_read_as_people_write_them(text, names, slots):
    found = hosts.parse(text, "it")
    assert (found.names, found.slots) == (tuple(names.split()), slots)


@pytest.mark.parametrize(
    "text",
    ["", "-oProxyCommand=x", "n1:0", "n[3-1]", "n[1-999999999]", "a$(b)", "r[1-200]n[1-200]", "r[1]n[2-]", "r[1]{0}"],
)
def test_a_malformed_host_list_is_refused(text):
    with pytest.raises(BadInput):
        hosts.parse(text, "it")


@given(st.text("n12-[],: #=\nslot", max_size=30))
def test_any_text_gives_plain_names_or_a_refusal(text):
    try:
        assert all(name[0].isalnum() and name.replace("-", "").isalnum() for name in hosts.parse(text, "it").names)
    except BadInput as refusal:
        assert "Write" in str(refusal) or "Split" in str(refusal)


@pytest.mark.parametrize(
    ("grants", "gres"),
    [
        (["gpu:a100:4(IDX:0-3)"], "gpu:4"),
        (["gpu:8(IDX:0-7)", "gpu:4(IDX:0,2,4,6)"], "gpu:4"),
        (["gpu:(null):2(IDX:0-1),nic:1"], "gpu:2"),
        ([""], None),
    ],
)
def test_srun_asks_for_the_gpus_that_every_node_was_granted(grants, gres):
    details = "JOB_GRES=gpu:99\n" + "".join(f"     Nodes=n CPU_IDs=0-1 Mem=0 GRES={grant}\n" for grant in grants)
    assert allocation.granted_gpus(details) == gres


def test_nodes_follow_from_gpus_and_the_allocation(planned):
    cluster = machine(*[H100] * 8, allocation=FOUR)
    points = planned(cluster, "launcher=slurm", "gpus=4,12,32,64,11", "data=imagenet")
    assert [(p.spec.nodes, p.spec.data.workers, p.system["hosts"][-1]) for p in points[:3]] == [
        (1, 15, "a"),
        (2, 9, "b"),
        (4, 7, "d"),
    ]
    assert points[1].spec.devices == tuple(range(6)) and not any(p.skip for p in points[:3])
    assert "needs 8 nodes" in points[3].skip and "do not divide" in points[4].skip
    assert [p.spec.gpus for p in planned(cluster, "launcher=slurm", "gpus=fit")] == [1, 2, 4, 8, 16, 32]
    assert planned(cluster, "launcher=slurm", "gpus=4", "nodes=4")[0].spec.devices == (0,)


def test_a_rank_finds_its_gpu_whether_it_sees_all_or_only_its_own():
    job = Job(spec(gpus=8, nodes=2, devices=(4, 5, 6, 7)), 6, 2, None, 60)
    assert (job.device_index(8), job.device_index(1)) == (6, 0)
    with pytest.raises(ScalemarkError, match="sees only 7"):
        job.device_index(7)


def test_a_pbs_jobs_gpu_uuids_stay_on_its_own_node(monkeypatch, tmp_path):
    here = allocation.this_machine().hosts[0]
    (tmp_path / "nodes").write_text(f"other\nother\n{here}\n{here}\n")
    monkeypatch.setenv("PBS_NODEFILE", str(tmp_path / "nodes"))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "GPU-1a,GPU-2b")
    options = settings("launcher=pbs")
    launch = command.Launch("run", options, allocation.find(options), 4, 2)
    assert launch.line(tmp_path, tmp_path)[:5] == ["mpirun", "-np", "4", "--host", f"{here}:2,other:2"]
    assert "CUDA_VISIBLE_DEVICES" not in {**launch.environment(), **launch.order().variables}
    assert launch.order().own_gpus == {here: {"CUDA_VISIBLE_DEVICES": "GPU-1a,GPU-2b"}}


@pytest.mark.parametrize(("arguments", "through_srun"), [("[]", True), ("[-launcher,ssh]", False)])
def test_mpich_gets_sruns_options_only_where_it_calls_srun(arguments, through_srun):
    launch = command.Launch("run", settings("launcher=mpi", f"launcher.args={arguments}"), FOUR)
    assert ("--gres=gpu:8" in launch.environment().get("HYDRA_LAUNCHER_EXTRA_ARGS", "")) == through_srun


def test_a_daemons_container_gets_the_jobs_gpus_by_uuid():
    cards = ["GPU-e", "GPU-f"]
    assert runtime.by_uuid(None, cards) == "GPU-e,GPU-f"
    assert runtime.by_uuid("1", cards) == "GPU-f"
    assert runtime.by_uuid("GPU-f,0", cards) == "GPU-f,GPU-e"


@pytest.mark.parametrize(("granted", "visible"), [(["GPU-e", "GPU-f"], "GPU-e,GPU-f"), ([], "")])
def test_podman_which_sees_all_of_a_nodes_gpus_is_held_to_the_jobs(tmp_path, monkeypatch, granted, visible):
    monkeypatch.setattr(nvml, "inventory", lambda: {"driver": "580", "gpus": [{"uuid": uuid} for uuid in granted]})
    (tmp_path / "scratch").mkdir()
    launch = command.Launch("run", settings("runtime=podman", "runtime.image=pytorch"), FOUR)
    slurms = {"CUDA_VISIBLE_DEVICES": "0,1"} if granted else {}
    runtime.Runtime(launch.order(), tmp_path).worker({"RANK": "0", **slurms}, tmp_path)
    assert json.loads((tmp_path / "scratch/variables-0.json").read_bytes()).get("CUDA_VISIBLE_DEVICES") == visible


def test_a_container_sees_the_paths_that_its_variables_name(tmp_path):
    (tmp_path / "scratch").mkdir()
    (tmp_path / "topology.xml").touch()
    named = {"NCCL_TOPO_FILE": f"{tmp_path}/topology.xml", "TRITON_CACHE_DIR": f"{tmp_path}/new/triton"}
    launch = command.Launch("run", settings("runtime=docker", "runtime.image=pytorch"), FOUR)
    line = runtime.Runtime(launch.order(), tmp_path).worker({"RANK": "0", **named}, tmp_path)
    topology, cache = ([word for word in line if path in word] for path in named.values())
    assert [mount.endswith(",ro") for mount in (*topology, *cache)] == [True, False]
    assert (tmp_path / "new/triton").is_dir()


def test_open_mpi_4_is_called_by_its_absolute_path_so_that_other_nodes_find_it(tmp_path):
    for name in ("mpirun", "orted"):
        (tmp_path / name).symlink_to("/bin/sh")
    note_its_name = f"launcher.command=[mpirun,-c,'cp /proc/$$/cmdline {tmp_path}/line; exit 1']"
    arguments = tiny(tmp_path, "launcher=mpi", "launcher.hosts=localhost", note_its_name)
    scalemark(*arguments, env={"PATH": f"{tmp_path}:{os.environ['PATH']}"})
    assert (tmp_path / "line").read_text().split("\0")[0] == f"{tmp_path}/mpirun"


def test_docker_runs_as_the_user_with_data_read_only_and_no_variable_that_overrules_precision(tmp_path):
    (tmp_path / "scratch").mkdir()
    options = settings("runtime=docker", "runtime.image=pytorch:25.01", "runtime.args=--shm-size=1g --label='a b'")
    launch = command.Launch("run", options, FOUR, variables=command.rank_variables(spec()), mounts={"/data": False})
    line = runtime.Runtime(launch.order(), tmp_path).worker({"RANK": "0", "NCCL_ALGO": "Ring", "KEY": "s"}, tmp_path)
    before = line[: line.index("pytorch:25.01")]
    assert {f"--user={os.getuid()}:{os.getgid()}", "--gpus=all", "--ipc=host", "--label=a b"} <= set(before)
    assert '--mount=type=bind,"source=/data","destination=/data",ro' in before
    inner = (tmp_path / "scratch/variables-0.json").read_text()
    assert '"NCCL_ALGO": "Ring"' in inner and '"TORCH_ALLOW_TF32_CUBLAS_OVERRIDE": null' in inner and "KEY" not in inner


def test_a_node_that_goes_silent_is_named_once_patience_runs_out(tmp_path):
    (tmp_path / "scratch").mkdir()
    launch = command.Launch("run", settings("launcher=slurm"), FOUR, 2, 2)
    watched = watch.Watch(launch, tmp_path)
    (tmp_path / "scratch/alive-1.json").write_text('{"host": "b", "beat": 0}')
    going = []
    for now in (1, 50, 70):
        (tmp_path / "scratch/alive-0.json").write_text(f'{{"host": "a", "beat": {now}}}')
        going.append(watched.poll(now))
    assert going == [True, True, False] and watched.fault.cause == "b sent no heartbeat for 60 s"


def test_nodes_that_differ_are_a_finding():
    def about(host, memory=500e9, driver="580"):
        return {"host": host, "node": {"memory": memory, "driver": driver}, "software": {}, "exit": {}}

    assert not list(findings.of_nodes([about("a"), about("b", memory=499.8e9)]))
    (found,) = findings.of_nodes([about("a", driver="535"), about("b"), about("c")])
    assert "driver (535 on a, against 580)" in found["message"]


@pytest.mark.integration
def test_another_python_runs_the_zipapp_under_a_launcher_of_the_users_own(tmp_path):
    (tmp_path / "conf/launcher").mkdir(parents=True)
    own = "name: mine\nallocation: local\ncommand: [env, TASK=0]\nrank: [TASK]\nlocal_rank: [TASK]\n"
    (tmp_path / "conf/launcher/mine.yaml").write_text(own)
    arguments = tiny(
        tmp_path / "store", "launcher=mine", "runtime=python", f"runtime.python={sys.prefix}", "profile=true"
    )
    done = scalemark(*arguments, "--config-dir", tmp_path / "conf")
    assert done.returncode == 0, done.text
    assert records(tmp_path / "store")[0]["spec"]["runtime.python"] == f"{sys.prefix}/bin/python"


@pytest.mark.parametrize(
    ("text", "seconds"), [("1:30", 5400), ("01:05:00", 3900), ("1-00:00", 86_400), ("90", 5400), ("1h30m", 5400)]
)
def test_times_read_as_typed(text, seconds):
    assert walltime.parse(text) == seconds


@given(st.integers(60, 3_000_000))
def test_a_time_reads_back(seconds):
    assert walltime.parse(duration.clock(seconds)) == seconds


def test_wall_time_scales_an_earlier_run_to_the_steps_asked_for():
    asked = settings("steps=10000", "warmup=0", "repeats=2", "timeout=9999")
    earlier = result(
        8, 8 * 1024, settings={"warmup": 40, "steps": 200}, requested=asked.flat(), ended="2026-01-31T09:01:30Z"
    )
    found = walltime.of_sweep([(asked, 16)], [dataclasses.replace(earlier, started="2026-01-31T09:00:00Z")])
    assert walltime.with_margin(found).seconds == pytest.approx(1.5 * 2 * (30 + 10_000 * 0.25) + 300, abs=60)


def test_a_site_profile_shapes_the_script_and_its_values_stay_text(tmp_path):
    hostile = "x'; touch pwned #\"$(touch pwned)"
    modules = ["site.modules=['a/1','$(touch pwned)']", "site.setup=['echo ${UCX_TLS:-none}']"]
    arguments = ["site=gadi", "gpus=8,16", "site.account=fp0", *modules, f"experiment={hostile}", "--print"]
    done = scalemark("submit", *arguments, cwd=tmp_path, env={"UCX_TLS": "rc"})
    for line in ["-P fp0", "-q gpuvolta", "-l ncpus=192", "-l ngpus=16"]:
        assert f"#PBS {line}\n" in done.stdout
    assert "#PBS -A" not in done.stdout and "launcher=pbs" in done.stdout
    assert "\necho ${UCX_TLS:-none}\nexport " in done.stdout and "export UCX_TLS=rc\n" in done.stdout
    stubs = 'module() { echo "$2"; }; timeout() { printf "%s\\n" "$@"; }\n'
    ran = subprocess.run(["bash"], input=stubs + done.stdout, capture_output=True, text=True, cwd=tmp_path)
    assert {"$(touch pwned)", f"experiment={hostile}"} <= set(ran.stdout.splitlines())
    assert not list(tmp_path.iterdir())


def test_a_pbs_restart_names_variables_that_are_written_with_quotes(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "site").mkdir()
    directive = """-v a="x,y", "b='A,B'",c=20"""
    (tmp_path / "site/ours.yaml").write_text(json.dumps({"name": "ours", "cpus_per_gpu": 2, "directives": [directive]}))
    submit.submit(["launcher=pbs", "site=ours"], tmp_path, time="60", only_print=True)
    assert ' + 1)),a,b,c" "$0"' in capsys.readouterr().out


def test_a_pbs_job_that_queues_itself_again_keeps_the_variables_that_it_was_given(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LICENCE", "hunter2")
    monkeypatch.delenv("ABSENT", raising=False)
    site = ["site.cpus_per_gpu=2", "site.restarts=1", "site.directives=['-v PROJECT=fp0']"]
    submit.submit(["launcher=pbs", *site, "runtime.variables=[LICENCE,ABSENT]"], None, time="60", only_print=True)
    script = capsys.readouterr().out
    stubs = 'timeout() { return 124; }; qsub() { echo "qsub $1 $2"; }\n'
    ran = subprocess.run(["bash"], input=stubs + script, capture_output=True, text=True)
    # PBS keeps only the last -v, and refuses a name that is not set.
    assert ran.stdout.splitlines()[-1] == "qsub -v SCALEMARK_RESTARTS=1,PROJECT,LICENCE"
    assert [line for line in script.splitlines() if line.startswith("#PBS -v")] == ["#PBS -v PROJECT=fp0,LICENCE"]
    assert "hunter2" not in script


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        ("submit gpus=16 launcher=slurm", 2, "site.gpus_per_node"),
        ("submit gpus=9 launcher=slurm site.gpus_per_node=8", 2, "does not divide"),
        ("submit gpus=16 nodes=1 launcher=slurm site.gpus_per_node=8", 2, "does not fit"),
        ("submit launcher=slurm phase=eval weights=/no.pt", 2, "is not a file"),
        ("submit gpus=16", 2, "Choose a scheduler"),
        ("submit launcher=slurm site.account=a;b", 2, "site.account=a;b is not valid"),
        ("submit launcher=slurm --time=soon", 2, "1:30"),
        ("submit launcher=slurm data=dali data.root=/no/such", 2, "/no/such"),
        ("run launcher=slurm", 1, "scalemark submit"),
        ("run launcher.hosts=a,b", 2, "launcher=mpi"),
        ("run runtime=docker", 2, "needs an image"),
        ("run runtime=apptainer runtime.image=docker://x", 2, "apptainer pull"),
        ("run runtime=python runtime.python=/no/python", 1, "/no/python"),
    ],
)
def test_a_mistake_is_reported_with_advice(tmp_path, arguments, status, words):
    done = scalemark(*arguments.split(), cwd=tmp_path)
    assert (done.returncode, list(Path(tmp_path).iterdir())) == (status, []) and words in done.stderr
