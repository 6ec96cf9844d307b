"""TensorRT's trtexec, versions 7 to 10. A query is a whole batch, or one image where the batch is implicit."""

import re
from pathlib import PureWindowsPath

from scalemark import names
from scalemark.importers.logs import COMMAND_LIMIT, FLOAT, LogReader, Section, options
from scalemark.importers.numerals import count, positive
from scalemark.importers.run import Foreign, Run
from scalemark.protocol.findings import Code
from scalemark.protocol.metrics import Metric

_BANNER = re.compile(r"&&&& (RUNNING|PASSED|FAILED) TensorRT\.trtexec(?: \[TensorRT v(\d{4,6})\])?(.*)")
_LOGGED = re.compile(r"\[([IE])\] (.*)")
_SETTING = re.compile(
    r"(Format|Model|Prototxt|Load engine|Precision|Batch|(?:Inference )?Streams|CUDA Graph|Data transfers|DLACore"
    r"|Selected Device|Compute Capability): (.+)"
)
_SHAPE = r"(\d{1,9}(?:x\d{1,9}){1,7})\b"
_SHAPES = {
    "binding shapes": re.compile(rf"(?:Created i|I)nput binding for .+ with dimensions {_SHAPE}"),
    "requested shapes": re.compile(rf"Input inference shape ?: .+={_SHAPE}"),
}
# The lower-case patterns are version 7's, where "end to end" marks the host's latency, not the GPU's.
_FIGURES = {
    "qps": re.compile(rf"[Tt]hroughput: ({FLOAT}) qps"),
    "wall_s": re.compile(rf"walltime: ({FLOAT}) s"),
    "compute_s": re.compile(rf"total compute time: ({FLOAT}) s"),
    "compute_ms": re.compile(rf"mean: ({FLOAT}) ms$"),
    "latency_p50_ms": re.compile(rf"Latency: .* median = ({FLOAT}) ms|median: ({FLOAT}) ms \(end to"),
    **{
        f"latency_p{rank}_ms": re.compile(
            rf"Latency: .* percentile\({rank}%\) = ({FLOAT}) ms|percentile: ({FLOAT}) ms at {rank}% \(end to"
        )
        for rank in (95, 99)
    },
}
# The totals of version 8 and later. They are left out of the run's id, so that ids stay stable.
_TOTALS = {
    "wall_s": re.compile(rf"Total Host Walltime: ({FLOAT}) s"),
    "compute_s": re.compile(rf"Total GPU Compute Time: ({FLOAT}) s"),
    "compute_ms": re.compile(rf"GPU Compute Time: .* mean = ({FLOAT}) ms"),
}
_TYPED = re.compile(r"\btrtexec(?:\.exe)?\s+-")
_LATENCIES: tuple[Metric, ...] = ("latency_p50_ms", "latency_p95_ms", "latency_p99_ms")
_OOM = re.compile(r"out ?of ?memory", re.IGNORECASE)


class Trtexec(LogReader):
    name = "trtexec"
    signature = re.compile(r"&&&& \w+ TensorRT\.trtexec|\[I\] [Tt]hroughput: \S+ qps")
    _batch_flag: str | None = None  # of the last command line, typed or in a banner

    def feed(self, line: str) -> None:
        if "trtexec" in line and _TYPED.search(line) and "PASSED" not in line and "FAILED" not in line:
            self._batch_flag = options(line[:COMMAND_LIMIT]).get("batch", "1")
        if banner := _BANNER.search(line):
            if banner[1] == "RUNNING" or "verdict" in self.current.values:
                self.begin()
            values = self.claim().values
            values |= {"version": banner[2], "options": options(banner[3][:COMMAND_LIMIT])}
            if banner[1] != "RUNNING":
                values["verdict"] = banner[1]
        elif logged := _LOGGED.search(line):
            handle = self._error if logged[1] == "E" else self._message
            handle(logged[2].strip())

    def _error(self, message: str) -> None:
        if "verdict" in self.current.values:
            return
        section = self.claim()
        if not section.error or (_OOM.search(message) and not _OOM.search(section.error)):
            section.error = message
        if "started" in section.values and not section.results:
            section.values["inference failed"] = True  # trtexec times failed launches, and can still end in PASSED

    def _message(self, message: str) -> None:
        if message == "=== Model Options ===" and self.current.values.keys() & {"Format", "verdict"}:
            self.begin()
        elif message == "Starting inference":
            self.claim().values["started"] = True
        elif setting := _SETTING.match(message):
            self.claim().values[setting[1]] = setting[2]
        for key, pattern in _SHAPES.items():
            if shape := pattern.match(message):
                self.claim().values.setdefault(key, set()).add(tuple(map(int, shape[1].split("x"))))
        for key, pattern in _FIGURES.items():
            if figure := pattern.match(message):
                if key in self.current.results or "verdict" in self.current.values:
                    self.begin()
                self.claim().results[key] = positive(figure[figure.lastindex or 1])
                if key == "qps":
                    self.current.values["batch flag"], self._batch_flag = self._batch_flag, None
        for key, pattern in _TOTALS.items():
            if self.sections and self.current.results and (figure := pattern.match(message)):
                self.current.results[key] = positive(figure[1])

    def conclude(self, section: Section) -> Run | None:
        values, figures = section.values, section.results
        if not values and "qps" not in figures:
            return None
        run = Run(stated={"tool": "trtexec", "backend": "tensorrt", "phase": "infer", "method": "window"})
        run.stated |= {"gpus": 1, "nodes": 1}
        _set_workload(values, run)
        _set_batch(values, run)
        _set_precision(values, run)
        step_ms = _step_ms(section)
        if values.get("verdict") == "FAILED" or values.get("inference failed"):
            section.fail(run, "trtexec ended in FAILED.")
        elif step_ms:
            run.set_metric("step_ms", step_ms)
            for metric in _LATENCIES:
                run.set_metric(metric, figures.get(metric))
        elif "verdict" in values and not (figures or section.unread or "started" in values):
            run.fail("skipped", "trtexec passed without timing any inference.")
        else:
            if figures.get("qps"):
                section.unread = "this excerpt of trtexec's log does not show whether a query is an image or a batch"
            elif "verdict" in values:
                section.error = None  # it passed, so the error was not fatal
                section.unread = section.unread or "trtexec passed, but printed no throughput that scalemark knows"
            section.fail(run)
        return run


