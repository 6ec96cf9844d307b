"""Scaling tables, language-model tables and dated tables, as people publish and save them."""

import csv
import io
import random
from datetime import date, timedelta

import openpyxl
import pytest

from scalemark.analysis import history, identity, scaling, selection
from scalemark.errors import BadInput
from scalemark.importers import detect

KNOWN = {"device": "V100", "model": "resnet50", "batch": "128"}


def pools(results):
    return [len(point.runs) for point in scaling.measurements(scaling.curves(results))]


@pytest.mark.parametrize(
    ("headings", "counts"),
    [
        ("node_num,gpu_num", ["1,1", "1,8", "2,16", "4,32"]),
        ("# Nodes,# GPUs", ["1,1", "1,8", "2,16", "4,32"]),
        ("nnodes,gpu_num_per_node", ["1,1", "1,8", "2,8", "4,8"]),
        ("GPUs,GPUs per node", ["1,1", "8,8", "16,8", "32,8"]),
    ],
)
def test_node_counts_lie_on_one_curve(read, headings, counts):
    rows = [f"{cells},{rate}" for cells, rate in zip(counts, (400, 3000, 5200, 8000), strict=True)]
    results = read("\n".join([f"{headings},samples/s", *rows]), **KNOWN)
    [curve] = scaling.curves(results)
    assert [point.efficiency.value for point in curve.points] == pytest.approx([100, 93.75, 81.25, 62.5])
    assert [result.spec["nodes"] for result in results] == [1, 1, 2, 4]


def test_a_setting_that_splits_a_curve_is_pointed_out(write, importing):
    path = write("racks,gpus,ips\n1,1,400\n1,8,3000\n2,16,5200\n")
    assert "Check racks" in importing(path)[1]
    assert "Check racks" not in importing(path, ignore=["racks"])[1]


@pytest.mark.parametrize(
    ("titles", "precisions"), [(("## FP32", "## FP16"), ["fp32", "fp16"]), (("Before", "After"), [None, None])]
)
def test_tables_under_different_titles_are_kept_apart(read, titles, precisions):
    table = "{}\n\n| gpus | img/s |\n|---|---|\n| 1 | 400 |\n| 8 | 3000 |\n\n"
    results = read("".join(map(table.format, titles)), **KNOWN)
    assert pools(results) == [1] * 4 and len(scaling.curves(results)) == 2
    assert [result.spec["precision"] for result in results[::2]] == precisions


def test_far_apart_rows_with_nothing_between_them_are_pointed_out(write, importing):
    assert "over 10% apart" in importing(write("gpus,ips\n8,3000\n8,8800\n"))[1]


def test_sources_are_kept_apart_even_on_different_days(read):
    results = read("gpus,ips,date,source\n8,17000,2026-01-05,vendor\n8,16900,2026-02-05,lab\n", **KNOWN)
    assert [result.spec["table.source"] for result in results] == ["vendor", "lab"]


def test_a_note_or_a_measurement_does_not_split_a_history(read):
    first, second = read("gpus,ips,date,note,loss\n8,23000,2026-01-05,,6.1\n8,19000,2026-02-05,new driver,6.2\n")
    assert first.spec == second.spec


@pytest.mark.parametrize("heading", ["Tokens / sec / GPU", "TPS/GPU", "Throughput (T/s/GPU)", "tokens/GPU/s"])
def test_tokens_for_each_gpu_are_multiplied(read, heading):
    results = read(f"| Model | # GPUs | Sequence Length | {heading} |\n|m|8|8192|9100|\n|m|16|8192|8900|\n")
    assert [result.speed for result in results] == [72_800, 142_400]


def markdown(*lines):
    head, *rows = ("| " + " | ".join(line.split(",")) + " |\n" for line in lines)
    return head + "|---" * (lines[0].count(",") + 1) + "|\n" + "".join(rows)


BRIDGE = "System,#-GPUs,Precision,GBS,MBS,Sequence Length,TP,PP,CP,GA,Tokens / sec / GPU,Model TFLOP / sec / GPU"
FOUNDRY = (
    "Model,SeqLen (T),# GPUs,GPU,MFU,HFU,Model TFLOP,MicroBatchSize,GradAccum,GlobalBatchSize,Throughput (S/s),"
    "Throughput (T/s),Throughput (T/s/GPU),GlobalBatchSize (T),Precision,Sharding Strategy,NumParams"
)


