"""The transport over a local pipe, with real keepers and agents. Most ranks are shell scripts."""

import contextlib
import json
import os
import resource
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from scalemark.config.compose import compose
from scalemark.driver import lifetime
from scalemark.driver.launch import allocation, connections, failures, link, preflight, watch
from scalemark.driver.launch.access import Access
from scalemark.driver.launch.command import Launch
from scalemark.errors import BadInput
from scalemark.protocol import mirror
from scalemark.protocol.frames import Frame, encode
from scalemark.protocol.order import CARRIED
from scalemark.store.records import Store
from support.cli import records, started, tiny, wait_for
from support.piped_nodes import PipedNodes, processes_under

TESTS = Path(__file__).parents[1]
COUNT = 'n=0; until [ -e "$PIPED_NODE/../finish" ]; do echo $((n += 1)); sleep 0.05; done; echo $n > rank-$RANK.json'
DRIVER = """
import pathlib, sys
from scalemark.config.compose import compose
from scalemark.driver.launch import allocation, command, watch

folder, tool, settings = pathlib.Path(sys.argv[1]), ["sh", "-c", sys.argv[2]], compose(sys.argv[3:]).first
folder.mkdir()
watch.start(command.Launch("hook", settings, allocation.find(settings), 2, 2, False, tool=tool), folder)
"""
# In place of a keeper, it answers a launch with the messages in a file.
FAULTY_NODE = """
import json, re, sys
from scalemark.protocol.frames import Stream

stream = Stream(bytes.fromhex(re.search('"marker": "(\\\\w+)"', sys.stdin.readline())[1]))
stream.send_once({"kind": "hello", "folder": "none", "boot_id": None})
stream.resume()
while True:
    stream.write(1)
    for frame in stream.read(0):
        if frame.message["kind"] == "quit":
            sys.exit()
        if frame.message["kind"] == "start":
            for message, text in json.load(open("messages.json")):
                stream.send({"launch": frame.message["launch"], **message}, text.encode())
"""


@pytest.fixture(autouse=True)
def command(tmp_path, monkeypatch):
    """It ends before monkeypatch undoes anything."""
    with lifetime.command:
        yield
    for process in processes_under(tmp_path):  # keepers that were cut off
        with contextlib.suppress(psutil.Error):
            process.terminate()


def launch(nodes, script, name="run", **options):
    settings, folder = compose(nodes.settings).first, nodes.top / name
    folder.mkdir()
    count, tool = len(nodes.hosts), ["sh", "-c", script]
    return watch.start(
        Launch("hook", settings, allocation.find(settings), count, count, False, tool=tool, **options), folder
    )


@contextlib.contextmanager
def counting(nodes):
    """A launch whose ranks log 1, 2, 3 and so on, until the block ends."""
    with ThreadPoolExecutor() as pool:
        running = pool.submit(launch, nodes, COUNT)
        try:
            wait_for(lambda: running.done() or all(counted(nodes, rank) for rank in range(len(nodes.hosts))), 30)
            assert not running.done(), failures.explain(running.result())
            yield running
        finally:
            (nodes.top / "finish").touch()


def counted(nodes, rank):
    log = nodes.top / f"run/rank-{rank}.log"
    return list(map(int, log.read_text().split())) if log.exists() else []


def test_a_subset_of_the_hosts_uses_the_connections_that_are_open(tmp_path, monkeypatch):
    monkeypatch.setattr(connections.Connections, "_connect", lambda *_: None)
    settings = compose(PipedNodes(tmp_path, ("a", "b", "c")).settings).first

    def find(*hosts):
        return allocation.find(settings.changed({"launcher.hosts": list(hosts)}))

    whole, part = find("a", "b", "c"), find("c", "a")
    assert part.hosts == ("c", "a") and part.access is whole.access is not find("a", "d").access
    monkeypatch.setattr(Access, "key", "one for the whole command")
    find("e")
    with pytest.raises(BadInput, match="names f"):
        find("f")


