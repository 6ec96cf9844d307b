"""Why a launch gave no result. When one rank fails the others follow, so look for the first."""

import re
import signal
from collections import defaultdict
from dataclasses import replace

from scalemark.driver.launch import hosts, slurm
from scalemark.driver.launch.command import NO_AGENT
from scalemark.driver.launch.watch import Failure, Watch
from scalemark.errors import NO_MEMORY, one_line
from scalemark.files import read_json_or_none, typed_path
from scalemark.protocol.mirror import LAUNCHER_LOG
from scalemark.protocol.ranks import STARTING, RankError, RankExit
from scalemark.system.host import read
from scalemark.terminal import some

OUT_OF_MEMORY = Failure("Out of memory", status="oom")
_SHARED_MEMORY = re.compile(r"bus error|shared memory|/dev/shm|file </torch_", re.I)
_LOST_PEER = re.compile(
    r"gloo|connection (closed|reset)|broken pipe|ncclRemoteError|DistNetworkError|Collective ops is aborted", re.I
)
# Job.device_index and Job.claim_gpu say the first two. CUDA says the last if NVML counts a card that it does not.
_NO_SUCH_GPU = re.compile(r"It needs GPU \d+, counting|is also the GPU of|invalid device ordinal")
_NO_ROOM = re.compile(r"No space left on device|Disk quota exceeded")
_BUSY_GPU = "busy or unavailable"  # in exclusive mode, another process has it
# cuDNN, oneDNN and thread libraries say these when an allocation fails, but for other faults too.
_PERHAPS_MEMORY = re.compile(
    r"unable to find an engine|valid cuDNN algorithm|could not (create|execute) a primitive"
    r"|can't start new thread|Thread creation failed|Resource temporarily unavailable",
    re.I,
)


def explain(watch: Watch, out_of_memory: Failure = OUT_OF_MEMORY) -> Failure:
    errors: list[RankError] = list(filter(None, map(read_json_or_none, watch.folder.glob("rank-*.error.json"))))
    errors.sort(key=lambda error: error["time"])
    primary = [error for error in errors if not _LOST_PEER.search(_text(error))]
    exits, raised = sorted(watch.exits.values(), key=lambda end: end["time"]), {error["rank"] for error in errors}
    crashes = [end for end in exits if end["status"] and not end["stopped"] and end["rank"] not in raised]

    if any(refusal.side == "set-up" for refusal in watch.lost.values()):  # the ranks' errors follow from it
        return _set_up_fault(before_the_agent(watch))
    if any(_SHARED_MEMORY.search(_text(error)) for error in primary):
        return Failure("Shared memory ran out", "Enlarge /dev/shm (Docker: --shm-size), or lower data.workers.")
    killed = {end["rank"] for end in crashes if end["status"] == -signal.SIGKILL}
    killed |= {error["rank"] for error in primary if "signal: Killed" in _text(error)}
    if nodes := [end["host"] for end in exits if end["rank"] in killed and end.get("oom_kill")]:
        cause = f"The kernel of {nodes[0]} killed a process for lack of memory"
        return Failure(cause, "Lower batch, gpus or data.workers.", status="oom")
    if any(NO_MEMORY.search(_text(error)) for error in errors):
        return out_of_memory
    if primary:
        return _exception(watch, primary[0])
    if failure := _node_fault(watch, exits):
        return failure
    if crashes:
        return _crash(watch, crashes[0])
    if watch.timed_out:
        return _timeout(watch)
    # An agent that never reported its rank's exit was killed with it, or its node went down.
    vanished = [rank for rank, agent in enumerate(watch.agents) if agent.latest and rank not in watch.exits]
    return _exception(watch, errors[0]) if errors and not vanished else _launcher_fault(watch, vanished)


def may_be_memory(failure: Failure) -> bool:
    """Whether a batch=max trial may have run out of memory. A native library may abort instead of raising OOM."""
    output = failure.output or ""
    return failure.status == "oom" or bool(NO_MEMORY.search(output) or _PERHAPS_MEMORY.search(output))


def before_the_agent(watch: Watch) -> dict[str, list[str]]:
    """Each reason why a node had no agent, or was lost by no fault of its own, and the nodes that gave it."""
    launch, found = watch.launch, defaultdict[str, set[str]](set)
    other_python = "Install it there, or name another with launcher.python."
    under_srun = launch.settings.launcher.allocation == "slurm"
    for host, alias, lack, detail in NO_AGENT.findall(read(watch.folder / LAUNCHER_LOG) or ""):
        problem = {
            "folder": f"The store is not shared: {typed_path(launch.settings.store)} is missing or read-only. "
            "Give a store= that every node mounts at the same path.",
            "Python": f"There is no {launch.python}. {other_python}",
            "agent": f"{launch.python} cannot run scalemark ({one_line(detail, 200)}). {other_python}",
        }[lack]
        name = hosts.known_as(launch.hosts, alias if under_srun else None, host)
        found[problem].add(name or (launch.hosts[0] if launch.nodes == 1 else host))
    for host, refusal in watch.lost.items():
        if refusal.side != "node":
            found[refusal.reason].add(host)
    return {problem: sorted(names) for problem, names in found.items()}


