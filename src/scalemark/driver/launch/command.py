"""A launch's command line (the launcher, then the agent, which adds the runtime and the worker) and its variables."""

import fnmatch
import itertools
import os
import re
import socket
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import cast

import scalemark
from scalemark.config import node_paths
from scalemark.config.schema import Settings
from scalemark.driver.launch.allocation import Allocation
from scalemark.files import cache_folder, typed_path
from scalemark.protocol.order import NODE_CACHE, SURVEYS, ZIPAPP, Action, AgentInput, LauncherOptions, RuntimeOptions
from scalemark.protocol.spec import Spec
from scalemark.system.variables import VISIBLE_DEVICES, is_for_ranks
from scalemark.templates import fill

Variables = dict[str, str | None]

# From a node's shell that cannot start the agent: its hostname, Slurm's name for it, what it lacks, and details.
NO_AGENT = re.compile(r"scalemark: on (\S+) \[(\S*)\], no (folder|Python|agent)\b ?(.*)")
_VISIBLE = "CUDA_VISIBLE_DEVICES"
_RANK_VARIABLES = ("RANK", "LOCAL_RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT")
# If any of these is set, OpenMP binds every rank to the same first cores.
THREAD_BINDING = ("OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY", "KMP_AFFINITY", "KMP_HW_SUBSET")
_PATHS = ("PATH", "LD_LIBRARY_PATH", "CC", "CXX", "CUDA_HOME")  # forwarded, as ssh logins load no modules
_OWN_FOLDER = re.compile(r"_(DIR|DIRECTORY|HOME|(CACHE|DB)_PATH)$")
# $0 is the zipapp, which a network file system can take a moment to show. $1 is Python, and the rest starts the agent.
_FIND_AGENT = (
    'lacks() { echo "scalemark: on $(uname -n) [$SLURMD_NODENAME], no $*" >&2; ready=; }; ready=1; '
    'for try in 1 2 3 4 5; do [ -e "$0" ] && break; ls "${0%/*/*/*}" >/dev/null 2>&1; sleep 1; done; '
    '[ -e "$0" ] && [ -w "${0%/*}" ] || lacks folder; command -v "$1" >/dev/null || lacks Python; shift; '
)
_START_AGENT = _FIND_AGENT + '[ "$ready" ] && exec "$@"'
# This exits with 0, or the launcher would end the other nodes' tasks. A status over 128 is a signal's.
_TRY_AGENT = _FIND_AGENT + (
    '[ "$ready" ] || exit 0; said=$("$@" 2>&1) || [ $? -gt 128 ] || lacks agent "$(echo "$said" | tail -n 1)"'
)


