"""Two nodes, each a network namespace, under real Slurm and MPI."""

import json
import os
import sys

from support import sabotage
from support.cli import COLD_DRIVER, SCALEMARK, codes, records, scalemark, tiny, wait_for


def submit(cluster, folder, *arguments):
    """The job's driver is cold, since Slurm signals only the processes that descend from the job's script."""
    arguments = tiny(folder / "store", *arguments)[1:]
    return scalemark("submit", *arguments, prefix=cluster.head, env=cluster.env | COLD_DRIVER, cwd=folder)


def test_a_sweep_in_a_slurm_allocation_uses_as_many_nodes_as_each_point_needs(cluster, slurm, tmp_path):
    # Asked for in this way, srun would by default give each task one core and one GPU.
    salloc = ["salloc", "--nodes=2", "--ntasks-per-node=2", "--cpus-per-task=1", "--gpus-per-task=1"]
    arguments = tiny(tmp_path, "launcher=slurm", "gpus=2,4,3", "data=imagenet", "data.generated_images=8")
    limits = ["timeout=200", "launcher.join_timeout=150"]  # so that a hang ends with its reason
    done = scalemark(*arguments, *limits, sabotage.RUNTIME, prefix=[*cluster.head, *salloc], env=cluster.env)
    assert done.returncode == 0, done.text
    small, large, odd = records(tmp_path)
    assert (small["system"]["hosts"], large["system"]["hosts"], large["spec"]["nodes"]) == (["n1"], ["n1", "n2"], 2)
    assert [(rank["host"], rank["cpus"]) for rank in large["ranks"]] == [(n, c) for n in ("n1", "n2") for c in "01"]
    assert [node["usable_cores"] for node in large["system"]["nodes"]] == [2, 2] and "nodes-differ" not in codes(large)
    assert len({path.read_text() for path in (tmp_path / "records" / large["id"]).glob("weights-*")}) == 1
    assert "do not divide" in odd["reason"] and "efficiency" in done.stdout


def test_a_submitted_job_that_is_requeued_keeps_its_finished_runs_and_resumes(cluster, slurm, tmp_path):
    folder = tmp_path / "it's 100% $(touch pwned)"
    folder.mkdir()
    settings = ["launcher=slurm", "gpus=2", "site.gpus_per_node=1", "experiment=a b; touch pwned", sabotage.RUNTIME]
    done = submit(cluster, folder, *settings, f"seed=0,{sabotage.STALL}", "tracking=online")
    assert done.returncode == 0 and "no like run" in done.stderr, done.text
    (job,) = slurm.jobs()
    wait_for(lambda: list(folder.glob("store/running/*/hanging")))
    slurm.requeue(job)
    assert slurm.wait(job)["JobState"] == "COMPLETED", (folder / f"scalemark-{job}.log").read_text()
    first, stopped, second = records(folder / "store")
    assert (first["status"], second["status"], second["spec"]["seed"]) == ("ok", "ok", sabotage.STALL)
    assert stopped["status"] == "interrupted" and second["system"]["hosts"] == ["n1", "n2"]
    assert (first["sweep"], first["experiment"]) == (second["sweep"], "a b; touch pwned")
    assert not list(tmp_path.rglob("pwned")) and (folder / "store/mlflow.db").exists()
    assert "timed from like runs" in submit(cluster, folder, *settings, "--print").stderr


def test_mpirun_needs_only_a_host_list_and_carries_our_variables(cluster, mpi_env, tmp_path):
    (tmp_path / "hosts").write_bytes(b"\xef\xbb\xbf# ours\r\nn2 slots=1\r\nn1 slots=1\r\n")
    arguments = tiny(tmp_path / "store", "launcher=mpi", f"launcher.hosts={tmp_path}/hosts", "gpus=2")
    done = scalemark(*arguments, prefix=cluster.on("n1"), env={**mpi_env, "NCCL_ALGO": "Ring", "RANK": "7"})
    assert done.returncode == 0, done.text
    (run,) = records(tmp_path / "store")
    assert [rank["host"] for rank in run["ranks"]] == ["n1", "n2"]
    assert [node["usable_cores"] for node in run["system"]["nodes"]] == [len(os.sched_getaffinity(0))] * 2
    assert run["system"]["environment"]["NCCL_ALGO"] == "Ring"


def test_mpirun_in_a_slurm_job_asked_for_by_task_gives_each_rank_all_of_its_nodes_gpus(
    cluster, slurm, mpi_env, tmp_path
):
    (tmp_path / "python").write_text(
        f'[ "$3" = run ] || exec {sys.executable} "$@"\n'  # the probe is real, and a rank only says what it was given
        f'echo "$(uname -n) $SLURM_STEP_GPUS $(unset OMP_NUM_THREADS; nproc)" >{tmp_path}/given-$RANK\n'
        f'until [ "$(cat {tmp_path}/given-* | wc -l)" = 4 ]; do sleep 0.1; done\n'
    )
    through_srun = {name: value for name, value in mpi_env.items() if "HYDRA" not in name and "_plm_" not in name}
    salloc = ["salloc", "--nodes=2", "--ntasks-per-node=2", "--cpus-per-task=1", "--gpus-per-task=1"]
    arguments = tiny(tmp_path / "store", "launcher=mpi", "gpus=4", f"runtime.command=[sh,{tmp_path}/python]")
    done = scalemark(*arguments, "timeout=60", prefix=[*cluster.head, *salloc], env=through_srun)
    given = [path.read_text().strip() for path in sorted(tmp_path.glob("given-*"))]
    assert given == ["n1 0,1 2"] * 2 + ["n2 0,1 2"] * 2, done.text


