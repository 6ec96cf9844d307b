"""The part of the schema that says how ranks are started: the launcher, runtime, site and preset groups."""

from typing import Annotated, Any, Literal, get_args

from pydantic import BeforeValidator

from scalemark.config.keys import REQUIRED, Group, launch, per_sweep, software, speed, unrecorded
from scalemark.config.values import (
    Address,
    Arguments,
    Auto,
    Check,
    CommandLine,
    Count,
    Directive,
    FilePath,
    Name,
    Number,
    Seconds,
    SomeVariables,
    Variables,
    Word,
    Words,
    between,
    matching,
    positive,
)

_LABEL = r"[\w./-]+=[\w.-]*"


class Launcher(Group):
    name: Name = launch(REQUIRED, "Where ranks run: on this machine, or through srun, mpirun, ssh or kubectl")
    hosts: Annotated[FilePath | Words | None, Check("n1,n2 or a host file")] = unrecorded(
        None,
        "Up to 10,000, also as `n[1-4]` or `n1:8,n2:8`. In a job, a subset of its nodes. To sweep: `[n1,n2],[n3,n4]`.",
        syntax="text_or_list",
    )
    per_node: Annotated[int, between(1, 4096)] | Auto = unrecorded(
        "auto", "The most ranks on a node. `auto` is its GPUs; for CPU ranks, the job's tasks per node or the cores."
    )
    address: Address = unrecorded(
        "auto", "The rendezvous. `auto` is rank 0's address towards the other nodes, and a free port.", syntax="text"
    )
    interface: Annotated[str, matching(r"\w[\w.:-]{0,14}", "auto, or one interface's name, such as ib0")] = unrecorded(
        "auto", "For NCCL's and gloo's sockets"
    )
    patience: Seconds = unrecorded(60, "Seconds for which a node may be silent or unreachable")
    join_timeout: Seconds = unrecorded(300, "Seconds for ranks to start, and as long again to connect")
    args: Words = unrecorded([], "More arguments for `srun`, `mpirun`, `ssh` or `kubectl`", syntax="text_or_list")
    python: FilePath | None = unrecorded(
        None, "The nodes' Python, 3.9 or later. By default the driver's; over ssh or kubectl, `python3`.", syntax="text"
    )
    command: Arguments = unrecorded(REQUIRED, "Starts one process per rank, in blocks of `{per_node}`")
    allocation: Literal["local", "slurm", "pbs", "hosts", "ssh", "kubernetes", "stream"] = unrecorded(
        "hosts", "Where the list of hosts comes from. With the last three, nodes need share no files with the driver."
    )
    rank: SomeVariables = unrecorded(["RANK"], "The first of these that is set gives the rank")
    local_rank: SomeVariables = unrecorded(["LOCAL_RANK"], "The same, for the rank within its node")
    unset: Variables = unrecorded([], "Hidden from the command; `*` is a wildcard")
    environment: Annotated[dict[Word, CommandLine | Number], Check("NAME: value pairs")] = unrecorded(
        {}, "Defaults for the command's variables"
    )
    namespace: Annotated[str, matching(r"[a-z0-9][a-z0-9-]{0,62}", "a namespace's name")] | None = per_sweep(
        None, "Kubernetes: for the Job. By default, your context's.", syntax="text"
    )
    selector: Annotated[str, matching(f"{_LABEL}(,{_LABEL})*", "label=value pairs, with commas between")] | None = (
        per_sweep(None, "Kubernetes: use only nodes with these labels", syntax="text")
    )
    gpu_resource: Annotated[str, matching(r"[\w.-]+/[\w.-]+", "a name such as amd.com/gpu")] = per_sweep(
        "nvidia.com/gpu", "Kubernetes: the resource that stands for a GPU", syntax="text"
    )
    gpu_count: Annotated[int, between(0, 4096)] | Auto = per_sweep(
        "auto", "Kubernetes: GPUs for each pod. `auto` is `launcher.per_node`, or else all of a node's."
    )
    patch: FilePath | None = per_sweep(None, "Kubernetes: a strategic merge patch for the Job", syntax="text")
    pod_timeout: Seconds = per_sweep(900, "Kubernetes: seconds for the pods to be scheduled and pull their image")


Image = Annotated[CommandLine, Check("an image's name or file", lambda value: value[0] != "-")]