def test_a_node_cannot_write_outside_its_own_files_or_past_the_limits(tmp_path, monkeypatch):
    monkeypatch.setattr(mirror, "MAX_FILE_BYTES", 100)
    monkeypatch.setattr(mirror, "MAX_NODE_BYTES", 250)
    nodes = PipedNodes(tmp_path, ("a",))
    names = ["../rank-0.json", f"{tmp_path}/rank-0.json", "scratch/../../out", "result.json", "rank-01.log", "x" * 5000]
    names += ["rank-0.log/../../out", "rank-0.json\0", "scratch/order.json", "scratch/variables-0.json", None]
    files = [(name, 0, True, "x") for name in names]
    files += [("rank-0.big.json", 0, False, "x" * 60), ("rank-0.big.json", 60, True, "x" * 60)]
    files += [("rank-0.log", 0, True, "x" * 60)] * 2
    files += [("rank-0.json", 0, True, "x" * 100), ("rank-0.more.json", 0, True, "x" * 100)]
    messages = [({"kind": "file", "name": n, "offset": at, "last": last}, text) for n, at, last, text in files]
    messages += [({"kind": "file", "name": "rank-0.link.json", "offset": 0, "last": True, "link": "../login"}, "")]
    messages += [({"kind": "closed", "status": 0, "problem": None}, "")]
    (tmp_path / "a/messages.json").write_text(json.dumps(messages))
    (tmp_path / "a/node.py").write_text(FAULTY_NODE)
    (tmp_path / "a/script").write_text(f"exec {sys.executable} node.py")
    before = {*tmp_path.rglob("*"), tmp_path / "a/logins"}
    folder = launch(nodes, "true").folder
    written = {
        str(path.relative_to(folder)): path.lstat().st_size
        for path in {*tmp_path.rglob("*")} - before
        if path.is_file()
    }
    assert written.pop("launcher.log") and written == {"rank-0.log": 60, "rank-0.json": 100, "rank-0.link.json": 0}
    assert (folder / "launcher.log").read_text().count("refused") == len(names) + 3


@pytest.mark.integration
def test_links_pipes_and_other_ranks_files_stay_on_the_node(tmp_path):
    nodes = PipedNodes(tmp_path)
    script = "ln -s $PIPED_NODE/logins rank-$RANK.link.json; mkfifo rank-$RANK.pipe.json"
    watched = launch(nodes, f"{script}; echo $RANK | tee rank-0.json > rank-1.json")
    assert [end["status"] for end in watched.exits.values()] == [0, 0]
    assert [(watched.folder / f"rank-{rank}.json").read_text() for rank in (0, 1)] == ["0\n", "1\n"]
    assert not [*watched.folder.glob("*link*"), *watched.folder.glob("*pipe*")]
    lifetime.command.close()
    wait_for(lambda: not nodes.left_behind(), 5)


@pytest.mark.integration
def test_a_run_outlasts_dropped_and_silent_connections_and_loses_no_line(tmp_path):
    nodes = PipedNodes(tmp_path, patience=8)
    (tmp_path / "a/script").write_text(
        'set -- "$1" "sh -c \'cat | eval \\"\\$0\\" | cat\' \\"\\$line\\"" "$2"; line=$3'
    )
    with counting(nodes) as running:
        nodes.cut("b")
        for relay in psutil.Process(nodes.logins("a")[-1]).children():
            if relay.name() == "cat":
                relay.suspend()
        wait_for(lambda: len(nodes.logins("a")) > 1, 20)
        nodes.mend("b")
    watched = running.result()
    assert (watched.status, watched.lost, watched.fault) == (0, {}, None)
    for rank, host in enumerate(nodes.hosts):
        last = int((watched.folder / f"rank-{rank}.json").read_text())
        assert counted(nodes, rank) == list(range(1, last + 1)) and len(nodes.logins(host)) > 1


@pytest.mark.integration
@pytest.mark.parametrize(("cut", "status", "blamed"), [("b", "failed", ("b",)), ("ab", "interrupted", ())])
def test_a_node_that_stays_away_is_blamed_only_if_another_answers(tmp_path, cut, status, blamed):
    nodes = PipedNodes(tmp_path, patience=3)
    with counting(nodes) as running:
        wait_for(lambda: len(counted(nodes, 1)) > 5)
        for host in cut:
            nodes.cut(host)
        watched = running.result(30)
        failure = failures.explain(watched)
        assert (failure.status, failures.silent_hosts(watched, failure)) == (status, blamed)
        assert len(counted(nodes, 1)) > 5
        for host in cut:
            nodes.mend(host)
        assert launch(nodes, "true", "next").status == 0
        wait_for(lambda: not [each for each in processes_under(tmp_path) if each.name() == "sleep"], 10)