@pytest.mark.parametrize(
    ("page", "tokens"),
    [
        (
            "#### Model: small\n\n"
            + markdown(
                BRIDGE, "DGX-H100,8,FP8,128,1,8192,1,1,2,32,12000,600", "DGX-B200,8,FP8,128,2,8192,1,1,1,8,25000,1250"
            )
            + "\n#### Model: large\n\n"
            + markdown(BRIDGE, "DGX-H100,1024,BF16,512,1,8192,8,8,2,64,300,700"),
            [96_000, 200_000, 307_200],
        ),
        (
            "## H100 80GB BF16\n"
            + markdown(
                FOUNDRY,
                "7b,2048,16,h100_80gb,40.0,53.3,395,4,2,128,73,150003,9375,262144,amp_bf16,FULL_SHARD,6700000000",
                "30b,8192,8,h100_80gb,30.0,40.0,297,1,4,32,1,12005,1500,262144,amp_bf16,FULL_SHARD,30000000000",
            ),
            [150_003, 12_005],
        ),
        (markdown("Nodes,GPUs,GBS,TPS/GPU,TFLOPS/GPU", "2,24,48,7000,75.0", "4,48,96,6900,73.9"), [168_000, 331_200]),
    ],
    ids=["a table for each model", "three rates in a row", "nodes and GPUs"],
)
def test_published_layouts_of_language_model_tables(write, page, tokens):
    """The headings are those of Megatron Bridge, LLM Foundry and scaling studies. The figures are made up."""
    results = detect.read(write(page), {"seq_len": "8192"})
    assert [result.speed for result in results] == pytest.approx(tokens)


@pytest.mark.parametrize(("heading", "tokens"), [("tok/s", 41_000), ("tok/s/GPU", 82_000)])
def test_set_supplies_what_a_token_rate_lacks(write, importing, store, heading, tokens):
    path = write(f"model,global batch,step_ms,{heading}\nllama_1b,8,400,41000\n")
    assert "--set seq_len=N" in importing(path)[1] and not store.load()[0].valid
    importing(path, settings=["seq_len=2048", "gpus=2"])
    [result] = store.load()
    assert (result.speed, result.metrics["tokens_per_s"]) == (tokens, tokens)


def test_a_throughput_that_may_be_tokens_or_sequences_is_refused(read):
    with pytest.raises(BadInput, match="tokens or sequences"):
        read("model,seq_len,throughput\nllama_1b,2048,41000\n")


def test_a_model_of_the_users_own_keeps_its_case(read):
    results = read("model,ips\nsteady:Net,50\nMyNet,50\n")
    assert [result.spec["model"] for result in results] == ["steady:Net", "mynet"]
    assert selection.select(results, selection.parse(["model=steady:Net"])) == results[:1]


@pytest.mark.parametrize(
    ("cell", "time"),
    [
        *((cell, "00:00") for cell in ("2 Mar 2026", "March 2nd, 2026", "Mon, 02-Mar-26", "46083", "20260302")),
        *((cell, "18:00") for cell in ("Mar 2, 2026 6:00 PM", "46083.75", "1772474400", "2026-03-02 19:00+01:00")),
    ],
)
def test_a_date_in_any_usual_form_is_read(read, cell, time):
    assert read(f"date;gpus;ips\n{cell};1;5\n")[0].started == f"2026-03-02T{time}:00Z"


@pytest.mark.parametrize("cell", ["01/02/2026", "2 mars 2026", "31 Feb 2026", "12"])
def test_a_date_that_is_not_read_is_named(write, importing, store, cell):
    printed = " ".join(importing(write(f"date,gpus,ips\n2026-01-05,1,5\n{cell},1,5\n"))[1].split())
    assert "1 date could not be read" in printed and f"line 3, '{cell}'" in printed
    assert sum(result.started is None for result in store.load()) == 1


