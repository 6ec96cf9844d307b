"""`scalemark list` and `scalemark.load()`."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import scalemark
from scalemark.analysis import selection, tables
from scalemark.cli import main
from scalemark.errors import BadInput
from scalemark.protocol.verdicts import VerdictRecord
from scalemark.store import tracking, verdicts
from scalemark.store.records import Store
from support.made import result, stored

LATER = {"sweep": "007", "started": "2026-03-01T10:00:00Z", "system": {"software": {"torch": "2.10"}}}


@pytest.fixture(scope="module")
def store(empty, tmp_path_factory):
    folder = shutil.copytree(empty, tmp_path_factory.mktemp("listed") / "store")
    first = [result(gpus, ips, overrides=["gpus=1,2,4"]) for gpus, ips in [(1, 100.1), (2, 1900)]]
    failed = result(4, None, status="oom", reason="Out of memory.")
    return str(stored(folder, *first, failed, result(1, 50, device="NVIDIA A100", host="b", **LATER)).path)


def listed(capsys, *arguments):
    assert main(["list", *arguments, "--json"]) == 0
    return json.loads(capsys.readouterr().out)["sweeps"]


def test_each_sweep_is_a_row_with_its_best_figure(store, capsys):
    assert main(["list", "--store", store]) == 0
    _, first, second = (" ".join(line.split()) for line in capsys.readouterr().out.splitlines())
    assert first.startswith("sweep-1 2026-01-31 09:00 NVIDIA H100 on a gpus=1,2,4 - 2 of 3 1,900 2xH100")
    assert second.startswith("007 2026-03-01 10:00 NVIDIA A100 on b")


def test_filters_and_a_date_choose_the_runs(store, capsys):
    assert [sweep["best_ips"] for sweep in listed(capsys, "gpus=1", "--store", store)] == [100.1, 50]
    assert [sweep["id"] for sweep in listed(capsys, "--since", "2026-02-01", "--store", store)] == ["007"]
    assert main(["list", "--since", "spring", "--store", store]) == 2
    assert "2026-01-31" in capsys.readouterr().err


def test_an_exact_id_wins_and_a_prefix_must_name_one_sweep(tmp_path, capsys):
    runs = [result(sweep="rack1", id="a1"), result(8, sweep="rack10", id="a10"), result(sweep="row-b")]
    store = ["--store", str(stored(tmp_path, *runs).path)]
    for term, expected in [("sweep=rack1", ["rack1"]), ("id=a1", ["rack1"]), ("sweep=ro,rack10", ["rack10", "row-b"])]:
        assert [sweep["id"] for sweep in listed(capsys, term, *store)] == expected
    assert main(["list", "sweep=rack", *store]) == 2
    assert "rack1, rack10" in capsys.readouterr().err
    assert main(["list", "sweep=rack1", "gpus=8", *store]) == 2
    with pytest.raises(BadInput, match="No run is left"):
        selection.select(runs[1:], selection.with_whole_ids({"sweep": ["rack1"]}, runs))


@pytest.mark.parametrize("damaged", ['{"format": 999, "sweep": "rack"}', '{"form'])
def test_a_sweep_whose_records_cannot_be_read_keeps_its_row_and_its_failure(tmp_path, capsys, damaged):
    store = stored(tmp_path, result(sweep="rack", id="a1"), result(sweep="other"))
    verdicts.add(store, VerdictRecord("v1", "rack", "check", "fail", records=["a1"]))
    (store.folder("a1") / "result.json").write_text(damaged)
    rows = listed(capsys, "--store", str(store.path))
    assert [(row["id"], row["verdict"], row["runs"]) for row in rows] == [("rack", "fail", 0), ("other", None, 1)]
    assert rows[0].keys() == rows[1].keys()


def test_reading_a_synced_store_does_not_import_mlflow(store):
    tracking.sync(Store(Path(store)))
    code = (
        "import sys, scalemark, scalemark.cli as cli; store = ['--store', sys.argv[1]]\n"
        "commands = [['list'], ['history'], ['compare', 'gpus=2', 'device=a100']]\n"
        "print([cli.main(words + store) for words in commands], len(scalemark.load(sys.argv[1])), "
        "'mlflow' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code, store], text=True).endswith("[0, 3, 0] 4 False\n")


def test_with_no_store_the_list_is_empty_and_load_says_where_it_looked(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert listed(capsys) == [] == list(tmp_path.iterdir())
    with pytest.raises(BadInput, match=f"no store at {tmp_path}/mlruns"):
        scalemark.load()


def test_load_gives_the_columns_of_runs_csv_and_text_stays_text(store):
    frame = scalemark.load(store)
    assert list(frame.columns[: len(tables.RUN_COLUMNS)]) == tables.RUN_COLUMNS
    assert list(frame[frame.valid].total_ips) == [100.1, 1900, 50]
    assert list(frame.iloc[-1][["sweep", "software.torch", "gpus"]]) == ["007", "2.10", 1]


def test_importing_the_package_needs_only_the_standard_library():
    code = "import sys, scalemark; print([name for name in sys.modules if name.startswith(('pandas', 'scalemark.'))])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"