@pytest.mark.integration
def test_a_killed_keeper_leaves_nothing_and_its_node_is_not_blamed(tmp_path):
    nodes = PipedNodes(tmp_path)
    with counting(nodes) as running:
        (folder,) = (tmp_path / "b/tmp").iterdir()
        agent = next(each for each in processes_under(tmp_path) if str(folder) in " ".join(each.cmdline()))
        agent.parent().kill()
        assert failures.explain(running.result(30)).status == "interrupted"
        lifetime.command.close()
        wait_for(lambda: not nodes.left_behind(), 15)


@pytest.mark.integration
def test_a_file_that_a_node_cannot_store_fails_only_the_launches_that_need_it(tmp_path):
    nodes, weights = PipedNodes(tmp_path, ("a",)), tmp_path / "weights"
    (tmp_path / "a/script").write_text("ulimit -f 8192")  # blocks of 512 or 1024 bytes
    weights.write_bytes(bytes(9 * 2**20))
    failure = failures.explain(launch(nodes, "true", "first", carried={CARRIED / "weights": weights}))
    assert failure.status == "interrupted" and "weights" in failure.cause
    assert not list(tmp_path.glob("a/tmp/*/carried/*")) and launch(nodes, "true", "second").status == 0
    weights.write_bytes(bytes(2**16))
    third = launch(nodes, f"wc -c < {CARRIED}/weights", "third", carried={CARRIED / "weights": weights})
    assert (third.folder / "rank-0.log").read_text().strip() == "65536"


def test_a_node_with_no_room_for_the_zipapp_says_so_and_keeps_nothing(tmp_path):
    nodes = PipedNodes(tmp_path, ("a",))
    (tmp_path / "a/script").write_text("ulimit -f 8")
    failure = failures.explain(launch(nodes, "true"))
    assert failure.status == "interrupted" and "TMPDIR" in failure.cause and not nodes.left_behind()


@pytest.mark.integration
def test_a_temporary_folder_that_fills_midway_is_named_and_is_no_fault_of_the_node(tmp_path):
    if subprocess.run(["unshare", "-rm", "true"], capture_output=True).returncode:
        pytest.skip("needs mount namespaces")
    nodes = PipedNodes(tmp_path, ("a",))
    (tmp_path / "small").write_text('mount -t tmpfs -o size=8m none tmp && exec "$@"')
    (tmp_path / "a/script").write_text('set -- "$1" "unshare -rm sh ../small $2"')
    watched = launch(nodes, "cat /dev/zero > $PIPED_NODE/tmp/fill")
    failure = failures.explain(watched)
    assert (failure.status, failures.silent_hosts(watched, failure)) == ("interrupted", ())
    assert f"On a: Its temporary folder, {tmp_path}/a/tmp, is full" in failure.cause


@pytest.mark.integration
def test_the_preflight_lists_a_host_that_never_answered_and_a_machine_with_two_names(tmp_path):
    nodes = PipedNodes(tmp_path, ("a", "b", "c"), patience=1.5)
    (tmp_path / "c/down").touch()
    settings = compose(nodes.settings).first.changed({"launcher.address": "auto", "runtime.command": ["true"]})
    with pytest.raises(BadInput, match=r"2 of 3 nodes.*\n  b: It is the same machine as a.*\n  c: .*never answered"):
        preflight.require(Launch("run", settings, allocation.find(settings), gpus=False), Store(tmp_path / "store"))


def canned(folder, monkeypatch, first, script, hosts):
    """Connections to nodes that run this script, beside a file that holds their first frame."""
    monkeypatch.setattr(link.secrets, "token_bytes", lambda size: b"\xff" * size)
    (folder / "first").write_bytes(encode(b"\xff" * 16, Frame(first)))
    node = f"launcher.command=[sh,-c,'cd {folder}; {script}']"
    settings = compose(["launcher.allocation=stream", node, f"launcher.hosts=n[1-{hosts}]"]).first
    return connections.of(allocation.find(settings).access)


