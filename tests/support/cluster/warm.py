"""A runtime whose ranks are forks, as in support/site/warm_python.py. The launcher, agent and network stay real."""

import contextlib
import os

from support.site import warm_python


@contextlib.contextmanager
def runtime(cluster):
    """Gives the override that leads ranks to a server. Outside pytest, it starts one."""
    with contextlib.ExitStack() as stack:
        variables = os.environ if "WARM_PYTHON_FOR" in os.environ else stack.enter_context(warm_python.serving())
        words = [f"'{name}={variables[name]}'" for name in ("PYTHONPATH", "WARM_PYTHON", "WARM_PYTHON_FOR")]
        yield f"runtime.command=[env,{','.join(words)},'{{python}}']"