@dataclass(frozen=True)
class Launch:
    action: Action
    settings: Settings
    allocation: Allocation
    ranks: int = 1
    nodes: int = 1
    gpus: bool = True
    variables: Variables = field(default_factory=dict)
    mounts: dict[str, bool] = field(default_factory=dict)  # path -> writable
    tool: list[str] | None = None
    checkpoints: Path | None = None
    carried: dict[Path, Path] = field(default_factory=dict)  # a path under CARRIED -> the driver's file to put there

    @property
    def hosts(self) -> list[str]:
        return list(self.allocation.hosts[: self.nodes])

    @property
    def slots(self) -> list[str]:
        """The host that we ask for each rank. A launcher may number them otherwise: see Watch.hosts."""
        hosts = self.hosts
        return [hosts[rank * self.nodes // self.ranks] for rank in range(self.ranks)]

    @property
    def python(self) -> str:
        """The agent's."""
        return self.settings.launcher.python or (sys.executable if self.allocation.shared else "python3")

    def line(self, folder: Path, temporary: Path) -> list[str]:
        settings, per_node = self.settings, self.ranks // self.nodes
        zipapp = str(folder / "scratch" / ZIPAPP)
        agent = [self.python, zipapp, "node", str(folder)]
        if self.allocation.local and self.action != "run":
            return ["env", f"{settings.launcher.rank[0]}=0", f"{settings.launcher.local_rank[0]}=0", *agent]
        if not self.allocation.local:
            if libraries := os.environ.get("LD_LIBRARY_PATH"):  # a Python from `module load` needs it to start
                agent = ["env", f"LD_LIBRARY_PATH={libraries}", *agent]
            script = _TRY_AGENT if self.action in SURVEYS else _START_AGENT
            agent = ["sh", "-c", script, zipapp, self.python, *agent]
        launcher = fill(
            settings.launcher.command,
            python=sys.executable,
            scratch=temporary,
            zipapp=zipapp,
            gpus=self.ranks,
            nodes=self.nodes,
            per_node=per_node,
            hosts=",".join(self.hosts),
            host_slots=",".join(f"{host}:{per_node}" for host in self.hosts),
            hostfile=folder / "scratch/hosts",
            gres=[f"--gres={self.allocation.gres}"] if self.allocation.gres else [],
        )
        return [*launcher, *settings.launcher.args, *agent]

    def environment(self) -> dict[str, str]:
        """The launcher's environment: ours, without inherited rank variables and thread binding."""
        launcher = self.settings.launcher
        patterns = [*_RANK_VARIABLES, *launcher.unset, *launcher.rank, *launcher.local_rank, *THREAD_BINDING]
        if self._visible_devices_are_host_specific:
            patterns += VISIBLE_DEVICES
        removed = {name for pattern in patterns for name in fnmatch.filter(os.environ, pattern)}
        inherited = {name: value for name, value in os.environ.items() if name not in removed}
        defaults = {name: str(value) for name, value in launcher.environment.items()}
        return self._srun_options() | defaults | inherited

    def _srun_options(self) -> dict[str, str]:
        """In a Slurm job, mpirun starts one daemon on each node through srun, and ranks get what that daemon got.
        By default that is one task's GPUs and cores."""
        gres = self.allocation.gres
        if self.settings.launcher.allocation == "slurm" or not (gres or self.allocation.kind == "slurm"):
            return {}
        options = "--whole --overlap --cpu-bind=none" + (f" --gres={gres}" if gres else "")
        names = ["OMPI_MCA_plm_slurm_args", "PRTE_MCA_plm_slurm_args"]  # Open MPI 4 and 5
        line = [*self.settings.launcher.command, *self.settings.launcher.args]
        flags = ("launcher", "bootstrap")
        mpich_launchers = [value for flag, value in itertools.pairwise(line) if str(flag).lstrip("-") in flags]
        mpich_launchers += filter(None, map(os.environ.get, ["HYDRA_LAUNCHER", "HYDRA_BOOTSTRAP"]))
        if not mpich_launchers or mpich_launchers[0] == "slurm":
            names.append("HYDRA_LAUNCHER_EXTRA_ARGS")  # MPICH passes these to any launcher, ssh included
        return dict.fromkeys(names, options)

    def order(self) -> AgentInput:
        runtime = cast(RuntimeOptions, self.settings.runtime.dump())
        runtime["variables"] += list(self.variables) if self.tool else []
        runtime["image"], runtime["python"] = (
            node_paths.with_home(self.settings, text) for text in (runtime["image"], runtime["python"])
        )
        variables: Variables = {"PYTHONUNBUFFERED": "1"}
        if not self.allocation.shared:
            variables |= {n: v for n, v in self.environment().items() if holds_anywhere(n) or n in runtime["variables"]}
        elif not self.allocation.local:
            named = (*_PATHS, *runtime["variables"])
            variables |= {n: v for n, v in self.environment().items() if is_for_ranks(n) or n in named}
        variables |= thread_binding(self.settings)
        if runtime["image"] is None and self.allocation.shared:
            variables["PYTHONPATH"] = _python_path(with_scalemark=runtime["python"] is None)
        under_srun = self.settings.launcher.allocation == "slurm"
        keep_visible = self._visible_devices_are_host_specific and self.gpus and not under_srun
        users_mounts = {str(node_paths.in_launch(self.settings, path)): False for path in self.settings.runtime.mounts}
        order = AgentInput(
            action=self.action,
            ranks=self.ranks,
            hosts=self.hosts,
            launcher=cast(LauncherOptions, self.settings.launcher.dump()),
            runtime=runtime,
            variables=variables | self.variables,
            own_gpus={socket.gethostname(): _visible_devices()} if keep_visible else {},
            mounts=users_mounts | self.mounts,
            gpus=self.gpus,
            tool=self.tool,
            mpi=self.action == "run" and joins_mpi(self.settings),
            checkpoints=str(self.checkpoints) if self.checkpoints else None,
            shared=self.allocation.shared,
        )
        return self.allocation.access.adapt(order) if self.allocation.access else order

    @property
    def _visible_devices_are_host_specific(self) -> bool:
        """Whether the lists of visible GPUs are right only for this host: a scheduler set them, or they hold UUIDs."""
        lists = _visible_devices().values()
        if self.allocation.local or not (lists and self.allocation.shared):
            return False
        return bool({"SLURM_JOB_ID", "PBS_NODEFILE"} & os.environ.keys()) or any("-" in v.lstrip("-") for v in lists)


def holds_anywhere(name: str) -> bool:
    """Whether our value of a tuning variable is right for a node that is unlike this machine."""
    return is_for_ranks(name) and name not in VISIBLE_DEVICES and not _OWN_FOLDER.search(name)


def _visible_devices() -> dict[str, str]:
    return {name: os.environ[name] for name in VISIBLE_DEVICES if name in os.environ}


def miopen_caches(*, shared: bool = True) -> Variables:
    """MIOpen keeps its tuning and its kernels under HOME, which in a container is new for each run."""
    folders = {"MIOPEN_USER_DB_PATH": "miopen/tuning", "MIOPEN_CUSTOM_CACHE_DIR": "miopen/kernels"}
    if not shared:
        return {name: str(NODE_CACHE / own) for name, own in folders.items()}
    return {name: str(typed_path(os.environ.get(name) or str(cache_folder() / own))) for name, own in folders.items()}


def joins_mpi(settings: Settings) -> bool:
    external = settings.backend.name == "external"
    return settings.preset.processes == "mpi" if external else settings.backend.name == "horovod"


def rank_variables(spec: Spec) -> Variables:
    # Either would overrule the precision that the record states. NVIDIA's containers set the second.
    variables: Variables = {"NVIDIA_TF32_OVERRIDE": None, "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE": None}
    if spec.precision == "fp32":  # for libraries with no TF32 switch, such as TensorRT's provider
        variables["NVIDIA_TF32_OVERRIDE"] = "0"
    variables["OMP_NUM_THREADS"] = variables["MKL_NUM_THREADS"] = str(spec.threads)
    if spec.tuning.compile != "none" and spec.backend == "pytorch":
        # torch's default is under TMPDIR, which is new for each run.
        cache = os.environ.get("TORCHINDUCTOR_CACHE_DIR")
        variables["TORCHINDUCTOR_CACHE_DIR"] = str(typed_path(cache) if cache else cache_folder() / "compiled")
    if spec.on_cpu:
        variables[_VISIBLE] = ""
    if spec.tuning.keep_heap:
        variables |= {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**40)}
    if spec.tuning.huge_pages:  # glibc 2.35 and later
        tunables = [os.environ.get("GLIBC_TUNABLES"), "glibc.malloc.hugetlb=1"]
        variables["GLIBC_TUNABLES"] = ":".join(filter(None, tunables))
    return variables


def thread_binding(settings: Settings) -> Variables:
    """For each THREAD_BINDING variable: our value if runtime.variables names it, or else None, which unsets it."""
    return {name: os.environ.get(name) if name in settings.runtime.variables else None for name in THREAD_BINDING}


def rank_environment(spec: Spec, settings: Settings) -> dict[str, str]:
    """The environment of a rank on this machine."""
    merged = {**os.environ, **thread_binding(settings), **rank_variables(spec)}
    return {name: value for name, value in merged.items() if value is not None}


def _python_path(*, with_scalemark: bool) -> str | None:
    """Ranks start in another folder, and must find this scalemark even where it is not installed."""
    paths = [str(Path(entry).absolute()) for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry]
    source_root = Path(scalemark.__file__).parents[1]
    if with_scalemark and not source_root.name.endswith("-packages"):
        paths.insert(0, str(source_root))
    return os.pathsep.join(paths) or None
