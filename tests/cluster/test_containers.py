"""Real Apptainer and Podman, with images that have only the framework."""

import os
import signal

import pytest

from support.cli import records, rows, scalemark, started, tiny, wait_for
from support.made import pictures

HAS_SCALEMARK = ["python3", "-c", "import importlib.util as u; print(bool(u.find_spec('scalemark')))"]


def in_container(engine, *images):
    names = ",".join(image.name for image in images)
    return [f"runtime={engine}", f"runtime.image={names}", f"runtime.mounts={images[0].mounts[0]}"]


def test_a_sweep_over_apptainer_images_is_compared_in_the_report(
    cluster, apptainer_image, other_apptainer_image, tmp_path
):
    root = pictures(tmp_path / 'photos, "new": 1', ["red"], each=4)
    arguments = tiny("mlruns", *in_container("apptainer", apptainer_image, other_apptainer_image), "data=imagenet")
    done = scalemark(*arguments, f"data.root={root}", prefix=cluster.head, env=cluster.env, cwd=tmp_path)
    assert done.returncode == 0, done.text
    old, new = records(tmp_path / "mlruns")
    assert old["system"]["software"]["image"] != new["system"]["software"]["image"]
    assert old["system"]["environment"]["MALLOC_MMAP_MAX_"] == "0"
    assert "framework-2.sif gives" in scalemark("report", cwd=tmp_path).stdout
    ratios = [float(row["ratio"]) for row in rows(tmp_path / "reports/software.csv")]
    assert ratios == pytest.approx([1, new["metrics"]["total_ips"] / old["metrics"]["total_ips"]])


def test_podman_containers_on_two_nodes_train_together_under_srun(cluster, slurm, podman, podman_image, tmp_path):
    arguments = tiny(tmp_path, *in_container("podman", podman_image), "launcher=slurm", "gpus=2", "nodes=2", "gpu=auto")
    # The cluster's GPUs have a type, and this job asks for none.
    done = scalemark(*arguments, prefix=[*cluster.head, "salloc", "--nodes=2", "--gres=gpu:2"], env=cluster.env)
    assert done.returncode == 0, done.text
    (run,) = records(tmp_path)
    image = cluster.run("podman", "image", "inspect", "--format={{.Id}}", podman_image.name).stdout
    assert image.startswith(run["system"]["software"]["image"]) and run["system"]["hosts"] == ["n1", "n2"]
    assert not podman.containers()


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL, "timeout"])
def test_no_container_outlives_its_run(cluster, podman, podman_image, tmp_path, ending):
    arguments = tiny(
        tmp_path, *in_container("podman", podman_image), "launcher=mpi", "launcher.hosts=n1", "steps=1000000"
    )
    arguments += ["timeout=4"] * (ending == "timeout")
    with started(*arguments, prefix=cluster.head, env=os.environ | cluster.env) as driver:
        wait_for(lambda: list(tmp_path.glob("running/2*/scratch/progress-0.json")))
        assert podman.containers()
        if ending != "timeout":
            driver.send_signal(ending)
        driver.communicate(timeout=60)
    if ending == signal.SIGKILL:
        wait_for(lambda: not podman.containers(), 30)
    assert not podman.containers()


@pytest.mark.parametrize("engine", ["apptainer", "podman"])
def test_an_image_that_is_too_old_is_named(cluster, request, tmp_path, engine):
    image = request.getfixturevalue(f"old_{engine}_image")
    done = scalemark(*tiny(tmp_path, *in_container(engine, image)), prefix=cluster.head, env=cluster.env)
    assert done.returncode == 1 and f"{image.name} (it is too old: it has Python 3." in done.stderr


def test_an_image_that_is_not_there_is_not_pulled(cluster, podman, tmp_path):
    done = scalemark(
        *tiny(tmp_path, "runtime=podman", "runtime.image=localhost/none"), prefix=cluster.head, env=cluster.env
    )
    assert done.returncode == 1 and "Pull it on every node first" in done.stderr


def test_a_container_that_sees_none_of_the_hosts_gpus_is_an_error(cluster, apptainer_image, fake_driver, tmp_path):
    arguments = tiny(tmp_path, *in_container("apptainer", apptainer_image), "gpu=auto", "runtime.gpu_args=[]")
    done = scalemark(*arguments, prefix=cluster.head, env=cluster.env | fake_driver)
    assert done.returncode == 1 and "4 NVIDIA GPUs, and a container of" in done.stderr and not records(tmp_path)


@pytest.mark.parametrize("engine", ["apptainer", "podman"])
def test_someone_elses_tool_runs_in_an_image_too_old_for_ours(cluster, request, tmp_path, engine):
    image, tool = request.getfixturevalue(f"old_{engine}_image"), tmp_path / "bench/tool.py"
    tool.parent.mkdir()
    tool.write_text(
        "import os, sys\n"
        "print(sys.version_info < (3, 9), os.environ['OMPI_COMM_WORLD_RANK'], os.environ.get('OPAL_PREFIX'))\n"
        "if os.environ['RANK'] == '0': open('out.csv', 'w').write('gpus,images_per_second\\n2,77\\n')\n"
    )
    line = ["run", "gpu=cpu", "backend=external", "tracking=offline", f"store={tmp_path}/s"]
    line += ["preset=caffe2", f"preset.program={tool}", "preset.command=['{python}','{program}']", "preset.when=[]"]
    line += ["preset.processes=mpi", "preset.reads=out.csv", "launcher=mpi", "launcher.hosts=n1", "gpus=2"]
    line += in_container(engine, image)
    done = scalemark(*line, prefix=cluster.head, env=cluster.env | {"OPAL_PREFIX": "/usr"})
    (run,) = records(tmp_path / "s")
    assert (run["metrics"].get("total_ips"), bool(run["system"]["software"]["image"])) == (77, True), done.text
    assert "True 1 None" in (tmp_path / "s/records" / run["id"] / "rank-1.log").read_text()


@pytest.mark.parametrize(
    ("fixture", "client"),
    [
        ("apptainer_image", ["apptainer", "exec", "--cleanenv"]),
        ("podman_image", ["podman", "run", "--rm", "--network=host"]),
    ],
)
def test_an_image_has_no_scalemark(cluster, request, fixture, client):
    image = request.getfixturevalue(fixture)
    mounts = [f"{'--bind' if 'apptainer' in client else '--volume'}={path}:{path}:ro" for path in image.mounts]
    assert cluster.run(*client, *mounts, image.name, *HAS_SCALEMARK, on="n1").stdout == "False\n"