def test_only_so_many_nodes_are_sent_the_zipapp_at_once(tmp_path, monkeypatch):
    monkeypatch.setattr(Access, "at_once", 2)
    monkeypatch.setattr(connections, "_QUIT_SECONDS", 0)
    opened = canned(tmp_path, monkeypatch, {"kind": "empty"}, "cat first; exec sleep 60", 4)
    wait_for(lambda: sum(each.state == "starting" for each in opened.links.values()) >= 2, 30)
    time.sleep(0.25)
    assert [each.state for each in opened.links.values()] == ["starting"] * 2 + ["down"] * 2


@pytest.mark.integration
def test_256_hosts_fit_the_usual_limit_of_open_files_and_leave_the_driver_idle(tmp_path, monkeypatch):
    """Each node says hello, and then echoes the driver's heartbeats."""
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    lifetime.command.callback(resource.setrlimit, resource.RLIMIT_NOFILE, limits)
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, limits[1]))
    opened = canned(tmp_path, monkeypatch, {"kind": "hello", "folder": "", "boot_id": None}, "exec cat first -", 256)
    wait_for(lambda: sum(map(opened.is_heard, opened.links.values())) == 256, 60)
    assert resource.getrlimit(resource.RLIMIT_NOFILE)[0] == 1024
    began = time.process_time()
    time.sleep(1)
    assert time.process_time() - began < 0.15


def training(nodes):
    settings = ["launcher=ssh", *nodes.settings, "launcher.per_node=1", "gpus=2", "threads=1", "batch=2"]
    return tiny(nodes.top / "store", *settings, "model=support.faulty:small")[2:]


def rounds(nodes):
    journals = nodes.top.glob("store/**/rank-1.soak.json")
    return max((len(json.loads(path.read_bytes())["periods"]) for path in journals), default=0)


@pytest.mark.integration
def test_a_soak_resumes_after_a_drop_and_keeps_its_journals_when_every_connection_is_lost(tmp_path):
    nodes = PipedNodes(tmp_path, patience=4)
    with started("soak", "--minutes=0.5", "--json", f"--out={tmp_path}/out", *training(nodes), cwd=TESTS) as driver:
        wait_for(lambda: driver.poll() is not None or rounds(nodes))
        assert driver.poll() is None, driver.stdout.read()
        nodes.drop("b")
        before = rounds(nodes)
        measured = wait_for(lambda: rounds(nodes) > before and rounds(nodes), 30)
        for host in nodes.hosts:
            nodes.cut(host)
        output = driver.communicate(timeout=60)[0]
    (record,) = records(tmp_path / "store")
    assert (driver.returncode, record["status"]) == (3, "interrupted"), output
    assert '"suspects": []' in output and rounds(nodes) >= measured and len(nodes.logins("b")) == 2


@pytest.mark.integration
def test_a_killed_driver_leaves_no_rank_no_file_and_no_secret(tmp_path):
    nodes, secret = PipedNodes(tmp_path, patience=2.5), "do-not-show-this"
    line = [sys.executable, "-c", DRIVER, tmp_path / "run", COUNT, *nodes.settings, "runtime.variables=[HF_TOKEN]"]
    with subprocess.Popen(line, env=os.environ | {"HF_TOKEN": secret}) as driver:
        try:
            wait_for(lambda: driver.poll() is not None or (counted(nodes, 0) and counted(nodes, 1)), 60)
            everywhere = [each.info for each in psutil.process_iter(["cmdline", "environ"])]
        finally:
            driver.kill()
    ours = [each for each in everywhere if (each["environ"] or {}).get("PIPED_NODE", "").startswith(str(tmp_path))]
    assert {each["environ"].get("RANK") for each in ours if each["environ"].get("HF_TOKEN") == secret} == {"0", "1"}
    assert not [each for each in ours if secret in " ".join(each["cmdline"] or [])]
    wait_for(lambda: not nodes.left_behind(), 30)
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and secret.encode() in path.read_bytes()]
