import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from scalemark.errors import BadInput
from scalemark.inspection.check import minimums
from support.savings import savings


def read(tmp_path, text):
    (path := tmp_path / "minimums.csv").write_text(text)
    return minimums.read(path)


def figures(found):
    return (
        [(run.spec["gpus"], run.ips) for run in found.training],
        [(each.collective, each.gpus, each.busbw) for each in found.bandwidths],
        [each.figure for each in found.rates],
    )


@settings(max_examples=40)
@given(
    cents=st.lists(st.integers(100, 9_000_000), min_size=3, max_size=3),
    gpus=st.sampled_from([2, 8, 1024]),
    headings=st.sampled_from(
        [
            ["device", "gpus", "images_per_second", "collective", "busbw", "matrix_tflops"],
            ["GPU model", "Number of GPUs", "Throughput (img/s)", "Collective", "Bus bandwidth (GB/s)", "TFLOP/s"],
        ]
    ),
    order=st.permutations(range(3)),
    saving=savings,
)
def test_a_contract_reads_back_however_it_is_saved(tmp_path_factory, cents, gpus, headings, order, saving):
    ips, busbw, tflops = (each / 100 for each in cents)
    rows = [["H100", gpus, ips, "", "", ""], ["H100", gpus, "", "all_reduce", busbw, ""], ["H100", *[""] * 4, tflops]]
    path = saving.write(tmp_path_factory.getbasetemp(), [headings, *(rows[place] for place in order)])
    assert figures(minimums.read(path)) == ([(gpus, ips)], [("all_reduce", gpus, busbw)], [tflops])


def test_every_table_of_a_contract_binds(tmp_path):
    text = "Training\ngpus,images/s\n8,20000\n\nNetwork\ncollective,gpus,busbw\nallreduce,16,180\n"
    text += "\ndevice,matmul\nH100,600\n"
    assert figures(read(tmp_path, text)) == ([(8, 20000)], [("all_reduce", 16, 180)], [600])


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("precision,fp32\n\ngpus,images/s\n8,20000\n", "line 1 is outside the table"),
        ("matrix_tflops\n600\n\ngpus,images/s\n8,20000\n", "line 1 is outside the table"),
        ("gpus,images/s\n8,20000\n\ndevice,gpus,latency\nH100,8,5\n", "latency"),
        ("gpus,images/s\n8,20000\n\nmatrix_tflops\n600\n", "line 4"),
        ("collective,gpus,busbw (Gb/s)\nalltoall,8,900\ngpus,collective,busbw\n8,allreduce,400\n", "gigabits"),
        ("Minimums in FP32\ngpus,images/s\n8,20000\n", "named precision"),
        ("H100 nodes\ngpus,images/s\n8,20000\nA100 nodes\ngpus,images/s\n8,9000\n", "named device"),
        ("model,gpus,images/s\nvgg16,1,1500\n,8,11000\n", "line 3 has no model"),
        ("device,precision,gpus,images/s\nH100,fp32,1,900\n,,8,7000\n", "line 3 has no precision"),
    ],
)
def test_a_term_that_would_not_be_tested_is_refused(tmp_path, text, words):
    with pytest.raises(BadInput, match=words):
        read(tmp_path, text)


def test_a_row_with_the_default_model_may_stand_first(tmp_path):
    found = read(tmp_path, "model,gpus,images/s\n,8,20000\nvgg16,8,11000\n")
    assert [run.spec.get("model") for run in found.training] == [None, "vgg16"]


def test_a_figure_alone_on_another_sheet_is_not_dropped(tmp_path):
    book = openpyxl.Workbook()
    for row in (["gpus", "images/s"], [8, 20000]):
        book.active.append(row)
    book.create_sheet("More").append(["matrix_tflops", 600])
    book.save(tmp_path / "minimums.xlsx")
    with pytest.raises(BadInput, match="'More', line 1 is outside"):
        minimums.read(tmp_path / "minimums.xlsx")
