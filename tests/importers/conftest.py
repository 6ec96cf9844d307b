"""Small logs in each tool's shape, and ways to read and import them."""

import json
from types import SimpleNamespace

import pytest

from scalemark.importers import command, detect
from scalemark.store.records import Store


def tf_cnn(total=402.5, *, gpus=1, batch=32, horovod=False, mode="training", card="Tesla T4"):
    devices = [f"{'horovod' if horovod else ''}/gpu:{index}" for index in range(gpus)]
    step = (total or 100) / (gpus if horovod else 1)
    lines = [
        f"Created device /job:localhost/device:GPU:0 with 9000 MB memory:  -> device: 0, name: {card}, pci bus id: 0:1",
        "TensorFlow:  2.9",
        "Model:       inception3",
        "Dataset:     imagenet (synthetic)",
        f"Mode:        {mode}",
        f"Batch size:  {gpus * batch} global",
        f"             {batch} per device",
        f"Devices:     {devices}",
        f"Variables:   {'horovod' if horovod else 'replicated'}",
        *(f"{number}\timages/sec: {step:.1f} +/- 0.2 (jitter = 0.7)\t7.5" for number in (1, 10, 20)),
        *(["-" * 64, f"total images/sec: {total:.2f}", "-" * 64] if total is not None else []),
    ]
    return "\n".join(lines) + "\n"


def dllogger(total=900.0):
    return (
        "DLL 2022-03-01 10:00:00.1 - PARAMETER data_backend : dali-gpu  arch : resnet50  resume :   batch_size : 100  "
        "amp : True  evaluate : False  world_size : 2 \n"
        "DLL 2022-03-01 10:00:05.1 - Epoch: 0 Iteration: 10  train.compute_ips : 10.00 img/s train.total_ips : 9.00\n"
        f"DLL 2022-03-01 10:01:00.1 - Summary: train.loss : 6.9  train.total_ips : {total:.2f} img/s\n"
        "DLL 2022-03-01 10:01:00.2 - Summary: train.compute_ips : 950.00 img/s val.total_ips : 3000.00 img/s\n"
    )


def nvidia_cnn(rates=(3.0, 50.0, 200.0, 202.0, 204.0, 120.0)):
    rows = [f"{10 * number + 1:6d}   0.1 {rate:7.1f}  6.000  7.000 0.50000" for number, rate in enumerate(rates)]
    command = "$ mpiexec -np 2 python resnet.py --layers 101 -b 48 \\\n  --precision fp16"
    return "\n".join([command, "  Step Epoch Img/sec   Loss  LR", *rows]) + "\n"


def dlbs_values(total=320.0, **changes):
    values = {"exp.framework": "pytorch", "exp.model": "vgg16", "exp.replica_batch": 16, "exp.num_gpus": 2}
    values |= {"exp.phase": "training", "exp.dtype": "float16", **changes}
    return values | ({"results.time": 32_000 / total, "results.throughput": total} if total else {})


def dlbs_log(total=320.0, **changes):
    values = dlbs_values(total, **{"exp.data": "real/ssd", **changes})
    return "".join(f"__{key}__={json.dumps(value)}\n" for key, value in values.items())


def dlbs_json(*totals):
    return json.dumps({"data": [dlbs_values(total) for total in totals or [320.0]]}, indent=1)


def table():
    return (
        "device,model,gpus,batch,precision,images_per_second\nL4,ResNet-50,1,64,AMP,612.5\nL4,ResNet-50,2,64,AMP,1190\n"
    )


@pytest.fixture(scope="session")
def made():
    makers = (tf_cnn, dllogger, nvidia_cnn, dlbs_log, dlbs_json, table)
    return SimpleNamespace(**{maker.__name__: maker for maker in makers})


@pytest.fixture
def write(tmp_path):
    def write(content, name="in/file.txt"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.fixture
def read(write):
    return lambda content, name="file.txt", **given: detect.read(write(content, name), given)


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "store")


@pytest.fixture
def importing(store, capsys, monkeypatch):
    """The command as far as the records, with what it printed. test_tracking.py goes on to MLflow."""
    monkeypatch.setattr(command.tracking, "sync", lambda store: 0)

    def importing(*paths, settings=()):
        status = command.import_paths(list(paths), store, list(settings))
        return status, "".join(capsys.readouterr())

    return importing
