"""Logs of nccl-tests and rccl-tests, with any number of tests in a file."""

import itertools
import re
from collections.abc import Iterable
from pathlib import Path

from scalemark.errors import BadInput, one_line
from scalemark.importers import nccl_columns, nccl_json, text
from scalemark.importers.logs import FLOAT
from scalemark.importers.nccl_output import Output, Rank, Row, check_count, measurements, number
from scalemark.protocol.fabric import Collective, Measurement

_FAILED = r"Test (?:(?:NCCL|CUDA|HIP) failure|failure \S+:\d)|Invalid number of GPUs: \d"
SIGNATURE = re.compile(
    rf"nThread\s+\d+\s+nGpus|Collective test starting|algbw\s+busbw|Avg bus bandwidth|{_FAILED}|"
    + nccl_json.SIGNATURE.pattern
)

LAUNCH_ERROR = re.compile(
    r"(?:srun: error: (?:\S+: tasks? \d|Node failure|Unable to|Task launch)|slurmstepd: error: \*\*\*"
    r"|ssh: (?:connect to host|Could not resolve)|Permission denied \(publickey|Host key verification failed"
    r"|[OP]RTE (?:was unable|has lost)|(?:mpirun|mpiexec|prterun) (?:noticed|detected|was unable)|BAD TERMINATION"
    r"|not enough slots|error while loading shared libraries|_perf: (?:command not found|No such file)"
    r"|Segmentation fault).*"
)
_PORT_ERROR = re.compile(r"NET/IB ?:.{0,80}(?:port error|fatal|catastrophic|completion.{0,80} with (?:error|status)).*")
_STARTING = re.compile(r"Collective test starting:\s*(\S*)")
_RANK = re.compile(
    r"Rank\s+(\d{1,7})\s+(?:Group\s+(\d{1,7})\s+)?Pid\s+\d+\s+on\s+(\S{1,255})\s+"
    r"device\s+(\d{1,7})\s+\[(\S*)\]\s*(.{0,80})"
)
_HEADER = re.compile(r"size\s+count\s+type\s")
_HEADINGS_LIMIT = 100
_OUT_OF_BOUNDS = re.compile(r"Out of bounds values\s*:\s*(\d{1,18})")
_AVERAGE = re.compile(rf"Avg bus bandwidth\s*:\s*(?:({FLOAT})(?!\S)|-?nan|inf)")
_OWN_CHECK = re.compile(r"(?:Avg bus bandwidth|Bitwise mismatches)\s*:\s*\S+\s+FAILED")
_FAILURE = re.compile(rf"(?:{_FAILED}|Test (timeout) \(\d+s\)).*")
_FAILED_HOST = re.compile(r"(?<![\w.-])(?<!pid )([\w-][\w.-]{0,254})(?: pid \d+)?: \Z")
_DEBUG = re.compile(r"(?<!\S)(\S+):\d+:\d+ \[\d+\] (?:\S+ )?NCCL (?:INFO|WARN)|NCCL version \d")
_TAG = re.compile(r"\[[^\[\]]{0,300}\](?: ?<std(?:out|err)>)?:?")  # a launcher adds one at each flush, even in mid-row


def read(path: Path, collective: Collective | None = None) -> list[Measurement]:
    """collective: for tests that do not name theirs. A file that is not such a log gives none."""
    with text.readable(path):
        # The JSON is one line, which can be longer than a log's may be.
        lines = text.whole(path).split("\n") if ".json" in path.suffixes else text.lines(path)
        return parse(lines, str(path), collective)


def parse(lines: Iterable[str], origin: str, collective: Collective | None = None) -> list[Measurement]:
    rest = iter(lines)
    start = []
    for line in rest:
        start.append(line)
        if line.strip():
            break
    if start and start[-1].lstrip().startswith("{"):
        start += rest
        if nccl_json.SIGNATURE.search(content := "\n".join(start)):
            return measurements(nccl_json.parse(content, origin), origin, collective)
    log = _Log(origin)
    for line_number, line in enumerate(itertools.chain(start, rest), 1):
        log.feed(line, line_number)
    return [each for test in log.finish() for each in measurements(test, origin, collective)]


def _quoted(message: str) -> str:
    return one_line(text.without_controls(message), 200)


def _has_begun(test: Output) -> bool:
    return bool(test.started or test.program or test.ranks or test.rows or test.closed or test.failure)


def _is_between_launches(test: Output) -> bool:
    """After a test that failed or is unfinished, a launcher's error only repeats that."""
    return not (test.failure or test.out_of_bounds or test.launch_error) and (test.closed or not _has_begun(test))


