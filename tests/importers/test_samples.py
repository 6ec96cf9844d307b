"""Other people's real files, against the values in their expected.csv."""

import pytest

from scalemark import names
from scalemark.errors import BadInput
from scalemark.importers import detect
from support.cli import rows

LOGS = ["dllogger", "tf_cnn_benchmarks", "nvidia_examples_cnn", "dlbs_logs", "dlbs_results"]


def expected(samples, folder):
    matches = [row for row in rows(samples / "samples/expected.csv") if row["file"].startswith(f"{folder}/")]
    assert matches
    return [(samples / "samples" / row["file"], row) for row in matches]


def column(row, name, kind, results):
    values = [kind(value) if value else None for value in row[name].split(";")]
    return values * len(results) if len(values) == 1 else values


@pytest.mark.parametrize("folder", LOGS)
def test_every_log_and_result_gives_its_expected_values(samples, folder):
    for path, row in expected(samples, folder):
        results = detect.read(path)
        assert len(results) == row["images_per_second"].count(";") + 1, path
        columns = [("model", "model", names.model), ("precision", "precision", names.precision)]
        for key, name, kind in [*columns, ("gpus", "total_gpus", int), ("batch", "batch_per_gpu", int)]:
            assert [result.spec[key] for result in results] == column(row, name, kind, results), (path, key)
        figures = [result.metrics["total_ips"] for result in results]
        if row["images_per_second"] == "failed":
            assert (results[0].status, figures) == ("oom", [None])
        elif row["images_per_second"]:
            assert figures == pytest.approx(column(row, "images_per_second", float, results), abs=1e-4), path
            assert {result.spec["phase"] for result in results} == {"infer" if "INFERENCE" in row["note"] else "train"}
        else:
            assert figures == [None] or results[0].spec["phase"] == "eval", path


def test_timm_tables_give_a_result_for_each_row(samples):
    for path, row in expected(samples, "tables"):
        if "timm" in path.name:
            results = detect.read(path)
            [match] = [result for result in results if result.spec["model"] == row["model"]]
            assert len(results) == len(rows(path))
            assert match.metrics["total_ips"] == float(row["images_per_second"])
            assert (match.spec["batch"], match.spec["gpus"], match.spec["precision"]) == (512, None, None)


def test_a_wide_table_is_refused_with_the_expected_shape(samples):
    with pytest.raises(BadInput, match="one result in each row"):
        detect.read(samples / "samples/tables/lambda_tensorflow_fp16.csv")


@pytest.mark.parametrize("folder", ["dlbs_configs", "nvidia_smi_topo", "images"])
def test_other_files_are_not_results(samples, folder):
    for path, _ in expected(samples, folder):
        with pytest.raises(detect.text.Unrecognised):
            detect.read(path)


def test_dlbs_logs_and_the_json_made_from_them_count_once(samples, importing, store):
    importing(samples / "samples/dlbs_logs", samples / "samples/dlbs_results/results_from_dlbs_logparser.json")
    assert [result.system["device"] for result in store.load()] == ["GeForce RTX 2080 SUPER"] * 5
