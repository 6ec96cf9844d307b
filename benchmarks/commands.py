"""Times every command that reads a store, on synced stores of made-up runs.

python benchmarks/commands.py [RUNS ...] [--only NAME ...] [--against TREE] [--repeats N]
"""

import argparse
import functools
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from pairs import interleave, ratio

from scalemark.terminal import say, table

# Each tree runs this, so that its stores are in its own format.
MAKE = """
import itertools, random, sys
from pathlib import Path
from scalemark.cli import main
from scalemark.store.records import Store
from support import fleet, made

name, runs, noise = sys.argv[1], int(sys.argv[2]), random.Random(0)
if name == "study":  # twelve kinds of card, on as many machines as it takes
    results = itertools.chain.from_iterable(fleet.study(site=f"site{n}") for n in itertools.count())
else:  # three runs of each GPU, in nodes of eight
    results = (made.on_device(n // 3 % 8, noise.gauss(2500, 5), f"node{n // 24}") for n in itertools.count())
for result in itertools.islice(results, runs):
    Store(Path(name)).add(result)
sys.exit(main(["sync", "--store", name]))
"""
# The study's records, to a new database. Through a URI they go by MLflow's API, as they do to a server.
FIRST_SYNC = """
import os, pathlib, sys
from scalemark.store import records, tracking
os.symlink("../study/records", "new/records")
if sys.argv[1:]:
    os.environ["MLFLOW_TRACKING_URI"] = f"sqlite:///{os.getcwd()}/new/other.db"
tracking.sync(records.Store(pathlib.Path("new").absolute()))
"""


def scalemark(line: str) -> list[str]:
    return ["-m", "scalemark", *line.split()]


COMMANDS = {
    "help": scalemark("run --help"),
    "dry-run": scalemark("run -m gpus=1,2,4,8 data=dali dry_run=true store=study"),
    "list": scalemark("list --store study"),
    "history": scalemark("history --store study"),
    "compare": scalemark("compare run-000000 run-000003 --store study"),
    "expect": scalemark("expect id=run-000000 --store study"),
    "load": ["-c", "import scalemark; scalemark.load('study')"],
    "report": scalemark("report --store study --out new"),
    "check": scalemark("check --sweep sweep-1 --store fleet --out new"),
    "sync": scalemark("sync --store study"),
    "first-sync": ["-c", FIRST_SYNC],
    "import-store": scalemark("import study --store new"),
    "import-table": scalemark("import table.csv --store new"),
}
ON_REQUEST = {"first-sync-by-api": ["-c", FIRST_SYNC, "api"]}  # it takes minutes
FINISHED = (0, 3)  # a verdict on made-up runs may be inconclusive


class Cost(NamedTuple):
    cpu: float
    wall: float
    peak_gb: float


@dataclass(frozen=True)
class Site:
    """A source tree, and a folder with its stores."""

    tree: Path
    folder: Path
    runs: int
    costs: dict[str, list[Cost]] = field(default_factory=dict)

    def prepare(self, names: list[str]) -> None:
        self.folder.mkdir()
        rows = [f"A100,resnet50,fp16,{2 ** (n % 4)},{32 + n // 4},{700 * 2 ** (n % 4) + n}\n" for n in range(self.runs)]
        (self.folder / "table.csv").write_text("device,model,precision,gpus,batch,img/s\n" + "".join(rows))
        for store in ["study", "fleet"] if "check" in names else ["study"]:
            self._run(["-c", MAKE, store, str(self.runs)])
        if "dry-run" in names:
            self._run(COMMANDS["dry-run"])  # the first one probes the machine

    def time(self, name: str) -> float:
        """Returns the CPU seconds."""
        shutil.rmtree(self.folder / "new", ignore_errors=True)
        (self.folder / "new").mkdir()
        cost = self._run((COMMANDS | ON_REQUEST)[name])
        self.costs.setdefault(name, []).append(cost)
        return cost.cpu

    def medians(self, name: str) -> Cost:
        return Cost(*map(statistics.median, zip(*self.costs[name], strict=True)))

    def _run(self, arguments: list[str]) -> Cost:
        unset = ("MLFLOW_TRACKING_URI", "PYTHONDONTWRITEBYTECODE")
        environment = {name: value for name, value in os.environ.items() if name not in unset}
        environment["PYTHONPATH"] = os.pathsep.join([str(self.tree / "src"), str(self.tree / "tests")])
        log, began = self.folder / "log", time.perf_counter()
        with log.open("wb") as output:
            line = [sys.executable, *arguments]
            process = subprocess.Popen(line, cwd=self.folder, env=environment, stdout=output, stderr=output)
            _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode not in FINISHED:
            raise SystemExit(f"{' '.join(arguments)} exited {process.returncode}:\n{log.read_text()[-2000:]}")
        return Cost(usage.ru_utime + usage.ru_stime, time.perf_counter() - began, usage.ru_maxrss * 1024 / 1e9)


def measure(sites: list[Site], names: list[str], repeats: int) -> str:
    ours, *others = sites
    rows = []
    for name in names:
        say(f"{name}, {ours.runs:,} runs")
        timers = [functools.partial(site.time, name) for site in sites]
        if others:
            pairs = interleave(timers[0], timers[1], repeats)
            beside = [f"{others[0].medians(name).cpu:.2f}", ratio(pairs)]
        else:
            beside = []
            for _ in range(repeats):
                timers[0]()
        rows.append([name, *(f"{figure:.2f}" for figure in ours.medians(name)), *beside])
    header = [f"{ours.runs:,} runs", "CPU s", "wall s", "peak GB"]
    return table([*header, "their CPU s", "ours / theirs"] if others else header, rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("runs", nargs="*", type=int, default=[10, 10_000], help="the sizes of store, each 4 or more")
    parser.add_argument("--only", nargs="+", choices=COMMANDS | ON_REQUEST, default=list(COMMANDS))
    parser.add_argument("--against", type=Path, help="a clone of another version, timed in interleaved pairs")
    parser.add_argument("--repeats", type=int, default=3, help="the tables give their medians")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="scalemark-") as name:
        trees = [Path(__file__).absolute().parents[1]]
        if options.against:  # a copy, since Python cannot cache the bytecode of a read-only tree
            ignored = shutil.ignore_patterns(".*", "mlruns")
            trees.append(shutil.copytree(options.against, Path(name, "theirs"), symlinks=True, ignore=ignored))
        for runs in options.runs:
            sites = [Site(tree, Path(name, f"{runs}-{number}"), runs) for number, tree in enumerate(trees)]
            for site in sites:
                site.prepare(options.only)
            say(f"\n{measure(sites, options.only, options.repeats)}\n")


if __name__ == "__main__":
    main()
