"""No test can cut the power, so records are not flushed to the disk, which took a third of a simulated check's time.

A process that starts under the `cold` fixture still flushes them.
"""


def _skip_fsync(files):
    for write in (files.write_atomic, files.write_json):
        write.__kwdefaults__["durable"] = False


CHANGES = {"scalemark.files": _skip_fsync}
