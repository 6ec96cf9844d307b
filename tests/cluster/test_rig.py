"""Checks the test cluster itself: the other tests here could pass wrongly if it were broken."""

import sys

# Nothing listens, so a refusal shows that packets went both ways.
KNOCK = [sys.executable, "-IS", "-c", "import socket; socket.create_connection(('n2', 9), 0.5)"]


def test_a_cut_link_is_silent_until_it_is_restored(cluster):
    with cluster.cut("n2"):
        assert "TimeoutError" in cluster.run(*KNOCK, on="n1", check=False).stderr
    assert "ConnectionRefusedError" in cluster.run(*KNOCK, on="n1", check=False).stderr


def test_a_folder_is_hidden_from_one_node_only(cluster, tmp_path):
    (tmp_path / "file").touch()
    with cluster.hide("n2", tmp_path):
        assert [cluster.run("ls", tmp_path, on=node).stdout for node in cluster.nodes] == ["file\n", ""]
    assert cluster.run("ls", tmp_path, on="n2").stdout == "file\n"


def test_mpirun_reaches_both_nodes(cluster, mpi_env):
    done = cluster.run("mpirun", "-np", 2, "--host", "n1,n2", "hostname", env=mpi_env)
    assert sorted(done.stdout.split()) == ["n1", "n2"]


def test_a_reset_leaves_no_job_behind(cluster, slurm):
    cluster.run("sbatch", "--nodes=2", "--exclusive", "--output=/dev/null", "--wrap=srun sleep 600")
    slurm.reset()
    done = cluster.run("srun", "--nodes=2", "--gres=gpu:2", "printenv", "CUDA_VISIBLE_DEVICES")
    assert done.stdout.split() == ["0,1", "0,1"]