def saved(rng, rows, path):
    """As a workbook, Markdown or CSV, in one of three locales. Some have a title, or empty rows."""
    rows = [["Our results"]] * rng.randrange(2) + [each for row in rows for each in [row, []][: rng.randint(1, 2)]]
    kind = rng.choice([",", ",", ";", ";", "\t", "\t", "|", "|", "xlsx"])
    if kind == "xlsx":
        book = openpyxl.Workbook()
        for row in rows:
            book.active.append(row)
        return book.save(path)
    marks = str.maketrans(rng.choice([{",": ""}, {}, {",": ".", ".": ","}]))
    days = rng.choice(["%Y-%m-%d", "%d %b %Y", "%B %d, %Y", "%d-%b-%y", "%d.%m.%Y", "%m/%d/%Y", None])

    def text(cell):
        if isinstance(cell, date):
            return cell.strftime(days) if days else (cell - date(1899, 12, 30)).days
        return f"{cell:,.2f}".translate(marks) if isinstance(cell, float) else cell

    out = io.StringIO()
    csv.writer(out, delimiter=kind, lineterminator=rng.choice(["\n", "\r\n"])).writerows(map(text, row) for row in rows)
    return path.write_bytes(out.getvalue().encode(rng.choice(["utf-8", "utf-8-sig", "utf-16"])))


@pytest.mark.parametrize("seed", range(40))
def test_a_table_reads_back_however_it_is_saved(tmp_path, seed):
    rng = random.Random(seed)
    is_tokens, is_per_gpu = rng.random() < 0.5, rng.random() < 0.5
    unit = rng.choice(["tokens/s", "Tokens per second"] if is_tokens else ["img/s", "Throughput (images/sec)"])
    gpus, rates = [8, 16, 64], [round(rng.uniform(100, 90_000), 2) for _ in range(3)]
    days = [date(2026, rng.randint(1, 12), 13) + timedelta(rng.randrange(15)) for _ in gpus]
    columns = [
        [rng.choice(["gpus", "# GPUs", "gpu_num"]), *gpus],
        [rng.choice(["nodes", "node_num", "Number of nodes"]), 1, 2, 8],
        [unit + rng.choice([" per GPU", "/GPU"]) * is_per_gpu, *rates],
        [rng.choice(["Date", "timestamp"]), *days],
        ["MFU", *(round(rng.uniform(20, 50), 2) for _ in gpus)],
        *([[rng.choice(["seq_len", "Sequence Length"]), 4096, 4096, 4096]] if is_tokens else []),
    ]
    rng.shuffle(columns)
    saved(rng, list(zip(*columns, strict=True)), tmp_path / "results")
    results = detect.read(tmp_path / "results", KNOWN)
    totals = [rate * (count if is_per_gpu else 1) for rate, count in zip(rates, gpus, strict=True)]
    assert [result.speed for result in results] == pytest.approx(totals)
    assert [(result.spec["gpus"], result.spec["nodes"]) for result in results] == [(8, 1), (16, 2), (64, 8)]
    assert [result.started[:10] for result in results] == [day.isoformat() for day in days]
    assert len(scaling.curves(results)) == 1


def test_a_batch_that_is_given_in_tokens_too_does_not_split_a_curve(read):
    results = read("gpus,GBS,GBS (T),seq_len,tok/s\n8,16,32768,2048,38000\n16,32,65536,2048,75000\n", device="H100")
    assert len(scaling.curves(results)) == 1


