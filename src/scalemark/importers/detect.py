"""Detects a file's format from its content. To add a log format, add its reader to _LOGS."""

import json
import re
from pathlib import Path

from scalemark.errors import BadInput
from scalemark.importers import dlbs, grids, nccl_tests, table, text
from scalemark.importers.caffe import CaffeTime
from scalemark.importers.caffe2 import Caffe2Trainer
from scalemark.importers.dllogger import DLLogger
from scalemark.importers.logs import LogReader, understood
from scalemark.importers.nvidia_cnn import NvidiaCnn
from scalemark.importers.run import Run
from scalemark.importers.stores import Record
from scalemark.importers.tf_cnn_benchmarks import TfCnnBenchmarks
from scalemark.importers.trtexec import Trtexec
from scalemark.protocol.fabric import Measurement
from scalemark.protocol.result import Result
from scalemark.store.record_format import from_json

# Another tool's runs, one scalemark record, or the tests in a log of nccl-tests.
Contents = list[Run] | Record | tuple[Measurement, ...]

_LOGS: tuple[type[LogReader], ...] = (DLLogger, TfCnnBenchmarks, NvidiaCnn, CaffeTime, Caffe2Trainer, Trtexec)
_JSON = re.compile(r"\s*(?:\[\s*)?\{")
_PASTED = re.compile(r"^[ \t]*(?:```|//|#).*", re.MULTILINE)  # code fences and comments in JSON pasted from a web page
_FORMATS = (
    "logs of NVIDIA's ConvNets (DLLogger), tf_cnn_benchmarks, nvidia-examples/cnn, caffe time, Caffe2's trainer, "
    "trtexec, nccl-tests and DLBS, and DLBS's JSON"
)


def read(path: Path, overrides: dict[str, str] | None = None) -> list[Result]:
    """The results in one file, with the values of --set. A scalemark record is returned unchanged."""
    parsed = contents(path)
    if isinstance(parsed, Record):
        return [parsed.result]
    if isinstance(parsed, tuple):
        raise text.Unrecognised(f"{path} is a log of nccl-tests, with no training run. Give it to scalemark fabric.")
    return [run.record(path.absolute(), overrides or {}) for run in parsed]


def contents(path: Path) -> Contents:
    with text.readable(path):
        if grids.is_workbook(path):
            parsed: Contents = table.read(path)
        else:
            start = text.head(path)
            if not start.strip():
                raise text.Unrecognised(f"{path} is empty.")
            parsed = _read_json(path, start) or _read_log(path, start)
            if not parsed and nccl_tests.SIGNATURE.search(start):
                parsed = tuple(nccl_tests.read(path))
            if not parsed and not _JSON.match(start):
                parsed = table.read(path)
    if not parsed:
        raise text.Unrecognised(f"{path} holds no results that scalemark knows. It reads {_FORMATS}. {table.SHAPE}")
    return understood(path, parsed) if isinstance(parsed, list) else parsed


def _read_log(path: Path, start: str) -> list[Run]:
    # A DLBS log embeds the framework's own output, which must not count as a second run.
    if dlbs.DlbsLog.signature.search(start) and (runs := dlbs.DlbsLog().read(path)):
        return runs
    return [run for reader in _LOGS if reader.signature.search(start) for run in reader().read(path)]


def _read_json(path: Path, start: str) -> Contents:
    is_record = '"format"' in start and '"sweep"' in start
    is_dlbs = '"results.' in start or '"exp.' in start
    if not (is_record or is_dlbs) or not _JSON.match(_PASTED.sub("", start)):
        return []
    content = _PASTED.sub("", text.whole(path).replace("\xa0", " "))
    try:
        document = _parse_json_or_lines(content)
    except (ValueError, RecursionError) as error:
        where = f", line {error.lineno}: {error.msg}" if isinstance(error, json.JSONDecodeError) else ""
        error_type = BadInput if is_record or '"results.' in start else text.Unrecognised
        raise error_type(f"{path} is not valid JSON{where}. Fix it, or copy it again if it was cut short.") from None
    if is_record and isinstance(document, dict) and "format" in document:
        try:
            record = Record(from_json(document), document)
            json.dumps(document, allow_nan=False)  # raises for NaN or infinity
            return record
        except ValueError as error:
            raise BadInput(f"{path} cannot be merged: {error}.") from None
    if not (runs := dlbs.read_results(document)):
        raise text.Unrecognised(f"{path} holds DLBS settings but no results. Import the logs that DLBS wrote.")
    return runs


def _parse_json_or_lines(content: str) -> object:
    try:
        return json.loads(content)
    except json.JSONDecodeError as error:
        if error.msg != "Extra data":
            raise
        try:
            return [json.loads(line) for line in content.split("\n") if line.strip()]
        except ValueError:
            raise error from None
