"""A runtime that runs the real worker. A TensorFlow rank is barred from torch, and writes its weights' hashes."""

import hashlib
import json
import os
import sys
from pathlib import Path

RUNTIME = f"runtime.command=['{sys.executable}','{__file__}']"


def weigh():
    sys.modules["torch"] = sys.modules["PIL"] = None
    from scalemark.worker.tensorflow import workload

    class Weighed(workload.Training):
        def note(self, when):
            weights = b"".join(weight.numpy().tobytes() for weight in self.network.trained)
            Path(f"{when}-{self.job.rank}").write_text(hashlib.sha256(weights).hexdigest())

        def start_loader(self):
            self.note("before")
            super().start_loader()

        def close(self):
            self.note("after")
            super().close()

    workload.Training = Weighed


if __name__ == "__main__":
    from scalemark.worker.main import main

    if sys.argv[3] != "run" or json.loads(Path("spec.json").read_bytes())["spec"]["backend"] != "tensorflow":
        os.execv(sys.executable, [sys.executable, *sys.argv[1:]])  # the plain worker, which starts warm
    del sys.argv[1:3]  # -m scalemark.worker
    weigh()
    main()