class _Log:
    """Sorts the lines of a text log into tests."""

    def __init__(self, origin: str) -> None:
        self._origin = origin
        self._tests = [Output()]
        self._hosts: set[str] = set()
        self._layout = nccl_columns.layout(())
        self._in_table = False
        self._prefix_words = 0  # before each line, as the header shows
        self._unfinished = ""  # a row is printed in pieces, and other output can land between them

    def feed(self, line: str, line_number: int) -> None:
        if "NCCL " in line and (debug := _DEBUG.search(line)):
            word = debug[1] or ""
            if debug[0].endswith("WARN") and (error := _PORT_ERROR.search(line)):
                self._tests[-1].port_error = _quoted(f"{self._host(word)} warned: {error[0]}")
            line = line[: debug.start()] + word.removesuffix(self._host(word))
        if not line.startswith("#") and (row := self._row(line, line_number)):
            self._test(start_new=self._tests[-1].closed).rows.append(row)
            self._unfinished = ""
        elif line:
            self._feed_text(line)

    def _row(self, line: str, line_number: int) -> Row | None:
        untagged = _TAG.sub(" ", line) if "[" in line else line
        row = self._layout.row(untagged)
        if not row and (start := nccl_columns.ROW_START.search(untagged)):
            self._unfinished = untagged[start.start() :]
            if self._in_table and nccl_columns.COMMA.match(self._unfinished):
                advice = "Use the log as nccl-tests wrote it."
                raise BadInput(f"{self._origin}, line {line_number}: a figure has a comma. {advice}")
            if self._in_table:
                self._tests[-1].unread.append(int(start[1]))
        elif not row and self._unfinished:
            piece = " ".join(untagged.split()[self._prefix_words :])
            if nccl_columns.CELL.match(piece) and len(self._unfinished) < 1000:
                self._unfinished += f" {piece}"
                if (row := self._layout.row(self._unfinished)) and self._tests[-1].unread:
                    self._tests[-1].unread.pop()
        return row

    def finish(self) -> list[Output]:
        """A test that closes without having started is the end of an earlier one, so those between overlapped."""
        tests: list[Output] = []
        unclosed: list[int] = []
        for test in self._tests:
            if test.closed and not test.started and unclosed:
                first = unclosed.pop()
                for other in [*tests[first + 1 :], test]:
                    tests[first].absorb(other)
                del tests[first + 1 :]
            elif _has_begun(test) or test.launch_error:
                if test.started and not test.closed:
                    unclosed.append(len(tests))
                tests.append(test)
        return tests

    def _test(self, *, start_new: bool) -> Output:
        if start_new:
            self._tests.append(Output())
            check_count(self._origin, len(self._tests) - 1)
        return self._tests[-1]

    def _feed_text(self, line: str) -> None:
        test = self._tests[-1]
        has_results = bool(test.rows) or test.closed
        if match := _RANK.search(line):
            host, card = text.without_controls(match[3]), text.without_controls(match[6]).strip()
            rank = Rank(int(match[1]), int(match[2] or 0), host, (int(match[4]), match[5]), card)
            self._test(start_new=has_results).ranks.append(rank)
            self._hosts.add(host)
        elif match := _STARTING.search(line):
            self._test(start_new=test != Output(program=match[1])).program = match[1]
        elif "nThread" in line and "nGpus" in line:
            self._test(start_new=test.started or has_results or bool(test.failure or test.launch_error)).started = True
            self._unfinished = ""
        elif match := _HEADER.search(line):
            self._test(start_new=has_results)
            self._layout = nccl_columns.layout(tuple(line[match.end() :].split()[:_HEADINGS_LIMIT]))
            self._prefix_words = len(_TAG.sub(" ", line[: match.start()]).rstrip().removesuffix("#").split())
            self._in_table, self._unfinished = True, ""
        elif match := _OUT_OF_BOUNDS.search(line):
            test.out_of_bounds += int(match[1])
        elif match := _AVERAGE.search(line):
            test = self._test(start_new=test.closed)
            test.average, test.closed = number(match[1]) if match[1] else None, True
            self._in_table, self._unfinished = False, ""
        elif match := _FAILURE.search(line):
            # When a test's own check fails, every rank ends with this line. It starts no test and blames no host.
            is_echo = match[0].startswith("Test failure") and (test.out_of_bounds or (test.closed and test.failure))
            if not is_echo:
                self._fail(self._test(start_new=test.closed), line[: match.start()], match[0], hung=bool(match[1]))
        elif not line.startswith("#") and _is_between_launches(test) and (match := LAUNCH_ERROR.search(line)):
            self._test(start_new=test.closed).launch_error = _quoted(match[0])
        if "FAILED" in line and not test.failure and (match := _OWN_CHECK.search(line)):
            test.failure = _quoted(match[0])

    def _fail(self, test: Output, before: str, message: str, *, hung: bool) -> None:
        if match := _FAILED_HOST.search(before[-300:]):
            host = self._host(match[1]).removeprefix("-1")
            test.failed_on[host] = None
            message = f"{host}: {message}"
        if not test.failure:
            test.failure, test.hung = _quoted(message), hung
        self._in_table = False

    def _host(self, word: str) -> str:
        """A message that lands in mid-row is joined to the cell before it, as in `-1node7`."""
        return next((word[cut:] for cut in range(min(len(word), 20)) if word[cut:] in self._hosts), word)