class Runtime(Group):
    name: Name = software(REQUIRED, "What ranks run in: the driver's Python, another Python, or a container")
    image: Image | None = software(None, "A name, or for Apptainer a path", recorded=False, syntax="texts")
    python: FilePath | None = software(
        None, "An interpreter or its environment's folder. In an image: `python3`.", recorded=False, syntax="texts"
    )
    mounts: Words = unrecorded([], "More folders for a container, read-only at the same path", syntax="text_or_list")
    variables: Variables = unrecorded([], "More variables to pass to ranks, even those that bind threads")
    args: Words = unrecorded([], "More arguments for the container engine", syntax="text_or_list")
    command: Arguments = unrecorded(["{python}"], "Starts Python. See `conf/runtime/docker.yaml`.")
    gpu_args: Words = unrecorded([], "Give a container the GPUs. Podman's default needs NVIDIA's CDI file.")
    amd_args: Words = unrecorded([], "In place of `gpu_args` on a node with AMD GPUs")
    rdma_args: Words = unrecorded([], "Give a container InfiniBand, where the node has it")
    identify: Words = unrecorded([], "A command that prints the image's id. If empty, the image is a file.")
    remove: Words = unrecorded([], "A command that removes the container")
    daemon: bool = unrecorded(False, "Containers leave the job's cgroup, so scalemark limits their cores and GPUs")


class Site(Group):
    name: Name = per_sweep(REQUIRED, "A cluster's profile, for `scalemark submit`")
    scheduler: Literal["auto", "slurm", "pbs"] = per_sweep("auto", "With no `launcher=`, it picks the launcher")
    account: Directive | None = per_sweep(None, "The account or project to charge", syntax="text")
    queue: Directive | None = per_sweep(None, "The queue or partition", syntax="text")
    storage: Directive | None = per_sweep(None, "PBS's `-l storage`", syntax="text")
    gpus_per_node: Count | None = per_sweep(None, "To work out how many nodes a job needs")
    gpu_type: Directive | None = per_sweep(None, "For Slurm's `--gres`", syntax="text")
    cpus_per_gpu: Count | None = per_sweep(None, "PBS needs it. Without it, Slurm jobs take whole nodes.")
    memory_gb_per_gpu: Count | None = per_sweep(None, "Host memory to request")
    max_hours: Annotated[Number, positive(10_000)] | None = per_sweep(None, "The queue's time limit")
    restarts: Annotated[int, between(0, 100)] = per_sweep(2, "How often a job that runs out of time may requeue itself")
    resources: Words = per_sweep([], "Directives that replace ours for nodes, cores, GPUs and memory")
    directives: Words = per_sweep([], "Directives to add to ours")
    module_paths: Words = per_sweep([], "For `module use`")
    modules: Words = per_sweep([], "For `module load`")
    setup: Words = per_sweep([], "Lines of shell, run unchanged")


Condition = Literal["device", "phase", "precision", "data", "tuning", "gpus", "model"]
Conditions = dict[Condition, Annotated[list[Any], BeforeValidator(lambda v: v if isinstance(v, list) else [v])]]
_CONDITIONS = ", ".join(get_args(Condition))
_WHEN = f"a list such as [{{if: {{precision: fp16}}, args: [--amp]}}], with conditions on {_CONDITIONS}"


class When(Group):
    if_: Conditions
    args: Words = []  # noqa: RUF012
    env: dict[Annotated[str, matching(r"[A-Za-z_]\w*", "a variable's name")], Word] = {}  # noqa: RUF012


class Preset(Group):
    name: Name = speed(REQUIRED, "For `backend=external`: which other benchmark to run", label="", local=True)
    program: FilePath | None = speed(None, "The tool's path, here or in the image", recorded=False, syntax="text")
    file: FilePath | None = speed(None, "Your network, for Caffe and `trtexec`", recorded=False, syntax="texts")
    args: Words = speed([], "More arguments, which may have placeholders", recorded=False, syntax="text_or_list")
    command: Words = unrecorded([], "The tool's arguments. No shell reads them.")
    processes: Literal["one", "each", "mpi"] = unrecorded(
        "one", "`one` drives a node's GPUs, `each` is a process per rank, and `mpi` is that under mpirun"
    )
    when: Annotated[list[When], Check(_WHEN)] = unrecorded([], "Arguments and variables that depend on the settings")
    supports: Annotated[Conditions, Check(f"lists of values for any of {_CONDITIONS}")] = unrecorded(
        {}, "Other points are skipped. By default: uncompiled fp32 training on synthetic data."
    )
    models: Annotated[dict[Word, Word], Check("our name: the tool's name pairs")] = unrecorded(
        {}, "If given, other models are skipped"
    )
    reads: Annotated[str, matching(r"\w[\w.-]{0,99}", "log, or the name of a file that the tool writes")] = unrecorded(
        "log", "Rank 0's output, or a file in `{output}` that `scalemark import` can read"
    )
