"""Checks the fork servers themselves: other tests could pass wrongly if a fork did not act as a new Python does."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from support import sabotage
from support.cli import COLD_DRIVER, records, scalemark, started, tiny, wait_for

pytestmark = pytest.mark.skipif("WARM_PYTHON_FOR" not in os.environ, reason="everything starts cold here")


def echo(ending, **variables):
    line = [sys.executable, "-m", "support.echo", "wait" if ending < 0 else str(ending), "two words"]
    options = {"cwd": Path(__file__).parent, "env": os.environ | {"COLOUR": "grün"} | variables, "umask": 0o027}
    with subprocess.Popen(line, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, **options) as process:
        process.stdin.write("typed")
        process.stdin.close()
        answer = json.loads(process.stdout.readline())
        if ending < 0:
            process.send_signal(-ending)
        assert process.stdout.read() == ""  # which also waits for a fork to end
    return answer["warm"], answer["given"], process.returncode


@pytest.mark.parametrize("ending", [0, 3, -signal.SIGTERM, -signal.SIGKILL])
def test_a_fork_is_given_what_a_new_python_is_and_ends_as_it_does(ending):
    warm, given, status = echo(ending, WARM_PYTHON_FOR="")
    assert (warm, status) == (False, ending)
    assert echo(ending) == (True, given, ending)


def test_a_variable_that_torch_reads_at_import_means_a_new_python():
    assert not echo(0, TORCHDYNAMO_DISABLE="1")[0]


def test_a_warm_driver_prints_what_a_cold_one_does():
    warm, cold = (scalemark("run", "gpus=none", env=env) for env in ({}, COLD_DRIVER))
    assert (warm.returncode, warm.stdout, warm.stderr) == (2, cold.stdout, cold.stderr)


def test_a_signal_reaches_a_warm_driver(tmp_path):
    arguments = tiny(tmp_path, sabotage.RUNTIME, f"seed={sabotage.HANG}")
    with started(*arguments, env=os.environ | {"WARM_DRIVER": "yes"}) as driver:
        wait_for(lambda: list(tmp_path.glob("running/*/hanging")))
        assert not psutil.Process(driver.pid).children()  # the launcher is the fork's child
        driver.send_signal(signal.SIGINT)
        driver.communicate(timeout=60)
    assert (driver.returncode, records(tmp_path)[0]["status"]) == (130, "interrupted")
