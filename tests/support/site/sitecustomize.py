"""Python imports this at start-up, in each process that a test starts."""

import gc
import os
import sys

gc.set_threshold(50_000)  # at Python's 700, collecting takes a fifth of the time that torch takes to import

if os.environ.get("WARM_PYTHON_FOR") == sys.executable:
    import warm_python

    warm_python.hand_over()

    import after_import
    import warm_config
    import warm_database
    import warm_files

    after_import.call(warm_config.CHANGES | warm_database.CHANGES | warm_files.CHANGES)
if "CUDA_SIM" in os.environ:
    import support.cuda_sim.hooks  # noqa: F401