def test_each_table_of_a_page_is_read_by_its_own_headings(write, importing, store):
    tables = ["|gpus|img/s|\n|-|-|\n|8|3000|", "|img/s/GPU|gpus|\n|-|-|\n|500|8|", "|model|gpus|\n|-|-|\n|vgg16|4|"]
    printed = importing(write("".join(f"## Part {n}\n{table}\n\n" for n, table in enumerate(tables))))[1]
    assert sorted(result.ips for result in store.load()) == [3000, 4000] and "not read" in printed


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("device,nodes,ips\n8x A100,2,35000", "GPUs per node"),
        ("nodes,gpus,ips\n1,8,32000\n2,8,62000", "GPUs per node"),
        ("nodes,gpus,ips\n16,8,400000", "GPUs per node"),
        ("All figures are per GPU\ndevice,gpus,ips\nH100,8,3900", "in its heading"),
        ("device,model,gpus,ips\nH100,vgg16,8,3900\n* Rates are per GPU, as a mean", "in its heading"),
        ("gpus,ips,note\n8,3900,per-GPU", "in its heading"),
        ("Images in thousands\ndevice,gpus,ips\nH100,8,32", "in full"),
        ("gpus,throughput,unit\n8,12,it/s", "Convert the row"),
        ("gpus,img/s,unit\n8,12,tokens/s", "Convert the row"),
        ("gpus,seq_len,tokens/s/GPU\n8,8192,37556 (36108)", "two figures"),
        ("|gpus|img/s|\n|1|4,012|\n|8|31,250|", r"4,012\.0"),
    ],
)
def test_a_figure_that_may_mean_two_things_is_refused(read, text, words):
    with pytest.raises(BadInput, match=words):
        read(text)


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("device,nodes,GPUs per node,ips\n8x A100,1,8,18000\n8x A100,2,8,35000", [(8, 18000), (16, 35000)]),
        ("device,nodes,total GPUs,ips\n8x A100,2,16,35000\nA100,4,16,34000", [(16, 35000), (16, 34000)]),
        ("device,gpus,throughput,unit\nA100,8,4000,images/sec/GPU\nA100,4,9000,img/s", [(8, 32000), (4, 9000)]),
        ("All figures are per GPU\ndevice,gpus,img/s per GPU\nA100,8,3900", [(8, 31200)]),
        ("Batch of 256 per GPU\ndevice,gpus,img/s\nA100,8,3900", [(8, 3900)]),
        ("|device|gpus|img/s|\n|A100|1|4,012.0|\n|A100|8|31,250|", [(1, 4012), (8, 31250)]),
        ("device,gpus,run,ips\nA100,1,1,40\nA100,1,2,42\nA100,1,Mean,41\nA100,1,Std dev,1", [(1, 40), (1, 42)]),
        ("device,gpus,pooling,ips\nA100,1,mean,40\nA100,1,max,42", [(1, 40), (1, 42)]),
        ("model,gpus,batch,ips\nA100,,,\nresnet50,1,256,2300", [(1, 2300)]),
    ],
)
def test_a_table_that_says_what_it_means_is_read(read, text, rows):
    results = read(text)
    assert [(result.spec["gpus"], result.speed) for result in results] == rows
    assert {result.system["device"] for result in results} == {"A100"}


def test_a_unit_column_may_say_tokens(read):
    [result] = read("gpus,throughput,unit\n8,180000,tokens/sec\n", seq_len="100")
    assert (result.metrics["tokens_per_s"], result.ips) == (180_000, 1800)


def test_a_column_of_memory_tells_variants_apart(read):
    results = read("GPU,VRAM,ips\nA100,40GB,2100\nA100,80GB,2400\nH100,80GB,4000\n")
    assert [result.system["device"] for result in results] == ["A100 40GB", "A100 80GB", "H100"]


@pytest.mark.parametrize(
    ("title", "settings"),
    [
        ("Inference results", (None, "infer", None)),
        ("## H100 80GB BF16", ("H100 80GB", None, "bf16")),
        ("Speedup over V100", (None, None, None)),
        ("Training and inference", (None, None, None)),
        ("2050 results", (None, None, None)),
    ],
)
def test_a_title_of_settings_alone_gives_them(read, title, settings):
    [result] = read(f"{title}\nmodel,gpus,ips\nresnet50,1,400\n")
    assert (result.system["device"], result.spec["phase"], result.spec["precision"]) == settings


@pytest.mark.parametrize(
    ("column", "cells"), [("build", (1041, 1069)), ("week", ("W2", "W6")), ("operator", ("ann", "bo"))]
)
def test_a_build_a_week_or_a_person_does_not_split_a_history(read, column, cells):
    results = read(f"date,gpus,{column},ips\n2026-01-05,8,{cells[0]},32000\n2026-02-02,8,{cells[1]},28000\n", **KNOWN)
    assert len({identity.series_key(result, identity.conditions(result)) for result in results}) == 1


def weeks(last, card="H100"):
    rows = [f"2026-01-{day:02},H100,{ips}" for day, ips in [(5, 1000), (12, 1002), (19, 999), (26, 1001)]]
    return "\n".join(["date,device,ips", *rows, f"{last},{card},830"]) + "\n"


