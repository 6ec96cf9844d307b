"""Slurm on a cluster: the controller on the head, and on each node a daemon that offers CPUs and fake GPUs."""

import os
import stat
import subprocess

from support.cluster import keeper
from support.cluster.tools import find, require, wait_until

CONF = """\
ClusterName=rig
SlurmctldHost=head
SlurmUser=root
AuthInfo=socket={folder}/munge.socket,cred_expire=5
StateSaveLocation={folder}/state
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/%n.pid
SlurmdSpoolDir={folder}/spool-%n
MailProg=/bin/true
MpiDefault=none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/affinity
SelectType=select/cons_tres
SelectTypeParameters=CR_Core
SchedulerParameters=batch_sched_delay=0,sched_interval=1,sched_min_interval=0,bf_interval=1
SlurmdParameters=config_overrides
ReturnToService=2
KillWait=5
GresTypes=gpu
NodeName={nodes} Sockets=1 CoresPerSocket={cpus} ThreadsPerCore=1 RealMemory=8000 Gres=gpu:a100:{gpus}
PartitionName=main Nodes=ALL Default=YES MaxTime=INFINITE State=UP
"""


class Slurm:
    """While it runs, `cluster.env` points Slurm's commands at it. The daemons' logs are in `folder`."""

    cpus = gpus = 2  # on each node

    def __init__(self, cluster):
        self.cluster = cluster
        self.folder = cluster.folder / "slurm"

    def __enter__(self):
        require("munged", "slurmctld", "slurmd", "srun")
        self._configure()
        self._daemons = {}
        try:
            self._start_munge()
            self._start("slurmctld", "head", "slurmctld", "-D", "-c")
            wait_until(lambda: self.cluster.run("scontrol", "ping", check=False).returncode == 0, "slurmctld")
            for node in self.cluster.nodes:
                self._start(node, node, "slurmd", "-D")
            wait_until(self.idle, "idle nodes")
        except BaseException as error:
            error.add_note(self.logs())
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for node in self.cluster.nodes:
            self._clear(node)
        for daemon in self._daemons.values():
            daemon.kill()
            daemon.wait()

    def jobs(self):
        """The state of each unfinished job, by its id."""
        return dict(line.split() for line in self.cluster.run("squeue", "-h", "-o", "%i %T").stdout.splitlines())

    def idle(self):
        return set(self.cluster.run("sinfo", "-h", "-N", "-o", "%T").stdout.split()) == {"idle"}

    def allocate(self):
        """Start a job that holds every node until a reset, and return the variables that salloc would set."""
        nodes = self.cluster.nodes
        self.cluster.run("salloc", "--no-shell", "--no-kill", f"--nodes={len(nodes)}")
        (job,) = self.jobs()
        return {"SLURM_JOB_ID": job, "SLURM_JOB_NODELIST": ",".join(nodes)}

    def wait(self, job, timeout=120):
        """Wait for a job to end, and return its JobState, ExitCode, Restarts and so on."""
        wait_until(lambda: str(job) not in self.jobs(), f"job {job} to end", timeout)
        words = self.cluster.run("scontrol", "show", "job", job).stdout.split()
        return dict(word.split("=", 1) for word in words if "=" in word)

    def requeue(self, job):
        """Requeue a batch job, without the delay that Slurm puts before its next start."""
        self.cluster.run("scontrol", "requeue", job)
        wait_until(lambda: self.jobs().get(str(job)) == "PENDING", f"job {job} to be pending")
        self.cluster.run("scontrol", "update", f"JobId={job}", "StartTime=now", check=False)

    def reset(self):
        """Cancel every job and bring every node back, whatever a test did to them."""
        if not self.jobs() and self.idle() and all(daemon.poll() is None for daemon in self._daemons.values()):
            return
        self.cluster.run("scancel", "--user=root", check=False)
        for node in self.cluster.nodes:
            self._clear(node)
            self._daemons[node].wait()
            # Slurm forgets the jobs of a node that is down, and would otherwise wait for them to end.
            self.cluster.run("scontrol", "update", f"NodeName={node}", "State=DOWN", "Reason=reset")
            # Refused if a late answer from the node has brought it back already.
            self.cluster.run("scontrol", "update", f"NodeName={node}", "State=RESUME", check=False)
            self._start(node, node, "slurmd", "-D", "-c")
        wait_until(lambda: self.idle() and not self.jobs(), "idle nodes")

    def logs(self):
        return "\n".join(f"{log.name}:\n{log.read_text()[-2000:]}" for log in sorted(self.folder.glob("*.log")))

    def _configure(self):
        (self.folder / "state").mkdir(parents=True)
        conf = self.folder / "slurm.conf"
        nodes = ",".join(self.cluster.nodes)
        conf.write_text(CONF.format(folder=self.folder, nodes=nodes, cpus=self.cpus, gpus=self.gpus))
        for index in range(self.gpus):
            # Major 240 is set aside for local use. Slurm never opens these.
            os.mknod(self.folder / f"gpu{index}", stat.S_IFCHR | 0o600, os.makedev(240, index))
        devices = (f"Name=gpu Type=a100 File={self.folder}/gpu{n} Flags=nvidia_gpu_env\n" for n in range(self.gpus))
        (self.folder / "gres.conf").write_text("".join(devices))
        self.cluster.install({"SLURM_CONF": str(conf)})

    def _start_munge(self):
        key = self.folder / "munge.key"
        key.touch(0o600)
        key.write_bytes(os.urandom(128))
        files = [f"--{kind}-file={self.folder}/munge.{kind}" for kind in ("key", "pid", "seed")]
        socket = self.folder / "munge.socket"
        self._start("munged", "head", "munged", "--foreground", "--force", f"--socket={socket}", *files)
        wait_until(socket.exists, "munged")

    def _start(self, name, host, program, *arguments):
        with (self.folder / f"{name}.log").open("a") as log:
            self._daemons[name] = subprocess.Popen(
                [*self.cluster.on(host), find(program), *arguments],
                env=self.cluster.env,
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def _clear(self, node):
        keeper.end({process.pid for process in self.cluster.processes(node)} - {self.cluster.logins.daemons[node].pid})
