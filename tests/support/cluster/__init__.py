"""A real cluster on one machine: hosts in namespaces, sshd, Slurm, MPI and container images.

`scripts/cluster_tools.sh` installs what it needs. Each part is a context manager that works without pytest.
"""