@pytest.mark.parametrize(("cell", "card"), [("yesterday", "H100"), ("", "H100"), ("", "A100")])
def test_history_is_unknown_until_every_row_has_its_date(read, cell, card):
    stored = read(weeks(cell, card))
    assert history.verdict(history.judge(stored)) == history.verdict(history.judge(stored, stored[:4])) == "unknown"
    stored += read(weeks("2026-02-02" if card == "H100" else "2026-01-26", card))[-1:]
    assert history.verdict(history.judge(stored)) == ("regressed" if card == "H100" else "steady")


def test_a_row_with_neither_date_nor_figure_leaves_history_its_verdict(read):
    assert history.verdict(history.judge(read(weeks("").replace("830", "")))) == "steady"


@pytest.mark.parametrize(("card", "verdict"), [("H100", "unknown"), ("A100", "steady")])
def test_another_file_with_no_readable_date_holds_back_only_its_own_point(read, card, verdict):
    stored = read(weeks(""))[:4] + read(f"date,device,ips\n02/03/2026,{card},830\n", "new.csv")
    assert history.verdict(history.judge(stored)) == verdict


@pytest.mark.parametrize(
    ("heading", "cell", "speed"),
    [
        ("img/s", "97 img/s", 97),
        ("img/s", "**1,234.5**", 1234.5),
        ("img/s per GPU", "97 images/sec", 776),
        ("throughput", "**97 ± 2 img/s/GPU**", 776),
        ("throughput", "4100 tok/s", 4100),
        ("tokens/s/card", "4100", 32_800),
    ],
)
def test_a_rate_is_read_with_its_unit_or_in_bold(read, heading, cell, speed):
    [result] = read(f"gpus;{heading}\n8;{cell}\n", **({"seq_len": "2048"} if "tok" in heading + cell else {}))
    assert result.speed == pytest.approx(speed) and not any(key.startswith("table.") for key in result.spec)


@pytest.mark.parametrize("cell", ["97 tokens/s", "97 it/s", "97k img/s", "97 img/min"])
def test_a_cell_in_another_unit_than_its_heading_is_refused(read, cell):
    with pytest.raises(BadInput, match="line 2"):
        read(f"gpus,img/s\n8,{cell}\n", "t.csv")


def test_a_name_in_bold_or_with_a_link_is_the_same_name(read):
    results = read(markdown("device,model,precision,ips", "**H100**,[ResNet-50](a.md),`AMP`,9", "H100,resnet50,amp,9"))
    assert results[0].spec == results[1].spec and results[0].system == results[1].system


def test_a_count_a_cpu_and_a_total_are_read_in_bold_too(read):
    rows = ["torch,**8x A100**,7000", "torch,**CPU**,12", "**Total**,,**7012**"]
    counted, cpu = read(markdown("framework,device,ips", *rows))
    assert (counted.system["device"], counted.spec["gpus"], cpu.spec["gpu"]) == ("A100", 8, "cpu")


@pytest.mark.parametrize("text", ["gpus;img/s;run\n1;412;001\n", "gpus,img/s,run\n1,412.0,001\n"])
def test_a_rate_that_no_comma_can_have_split_is_read(read, text):
    assert read(text, "t.csv")[0].speed == 412


@pytest.mark.parametrize(("headings", "cells"), [("note", "16,500"), ("loss,note", "16,500,2.5"), ("lr", "16,000")])
def test_a_rate_that_a_comma_split_is_refused(read, headings, cells):
    with pytest.raises(BadInput, match="part of 16,"):
        read(f"gpus,img/s,{headings}\n8,{cells}\n", "t.csv")


def test_a_micro_batch_is_the_batch(read):
    rows = ["DGX-H100,8,FP8,128,1,8192,1,1,1,16,12000,600", "DGX-H100,64,FP8,256,1,8192,1,4,1,16,4000,700"]
    results = read(markdown(BRIDGE, *rows))
    assert [[result.spec.get(key) for key in ("batch", "accumulate", "table.ga")] for result in results] == [
        [1, 16, None],
        [1, 4, 16],
    ]
    assert not any(result.findings for result in results)


def test_one_global_batch_on_more_gpus_is_one_curve(read):
    results = read("device,gpus,GBS,MBS,seq_len,tok/s\nH100,8,128,1,2048,800\nH100,16,128,1,2048,1500\n")
    assert identity.conditions(results[0]) == identity.conditions(results[1])