def test_a_pbs_script_runs_under_bash_with_mpirun(cluster, tmp_path):
    site = ["site.gpus_per_node=1", "site.cpus_per_gpu=2", "site.account=fp0", "site.storage=gdata/wb00+scratch/fp0"]
    done = submit(cluster, tmp_path, "launcher=pbs", "gpus=2", "launcher.interface=eth0", *site, "--print")
    assert "#PBS -l select=2:ncpus=2:mpiprocs=1\n" in done.stdout and not (tmp_path / "store").exists()
    (tmp_path / "job.sh").write_text(done.stdout)
    (tmp_path / "nodes").write_text("n1\nn1\nn2\nn2\n")
    pbs = {"PBS_NODEFILE": f"{tmp_path}/nodes", "PBS_JOBID": "1.head", "PBS_O_WORKDIR": str(tmp_path)}
    cluster.run(
        "bash", tmp_path / "job.sh", on="n1", env={**pbs, "CUDA_VISIBLE_DEVICES": "GPU-1a"}, cwd="/", timeout=200
    )
    (run,) = records(tmp_path / "store")
    assert (run["status"], run["system"]["hosts"], run["spec"]["launcher"]) == ("ok", ["n1", "n2"], "pbs")
    assert run["system"]["environment"]["NCCL_SOCKET_IFNAME"] == "=eth0"


def test_a_job_that_runs_out_of_time_queues_itself_again(cluster, slurm, tmp_path):
    done = submit(cluster, tmp_path, "launcher=slurm", "site.restarts=1", "--time=1", "--print")
    start = done.stdout.index(SCALEMARK[0])
    script = (
        done.stdout[:start].replace("trap", "SECONDS=29; trap") + "sleep 60\n" + done.stdout[start:].split("\n", 1)[1]
    )
    job = cluster.run("sbatch", "--parsable", input=script, cwd=tmp_path).stdout.strip()
    wait_for(lambda: "Restarts=1" in cluster.run("scontrol", "show", "job", job).stdout)
    last = cluster.run("bash", input=script, env={"SLURM_RESTART_COUNT": "1"}, check=False)
    assert (last.returncode, last.stdout) == (124, "")


def test_hsdp_shards_within_each_of_two_nodes_and_saves_a_checkpoint_from_both(cluster, slurm, tmp_path):
    settings = ["launcher=slurm", "launcher.per_node=2", "gpus=4", "model=llama_tiny", "seq_len=8", "parallel=hsdp"]
    arguments = tiny(tmp_path / "store", *settings, "accumulate=2", "phase=checkpoint", f"checkpoint.dir={tmp_path}")
    done = scalemark(*arguments, prefix=[*cluster.head, "salloc", "--nodes=2"], env=cluster.env)
    assert done.returncode == 0, done.text
    (run,) = records(tmp_path / "store")
    gigabytes = 4 * 5_114_112 / 1e9  # of the weights
    assert run["system"]["hosts"] == ["n1", "n2"] and 8.2 < run["metrics"]["loss"] < 8.6  # about ln(4096)
    assert round(run["metrics"]["state_gb"] / gigabytes, 2) == 4 / 2
    assert round(run["metrics"]["checkpoint_gb"] / gigabytes, 1) == 3  # the second node's copy is not written again


def test_a_submitted_check_holds_every_node_to_each_row_of_the_contract(cluster, slurm, tmp_path):
    header = "model,image_size,gpus,images_per_second,collective,busbw,size"
    (tmp_path / "contract.csv").write_text(f"{header}\nsqueezenet1_1,32,1,1e9,,,\n,,2,,allreduce,1e-30,4K\n")
    settings = tiny(tmp_path / "store", "launcher=slurm", "nodes=2", "site.gpus_per_node=2")[2:]
    words = ["submit", "check", "--baseline=contract.csv", "--max-repeats=2", *settings]
    done = scalemark(*words, prefix=cluster.head, env=cluster.env, cwd=tmp_path)
    assert done.returncode == 0, done.text
    (job,) = slurm.jobs()
    slurm.wait(job)
    log = (tmp_path / f"scalemark-{job}.log").read_text()
    assert "Verdict: " in log and "Verdict: pass" not in log, log
    (verdict,) = tmp_path.glob("store/verdicts/*/*.json")
    tested = [(check["test"], check["host"]) for check in json.loads(verdict.read_bytes())["checks"]]
    assert tested == [(test, host) for test in ("training", "bandwidth") for host in ("n1", "n2")], log