def _step_ms(section: Section) -> float | None:
    figures = section.results
    wall_s, compute_s, compute_ms = (figures.get(key) for key in ("wall_s", "compute_s", "compute_ms"))
    # Total over mean compute time gives the number of batches.
    from_totals = positive(wall_s * compute_ms / compute_s) if wall_s and compute_s and compute_ms else None
    if not (qps := figures.get("qps")):  # with an explicit batch, version 7 prints 0 qps
        return from_totals
    queries = _queries_per_batch(section, from_totals and qps * from_totals / 1000)
    return positive(1000 * queries / qps) if queries else None


def _queries_per_batch(section: Section, from_totals: float | None) -> int | None:
    """trtexec multiplies its count of batches by --batch. An excerpt may lack the line that gives it."""
    values, figures = section.values, section.results
    if "Batch" in values:
        return count(values["Batch"]) or 1
    flag = count(values.get("batch flag") or values.get("options", {}).get("batch"))
    if from_totals:
        return flag if flag and abs(from_totals / flag - 1) < 0.05 else max(1, round(from_totals))
    if flag or "Format" in values:
        return flag or 1
    # Otherwise a query is a batch only if about one was running at a time. Latency includes copies, which overlap.
    compute_ms, latency_ms = figures.get("compute_ms"), figures.get("latency_p50_ms")
    busy_ms = compute_ms or latency_ms
    return 1 if busy_ms and figures["qps"] * busy_ms / 1000 < 1.5 else None


def _set_batch(values: Foreign, run: Run) -> None:
    shapes = values.get("binding shapes") or values.get("requested shapes") or set()
    image_shapes = {shape for shape in shapes if len(shape) == 4}
    batch_flag = count(values.get("Batch"))
    # Caffe and UFF models have an implicit batch, and so does an engine whose inputs lack a batch dimension.
    if batch_flag and (values.get("Format") in ("Caffe", "UFF") or (batch_flag > 1 and shapes and not image_shapes)):
        run.set_from_file("batch", batch_flag)
    elif len({shape[0] for shape in image_shapes}) == 1:  # an engine with an explicit batch ignores --batch
        batch, *sizes = max(image_shapes)
        run.set_from_file("batch", batch)
        sizes.remove(min(sizes))  # the channels, whether first or last
        run.set_from_file("image_size", sizes[0] if len(image_shapes) == 1 and sizes[0] == sizes[1] else None)
    else:
        run.add_finding(Code.BATCH_UNCLEAR, "The log shows no image input, so it gives no batch size.")


def _set_precision(values: Foreign, run: Run) -> None:
    allowed = values.get("Precision", "").partition(" ")[0].lower().split("+")
    if "Load engine" in values or allowed[0] != "fp32":
        return  # the engine or the model's own types decide, whatever the options say
    capability = positive(values.get("Compute Capability"))
    if allowed[1:]:
        run.set_from_file("precision", "+".join(allowed[1:]))
    elif "noTF32" in values.get("options", {}) or (capability and capability < 8):
        run.set_from_file("precision", "fp32")
    elif capability:
        run.implied["precision"] = "tf32"
    else:
        run.implied["precision"] = "fp32"
        run.add_finding(Code.FP32_OR_TF32, "--noTF32 was not given. On an A100 or later, that means TF32.")


def _set_workload(values: Foreign, run: Run) -> None:
    if path := values.get("Model") or values.get("Prototxt") or values.get("Load engine"):
        run.implied["model"] = names.model(PureWindowsPath(path[-200:]).stem)  # accepts both / and \
    if "loadInputs" not in values.get("options", {}):
        run.implied["data"] = "synthetic"
    run.set_from_file("device", values.get("Selected Device"))
    run.set_from_file("streams", values.get("Inference Streams") or values.get("Streams"))
    run.set_from_file("dla_core", values.get("DLACore"))
    for theirs, ours in (("CUDA Graph", "cuda_graph"), ("Data transfers", "data_transfers")):
        run.set_from_file(ours, values[theirs] == "Enabled" if theirs in values else None)
    if version := values.get("version"):  # 8601 is 8.6.1, and 100300 is 10.3.0
        parts = (version[0], version[1], version[2:]) if len(version) == 4 else re.findall("..", version.zfill(6))
        run.set_from_file("software.tensorrt", ".".join(str(int(part)) for part in parts))