def silent_hosts(watch: Watch, failure: Failure) -> tuple[str, ...]:
    """Every live agent reports its rank's exit. A rank may also be stuck in starting, while the others wait for it."""
    if failure.status == "interrupted":
        return ()
    ranks = [rank for rank in range(watch.launch.ranks) if rank not in watch.exits]
    if not ranks and (failure is watch.fault or failure.status == "timeout") and set(watch.stages) != {STARTING}:
        ranks = [rank for rank, stage in enumerate(watch.stages) if stage == STARTING]
    return tuple(watch.hosts_of(ranks))


def _set_up_fault(problems: dict[str, list[str]]) -> Failure:
    cause = " ".join(f"On {some(names)}: {problem}" for problem, names in problems.items())
    return Failure(cause.rstrip("."), status="interrupted")


def _node_fault(watch: Watch, exits: list[RankExit]) -> Failure | None:
    if problems := before_the_agent(watch):
        return _set_up_fault(problems)
    for end in exits:
        if "problem" in end:
            problem = one_line(end["problem"]).rstrip(".")
            return Failure(f"{watch.name(end['rank'])}: {problem}", status="interrupted", output=problem)
    if not watch.lost and (lost := [end for end in exits if "lost" in end]):
        target, nodes = lost[0]["lost"], sorted({end["host"] for end in lost})
        return Failure(
            f"The network failed: {', '.join(nodes[:8])} could not reach {target['host']} at {target['address']} "
            f"for {watch.launch.settings.launcher.patience:g} s",
            "Check the link, or launcher.interface and launcher.address.",
        )
    return watch.fault


def _crash(watch: Watch, end: RankExit) -> Failure:
    log, status = f"rank-{end['rank']}.log", end["status"] or 0
    cause, lines = f"{watch.name(end['rank'])} {_ending(status)}", (read(watch.folder / log) or "").splitlines()
    last = one_line(lines[-1].removeprefix("scalemark: "), 250).rstrip(".") if lines and status > 0 else None
    return Failure(f"{cause}: {last}" if last else cause, log=log, output=last, crashed=True)


def _exception(watch: Watch, error: RankError) -> Failure:
    message = error["message"].strip()
    if "Original Traceback" in message:  # PyTorch wraps what a loader's worker raised
        message = message.splitlines()[-1].removeprefix("scalemark.errors.ScalemarkError: ")
    elif error["type"]:
        message = f"{error['type']}: {message}"
    message = one_line(message).rstrip(".")
    failure = Failure(f"{watch.name(error['rank'])}: {message}", log=f"rank-{error['rank']}.log", output=message)
    if _NO_SUCH_GPU.search(message):
        advice = "If that node is built with fewer GPUs, test it apart, or use devices=[...] that every node has."
        return replace(failure, advice=advice, status="interrupted")
    if _NO_ROOM.search(message) and error["type"]:
        return replace(failure, advice="Free that disk, which may be the temporary folder's.", status="interrupted")
    if _BUSY_GPU in message:
        return replace(failure, advice="See whether nvidia-smi lists another process there.", status="interrupted")
    if _PERHAPS_MEMORY.search(message):
        return replace(failure, advice="Lack of memory is one cause of this, so try a smaller batch.")
    return failure


def _launcher_fault(watch: Watch, vanished: list[int]) -> Failure:
    local = watch.launch.allocation.local
    lines = [line for line in (read(watch.folder / LAUNCHER_LOG) or "").splitlines() if line.strip("-= ")]
    ours = [line.removeprefix("scalemark: ") for line in lines if line.startswith("scalemark: ")]
    # srun and mpirun print the cause first, and a Python launcher last.
    output = one_line(" ".join(ours[:1] or (lines[-1:] if local else lines)), 300).rstrip(".")
    unstarted = watch.unreported
    if len(unstarted) == watch.launch.ranks and slurm.CONTROLLER_FAULT.search("\n".join(lines)):
        return Failure.of_scheduler(f"Slurm did not grant a step ({output})")
    if vanished and not ours and len(vanished) < watch.launch.ranks:
        cause = f"{watch.name(min(vanished, key=lambda rank: watch.agents[rank].changed))} vanished"
    elif unstarted and not local:
        cause = f"No rank started on {', '.join(watch.hosts_of(unstarted)[:8])}"
    else:
        cause = f"The launcher {_ending(watch.status or 0)} before the ranks finished"
    return Failure(f"{cause} ({output})" if output else cause, log=LAUNCHER_LOG)


def _timeout(watch: Watch) -> Failure:
    stale_after, first = 3 + len(watch.workers) / 8, watch.workers[0].latest
    unstarted = [rank for rank, worker in enumerate(watch.workers) if worker.latest is None]
    stale = [rank for rank, w in enumerate(watch.workers) if w.latest and watch.elapsed - w.changed > stale_after]
    if stale or unstarted or not first:
        where = f"{watch.name((stale or unstarted)[0], 'rank')} had {'stopped responding' if stale else 'not started'}"
    else:
        where = f"the ranks were at {first['stage']}" + (f" step {first['step'] + 1}" if first["step"] else "")
    advice = "Raise timeout if the run is only slow; the rank logs have stacks."
    return Failure(f"No result in {watch.launch.settings.timeout:g} s: {where}", advice, status="timeout")


def _ending(code: int) -> str:
    if code >= 0:
        return f"exited with status {code}"
    names = {int(number): number.name for number in signal.Signals}
    return f"was killed by {names.get(-code, f'signal {-code}')}"


def _text(error: RankError) -> str:
    return f"{error['type']}: {error['message']}"
